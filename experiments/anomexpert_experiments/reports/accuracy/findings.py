"""Each condition as a yes-or-no question put to the scored cases, with its accuracy."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation.accuracy import Estimate, Sample
from anomexpert.evaluation.bootstrap import Array, patient_weights
from anomexpert.inference.conditions import Condition, conditions, positive_condition
from anomexpert.inference.operating_point import POSITIVE, OperatingPoint
from anomexpert.inference.tables import CALIBRATED_PREFIX, DECISION
from anomexpert.tasks import MultiLabel
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.results import Repeat
from anomexpert_experiments.runs.scoring import operating_point_of


@dataclass(frozen=True)
class Question:
    """The arrays have one entry for each case."""

    condition: Condition
    sample: Sample
    present: Array
    called: Array
    scores: Array
    """Uncalibrated, like those of the AUC in `metrics.json`."""
    calibrated: Array
    at_operating_point: bool = False

    @property
    def name(self) -> str:
        return self.condition.name

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return self.sample.accuracy(self.present, self.called, self.scores)

    @property
    def counts(self) -> list[int]:
        """True positives, false negatives, false positives and true negatives."""
        return list(map(int, np.bincount(2 * ~self.present + ~self.called, minlength=4)))

    @property
    def has_both(self) -> bool:
        return bool(self.present.any() and not self.present.all())

    def among(self, chosen: Array) -> "Question":
        arrays = (self.present, self.called, self.scores, self.calibrated)
        present, called, scores, calibrated = (values[chosen] for values in arrays)
        return Question(
            self.condition, self.sample.part(chosen), present, called, scores, calibrated
        )


def sample_of(table: pd.DataFrame) -> Sample:
    patients = table["patient"].tolist()
    return Sample(np.array(patients), patient_weights(patients, np.random.default_rng(0)))


@dataclass(frozen=True)
class Findings:
    stored: Stored
    positive: str | None = None
    """In place of the model's own, as what the report leads with."""

    @property
    def table(self) -> pd.DataFrame:
        return self.stored.predictions[self.stored.split]

    @cached_property
    def sample(self) -> Sample:
        return sample_of(self.table)

    @property
    def point(self) -> OperatingPoint:
        return operating_point_of(self.stored.results)

    @property
    def is_right(self) -> Array:
        return (self.table["label"] == self.table["predicted"]).to_numpy()

    @property
    def is_calibrated(self) -> bool:
        return CALIBRATED_PREFIX + self.stored.task.class_names[0] in self.table

    @property
    def is_binary(self) -> bool:
        task = self.stored.task
        return len(task.class_names) == 2 and not isinstance(task, MultiLabel)

    @cached_property
    def as_predicted(self) -> list[Question]:
        """Called as the column `predicted` says."""
        task, table = self.stored.task, self.table
        plain = calibrated = Repeat(table, task).probabilities
        if self.is_calibrated:
            calibrated = table[[CALIBRATED_PREFIX + c for c in task.class_names]].to_numpy(float)
        return [
            Question(
                condition,
                self.sample,
                condition.is_in(task, table["label"]),
                condition.is_in(task, table["predicted"]),
                condition.scores(task, plain),
                condition.scores(task, calibrated),
            )
            for condition in conditions(task)
        ]

    @cached_property
    def questions(self) -> list[Question]:
        """The operating point, if there is one, calls its condition and that one's opposite."""
        task = self.stored.task
        own = self.point.condition(task)
        if own is None or self.point.threshold is None:
            return self.as_predicted
        require(DECISION in self.table, f"{self.stored.folder} is damaged: it lacks {DECISION}.")
        is_positive = (self.table[DECISION] == POSITIVE).to_numpy()
        calls = {own.classes: is_positive}
        if not isinstance(task, MultiLabel):
            calls[tuple(c for c in task.class_names if c not in own.classes)] = ~is_positive
        return [
            replace(q, called=calls[q.condition.classes], at_operating_point=True)
            if q.condition.classes in calls
            else q
            for q in self.as_predicted
        ]

    @cached_property
    def overruled(self) -> list[Question]:
        """What the operating point's questions would be without it."""
        pairs = zip(self.as_predicted, self.questions, strict=True)
        return [plain for plain, decided in pairs if decided.at_operating_point]

    @cached_property
    def main(self) -> Question | None:
        """What is to be found. None without `positive` and without a normal class."""
        wanted = positive_condition(self.stored.task, self.positive or self.point.positive)
        return self.question(wanted) if wanted else None

    def question(self, condition: Condition) -> Question:
        return next(q for q in self.questions if q.condition.classes == condition.classes)

    def accuracy_table(self) -> pd.DataFrame:
        """`accuracy.csv`."""
        rows = [(q.name, m, *found) for q in self.questions for m, found in q.estimates.items()]
        rows += [
            (q.name, f"predicted_{measure}", *found)
            for q in self.overruled
            for measure, found in q.estimates.items()
            if measure != "auc"
        ]
        return pd.DataFrame(rows, columns=["class", "measure", "value", "low", "high"])
