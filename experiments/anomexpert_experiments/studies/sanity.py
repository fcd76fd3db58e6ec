"""Three predictors that any method should beat, fitted on the splits of a study's runs."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from anomexpert import CaseBagDataModule, upgrade
from anomexpert.data.cases import Case
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.encoding import cached_features, feature_store
from anomexpert.data.splits import with_validation
from anomexpert.encoders import Encoder
from anomexpert.files.storage import write_json
from anomexpert.precision import full_float32
from anomexpert.tasks import Task
from anomexpert.training.regression import logistic_regression
from anomexpert_experiments.reports.sanity import SANITY_FILE, SANITY_FORMAT
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.studies.planning import PlannedRun, cases_of
from anomexpert_experiments.studies.variants import Variant

# The inverse strengths of the penalty, as in scikit-learn. Images are many, wide and alike.
IMAGES_C, CASES_C = 0.003, 1.0
# Shared evenly among the cases, so that slides of many thousand instances fit in memory.
MOST_IMAGES = 50_000

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaseFeatures:
    sample: Tensor
    """(images, width): all of its images or, of a large bag, some."""
    mean: Tensor
    """(width,), over all of its images."""


def add_sanity_rows(
    variants: Sequence[Variant], runs: Sequence[PlannedRun], reference: str | None, device: str
) -> None:
    """Store the rows in the reference's runs. If one failed, use the first complete variant."""
    for variant in sorted(variants, key=lambda variant: variant.name != reference):
        its_runs = [run for run in runs if run.variant == variant.name]
        if all(run.done and not upgrade.has_earlier_readers(run.folder) for run in its_runs):
            if left := [run for run in its_runs if not (run.folder / SANITY_FILE).exists()]:
                logger.info("Fitting the sanity rows.")
                _write_rows(variant, left, device)
            return


def _write_rows(variant: Variant, runs: Sequence[PlannedRun], device: str) -> None:
    data = variant.recipe.make_data()
    model = variant.recipe.make_model(data)
    features = frozen_features(data, model.encoder.to(device).eval())
    rows_of = partial(sanity_rows, features=features, task=model.diagnostic_task)
    by_split: dict[str, dict[str, Any]] = {}
    for run in runs:
        plan, scores_test = repr(run.config["data"]["split"]), run.config["evaluate_test"]
        if plan not in by_split and run.config["folds"]:
            by_split[plan] = _rows_of_folds(variant.folds, rows_of, scores_test)
        elif plan not in by_split:
            scored = ("val", "test") if scores_test else ("val",)
            by_split[plan] = rows_of(cases_of(run, variant.recipe), scored=scored)
        content = {"format_version": SANITY_FORMAT, "splits": by_split[plan]}
        write_json(run.folder / SANITY_FILE, content)


def _rows_of_folds(
    folds: Folds, rows_of: Callable[..., dict[str, Any]], scores_test: bool
) -> dict[str, Any]:
    """The folds' cases are scored out of fold, and any test split by rows fitted on all folds."""
    pooled: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in folds.names:
        held_out = [replace(case, split="test") for case in folds.held_out(name)]
        cases = with_validation(folds.learned_from(name), folds.seed) + held_out
        for row, answers in rows_of(cases, scored=["test"])["test"].items():
            pooled[row] |= answers
    if len(folds.cases) == len(folds.fold_of):
        return {"test": pooled}
    scored = ["test"] if scores_test else []
    return {"val": pooled} | rows_of(with_validation(folds.cases, folds.seed), scored=scored)


