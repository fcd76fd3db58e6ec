"""Fits the localiser to the training cases' labels, and to a few outlines if there are any.

Each step reads a bounded number of images, so neither time nor memory grows with the cohort.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from anomexpert.encoders.localiser import SHARP_BLUR, Localiser, around_the_peak, blurred
from anomexpert.errors import require
from anomexpert.tasks import Task

SHARPNESS, PENALTY, LEARNING_RATE = 4.0, 0.1, 0.02
STEPS, CASES_IN_A_STEP, MOST_IMAGES_IN_A_STEP = 120, 24, 96
LABEL_SHRINKAGE, OUTLINE_SHRINKAGE = 10.0, 0.1
"""What is added to the patches' variance in every direction, in units of their mean variance."""
MOST_CASES_OUTLINED, IMAGES_FOR_STATISTICS = 600, 200
MOST_UNEXPLAINED = 0.9
"""A finder has found something if its loss is below this share of the loss of guessing."""


@dataclass(frozen=True)
class PatchCases:
    """Training cases, whose patches are read when they are needed."""

    sizes: Sequence[int]
    read: Callable[[int, int], Tensor]
    """From a case and one of its images, by position, to (patches, width)."""

    def stacked(self, images: Sequence[tuple[int, int]]) -> Tensor:
        return torch.stack([self.read(*image) for image in images]).float()

    def images_of(self, case: int, random: torch.Generator) -> list[tuple[int, int]]:
        order = torch.randperm(self.sizes[case], generator=random)[:MOST_IMAGES_IN_A_STEP]
        return [(case, image) for image in order.tolist()]

    def sample(self, most: int, random: torch.Generator) -> list[tuple[int, int]]:
        images = [(case, image) for case, size in enumerate(self.sizes) for image in range(size)]
        return [images[index] for index in torch.randperm(len(images), generator=random)[:most]]


def fit_localiser(
    localiser: Localiser,
    cases: PatchCases,
    task: Task,
    targets: Tensor,
    outlines: Sequence[tuple[Tensor, Tensor]],
    random: torch.Generator,
) -> None:
    """Set its weights. An outline is an image's patches, and the share of each that is inside."""
    classes = torch.from_numpy(task.indicators(targets.numpy())).bool()
    sample = cases.stacked(cases.sample(IMAGES_FOR_STATISTICS, random)).flatten(0, 1)
    centre, whitening = sample.mean(dim=0), whitening_of(sample.T.cov(), LABEL_SHRINKAGE)
    finders, losses = _train_finders(cases, classes.float(), centre, whitening, random)
    kept, shares = _classes_with_findings(task, losses), classes.float().mean(dim=0)
    guessing = torch.special.entr(shares) + torch.special.entr(1 - shares)
    # Features of an arbitrary place would only give the method something to memorise.
    if not (outlines or (losses < MOST_UNEXPLAINED * guessing)[kept].any()):
        return

    fitted = Localiser(len(centre))
    fitted.finders = SHARPNESS * finders[kept]
    fitted.offsets = -fitted.finders @ centre
    if outlines:
        patches, inside = (torch.cat(part).float() for part in zip(*outlines, strict=True))
        require(inside.any(), "The training masks all lie outside what data.reading leaves.")
        contrast = (inside - inside.mean()) @ patches / inside.sum()
        whitening = whitening_of(patches.T.cov(), OUTLINE_SHRINKAGE)
    else:
        with_finding = classes[:, kept].any(dim=1).nonzero()[:, 0]
        contrast = _contrast_at_findings(fitted, cases, with_finding, random)
    # Fisher's discriminant between the patches of a finding and all others.
    fitted.outliner = whitening @ (contrast @ whitening)
    localiser.load_state_dict(fitted.state_dict())


def _classes_with_findings(task: Task, losses: Tensor) -> list[int]:
    """Of classes that exclude each other, one is the absence of the others' findings.

    That is the normal class. Without one, it is the class whose finder explains the labels least.
    """
    normal = [index for index, name in enumerate(task.class_names) if task.target.is_normal(name)]
    without = (normal or [int(losses.argmax())]) if task.has_one_class_a_case else []
    return [index for index in range(len(losses)) if index not in without]


def whitening_of(covariance: Tensor, shrinkage: float) -> Tensor:
    """W with W Wᵀ ∝ (covariance + shrinkage · mean variance · I)⁻¹."""
    variances, axes = torch.linalg.eigh(covariance.double())
    shrunk = (variances + shrinkage * variances.mean()) / (1 + shrinkage)
    return torch.mul(axes, shrunk.clamp(min=1e-12).rsqrt()).float()


@torch.enable_grad()
def _train_finders(
    cases: PatchCases, classes: Tensor, centre: Tensor, whitening: Tensor, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Each class against the rest, by the soft maximum of a linear score over a case's patches.

    Returns the (classes, width) weights, and each class's loss in the second half of training.
    """
    weights = torch.zeros(classes.shape[1], len(centre), requires_grad=True)
    bias = classes.mean(dim=0).logit(eps=1e-3).requires_grad_()
    optimizer = torch.optim.Adam([weights], LEARNING_RATE)
    optimizer.add_param_group({"params": [bias], "lr": 5 * LEARNING_RATE})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    history = []
    for batch in islice(_batches(cases, random), STEPS):
        patches = cases.stacked([image for images in batch.values() for image in images])
        finders = weights @ whitening.T
        scores = finders @ patches.flatten(0, 1).T - (finders @ centre)[:, None]
        scores = blurred(scores.unflatten(1, patches.shape[:2]), SHARP_BLUR)
        by_case = (part.flatten(1) for part in scores.split(list(map(len, batch.values())), dim=1))
        logits = torch.stack([((SHARPNESS * s).softmax(dim=1) * s).sum(dim=1) for s in by_case])
        misfit = binary_cross_entropy_with_logits(
            logits + bias, classes[list(batch)], reduction="none"
        )
        losses = misfit.mean(dim=0) + PENALTY * weights.square().sum(dim=1)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        schedule.step()
        history.append(losses.detach())
    return weights.detach() @ whitening.T, torch.stack(history[STEPS // 2 :]).mean(dim=0)


def _batches(
    cases: PatchCases, random: torch.Generator
) -> Iterator[dict[int, list[tuple[int, int]]]]:
    """Without end: some cases, each with its images."""
    mean_size = sum(cases.sizes) / len(cases.sizes)
    size = min(CASES_IN_A_STEP, math.ceil(MOST_IMAGES_IN_A_STEP / mean_size))
    while True:
        order = torch.randperm(len(cases.sizes), generator=random)
        for part in order.tensor_split(math.ceil(len(order) / size)):
            yield {case: cases.images_of(case, random) for case in part.tolist()}


def _contrast_at_findings(
    localiser: Localiser, cases: PatchCases, chosen: Tensor, random: torch.Generator
) -> Tensor:
    """How the patches around each case's strongest finding differ from the rest of their image."""
    contrast = torch.zeros_like(localiser.outliner)
    for case in chosen[torch.randperm(len(chosen), generator=random)[:MOST_CASES_OUTLINED]]:
        patches = cases.stacked(cases.images_of(int(case), random))
        scores = localiser.finding_scores(patches)
        best = scores.amax(dim=1).argmax()
        weights = around_the_peak(scores)[best] + 1e-6
        contrast += (weights / weights.sum() - 1 / len(weights)) @ patches[best]
    return contrast / max(1, min(len(chosen), MOST_CASES_OUTLINED))
