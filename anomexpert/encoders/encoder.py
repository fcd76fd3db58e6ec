"""From pixels to one feature vector per image: a backbone, its preprocessing and its neck."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from anomexpert.encoders.backbones import PRETRAINED, RANDOM, build_backbone
from anomexpert.encoders.chunks import in_chunks
from anomexpert.errors import InputError, first_line, require, some


@dataclass(frozen=True)
class EncoderConfig:
    """The image encoder.

    Args:
        name: A timm model, a Hugging Face id, or the folder of a Hugging Face model.
        weights: "pretrained", "random", or the path of a timm weights file.
        image_size: The side, in pixels, of what the encoder sees.
        frozen: Train a small neck on cached features, and leave the backbone alone.
        train_from: Freeze all that comes before this module, such as "layer3" or "blocks.8".
        neck_width: The width of a frozen encoder's neck; null for no neck.
        neck_dropout: The dropout of that neck.
        mean: The mean of each colour channel; by default that of the weights.
        std: The standard deviation of each colour channel; by default that of the weights.
        architecture: A Hugging Face configuration. Saved models carry it, to load with no network.
        chunk_size: Encode so many images at a time, and compute them again for their gradients.
            By default that happens, 32 at a time, above 256 images, unless it changes BatchNorm.
        compile: Train the backbone through torch.compile.
    """

    name: str = "resnet18.a1_in1k"
    weights: str = PRETRAINED
    image_size: int = 224
    frozen: bool = False
    train_from: str | None = None
    neck_width: int | None = 256
    neck_dropout: float = 0.3
    mean: list[float] | None = None
    std: list[float] | None = None
    architecture: dict[str, Any] | None = None
    chunk_size: int | None = None
    compile: bool = False

    def __post_init__(self) -> None:
        require(self.chunk_size is None or self.chunk_size > 2, "encoder.chunk_size must be > 2.")
        require(8 <= self.image_size <= 2048, "encoder.image_size must be from 8 to 2048.")
        require(0 <= self.neck_dropout < 1, "encoder.neck_dropout must be from 0 to below 1.")
        require(self.neck_width is None or self.neck_width > 0, "encoder.neck_width must be > 0.")
        require(
            not (self.frozen and self.train_from),
            "encoder.frozen and encoder.train_from exclude each other: set frozen to false "
            "or train_from to null.",
        )
        require(
            all(values is None or len(values) == 3 for values in (self.mean, self.std)),
            "encoder.mean and encoder.std take three numbers each.",
        )


class Neck(nn.Module):
    """Standardise, drop out, Lin, ReLU: what every method gets behind a frozen backbone."""

    mean: Tensor
    std: Tensor

    def __init__(self, in_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(in_width))
        self.register_buffer("std", torch.ones(in_width))
        self.layers = nn.Sequential(nn.Dropout(dropout), nn.Linear(in_width, width), nn.ReLU())

    def standardise_like(self, features: Tensor) -> None:
        std = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        # A channel that is constant in training would blow up any later value.
        self.std.copy_(torch.where(std > 1e-6, std, 1.0))

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.layers((features - self.mean) / self.std)
        return output


class Encoder(nn.Module):
    """Maps uint8 pixels, or cached backbone features, to (images, `width`)."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        built = build_backbone(config.name, config.weights, config.image_size, config.architecture)
        mean, std = config.mean or built.mean, config.std or built.std
        self.config = replace(config, mean=mean, std=std, architecture=built.architecture)
        self.backbone = built.network
        if config.frozen:
            self.backbone.to(memory_format=torch.channels_last)
        self.register_buffer("pixel_mean", 255 * torch.tensor(mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", 255 * torch.tensor(std).view(3, 1, 1), False)

        self.width = self._measure_width()
        self.neck: Neck | None = None
        if config.frozen and config.neck_width:
            self.neck = Neck(self.width, config.neck_width, config.neck_dropout)
            self.width = config.neck_width
        self._frozen_modules = self._freeze()
        self.train()

    @property
    def image_size(self) -> int:
        return self.config.image_size

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def normalised(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → what the backbone reads. Grey is broadcast."""
        colour = pixels.expand(-1, 3, -1, -1)
        images = colour.to(self.pixel_mean.dtype, copy=True, memory_format=torch.channels_last)
        # A whole row of constants is vectorised; three of them, broadcast, are not.
        mean, std = (
            constant.expand(1, 3, 1, pixels.shape[3]).contiguous(memory_format=torch.channels_last)
            for constant in (self.pixel_mean, self.pixel_std)
        )
        return images.sub_(mean).div_(std)

    def backbone_features(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → (images, backbone width)."""
        images = self.normalised(pixels)
        if self.config.compile and self.training and torch.is_grad_enabled():
            # Or the graph would be built anew for the second number of images.
            torch._dynamo.maybe_mark_dynamic(images, 0)
            return _compiled()(self.backbone, images)
        return _call(self.backbone, images)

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
        digest.update(repr((self.backbone, config.architecture)).encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def offline_config(self) -> EncoderConfig:
        """Builds the same layers, for saved weights to fill, and names no local path."""
        name = Path(self.config.name).name if self.config.architecture else self.config.name
        return replace(self.config, name=name, weights=RANDOM, compile=False)

    def _measure_width(self) -> int:
        side = self.config.image_size
        self.backbone.eval()
        try:
            with torch.no_grad():
                return self.backbone_features(torch.zeros(1, 1, side, side)).shape[1]
        except Exception as error:
            raise InputError(
                f"Encoder {self.config.name!r} cannot encode a {side} px image: {first_line(error)}"
            ) from error

    def _freeze(self) -> list[nn.Module]:
        root = self.backbone.get_submodule("model" if self.config.architecture else "")
        names = [name for name, _ in root.named_modules()]
        first = self.config.train_from
        if self.config.frozen:
            frozen = list(self.backbone.modules())
        elif first is None:
            frozen = []
        else:
            blocks = [name for name in names if name and "." not in name]
            require(
                first in names,
                f"Encoder {self.config.name!r} has no module {first!r} to train from. "
                f"Its top modules are {some(blocks, limit=20)}.",
            )
            frozen = list(root.modules())[: names.index(first)]
        for module in frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        return frozen


def _call(network: nn.Module, images: Tensor) -> Tensor:
    features: Tensor = network(images)
    return features


@cache
def _compiled() -> Callable[[nn.Module, Tensor], Tensor]:
    return torch.compile(_call)
