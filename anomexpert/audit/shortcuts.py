"""How well something that is not anatomy predicts the label."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from anomexpert.data.bands import classes_or_bands
from anomexpert.data.cases import Case
from anomexpert.data.images.cache import THUMBNAIL_SIDE, ImageCache, images_of
from anomexpert.data.metadata import as_numbers, header_words
from anomexpert.data.sources.labels import ANOMALY_COLUMN
from anomexpert.data.variables import column_named
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.text_table import TextTable

FOLDS, REPEATS = 5, 4
SMALLEST_AUC, FALSE_ALARMS = 0.6, 0.01
SHUFFLES, _AT_ONCE = 999, 111
_BEYOND_DOUBT = 8
"""So many spreads above chance that no shuffle would reach it."""
MOST_CATEGORIES = 100
BAG_SIZE, MARGINS = "Bag size", "Image margins"
GIVEAWAY_AUC = 0.9
"""A clinical variable is meant to predict the label, but seldom does so this well."""
_SITE_WORDS = {"site", "centre", "center", "hospital", "clinic", "institution"}
_SITE_WORDS |= {"scanner", "machine", "device"}
_FILLER_WORDS = {"id", "code", "name", "no", "number", "study", "us", "ultrasound"}
UNREAD = (
    "The model does not read such a column. It is a shortcut only if it stands for something "
    "other than the disease that shows in the images, such as a hospital or a scanner."
)


def names_sites(header: str) -> bool:
    """Whether a column says that it holds sites. `Site ID` does, and `biopsy site` does not."""
    words = set(header_words(header).split()) - _FILLER_WORDS
    return bool(words) and words <= _SITE_WORDS


@dataclass(frozen=True)
class Shortcut:
    name: str
    auc: float
    """The macro average, one class against the rest."""
    best_class: str
    best_auc: float
    clear: bool
    """Whether some class is predicted clearly above chance."""
    column: str = ""
    """The source's column, if it is one."""

    def is_among(self, variables: Sequence[str]) -> bool:
        """Whether it is one of these clinical variables."""
        return bool(self.column and column_named(self.column, variables))

    def is_unread(self, variables: Sequence[str]) -> bool:
        """Whether it is a column that the model is not given, and that names no sites."""
        return bool(self.column) and not (self.is_among(variables) or names_sites(self.column))

    def is_harmful(self, variables: Sequence[str]) -> bool:
        if self.is_among(variables):
            return self.clear and self.best_auc >= GIVEAWAY_AUC
        return self.clear and not self.is_unread(variables)

    @property
    def in_sentence(self) -> str:
        return self.name[0].lower() + self.name[1:]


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


def shortcuts_in(cases: Sequence[Case], cache: ImageCache) -> list[Shortcut]:
    """Test the bag size, each metadata column and the image margins, each alone.

    Of a number, each is asked to tell the upper half of the labels from the lower half.
    """
    test = ShortcutTest(classes_or_bands(cases, 2), [case.person for case in cases])
    columns = {name: [case.metadata[name] for case in cases] for name in cases[0].metadata}
    found = test.of_sheet([len(case.images) for case in cases], columns)
    if cache.reading.feature_bags:
        return found
    thumbnails = cache.pixels(images_of(cases), THUMBNAIL_SIDE)
    margins = [margin_features([thumbnails[k] for k in keys]) for keys in cache.case_keys(cases)]
    return found + test.shortcut(MARGINS, np.stack(margins))


def shortcuts_table(shortcuts: Sequence[Shortcut]) -> TextTable:
    rows = [
        [s.name, f"{s.auc:.2f}", s.best_class, f"{s.best_auc:.2f}", "yes" if s.clear else "no"]
        for s in shortcuts
    ]
    header = ["Predictor", "AUC", "Most exposed label", "Its AUC", "Clearly above chance"]
    return TextTable("Shortcuts: cross-validated AUC of each alone; chance is 0.50", header, rows)


