"""How well something that is not anatomy predicts the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import ridge_regression

from anomexpert.data.cases import Case
from anomexpert.data.metadata import as_numbers
from anomexpert.data.splits import SplitPlan, assign_splits
from anomexpert.evaluation.bootstrap import Array

FOLDS, REPEATS = 5, 4
SMALLEST_AUC, FALSE_ALARMS = 0.6, 0.01
MOST_CATEGORIES = 100


@dataclass(frozen=True)
class Shortcut:
    name: str
    auc: float
    """The macro average, one class against the rest."""
    best_class: str
    best_auc: float
    clear: bool
    """Whether some class is predicted clearly above chance."""


def column_features(values: Sequence[str]) -> Array:
    """Ranks if all values are numbers, and otherwise one column for each common value."""
    text = pd.Series(values)
    if (numbers := as_numbers(text)) is not None and numbers.nunique() > 10:
        return np.column_stack([numbers.rank(pct=True).fillna(0.5), numbers.isna()])
    return np.column_stack([text == value for value in text.value_counts().index[:MOST_CATEGORIES]])


def margin_features(thumbnails: Sequence[Array]) -> Array:
    """The mean brightness of a case's 64 × 64 images over their outer eighth, in 2 × 2 blocks."""
    mean = np.mean([np.atleast_3d(pixels).mean(axis=2) for pixels in thumbnails], axis=0)
    outer = np.ones((32, 32), bool)
    outer[4:-4, 4:-4] = False
    return np.asarray(mean.reshape(32, 2, 32, 2).mean(axis=(1, 3))[outer])


def find_shortcuts(cases: Sequence[Case], features: dict[str, Array]) -> list[Shortcut]:
    """Score each (cases, columns) matrix by ridge regression, cross-validated by patient."""
    counts = Counter(name for case in cases for name in case.classes)
    classes = sorted(name for name, count in counts.items() if count < len(cases))
    truth = np.array([[name in case.classes for name in classes] for case in cases])
    test_folds = [
        np.array([c.split == "test" for c in assign_splits(cases, SplitPlan(seed, FOLDS, fold))])
        for seed in range(REPEATS)
        for fold in range(FOLDS)
    ]
    # The spread of an AUC under chance, counting patients and not their cases.
    patients = np.array([case.patient for case in cases])
    inside = np.array([len(set(patients[has_class])) for has_class in truth.T])
    outside = np.array([len(set(patients[~has_class])) for has_class in truth.T])
    spread = np.sqrt((inside + outside + 1) / (12 * inside * outside))
    tries = len(classes) if len(classes) > 2 else 1
    needed = np.maximum(SMALLEST_AUC, 0.5 + stats.norm.isf(FALSE_ALARMS / tries) * spread)

    found, matrices = [], [matrix.astype(float) for matrix in features.values()]
    all_areas = _cross_validated_areas(matrices, truth, test_folds)
    for name, areas in zip(features, all_areas, strict=True):
        if not np.isnan(areas).all():
            best = int(np.nanargmax(areas - needed))
            clear = bool(areas[best] >= needed[best])
            found.append(
                Shortcut(name, float(np.nanmean(areas)), classes[best], areas[best], clear)
            )
    return found


def _cross_validated_areas(matrices: list[Array], truth: Array, test_folds: list[Array]) -> Array:
    """(matrices, classes): the share of (positive, negative) pairs that are in the right order.

    This is the AUC. Pairs are counted within a fold, since two folds' scores are not comparable.
    """
    ordered, pairs = np.zeros((2, len(matrices), truth.shape[1]))
    for test in test_folds:
        if test.all() or not test.any():
            continue
        scores = np.stack([_ridge_scores(matrix, truth, test) for matrix in matrices], axis=1)
        for column, is_positive in enumerate(truth[test].T):
            positive, negative = scores[is_positive, :, column], scores[~is_positive, :, column]
            if len(positive) and len(negative):
                # U counts the pairs for all matrices at once. `roc_auc_score` is ten times slower.
                ordered[:, column] += stats.mannwhitneyu(positive, negative, method="asymptotic")[0]
                pairs[:, column] += len(positive) * len(negative)
    with np.errstate(invalid="ignore"):
        return np.asarray(ordered / pairs)


def _ridge_scores(features: Array, truth: Array, test: Array) -> Array:
    """(test cases, classes). They are rounded, so that cases with equal features tie."""
    scaled = (features - features[~test].mean(axis=0)) / (features[~test].std() + 1e-9)
    weights = ridge_regression(scaled[~test], truth[~test], alpha=features.shape[1])
    return np.asarray(scaled[test] @ np.atleast_2d(weights).T).round(9)
