"""What flows through every method: a `CaseBatch` in, `Bags` between, a `Diagnosis` out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class CaseBatch(NamedTuple):
    """The real images of several cases, one case after the other, with no padding.

    A named tuple, because Lightning and the DataLoader can move and pin one.
    """

    inputs: Tensor
    """uint8 pixels (images, 1 or 3, side, side), or cached backbone features (images, width)."""
    sizes: tuple[int, ...]
    """The number of images of each case."""
    labels: Tensor
    """(cases,) class indices; -1 where unknown."""
    relevance: Tensor | None = None
    """(images,) in [0, 1]; NaN where unknown."""
    planes: tuple[str, ...] = ()
    """Each image's plane; empty where unknown."""
    case_ids: tuple[str, ...] = ()
    variables: Tensor | None = None
    """(cases, clinical variables): a number or a category's index; NaN where missing."""


@dataclass(frozen=True)
class Bags:
    """Features (cases, images, width), padded on the right, and the mask of the real images.

    The padding may hold anything, so read the features through the methods here.
    """

    features: Tensor
    mask: Tensor

    @classmethod
    def from_flat(cls, features: Tensor, sizes: Sequence[int]) -> "Bags":
        """Cut (real images, width) into bags of the given sizes."""
        longest, device = max(sizes), features.device
        mask = torch.arange(longest) < torch.tensor(sizes)[:, None]
        rows = [torch.arange(size) + case * longest for case, size in enumerate(sizes)]
        return cls._placed(features, sent(mask, device), sent(torch.cat(rows), device))

    @classmethod
    def _placed(cls, features: Tensor, mask: Tensor, positions: Tensor) -> "Bags":
        bags = cls(_scattered(features, mask, positions), mask)
        vars(bags)["_positions"] = positions
        return bags

    @cached_property
    def _positions(self) -> Tensor:
        """Where the real images are. Finding them in the mask makes the host wait for a GPU."""
        return self.mask.flatten().nonzero()[:, 0]

    @property
    def sizes(self) -> Tensor:
        return self.mask.sum(dim=1)

    def flat(self) -> Tensor:
        """The features of the real images alone: (real images, width)."""
        return self.real(self.features)

    def real(self, values: Tensor) -> Tensor:
        """(cases, images, ...) → (real images, ...): the inverse of `pad`."""
        return values.flatten(0, 1).index_select(0, self._positions)

    def pad(self, values: Tensor) -> Tensor:
        """(real images, ...) → (cases, images, ...), with zeros in the padding."""
        return _scattered(values, self.mask, self._positions)

    def with_flat(self, features: Tensor) -> "Bags":
        """The same bags with other (real images, width) features."""
        return self._placed(features, self.mask, self._positions)

    def fill(self, values: Tensor, padding: float) -> Tensor:
        """Overwrite the padded positions of (cases, images, ...) values."""
        mask = self.mask.reshape(*self.mask.shape, *[1] * (values.ndim - 2))
        return values.masked_fill(~mask, padding)

    def softmax(self, scores: Tensor) -> Tensor:
        """Softmax of (cases, images, ...) scores over each bag's real images."""
        return self.fill(scores, -torch.inf).softmax(dim=1)

    def pool(self, weights: Tensor) -> Tensor:
        """Σ_i weight_i · feature_i: (cases, images) → (cases, width)."""
        return (weights[:, None] @ self.fill(self.features, 0))[:, 0]


def sent(values: Tensor, device: torch.device) -> Tensor:
    """The host does not wait for a copy to CUDA. For one to Apple's GPUs, it has to."""
    return values.to(device, non_blocking=device.type == "cuda")


def _scattered(values: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
    zeros = values.new_zeros(mask.numel(), *values.shape[1:])
    return torch.unflatten(zeros.index_put_((positions,), values), 0, mask.shape)


@dataclass(frozen=True)
class Diagnosis:
    """A method's answer for a batch of cases."""

    logits: Tensor
    """(cases, classes)."""
    evidence: Tensor
    """(cases, images, classes), zero in the padding. A class-blind score is repeated."""
    assignments: Tensor | None = None
    """(cases, images, prototypes), from a method that has plane prototypes."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """Whatever else the method's own losses need."""
    selection: Tensor | None = None
    """(cases, classes, prototypes): each class's weights, from a method that selects planes."""
    features: Tensor | None = None
    """(images, backbone width). Inference adds it to a single case's diagnosis."""
    heat_maps: Tensor | None = None
    """(images, rows, columns), from 0 to 1. Inference adds it if the read-out is learned."""
    views: Tensor | None = None
    """(images, 6): each map's `View` of its file. A `Predictor` adds it to the maps."""
    novelty_maps: Tensor | None = None
    """(images, rows, columns). Inference adds it if the model remembers normal patches."""
    plane_gaps: Tensor | None = None
    """(images,), which add up to the case's gap to a usual plane, if the model knows any."""
    partners: Tensor | None = None
    """(cases, images): the position of the image that each was compared with, or else its own."""
    pair_evidence: Tensor | None = None
    """(cases, images, classes): the part of the evidence that comes from those comparisons."""

    @property
    def novelty(self) -> float | None:
        """Of a single case: how far it lies from the normal ones."""
        maps = self.novelty_maps
        return None if maps is None else case_novelty(maps, self.plane_gaps).item()

    @property
    def lacks_a_plane(self) -> bool:
        """Whether its novelty comes from a usual plane, and not from a patch."""
        return self.novelty_maps is not None and self.novelty != self.novelty_maps.max().item()

    def without_features(self) -> "Diagnosis":
        """The maps are copied, since they are views of the features and would keep them alive."""
        heat, novelty = (m if m is None else m.clone() for m in (self.heat_maps, self.novelty_maps))
        return replace(self, features=None, heat_maps=heat, novelty_maps=novelty)

    @classmethod
    def class_blind(
        cls, logits: Tensor, scores: Tensor, extras: dict[str, Tensor] | None = None
    ) -> "Diagnosis":
        """From (cases, images) scores that are the same for every class."""
        return cls(logits, scores[..., None].expand(-1, -1, logits.shape[1]), extras=extras or {})


def case_novelty(maps: Tensor, plane_gaps: Tensor | None) -> Tensor:
    return maps.max() if plane_gaps is None else maps.max().maximum(plane_gaps.sum())


def features_of(diagnosis: Diagnosis) -> Tensor:
    """The backbone features of one case's diagnosis, as inference returns it."""
    assert diagnosis.features is not None
    return diagnosis.features
