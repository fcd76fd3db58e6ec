"""Fits the outliner, and others with which to measure the cases whose masks have taught it.

An outliner recalls the masks that it has seen. On their cases, its sizes would follow the label far
better than on new ones, and cross-validation would trust them too much.
"""

import math
from typing import NamedTuple

import torch

from anomexpert.encoders.sketch import Sketch
from anomexpert.model.outliner import PIXELS_OF_A_CELL, Outliner
from anomexpert.training.sample import TrainingSample

FOLDS = 3


class Outliners(NamedTuple):
    of_all_masks: Outliner
    held_out: list[Outliner]
    """For each case, one that has seen no mask of its group. It is empty if there are no others."""


def fitted_outliners(sketch: Sketch, sample: TrainingSample) -> Outliners | None:
    """None if no masks teach."""
    assert sketch.fine is not None
    outlines = sample.outlines(PIXELS_OF_A_CELL * math.isqrt(len(sketch.fine)))
    if not outlines:
        return None
    cells = torch.cat([sketch.parts(sketch(each.patches[None].float())).cells for each in outlines])
    inside = torch.stack([each.inside for each in outlines])

    def fitted_without(groups: set[str]) -> Outliner:
        outliner = Outliner()
        if kept := [at for at, each in enumerate(outlines) if each.group_name not in groups]:
            outliner.fit(cells[kept], inside[kept], torch.Generator().manual_seed(sample.seed))
        return outliner

    taught = sorted({each.group_name for each in outlines}.intersection(sample.group_names))
    of_all_masks, of_group = fitted_without(set()), dict[str, Outliner]()
    for fold in range(min(FOLDS, len(taught))):
        groups = set(taught[fold::FOLDS])
        of_group |= dict.fromkeys(groups, fitted_without(groups))
    held_out = [of_group.get(name, of_all_masks) for name in sample.group_names]
    return Outliners(of_all_masks, held_out)
