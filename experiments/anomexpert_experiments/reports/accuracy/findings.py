"""What a report is about: stored predictions, and the condition that it leads with."""

from dataclasses import dataclass

from anomexpert.inference.operating_point import positive_condition
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import Question, ScoredCases


@dataclass(frozen=True)
class Findings:
    stored: Stored
    positive: str | None = None
    """In place of the model's own, as what the report leads with."""

    @property
    def scored(self) -> ScoredCases:
        return self.stored.predictions[self.stored.split]

    @property
    def main(self) -> Question | None:
        """What is to be found. None without `positive` and without a normal class."""
        wanted = positive_condition(self.scored.task, self.positive or self.scored.point.positive)
        return self.scored.question(wanted) if wanted else None
