"""Image networks from timm and Hugging Face, each mapping normalised images to one vector."""

import inspect
import json
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from anomexpert.encoders.config import PRETRAINED, RANDOM
from anomexpert.errors import InputError, first_line, require, some


@dataclass(frozen=True)
class Backbone:
    """A headless network, with the normalisation that its weights expect."""

    network: nn.Module
    mean: list[float]
    std: list[float]
    architecture: dict[str, Any] | None = None


def build_backbone(
    name: str, weights: str, image_size: int, architecture: dict[str, Any] | None
) -> Backbone:
    timm_name = name.removeprefix("timm/")
    is_timm = architecture is None and timm.is_model(timm_name)
    if not (is_timm or architecture or "/" in name or Path(name).is_dir()):
        close = get_close_matches(name, timm.list_models())
        raise InputError(
            f"Encoder {name!r} is not a timm model, a Hugging Face id or a folder."
            + (f" Close names: {some(close)}." if close else "")
        )
    try:
        if is_timm:
            return _timm_backbone(timm_name, weights, image_size)
        return _hugging_face_backbone(name, weights, architecture)
    except InputError:
        raise
    # The hub clients and weight readers share no base error.
    except Exception as error:
        raise InputError(
            f"Cannot load the {weights!r} weights of encoder {name!r}: {first_line(error)}\n"
            "Without access to the model hub, give a timm weights file as --model.encoder.weights, "
            "or a Hugging Face model folder as --model.encoder.name."
        ) from error


def _timm_backbone(name: str, weights: str, image_size: int) -> Backbone:
    options: dict[str, Any] = {}
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        options["img_size"] = image_size
    network = timm.create_model(name, pretrained=weights == PRETRAINED, num_classes=0, **options)
    if weights not in (PRETRAINED, RANDOM):
        require(Path(weights).is_file(), f"The encoder's weights file {weights} does not exist.")
        # Not through `create_model`, which leaves random whatever the file lacks. The filter
        # renames old keys, and resizes position embeddings.
        adapt = getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)
        report = timm.models.load_checkpoint(network, weights, strict=False, filter_fn=adapt)
        if report and (missing := report.missing_keys):
            raise InputError(f"{weights} is not for {name!r}: it lacks {some(missing, 3)}.")
    preprocessing = timm.data.resolve_model_data_config(network)
    return Backbone(network, list(preprocessing["mean"]), list(preprocessing["std"]))


class _HuggingFaceNetwork(nn.Module):
    """The class token where the model has one, else the mean over positions."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
        self.options = {}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self.options["interpolate_pos_encoding"] = True
        for name, parameter in model.named_parameters():
            if _is_unused(name):
                parameter.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        states: Tensor = self.model(pixel_values=images, **self.options).last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self.has_class_token else states.mean(dim=1)


def _is_unused(parameter_name: str) -> bool:
    return parameter_name.startswith("pooler.") or parameter_name.endswith("mask_token")


def _hugging_face_backbone(
    name: str, weights: str, architecture: dict[str, Any] | None
) -> Backbone:
    try:
        from transformers import AutoConfig, AutoImageProcessor, AutoModel
    except ImportError as error:
        raise InputError(
            f"Encoder {name!r} needs transformers: install anomexpert with its [hf] extra."
        ) from error
    require(
        weights in (PRETRAINED, RANDOM),
        "A Hugging Face encoder takes no weights file: give its folder as --model.encoder.name.",
    )
    if architecture is not None:
        require(weights == RANDOM, "An encoder built from `architecture` has random weights.")
        # An "implementation" may name a kernel on the hub, which would be downloaded and run.
        settings = {key: value for key, value in architecture.items() if "implement" not in key}
        model = AutoModel.from_config(AutoConfig.for_model(**settings), trust_remote_code=False)
        return Backbone(_HuggingFaceNetwork(model), [0.5] * 3, [0.5] * 3, architecture)

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0  # A masked autoencoder hides random patches even in evaluation.
    if weights == RANDOM:
        model = AutoModel.from_config(config, trust_remote_code=False)
    else:
        model, report = AutoModel.from_pretrained(
            name, config=config, output_loading_info=True, use_kernels=False
        )
        missing = sorted(key for key in report["missing_keys"] if not _is_unused(key))
        require(not missing, f"The weights of encoder {name!r} lack {some(missing)}.")
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    return Backbone(
        _HuggingFaceNetwork(model.float()),
        list(processor.image_mean),
        list(processor.image_std),
        json.loads(config.to_json_string()) | {"dtype": "float32"},
    )
