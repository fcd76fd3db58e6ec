"""Fits the plane coordinates, with no labels of any kind.

Across a cohort, images differ more by patient and scanner than by plane. Within an exam the patient
and the scanner are constant, so the directions that vary within exams are those of the planes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from anomexpert.encoders.plane_space import PlaneSpace
from anomexpert.training.localising import whitening_of

COMPONENTS, MOST_POINTS = 100, 2000
BORROWED_IMAGES = 20
"""In the covariance within exams, the total one counts as much as this many images."""
FIRST_SHRINKAGE, LATER_SHRINKAGE = 3.0, 0.3
NEIGHBOURS, ROUNDS = 10, 6


def fit_plane_space(space: PlaneSpace, bags: Sequence[Tensor]) -> None:
    """From each exam's (images, width) features that no label has shaped.

    The first coordinates vary much within exams, against the total variance. Each round then takes
    an image and its neighbours in other exams to show one plane, and discounts how they differ.
    """
    views, sizes = torch.cat(list(bags)), torch.tensor(list(map(len, bags)))
    exams = torch.repeat_interleave(sizes)
    chosen = _distinct_rows(views)[:MOST_POINTS]
    if len(chosen) <= NEIGHBOURS:
        return
    mean, axes = views[chosen].mean(dim=0), principal_axes(views[chosen], COMPONENTS)
    points = (views - mean) @ axes
    centres = points.new_zeros(len(bags), points.shape[1]).index_add_(0, exams, points)
    residuals = points - (centres / sizes[:, None])[exams]
    points, exams = points[chosen], exams[chosen]
    total = torch.atleast_2d(points.T.cov())
    # In a cohort of single images nothing varies within exams, and the total stands in.
    within = residuals.T @ residuals + BORROWED_IMAGES * total
    within /= len(views) - len(bags) + BORROWED_IMAGES

    directions, ratios = _leading(within, total, FIRST_SHRINKAGE, space.width)
    directions = directions * ratios
    for _ in range(ROUNDS):
        places = normalize(points @ directions, dim=1)
        likeness = (places @ places.T).masked_fill(exams[:, None] == exams, -2)
        gaps = (points[:, None] - points[likeness.topk(NEIGHBOURS).indices]).flatten(0, 1)
        directions, ratios = _leading(within, gaps.T @ gaps, LATER_SHRINKAGE, space.width)
        directions = directions * ratios.sqrt()
    directions = axes @ directions
    # An eigenvector's sign is arbitrary, and another device could choose the other.
    directions *= directions.gather(0, directions.abs().argmax(dim=0, keepdim=True)).sign()
    projection = pad(directions, (0, space.width - len(ratios)))
    space.load_state_dict({"mean": mean, "projection": projection})


def principal_axes(views: Tensor, count: int) -> Tensor:
    """(width, at most `count`): from centred views to the components of the standardised ones."""
    spread = views.std(dim=0).clamp(min=1e-6)
    return leading_axes((views - views.mean(dim=0)) / spread, count) / spread[:, None]


def leading_axes(rows: Tensor, count: int) -> Tensor:
    """(width, at most `count`): the directions in which the rows lie farthest from zero."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        axes: Tensor = torch.svd_lowrank(rows, min(count + 8, *rows.shape), niter=3)[2]
    return axes[:, :count]


def _leading(signal: Tensor, noise: Tensor, shrinkage: float, count: int) -> tuple[Tensor, Tensor]:
    """The directions with the highest ratio of two covariances, and their relative ratios."""
    whitening = whitening_of(noise / noise.trace().clamp(min=1e-12), shrinkage)
    ratios, directions = torch.linalg.eigh(whitening.T @ signal @ whitening)
    ratios = ratios[-count:].clamp(min=1e-12)
    return whitening @ directions[:, -count:], ratios / ratios.max()


def _distinct_rows(rows: Tensor) -> Tensor:
    """The position of each row's first copy. An image that recurs would be its own neighbour."""
    _, kinds = rows.sum(dim=1, dtype=torch.float64).unique(return_inverse=True)
    first = torch.full((int(kinds.max()) + 1,), len(rows))
    return first.scatter_reduce(0, kinds, torch.arange(len(rows)), "amin").sort().values
