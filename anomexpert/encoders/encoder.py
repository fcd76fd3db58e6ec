"""From pixels to one feature vector per image: a backbone, its preprocessing and its neck."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, Self

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from anomexpert.encoders.chunks import in_chunks
from anomexpert.encoders.config import RANDOM, EncoderConfig
from anomexpert.encoders.freezing import freeze, freeze_unused
from anomexpert.encoders.hugging_face import HuggingFaceNetwork, hugging_face_backbone
from anomexpert.encoders.neck import Neck
from anomexpert.encoders.patches import encode_filled, require_droppable_patches
from anomexpert.encoders.readout import Readout, read_out
from anomexpert.encoders.shortcuts import training_shortcuts
from anomexpert.encoders.structure import modules_to_trust
from anomexpert.encoders.timm_models import is_timm, timm_backbone
from anomexpert.encoders.user_network import checked_copy, description_of
from anomexpert.errors import InputError, first_line, require, some


class Encoder(nn.Module):
    """Maps uint8 pixels, or cached backbone features, to (images, `width`)."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: EncoderConfig | nn.Module) -> None:
        super().__init__()
        if isinstance(config, nn.Module):
            config = EncoderConfig(network=config)
        self._structure: str | None = None
        if config.network is None:
            self.backbone, config = _build_backbone(config)
        else:
            self.backbone, self._structure = checked_copy(config.network, config)
            config = replace(config, name=type(config.network).__name__, architecture=None)
            config = config.normalising_by_default(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.config = config
        if config.drop_empty_patches:
            require_droppable_patches(self.backbone, config.name, config.image_size)
        if config.frozen and config.network is None:
            self.backbone.to(memory_format=torch.channels_last)
        self.register_buffer("pixel_mean", 255 * torch.tensor(config.mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", 255 * torch.tensor(config.std).view(3, 1, 1), False)

        self.backbone_width = self.width = config.feature_width or self._measure_width()
        self.neck: Neck | None = None
        if (config.frozen or config.keep_neck) and config.neck_width is not None:
            self.neck = Neck(
                self.backbone_width, config.neck_width, config.neck_dropout, config.neck_layers
            )
            self.width = self.neck.width
        self._frozen_modules = freeze(self.backbone, config)
        # This skips a user's network, since which of its layers run may depend on the image.
        is_hugging_face = isinstance(self.backbone, HuggingFaceNetwork)
        if config.readout or (is_hugging_face and config.pooling == "own"):
            freeze_unused(self.backbone, lambda: self.backbone_features(self._blank(1)))
        self.train()

    @property
    def image_size(self) -> int:
        return self.config.image_size

    @property
    def feature_width(self) -> int | None:
        return self.config.feature_width

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def normalised(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → what the backbone reads. Grey is broadcast."""
        colour = pixels.expand(-1, 3, -1, -1)
        images = colour.to(self.pixel_mean.dtype, copy=True, memory_format=torch.channels_last)
        # PyTorch vectorises a whole row of constants, but not three broadcast ones.
        mean, std = (
            constant.expand(1, 3, 1, pixels.shape[3]).contiguous(memory_format=torch.channels_last)
            for constant in (self.pixel_mean, self.pixel_std)
        )
        return images.sub_(mean).div_(std)

    def backbone_features(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → (images, backbone width)."""
        features = self._encode(pixels)
        # A frozen backbone never trains, and its cached features cannot depend on the mode.
        if self.config.mirror and (self.config.frozen or not self.training):
            return (features + self._encode(pixels.flip(3))) / 2
        return features

    def _encode(self, pixels: Tensor) -> Tensor:
        config, images = self.config, self.normalised(pixels)
        if config.network is not None:
            images = images.contiguous()  # Users' code calls `view`, which channels-last breaks.
        trains = self.training and torch.is_grad_enabled()
        if config.compile and trains:
            # Otherwise the graph would be compiled again for another number of images.
            torch._dynamo.maybe_mark_dynamic(images, 0)
            return _compiled()(self.backbone, images, config.readout)
        shortcuts = training_shortcuts(self.backbone, images, reads_head=config.readout is None)
        with shortcuts if trains and not config.frozen else nullcontext():
            if config.drop_empty_patches:
                return encode_filled(self.backbone, images, pixels, config.readout)
            return _call(self.backbone, images, config.readout)

    def features_in_chunks(self, pixels: Tensor) -> Tensor:
        """`backbone_features`, in bounded memory."""
        return in_chunks(self.backbone_features, self.backbone, pixels, self.config.chunk_size)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features_in_chunks(inputs) if inputs.ndim == 4 else inputs
        return features if self.neck is None else self.neck(features)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, or their BatchNorm statistics would move."""
        super().train(mode)
        for module in self._frozen_modules:
            module.training = False
        return self

    def fingerprint(self) -> str:
        """A digest of all that `backbone_features` depends on."""
        config = self.config
        digest = hashlib.sha256(repr((config.image_size, config.mean, config.std)).encode())
        if config.network is None:
            digest.update(repr((self.backbone, config.architecture)).encode())
            for tensor in self.backbone.state_dict().values():
                digest.update(tensor.cpu().numpy().tobytes())
        else:
            for part in description_of(self.backbone):
                digest.update(part)
        if config.feature_width:
            digest.update(repr(config.feature_width).encode())
        if config.readout or config.mirror:
            digest.update(repr((config.readout, config.mirror)).encode())
        if config.drop_empty_patches:
            digest.update(b"drop_empty_patches")
        return digest.hexdigest()[:16]

    def saved_config(self) -> dict[str, Any]:
        """Plain values for `EncoderConfig.from_saved`, with no download and no local path."""
        name = Path(self.config.name).name if self.config.architecture else self.config.name
        offline = replace(self.config, name=name, weights=RANDOM, compile=False, network=None)
        return asdict(offline) | {"network": self._structure}

    def modules_to_trust(self) -> list[str]:
        """What loading this encoder needs in `trust`."""
        return modules_to_trust(self._structure) if self._structure else []

    def _blank(self, images: int) -> Tensor:
        return torch.zeros(images, 1, self.image_size, self.image_size)

    @torch.no_grad()
    def _measure_width(self) -> int:
        name, side = self.config.name, self.image_size
        self.backbone.eval()
        # A user's `squeeze()` fails on one image, and a mean over the wrong axis fails on two.
        for count in (1,) if self.config.network is None else (1, 2):
            try:
                output = self._encode(self._blank(count))
            except InputError:
                raise
            # The network's own code can raise anything.
            except Exception as error:
                raise InputError(
                    f"Encoder {name!r} cannot encode a {side} px image: {first_line(error)}"
                ) from error
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            require(
                isinstance(output, Tensor) and output.ndim == 2 and len(output) == count,
                f"Encoder {name!r} must map images ({count}, 3, {side}, {side}) to vectors "
                f"({count}, width), and gives {found}. End it with pooling and nn.Flatten().",
            )
        return output.shape[1]


def _build_backbone(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    """A headless network, and `config` with the normalisation and architecture of its weights."""
    if config.feature_width:
        return nn.Identity(), config.normalising_by_default([0] * 3, [1] * 3)
    name = config.name
    try:
        if is_timm(config):
            return timm_backbone(config)
        if config.architecture or "/" in name or Path(name).is_dir():
            return hugging_face_backbone(config)
    except InputError:
        raise
    # The hub clients and weight readers share no base error.
    except Exception as error:
        raise InputError(
            f"Cannot load the {config.weights!r} weights of encoder {name!r}: {first_line(error)}\n"
            "Without access to the model hub, give a weights file as --model.encoder.weights, "
            "or a downloaded timm or Hugging Face folder as --model.encoder.name."
        ) from error
    close = get_close_matches(name, timm.list_models())
    hint = f" Close names: {some(close)}." if close else ""
    raise InputError(f"Encoder {name!r} is not a timm model, a Hugging Face id or a folder.{hint}")


def _call(network: nn.Module, images: Tensor, readout: Readout | None) -> Tensor:
    features: Tensor = network(images) if readout is None else read_out(network, images, readout)
    return features


@cache
def _compiled() -> Callable[[nn.Module, Tensor, Readout | None], Tensor]:
    return torch.compile(_call)
