"""What became of labelled cases. The console, the pages and the model card all count them here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from anomexpert.inference.decision import Prediction
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.words import counted
from anomexpert.tasks import Task


@dataclass(frozen=True)
class Outcomes:
    """A case is right, wrong or, if it is unfamiliar, without a diagnosis."""

    right: int
    wrong: int
    without_diagnosis: int
    leaning_right: int
    """Those without a diagnosis that lean to their label. The scores count them as right."""
    referred: int
    wrong_and_referred: int
    missed_unreferred: dict[str, list[int]]
    """For each class but the normal one: its cases that were missed and not referred, and all."""

    @classmethod
    def count(
        cls, task: Task, labels: Iterable[str], predicted: Iterable[str], refer: Iterable[str]
    ) -> "Outcomes":
        truth, calls = (task.indicators(task.targets([*t]).numpy()) for t in (labels, predicted))
        reasons = np.array([*refer])
        is_right, is_referred = (truth == calls).all(axis=1), reasons != ""
        has_answer = reasons != UNFAMILIAR
        missed = (truth & ~calls & ~is_referred[:, None]).sum(axis=0)
        by_class = zip(task.class_names, missed.tolist(), truth.sum(axis=0).tolist(), strict=True)
        return cls(
            right=int((is_right & has_answer).sum()),
            wrong=int((~is_right & has_answer).sum()),
            without_diagnosis=int((~has_answer).sum()),
            leaning_right=int((is_right & ~has_answer).sum()),
            referred=int(is_referred.sum()),
            wrong_and_referred=int((~is_right & has_answer & is_referred).sum()),
            missed_unreferred={
                name: [count, cases]
                for name, count, cases in by_class
                if cases and not task.target.is_normal(name)
            },
        )

    @classmethod
    def of(cls, task: Task, predictions: Sequence[Prediction]) -> "Outcomes":
        rows = [(p.case.label, p.predicted, p.refer) for p in predictions]
        return cls.count(task, *zip(*rows, strict=True))

    def answer(self, noun: str = "case") -> str:
        """It counts every case by what the model leans to, as the accuracy does."""
        cases, right = (
            self.right + self.wrong + self.without_diagnosis,
            self.right + self.leaning_right,
        )
        return (
            f"The model gets {right:,} of {counted(cases, noun)} right, and {cases - right:,} wrong"
        )

    def details(self) -> list[str]:
        return self.referrals() + self.misses()

    def referrals(self) -> list[str]:
        sentences = []
        if self.without_diagnosis:
            sentences.append(
                f"It gives no diagnosis for {self.without_diagnosis:,} with unfamiliar images. The "
                "figures count those by what it leans to, which is right for "
                f"{self.leaning_right:,}."
            )
        caught = self.wrong_and_referred + self.without_diagnosis - self.leaning_right
        errors = f", with {caught:,} of the errors among them" * bool(self.wrong or caught)
        sentences.append(f"It refers {counted(self.referred, 'case')} to a person{errors}.")
        return sentences

    def misses(self) -> list[str]:
        """One sentence, or none if all cases are normal."""
        counts = self.missed_unreferred.items()
        each = [f"{missed:,} of {of:,} labelled '{name}'" for name, (missed, of) in counts]
        total = f"{self.wrong - self.wrong_and_referred:,} in all"  # With the false alarms.
        return (
            [f"Given a wrong answer and not referred: {total}, {', '.join(each)}."] if each else []
        )
