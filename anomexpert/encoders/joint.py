"""The encoders of an ensemble's members, as one."""

import hashlib
from collections.abc import Sequence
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
        self._encoders = list(encoders[:1] if share_backbone else encoders)
        for spare in encoders[len(self._encoders) :]:
            spare.backbone = nn.Identity()
        self.config = replace(encoders[0].config, frozen=True, train_from=None)
        self.backbone, self.neck, self._frozen_modules = nn.Identity(), None, []
        self.backbone_width = self.width = sum(encoder.backbone_width for encoder in self._encoders)

    @property
    def device(self) -> torch.device:
        return self._encoders[0].device

    def backbone_features(self, pixels: Tensor) -> Tensor:
        # These features are cached, so they must not depend on the mode.
        return torch.cat([part.eval().backbone_features(pixels) for part in self._encoders], dim=1)

    def parts(self, features: Tensor) -> list[Tensor]:
        """(images, backbone width) → each member's own backbone features."""
        if self.share_backbone:
            return [features] * self._count
        return list(features.split([encoder.backbone_width for encoder in self._encoders], dim=1))

    def fingerprint(self) -> str:
        digests = [encoder.fingerprint() for encoder in self._encoders]
        if len(digests) == 1:
            return digests[0]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]

    def saved_config(self) -> dict[str, Any]:
        return self._encoders[0].saved_config()


def backbones_of(encoder: Encoder) -> list[Encoder]:
    """The encoders whose features, side by side, are this one's. Each has its own image size."""
    if not isinstance(encoder, JointEncoder):
        return [encoder]
    return [backbone for part in encoder._encoders for backbone in backbones_of(part)]