class ShortcutTest:
    """Scores a (cases, columns) matrix by ridge regression, cross-validated by patient."""

    def __init__(self, classes_of: Sequence[Collection[str]], patients: Sequence[str]) -> None:
        counts = Counter(name for names in classes_of for name in names)
        self.classes = sorted(name for name, count in counts.items() if count < len(patients))
        self.truth = np.array([[n in names for n in self.classes] for names in classes_of], bool)
        self.patients = patient_of = np.unique(patients, return_inverse=True)[1]
        self.random = np.random.default_rng(0)
        # The folds ignore the labels, so that they suit shuffled labels as well as the true ones.
        orders = [self.random.permutation(patient_of.max() + 1) for _ in range(REPEATS)]
        tests = [order[patient_of] % FOLDS == fold for order in orders for fold in range(FOLDS)]
        self.tests = [test for test in tests if test.any() and not test.all()]

    def of_sheet(
        self, bag_sizes: Sequence[int], columns: Mapping[str, Sequence[str]]
    ) -> list[Shortcut]:
        """The predictors that need no pixels."""
        found = self.shortcut(BAG_SIZE, stats.rankdata(bag_sizes)[:, None])
        for name, values in columns.items():
            # For a novelty model, that column is our own copy of the label.
            if len(set(values)) > 1 and name != ANOMALY_COLUMN:
                found += self.shortcut(f"Column {name!r}", column_features(values), name)
        return found

    def areas(self, features: Array) -> Array:
        """Each class's AUC against the rest."""
        return _cross_validated_areas(features, self.truth, self.tests)

    def shortcut(self, name: str, features: Array, column: str = "") -> list[Shortcut]:
        """One, or none if no class has an AUC."""
        if not self.classes or np.isnan(areas := self.areas(features)).all():
            return []
        strengths = self._strengths(areas)
        best = int(strengths.argmax() if strengths.any() else np.nanargmax(areas))
        clear = self._is_clear(features, float(strengths[best]))
        mean = float(np.nanmean(areas))
        return [Shortcut(name, mean, self.classes[best], float(areas[best]), clear, column)]

    def _strengths(self, areas: Array) -> Array:
        return np.where(areas >= SMALLEST_AUC, (areas - 0.5) / self._spread, 0)

    @cached_property
    def _spread(self) -> Array:
        """Roughly that of an AUC under chance. It puts rare and common classes on one scale."""
        inside, outside = (
            np.array([len(set(self.patients[cases])) for cases in side.T])
            for side in (self.truth, ~self.truth)
        )
        return np.asarray(np.sqrt((inside + outside + 1) / (12 * inside * outside)))

    @cached_property
    def _shuffled_labels(self) -> list[Array]:
        parts = np.array_split(_shuffles(self.patients, self.random), SHUFFLES // _AT_ONCE)
        return [self.truth[part.T].reshape(len(self.truth), -1) for part in parts]

    def _is_clear(self, features: Array, strength: float) -> bool:
        """A permutation test. The usual formula ignores that the regression is fitted too."""
        if not 0 < strength < _BEYOND_DOUBT:
            return strength > 0
        reached = 1
        for labels in self._shuffled_labels:
            areas = _cross_validated_areas(features, labels, self.tests)
            strengths = self._strengths(areas.reshape(-1, len(self.classes)))
            reached += int((strengths.max(axis=1) >= strength).sum())
            if reached > FALSE_ALARMS * (SHUFFLES + 1):
                return False
        return True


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
    # Both forms give the same weights. The smaller system is the quicker one.
    if len(training) < width:
        products = training @ training.T + width * np.eye(len(training))
        weights = training.T @ np.linalg.solve(products, truth[~test])
    else:
        products = training.T @ training + width * np.eye(width)
        weights = np.linalg.solve(products, training.T @ truth[~test])
    return np.asarray(scaled[test] @ weights).round(9)