def frozen_features(data: CaseBagDataModule, encoder: Encoder) -> dict[str, CaseFeatures]:
    """For each case id, what the backbone gives before any training."""
    cases, cache = data.source_cases, data.cache
    keys = cache.case_keys(cases)
    # After a study on Slurm this machine may have no GPU, and the jobs' features are at hand.
    store = None if encoder.feature_width else feature_store(cache, encoder, "cuda")
    if store is None or not all(key in store for case in keys for key in case):
        with full_float32(encoder.device):
            store = cached_features(cache, images_of(cases), encoder)
    most, found = math.ceil(MOST_IMAGES / len(cases)), {}
    for case, case_keys in zip(cases, keys, strict=True):
        bag = encoder.whole_views(torch.from_numpy(store.stacked(case_keys)))
        evenly_spaced = torch.linspace(0, len(bag) - 1, min(most, len(bag))).round().long()
        found[case.id] = CaseFeatures(bag[evenly_spaced], bag.mean(dim=0))
    return found


def sanity_rows(
    cases: Sequence[Case], features: dict[str, CaseFeatures], task: Task, scored: Sequence[str]
) -> dict[str, Any]:
    """For each scored split and each row, the prediction and the probabilities of every case."""
    train, val = (torch.tensor([case.split == s for case in cases]) for s in ("train", "val"))
    targets = task.targets([case.label for case in cases])

    task = task.with_scale_of(targets[train])
    rows = {"majority": _best_constant(task, targets[train], len(cases))}

    size = torch.tensor([math.log(len(case.images)) for case in cases], dtype=torch.float64)
    size -= size[train].median()
    inputs = {
        # With the square, a class can also have the middle sizes.
        "size": torch.stack([size, size.square()], dim=1),
        # Averaged scores lie close to the classes' shares, and need a scale to decide by.
        "features": _mean_image_scores(cases, features, task),
    }
    for name, matrix in inputs.items():
        logits_of = regression(matrix[train], targets[train], CASES_C, task)
        probabilities = task.probabilities(logits_of(matrix))
        thresholds = task.fit_thresholds(probabilities[val], targets[val])
        rows[name] = (probabilities, task.decisions(probabilities, thresholds))

    def by_case(probabilities: Tensor, predicted: Tensor, split: str) -> dict[str, Any]:
        answers = zip(cases, task.labels(predicted), probabilities.tolist(), strict=True)
        return {case.id: [label, *row] for case, label, row in answers if case.split == split}

    return {split: {name: by_case(*row, split) for name, row in rows.items()} for split in scored}


def _best_constant(task: Task, training: Tensor, cases: int) -> tuple[Tensor, Tensor]:
    """The outputs and the predictions of always giving the commonest label, or the median."""
    if not task.has_classes:
        medians = training.quantile(0.5).expand(cases)
        return medians[:, None], medians
    commonest = Counter(task.labels(training)).most_common(1)[0][0]
    always = task.targets([commonest] * cases)
    return torch.tensor(task.indicators(always.numpy())).double(), always


def _mean_image_scores(
    cases: Sequence[Case], features: dict[str, CaseFeatures], task: Task
) -> Tensor:
    """(cases, classes), from a regression in which each training image has its case's label."""
    training = [(features[case.id].sample, case.label) for case in cases if case.split == "train"]
    images = torch.cat([sample for sample, _ in training]).double()
    targets = task.targets([label for sample, label in training for _ in sample])
    # The score of the mean features is the mean of the images' scores.
    means = torch.stack([features[case.id].mean for case in cases]).double()
    return regression(images, targets, IMAGES_C, task)(means)


def regression(inputs: Tensor, targets: Tensor, c: float, task: Task) -> Callable[[Tensor], Tensor]:
    """Fit standardised inputs under the task's loss, and return the map from inputs to logits."""
    mean, spread = inputs.mean(dim=0), inputs.std(dim=0, correction=0)
    # A column that is constant in training has only its rounding errors to offer.
    spread = torch.where(spread > 1e-6, spread, torch.inf)
    # A softmax shares one logit's weights between two classes, which halves their penalty.
    is_binary = len(task.class_names) == 2 and task.has_one_class_a_case
    penalty = (2 if is_binary else 1) / c
    weights, bias = logistic_regression(task, (inputs - mean) / spread, targets, penalty)
    return lambda new: (new - mean) / spread @ weights + bias
