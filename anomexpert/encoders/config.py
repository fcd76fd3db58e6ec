"""The settings of an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import timm
from torch import nn

from anomexpert.encoders.readout import Readout
from anomexpert.encoders.structure import rebuild
from anomexpert.errors import require, some

PRETRAINED, RANDOM = "pretrained", "random"
_BACKBONE_SETTINGS = (
    *("name", "image_size", "architecture", "network"),
    *("readout", "mirror", "drop_empty_patches"),
)


@dataclass(frozen=True)
class EncoderConfig:
    """The image encoder. A model that is given none has that of the recipe `strong`.

    Args:
        name: A timm model, a Hugging Face id, or a downloaded folder of either.
        weights: "pretrained", "random", or the path of a timm, open_clip or MAE weights file.
        image_size: The side, in pixels, of what the encoder sees.
        frozen: Train a small neck on cached features, and leave the backbone alone.
        train_from: Freeze all that comes before this module, such as "layer3" or "blocks.8".
        neck_width: The width of a frozen encoder's neck; null for no neck. With 0, the neck only
            standardises and drops out.
        neck_dropout: The dropout of that neck.
        mean: The mean of each colour channel; by default that of the weights.
        std: The standard deviation of each colour channel; by default that of the weights.
        architecture: A Hugging Face configuration, or a timm model's arguments. Saved models carry
            it, to load with no network.
        chunk_size: Encode so many images at a time, and compute them again for their gradients.
            By default that happens, 32 at a time, above 256 images, unless it changes BatchNorm.
        compile: Train the backbone through torch.compile.
        network: Your own module, from normalised images (n, 3, side, side) to vectors (n, width).
            It takes the place of `name`. The model trains a copy.
        readout: The stages and regions that make the features; null for the network's embedding.
        mirror: Average the features of an image and its left-right mirror, except while the
            backbone trains.
        keep_neck: Have the neck even if the backbone is not frozen.
        freeze_batch_norm: Keep all BatchNorm statistics fixed while the backbone trains.
        pooling: "own" is the model's own embedding. "legacy" reads a Hugging Face model's
            `cls_token` or else its mean over positions, and takes any weights file for a plain
            timm one. Some stored models need it.
        feature_width: The width of feature bags, which take the place of a backbone. The commands
            read it from the bags.
        neck_layers: The widths of a deeper neck, in place of neck_width. Each of its layers is
            followed by the dropout.
        drop_empty_patches: A timm vision transformer skips the patches that are all background.
        precision: "bfloat16" lets a frozen timm vision transformer multiply in bfloat16, on a
            processor or GPU that has it. Elsewhere, and with "float32", it computes in float32.
            Behind it, on AMD's processors, Mamba2MIL's blocks do so too while they train.
        plane_width: How many plane coordinates follow the neck's output. They are learned from
            what differs within the training exams. It needs a read-out and a neck; 0 for none.
        neck_quick_dropout: On a CPU, the neck's dropout draws fewer random bits than PyTorch's.
            It drops the same share of the values, but other ones.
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
    network: nn.Module | None = None
    readout: Readout | None = None
    mirror: bool = False
    keep_neck: bool = False
    freeze_batch_norm: bool = False
    pooling: Literal["own", "legacy"] = "own"
    feature_width: int | None = None
    neck_layers: list[int] | None = None
    drop_empty_patches: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    plane_width: int = 0
    neck_quick_dropout: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.readout, dict):  # As `asdict` leaves it.
            object.__setattr__(self, "readout", Readout(**self.readout))
        require(
            isinstance(self.name, str),
            "encoder.name takes text. Give a module as EncoderConfig(network=...).",
        )
        require(
            self.network is None or isinstance(self.network, nn.Module),
            f"encoder.network takes a torch.nn.Module, not {type(self.network).__name__}.",
        )
        require(self.pooling in ("own", "legacy"), 'encoder.pooling is "own" or "legacy".')
        require(
            self.precision in ("float32", "bfloat16"),
            'encoder.precision is "float32" or "bfloat16".',
        )
        require(self.plane_width >= 0, "encoder.plane_width must be 0 or more.")
        require(self.chunk_size is None or self.chunk_size > 2, "encoder.chunk_size must be > 2.")
        require(8 <= self.image_size <= 2048, "encoder.image_size must be from 8 to 2048.")
        require(0 <= self.neck_dropout < 1, "encoder.neck_dropout must be from 0 to below 1.")
        require((self.neck_width or 0) >= 0, "encoder.neck_width must be 0 or more.")
        require(
            not (self.frozen and self.train_from),
            "encoder.frozen and encoder.train_from exclude each other: set frozen to false "
            "or train_from to null.",
        )
        require(
            all(values is None or len(values) == 3 for values in (self.mean, self.std)),
            "encoder.mean and encoder.std take three numbers each.",
        )
        require(self.std is None or min(self.std) > 0, "encoder.std must be above 0.")
        require(min(self.neck_layers or [1]) > 0, "encoder.neck_layers must be above 0.")
        require(
            not self.neck_layers or self.neck_width in (0, EncoderConfig.neck_width),
            "encoder.neck_layers takes the place of neck_width: change it, or set it to null.",
        )
        require(
            not (self.drop_empty_patches and self.compile),
            "encoder.compile needs a fixed number of patches: switch it or drop_empty_patches off.",
        )
        if self.feature_width is not None:
            self._require_no_backbone()

    def _require_no_backbone(self) -> None:
        require((self.feature_width or 0) > 0, "encoder.feature_width must be above 0.")
        require(self.frozen, "Feature bags have no backbone to train: set encoder.frozen.")
        idle = [key for key in _BACKBONE_SETTINGS if getattr(self, key) != getattr(type(self), key)]
        if self.weights not in (PRETRAINED, RANDOM):
            idle.append("weights")
        require(not idle, f"Feature bags have no backbone: remove the encoder's {some(idle)}.")

    def normalising_by_default(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        """With this mean and standard deviation, unless the user has set them."""
        return replace(
            self,
            mean=[float(value) for value in self.mean or mean],
            std=[float(value) for value in self.std or std],
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any], trust: Sequence[str], file: Path) -> Self:
        """From `Encoder.saved_config()`, as read from `file`. The weights are yet to be loaded."""
        unknown = sorted(saved.keys() - {setting.name for setting in fields(cls)})
        require(
            not unknown, f"{file} has the encoder settings {some(unknown)}: upgrade anomexpert."
        )
        name = saved["name"].removeprefix("timm/")
        # With none of these three, building the encoder would ask the hub for its description.
        require(
            saved.get("network") or saved.get("architecture") or timm.is_model(name),
            f"{file} names the encoder {name!r}, which this version of timm lacks.",
        )
        settings: dict[str, Any] = {**saved, "weights": RANDOM}
        if saved.get("network") is not None:
            settings["network"] = rebuild(saved["network"], trust, file)
        return cls(**settings)
