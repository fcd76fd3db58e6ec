"""Where a heat map peaks in its file, and whether an expert's outline agrees."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from anomexpert.data.cases import Image
from anomexpert.data.images.outlines import marks_something, read_outline, shares_inside
from anomexpert.data.images.readers import View
from anomexpert.inference.decision import Prediction

# A peak is sought between the patches too, on a grid that is this many times finer.
FINER = 7
FIXED_POINTS_ALONG_A_SIDE = 64


def peak_of(heat_map: Tensor, view: View) -> tuple[int, int]:
    """The x and y of a (rows, columns) map's highest point, in the file's pixels."""
    fine = interpolate(heat_map[None, None], scale_factor=FINER, mode="bicubic")[0, 0]
    row, column = divmod(int(torch.argmax(fine)), len(fine))
    x, y = ((cell + 0.5) / len(fine) for cell in (column, row))
    return view.left + int(x * view.width), view.top + int(y * view.height)


def mapped_images(predictions: Sequence[Prediction]) -> Iterator[tuple[Image, Tensor, View]]:
    """Each image of these cases with its heat map. There are none if the model has no maps."""
    for prediction in predictions:
        maps, views = prediction.diagnosis.heat_maps, prediction.diagnosis.views
        if maps is not None and views is not None:
            each = (View(*row) for row in views.tolist())
            yield from zip(prediction.case.images, maps, each, strict=True)


def pointing_scores(predictions: Sequence[Prediction]) -> dict[str, float]:
    """Over the distinct images whose mask marks something. Empty if there are none.

    The fixed point is the place, relative to the file's sides, that lies in most of these masks.
    """
    hits, side = {}, FIXED_POINTS_ALONG_A_SIDE
    covered = np.zeros((side, side))
    for image, heat_map, view in mapped_images(predictions):
        if image.mask and image not in hits and (outline := read_outline(image, view)).any():
            x, y = peak_of(heat_map, view)
            hits[image] = bool(outline[y, x])
            covered += shares_inside(outline, View(*view[:2], 0, 0, *view[:2]), side) >= 0.5
    if not hits:
        return {}
    fixed_point = covered.max().item() / len(hits)
    # Leaving out the folds whose model found no place would flatter the others.
    unmapped = (i for p in predictions if p.diagnosis.heat_maps is None for i in p.case.images)
    hits = dict.fromkeys(filter(marks_something, unmapped), False) | hits
    return {
        "pointing": fmean(hits.values()),
        "pointing_fixed_point": fixed_point,
        "pointing_images": len(hits),
    }
