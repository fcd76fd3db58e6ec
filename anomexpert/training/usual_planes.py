"""Finds the planes that most normal exams have, with no plane labels.

An anomaly of shape has no odd patch, and its image may pass for clutter. But the exam then has no
normal image of that plane.
"""

from collections.abc import Sequence
from statistics import median

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from anomexpert.encoders import Encoder
from anomexpert.encoders.memory import UsualPlanes
from anomexpert.training.localising import whitening_of

GROUPS, COMPONENTS, REGROUPINGS = 10, 64, 4
SHRINKAGE, BORROWED_IMAGES = 0.1, 200
"""In a plane's covariance, that within all groups counts as much as this many of its own images."""
USUAL_SHARE, FEWEST_PATIENTS = 0.4, 10
"""Who must have a group for it to be a usual plane. k-means may have cut that plane in two."""
FEWEST_IMAGES = 4
"""Of the median exam. Shorter ones follow no protocol of planes."""


def remember_planes(encoder: Encoder, bags: Sequence[Tensor], patients: Sequence[str]) -> None:
    """From each normal case's backbone features."""
    maps = [found for bag in bags if (found := encoder.novelty_maps(bag)) is not None]
    views, planes = list(map(encoder.last_views, bags)), UsualPlanes()
    find_usual_planes(planes, views, torch.stack([found.max() for found in maps]), patients)
    encoder.usual_planes.load_state_dict(planes.state_dict())


def find_usual_planes(
    planes: UsualPlanes, bags: Sequence[Tensor], patch_novelty: Tensor, patients: Sequence[str]
) -> None:
    """From each normal case's (images, width) views, and the novelty of its most novel patch."""
    views, sizes = torch.cat(list(bags)), list(map(len, bags))
    if median(sizes) < FEWEST_IMAGES or not views.numel():
        return
    if len(views.unique(dim=0)) < GROUPS * FEWEST_PATIENTS:
        return
    projection = _principal_axes(views)
    points = views @ projection
    groups = _groups_of(points)
    centres = _centres_of(points, groups)
    within, usual = (points - centres[groups]).T.cov(), _usual(groups.split(sizes), patients)
    if not usual:
        return
    covariances = [
        within.lerp(own.T.cov(), len(own) / (len(own) + BORROWED_IMAGES))
        for own in (points[groups == group] for group in usual)
    ]
    whitenings = torch.stack([whitening_of(covariance, SHRINKAGE) for covariance in covariances])
    found = {"projection": projection, "centres": centres[usual], "whitenings": whitenings}
    planes.load_state_dict(found | {"offsets": torch.zeros(len(usual))})

    # Each plane's nearest image is judged by its own spread, and the largest of these gaps then
    # gets the mean and the spread of the patches' novelty, so that the two can be compared.
    nearest = torch.stack([part.amin(dim=0) for part in planes(views).split(sizes)])
    spreads, means = torch.std_mean(nearest, dim=0)
    spreads = spreads.clamp(min=0.01 * means)  # Every exam may hold the same title card.
    gaps = ((nearest - means) / spreads).amax(dim=1)
    unit = patch_novelty.std() / gaps.std().clamp(min=0.1)
    planes.whitenings *= (unit / spreads)[:, None, None]
    planes.offsets += patch_novelty.mean() - unit * (means / spreads + gaps.mean())


def _principal_axes(views: Tensor) -> Tensor:
    """(width, components), of the standardised features."""
    spread = views.std(dim=0).clamp(min=1e-6)
    axes: Tensor = torch.linalg.eigh((views / spread).T.cov().double()).eigenvectors
    return axes[:, -COMPONENTS:].float() / spread[:, None]


def _groups_of(points: Tensor) -> Tensor:
    """k-means, and then again in a space where what varies within the groups counts for little."""
    evened = (points @ whitening_of(points.T.cov(), 1.0)).numpy()
    groups = torch.from_numpy(KMeans(GROUPS, n_init=3, random_state=0).fit_predict(evened)).long()
    for _ in range(REGROUPINGS):
        groups = groups.unique(return_inverse=True)[1]
        centres = _centres_of(points, groups)
        whitening = whitening_of((points - centres[groups]).T.cov(), SHRINKAGE)
        groups = torch.cdist(points @ whitening, centres @ whitening).argmin(dim=1)
    numbered: Tensor = groups.unique(return_inverse=True)[1]
    return numbered


def _centres_of(points: Tensor, groups: Tensor) -> Tensor:
    return torch.stack([points[groups == group].mean(dim=0) for group in groups.unique()])


def _usual(groups_by_case: Sequence[Tensor], patients: Sequence[str]) -> list[int]:
    def is_usual(group: int) -> bool:
        having = [p for p, groups in zip(patients, groups_by_case, strict=True) if group in groups]
        return len(having) >= USUAL_SHARE * len(patients) and len(set(having)) >= FEWEST_PATIENTS

    return list(filter(is_usual, range(GROUPS)))
