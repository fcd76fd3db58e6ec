"""The encoders of an ensemble's members, as one."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from anomexpert.encoders.encoder import Encoder


class JointEncoder(Encoder):
    """The members' backbone features, side by side. Each member applies its own neck.

    The members own the weights. With `share_backbone`, which is for frozen copies of one network,
    the first member's backbone serves all and the others are dropped.
    """

    def __init__(self, encoders: Sequence[Encoder], share_backbone: bool) -> None:
        nn.Module.__init__(self)
        self.share_backbone, self._count = share_backbone, len(encoders)
        self.patch_shape = encoders[0].patch_shape if share_backbone else None
        # Members that share patches still read them out each in its own way.
        self._shares_features = share_backbone and not self.patch_shape
        self._encoders = list(encoders[:1] if self._shares_features else encoders)
        for spare in encoders[1:] if share_backbone else ():
            spare.backbone = nn.Identity()
        self.config = replace(encoders[0].config, frozen=True, train_from=None)
        self.backbone, self.neck, self._frozen_names = nn.Identity(), None, set()
        self.localiser = self.memory = self.plane_space = None

    @property
    def backbone_width(self) -> int:
        return sum(encoder.backbone_width for encoder in self._encoders)

    @property
    def width(self) -> int:  # type: ignore[override]
        """It grows when a member loads its sketch."""
        return self.backbone_width

    def forward(self, inputs: Tensor) -> Tensor:
        return self.features_in_chunks(inputs) if inputs.ndim == 4 else inputs

    @property
    def device(self) -> torch.device:
        return self._encoders[0].device

    @property
    def uses_bfloat16(self) -> bool:
        return self.share_backbone and self._encoders[0].uses_bfloat16

    def backbone_output(self, pixels: Tensor) -> Tensor:
        # What this gives is cached, so it must not depend on the mode.
        if self.share_backbone:
            return self._encoders[0].eval().backbone_output(pixels)
        return torch.cat([part.eval().backbone_features(pixels) for part in self._encoders], dim=1)

    def read_patches(self, output: Tensor) -> Tensor:
        return torch.cat([part.read_patches(output) for part in self._encoders], dim=1)

    def heat_maps(self, features: Tensor) -> Tensor | None:
        pairs = zip(self._encoders, self.parts(features), strict=False)
        return _mean_map(encoder.heat_maps(part) for encoder, part in pairs)

    def novelty_maps(self, features: Tensor) -> Tensor | None:
        pairs = zip(self._encoders, self.parts(features), strict=False)
        return _mean_map(encoder.novelty_maps(part) for encoder, part in pairs)

    def plane_gaps(self, features: Tensor) -> Tensor | None:
        pairs = zip(self._encoders, self.parts(features), strict=False)
        return _mean_map(encoder.plane_gaps(part) for encoder, part in pairs)

    def whole_views(self, features: Tensor) -> Tensor:
        return self._encoders[0].whole_views(features)

    def parts(self, features: Tensor) -> list[Tensor]:
        """(images, backbone width) → each member's own backbone features."""
        if self._shares_features:
            return [features] * self._count
        return list(features.split([encoder.backbone_width for encoder in self._encoders], dim=1))

    def fingerprint(self) -> str:
        # A member that has lost its backbone still has its own localiser in its digest.
        digests = [encoder.fingerprint() for encoder in self._encoders]
        if len(digests) == 1:
            return digests[0]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]

    def backbone_fingerprint(self) -> str:
        first = self._encoders[0]
        return first.backbone_fingerprint() if self.share_backbone else self.fingerprint()

    def saved_config(self) -> dict[str, Any]:
        return self._encoders[0].saved_config()


def _mean_map(each: Iterable[Tensor | None]) -> Tensor | None:
    """The mean of those members' maps that have the size of the first."""
    maps = [found for found in each if found is not None]
    alike = [found for found in maps if found.shape[1:] == maps[0].shape[1:]]
    return torch.stack(alike).mean(dim=0) if alike else None


def backbones_of(encoder: Encoder) -> list[Encoder]:
    """The encoders whose features, side by side, are this one's. Each has its own image size."""
    if not isinstance(encoder, JointEncoder) or encoder.share_backbone:
        return [encoder]
    return [backbone for part in encoder._encoders for backbone in backbones_of(part)]
