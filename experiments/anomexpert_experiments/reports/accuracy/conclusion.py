"""A report's conclusion. The page, the terminal, Word and LaTeX all show this one."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.pages.cautions import Caution, Level, gravest_first
from anomexpert.pages.words import counted, listed
from anomexpert.tasks import Task
from anomexpert_experiments.reports.accuracy.section import Section, Yardstick
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.terminal import for_terminal

GRADES = ("weak", "modest", "good", "strong")
LONGEST_LIST = 70
"""In characters. Classes whose names are longer together are only counted."""


class Merit(NamedTuple):
    """The figure by which a result is called weak or good. Higher is better."""

    found: Estimate
    steps: tuple[float, float, float]
    """Where each of the `GRADES` after the first begins."""
    widest: float
    """With a wider interval, the result is very uncertain."""


@dataclass(frozen=True)
class Conclusion:
    sentences: tuple[str, str, str]
    """What was trained on what, how well it does, and whether that is good."""
    details: list[str]
    """What else a reader needs at once, such as how many cases the model would refer."""
    cautions: list[Caution]
    """The gravest first."""

    @classmethod
    def of(
        cls,
        stored: Stored,
        result: str,
        merit: Merit,
        yardsticks: Sequence[Yardstick],
        details: Sequence[str],
        cautions: Sequence[Caution],
        sections: Sequence[Section],
    ) -> "Conclusion":
        """The sections add their own yardsticks and cautions."""
        cautions = gravest_first([*(c for s in sections for c in s.cautions), *cautions])
        yardsticks = [*yardsticks, *(found for s in sections for found in s.yardsticks)]
        is_invalid = any(caution.level == Level.SERIOUS for caution in cautions)
        sentences = _training(stored), result, _judgement(merit, yardsticks, is_invalid)
        return cls(sentences, list(filter(None, details)), cautions)

    def paragraphs(self) -> list[str]:
        return [*self.sentences, *self.details, *map(str, self.cautions)]

    def as_text(self, folder: Path) -> str:
        """For a terminal. The folder is that of the report."""
        return for_terminal(self.sentences, self.details, self.cautions, folder / "report.html")


def _training(stored: Stored) -> str:
    results, task, scored = stored.results, stored.task, stored.scored
    method = stored.method.removesuffix(" (out of fold)")
    noun = "synthetic ultrasound exam" if stored.is_phantom else "case"
    source = f" from {stored.source}" if stored.source and not stored.is_phantom else ""
    count, patients = len(scored.table), scored.patient_count
    whose = f" of {counted(patients, 'patient')}" if patients < count else ""
    if not stored.is_fit:
        kind = f"external {noun}" if stored.is_external else noun
        tested = f"{counted(count, kind)}{whose}{source}"
        return f"{method} was trained {_aim(task)}, and is tested here on {tested}."
    on = "the normal ones among " * task.learns_from_normal_alone
    if stored.is_out_of_fold:
        folds = f", in {len(results['folds'])} folds" if "folds" in results else ""
        column = results.get("site_column")
        return (
            f"{method} was trained on {on}{counted(count, noun)}{whose}{source} {_aim(task)}"
            f"{folds}: each case was tested by a model that was trained without "
            f"{f'its {column}' if column else 'it'}."
        )
    trained = counted(results["cases"][results.get("out_of_fold", "train")], noun)
    role = "tested on" if stored.split == "test" else "scored on"
    others = counted(count, "other" if stored.split == "test" else stored.case_noun)
    return (
        f"{method} was trained on {on}{trained}{source} {_aim(task)}, and {role} {others}{whose}."
    )


def _aim(task: Task) -> str:
    if not task.has_classes:
        return "to estimate a number"
    if task.learns_from_normal_alone:
        return "to flag what is unlike normal"
    names = [f"'{name}'" for name in task.class_names]
    if task.target.grades:
        return f"to give a grade from {names[0]} to {names[-1]}"
    is_short = len("".join(names)) <= LONGEST_LIST
    if not task.has_one_class_a_case:
        return f"to find {listed(names)}" if is_short else f"to find {len(names)} diagnoses"
    return f"to tell {listed(names) if is_short else f'{len(names)} classes'} apart"


def _judgement(merit: Merit, yardsticks: Sequence[Yardstick], is_invalid: bool) -> str:
    if np.isnan(merit.found.value):
        return "These cases cannot tell whether that is good, since their labels differ too little."
    known = [found for found in yardsticks if not np.isnan(found.lead.value)]
    better = [found for found in known if found.lead.low > 0]
    worse = [found for found in known if found.lead.high < 0]
    unclear = [found for found in known if found not in better + worse]
    standings = [
        f"{standing} {listed([f'{word} {found.name}' for found in group], last)}"
        for standing, word, last, group in (
            ("clearly better", "than", "and", better),
            ("not clearly different", "from", "or", unclear),
            ("worse", "than", "and", worse),
        )
        if group
    ]
    comparison = standings[0]
    if rest := ", and ".join(standings[1:]):
        comparison += f", {'but' if better else 'and'} {rest}"
    if is_invalid:
        opening = "That result must not be reported, as the first caution says: at face value"
        return f"{opening} it is {comparison}."
    falls_short = bool(worse) or any(found.is_trivial for found in unclear)
    return f"That is a {_grade(merit, falls_short)} result: it is {comparison}."


def _grade(merit: Merit, falls_short: bool) -> str:
    step = bisect_right(merit.steps, merit.found.value)
    if not merit.found.high - merit.found.low <= merit.widest:
        return "very uncertain" if step else "weak and very uncertain"
    return "mixed" if falls_short and step > 1 else GRADES[step]
