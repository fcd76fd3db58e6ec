"""Hugging Face's image models, and the image towers of those that also read text."""

import inspect
import json
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from anomexpert.encoders.config import PRETRAINED, RANDOM, EncoderConfig
from anomexpert.encoders.readout import Stage
from anomexpert.errors import InputError, first_line, require, some

# The pooler of ViT and DeiT. Their classifiers skip it, and most checkpoints leave it untrained.
_DENSE_POOLER = "pooler.dense."


class HuggingFaceNetwork(nn.Module):
    """The model's embedding: its projection if it has one, and otherwise its pooled output.

    If it has neither, or with `is_legacy`, it is the class token, or else the mean over positions.
    """

    def __init__(self, model: Any, is_legacy: bool) -> None:
        super().__init__()
        self.model, self.is_legacy = model, is_legacy
        self.has_two_towers = hasattr(model, "get_image_features")
        if self.has_two_towers:
            model.text_model = None
        names = [name for name, _ in model.named_parameters()]
        tokens = ("cls_token",) if is_legacy else ("cls_token", "class_embedding")
        self.has_class_token = any(token in name for token in tokens for name in names)
        self.uses_pooler = not is_legacy and not any(n.startswith(_DENSE_POOLER) for n in names)
        self.reads_bgr = getattr(model.config, "reads_bgr", False)
        self.arguments = set(inspect.signature(self._tower.forward).parameters)
        if is_legacy:
            # Freeze exactly these, since a stored run's optimiser lists all other parameters.
            for name, parameter in model.named_parameters():
                if name.startswith("pooler.") or name.endswith("mask_token"):
                    parameter.requires_grad_(False)

    @property
    def _tower(self) -> Any:
        return getattr(self.model, "vision_model", self.model)

    def extra_repr(self) -> str:
        """This text is part of the encoder's fingerprint, and so of the feature cache's key."""
        return f"is_legacy={self.is_legacy}"

    def forward(self, images: Tensor) -> Tensor:
        if self.has_two_towers:
            embedding: Tensor = self.model.get_image_features(**self._inputs(images)).pooler_output
            return embedding
        output = self.model(**self._inputs(images))
        pooled: Tensor | None = output.get("image_embeds", output.get("pooler_output"))
        if self.uses_pooler and pooled is not None:
            return pooled.flatten(1)
        states: Tensor = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self.has_class_token else states.mean(dim=1)

    def read_stages(self, images: Tensor) -> list[Stage]:
        output = self._tower(**self._inputs(images), output_hidden_states=True)
        states = output.get("reshaped_hidden_states", output.get("hidden_states"))
        if states and states[0].ndim == 4:
            return [Stage(state) for state in states]
        patch = getattr(self._tower.config, "patch_size", None)
        if not states or not isinstance(patch, int):
            raise InputError(
                f"{type(self.model).__name__} offers no stages to read out: set encoder.readout "
                "to null."
            )
        side = images.shape[3] // patch
        # The first state is the input of the first block. Patches follow any other tokens.
        return [
            Stage(
                state[:, -side * side :].transpose(1, 2).unflatten(2, (side, side)),
                state[:, 0] if self.has_class_token else None,
            )
            for state in states[1:]
        ]

    def _inputs(self, images: Tensor) -> dict[str, Any]:
        inputs: dict[str, Any] = {"pixel_values": images.flip(1) if self.reads_bgr else images}
        if "interpolate_pos_encoding" in self.arguments:
            inputs["interpolate_pos_encoding"] = True
        if "noise" in self.arguments and not self.is_legacy:
            # A masked autoencoder sorts its patches by this noise, which is otherwise random.
            patches = (images.shape[3] // self._tower.config.patch_size) ** 2
            order = torch.arange(patches, device=images.device, dtype=torch.float32)
            inputs["noise"] = order.expand(images.shape[0], -1)
        return inputs


def hugging_face_backbone(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    name, is_legacy = config.name, config.pooling == "legacy"
    try:
        from transformers import AutoConfig
    except ImportError as error:
        raise InputError(
            f"Encoder {name!r} needs transformers: install anomexpert with its [hf] extra."
        ) from error
    require(
        config.weights in (PRETRAINED, RANDOM),
        "A Hugging Face encoder takes no weights file: give its folder as --model.encoder.name.",
    )
    if config.architecture is not None:
        require(
            config.weights == RANDOM, "An encoder built from `architecture` has random weights."
        )
        settings = AutoConfig.for_model(**_without_kernels(config.architecture))
        config = config.normalising_by_default([0.5] * 3, [0.5] * 3)
    else:
        settings = AutoConfig.from_pretrained(name, trust_remote_code=False)
        require(settings.model_type != "timm_wrapper", f"Give this timm model as 'hf-hub:{name}'.")
        if hasattr(settings, "mask_ratio"):
            settings.mask_ratio = 0.0  # A masked autoencoder hides patches even in evaluation.
        config = _with_its_preprocessing(config, settings)
    model = _model(settings, config)
    if config.architecture is None:
        architecture = json.loads(settings.to_json_string()) | {"dtype": "float32"}
        config = replace(config, architecture=architecture)
    return HuggingFaceNetwork(model.float(), is_legacy), config


def _without_kernels(settings: dict[str, Any]) -> dict[str, Any]:
    """An "implementation" may name a kernel on the hub, which would be downloaded and run."""
    return {
        key: _without_kernels(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if "implement" not in str(key)
    }


def _model(settings: Any, config: EncoderConfig) -> Any:
    import transformers

    # AutoModel would drop the projection of an image tower that was saved by itself.
    saved_as = (settings.architectures or [""])[0]
    has_projection = saved_as.endswith("VisionModelWithProjection") and config.pooling == "own"
    kind = getattr(transformers, saved_as) if has_projection else transformers.AutoModel
    if config.weights == RANDOM and has_projection:
        return kind(settings)
    if config.weights == RANDOM:
        return kind.from_config(settings, trust_remote_code=False)
    model, report = kind.from_pretrained(
        config.name, config=settings, output_loading_info=True, use_kernels=False
    )
    may_lack = ("pooler." if config.pooling == "legacy" else _DENSE_POOLER, "text_")
    missing = sorted(
        key
        for key in report["missing_keys"]
        if not key.startswith(may_lack) and not key.endswith("mask_token")
    )
    require(not missing, f"The weights of encoder {config.name!r} lack {some(missing)}.")
    return model


def _with_its_preprocessing(config: EncoderConfig, settings: Any) -> EncoderConfig:
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(config.name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        require(
            config.mean and config.std,
            f"Encoder {config.name!r} does not state its normalisation: set encoder.mean and "
            f"encoder.std. ({first_line(error)})",
        )
        return config
    if config.pooling == "legacy":
        return config.normalising_by_default(processor.image_mean, processor.image_std)

    # Processors have many flags to rescale, offset, normalise and swap channels. Their combined
    # effect is measured on plain colours.
    colours = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    images = processor(images=colours, return_tensors="pt")["pixel_values"].double()
    black, white, red = images[:, :, images.shape[2] // 2, images.shape[3] // 2]
    measured = torch.stack([-black, torch.ones(3)]) / (white - black)
    if (red - black).argmax() == 2:
        settings.reads_bgr, measured = True, measured.flip(1)
    stated = [getattr(processor, name, None) for name in ("image_mean", "image_std")]
    # The stated values are more exact, so they are used if they agree with the measured ones.
    are_lists = all(isinstance(values, list | tuple) and len(values) == 3 for values in stated)
    holds = are_lists and measured.allclose(torch.tensor(stated).double(), atol=1e-5)
    return config.normalising_by_default(*(stated if holds else measured.tolist()))
