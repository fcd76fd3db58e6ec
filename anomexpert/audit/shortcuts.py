"""How well something that is not anatomy predicts the label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from anomexpert.data.cases import Case
from anomexpert.data.metadata import as_numbers
from anomexpert.evaluation.bootstrap import Array

FOLDS, REPEATS = 5, 4
SMALLEST_AUC, FALSE_ALARMS = 0.6, 0.01
SHUFFLES, _AT_ONCE = 999, 111
_BEYOND_DOUBT = 8
"""So many spreads above chance that no shuffle would reach it."""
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
    patients = np.unique([case.patient for case in cases], return_inverse=True)[1]
    random = np.random.default_rng(0)
    # The folds ignore the labels, so that they suit shuffled labels as well as the true ones.
    folds = [random.permutation(patients.max() + 1)[patients] % FOLDS for _ in range(REPEATS)]
    tests = [fold_of == fold for fold_of in folds for fold in range(FOLDS)]
    tests = [test for test in tests if test.any() and not test.all()]
    # Roughly the spread of an AUC under chance. It puts rare and common classes on one scale.
    inside, outside = (np.array([len(set(patients[c])) for c in of.T]) for of in (truth, ~truth))
    spread = np.sqrt((inside + outside + 1) / (12 * inside * outside))

    def strengths(areas: Array) -> Array:
        return np.where(areas >= SMALLEST_AUC, (areas - 0.5) / spread, 0)

    @cache
    def shuffled() -> list[Array]:
        orders = _shuffles(patients, random)
        parts = np.array_split(orders, SHUFFLES // _AT_ONCE)
        return [truth[part.T].reshape(len(truth), -1) for part in parts]

    def is_clear(matrix: Array, strength: float) -> bool:
        """A permutation test. The usual formula ignores that the regression is fitted too."""
        if not 0 < strength < _BEYOND_DOUBT:
            return strength > 0
        reached = 1
        for labels in shuffled():
            areas = _cross_validated_areas(matrix, labels, tests).reshape(-1, len(classes))
            reached += int((strengths(areas).max(axis=1) >= strength).sum())
            if reached > FALSE_ALARMS * (SHUFFLES + 1):
                return False
        return True

    found = []
    for name, matrix in features.items():
        areas = _cross_validated_areas(matrix, truth, tests)
        if not np.isnan(areas).all():
            strength = strengths(areas)
            best = int(strength.argmax() if strength.any() else np.nanargmax(areas))
            clear = is_clear(matrix, float(strength[best]))
            found.append(
                Shortcut(name, float(np.nanmean(areas)), classes[best], areas[best], clear)
            )
    return found


def _shuffles(patients: Array, random: np.random.Generator) -> Array:
    """(shuffles, cases). Patients with equally many cases exchange all their labels."""
    sizes, by_patient = np.bincount(patients), patients.argsort(kind="stable")
    orders = np.empty((SHUFFLES, len(patients)), int)
    for size in np.unique(sizes):
        blocks = by_patient[sizes[patients[by_patient]] == size].reshape(-1, size)
        drawn = random.random((SHUFFLES, len(blocks))).argsort(axis=1)
        orders[:, blocks] = blocks[drawn]
    return orders


def _cross_validated_areas(features: Array, truth: Array, tests: list[Array]) -> Array:
    """For each column of `truth`, the share of (positive, negative) pairs in the right order.

    This is the AUC. Pairs are counted within a fold, since two folds' scores are not comparable.
    """
    ordered, pairs = np.zeros((2, truth.shape[1]))
    for test in tests:
        ranks = stats.rankdata(_ridge_scores(features.astype(float), truth, test), axis=0)
        positives = truth[test].sum(axis=0)
        ordered += (ranks * truth[test]).sum(axis=0) - positives * (positives + 1) / 2
        pairs += positives * (test.sum() - positives)
    with np.errstate(invalid="ignore"):
        return np.asarray(ordered / pairs)


def _ridge_scores(features: Array, truth: Array, test: Array) -> Array:
    """(test cases, columns). They are rounded, so that cases with equal features tie."""
    scaled = (features - features[~test].mean(axis=0)) / (features[~test].std() + 1e-9)
    training, width = scaled[~test], features.shape[1]
    weights = np.linalg.solve(
        training.T @ training + width * np.eye(width), training.T @ truth[~test]
    )
    return np.asarray(scaled[test] @ weights).round(9)
