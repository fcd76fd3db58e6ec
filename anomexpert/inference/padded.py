"""Calling a method on a padded tensor of features, as other MIL libraries hold their bags."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.errors import require


def diagnose_padded(
    forward: Callable[[CaseBatch], Diagnosis], features: Tensor, mask: Tensor | None, width: int
) -> Diagnosis:
    """The padding may lie anywhere and hold anything. Results keep the positions of the images."""
    require(
        features.ndim == 3 and features.shape[2] == width,
        f"The features must be (cases, images, {width}), and are {tuple(features.shape)}.",
    )
    mask = torch.ones_like(features[..., 0]) if mask is None else mask.to(features.device)
    require(
        mask.shape == features.shape[:2] and mask.bool().to(mask.dtype).equal(mask),
        f"The mask must be {tuple(features.shape[:2])}: true or 1 for an image, else false or 0.",
    )
    given = Bags(features, mask.bool())
    sizes = tuple(given.sizes.tolist())
    require(min(sizes) > 0, "A case has no image. In the mask, true stands for a real image.")
    flat = given.flat()
    diagnosis = forward(CaseBatch(flat, sizes, flat.new_full((len(sizes),), -1, dtype=torch.long)))
    # A method gets its bags padded on the right, and only as far as the longest needs.
    packed = Bags.from_flat(flat, sizes)
    by_image = {
        name: packed.real(values)
        for name in ("evidence", "assignments", "pair_evidence")
        if (values := getattr(diagnosis, name)) is not None
    }
    placed: dict[str, Any] = {name: given.pad(values) for name, values in by_image.items()}
    if diagnosis.partners is not None:
        positions = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        partners = packed.pad(given.real(positions)).gather(1, diagnosis.partners)
        placed["partners"] = given.pad(packed.real(partners)).where(given.mask, positions)
    return replace(diagnosis, **placed)
