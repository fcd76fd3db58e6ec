"""The model beside human readers, on the same cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation import comparison
from anomexpert.evaluation.accuracy import UNDEFINED, Estimate
from anomexpert.evaluation.bootstrap import RESAMPLES, Array
from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted
from anomexpert_experiments.reports.accuracy.measure_tables import (
    UNITS,
    higher_or_lower,
    in_sentence,
    number,
    with_interval,
)
from anomexpert_experiments.reports.accuracy.readings import MOST_LEVELS, Readings
from anomexpert_experiments.reports.accuracy.section import Curve, Section, Yardstick
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import Question, ScoredCases

MISSING_READINGS = "missing-readings.csv"
SENSITIVITIES = (0.95, 0.9, 0.8)
"""Where a continuous score is cut."""
_AT_A_CUT = {
    "reader_sensitivity": "Reader's sensitivity, %",
    "reader_specificity": "Reader's specificity, %",
    "specificity_at_reader": "Model's specificity, %",
    "specificity_minus_reader": "Model − reader, points",
}
_AREAS = {
    "auc_where_read": "Model",
    "reader_auc": "Reader",
    "auc_minus_reader": "Model − reader",
    "combined_auc": "Both together",
    "combined_minus_reader": "Both − reader",
}
_METHODS = (
    "The model and each reader were compared on the cases with a reading: their AUCs by DeLong's "
    "paired method, and their specificities at the highest threshold at which the model reached "
    f"the reader's sensitivity, with {RESAMPLES:,} bootstrap resamples of the patients. The two "
    "were combined by a logistic regression on the model's logit and the reading, which scored "
    f"each patient out of fold ({comparison.FOLDS} folds)."
)


@dataclass(frozen=True)
class _Reader:
    """One reader and the model, on the cases that this reader has read."""

    readings: Readings
    scored: ScoredCases
    question: Question

    @classmethod
    def of(cls, readings: Readings, scored: ScoredCases, main: Question) -> "_Reader":
        read = scored.part(readings.is_read)
        require(
            readings.is_read.any(),
            f"No scored case has a reading in the column {readings.column!r}.",
        )
        reader = cls(readings, read, read.question(main.condition))
        # The scale may run the other way, as a risk of cancer does if `benign` is to be found.
        # A reader is taken to be better than chance, so a doubt never favours the model.
        may_turn = not set(readings.names.values()) <= set(scored.task.target.grades or ())
        if may_turn and read.sample.auc(reader.values, reader.question.present).value < 0.5:
            return cls(readings.reversed(), read, reader.question)
        return reader

    @property
    def values(self) -> Array:
        return np.asarray(self.readings.values[self.readings.is_read])

    @cached_property
    def combined(self) -> Array | None:
        """None if the patients are too few to fit it."""
        sample, present = self.scored.sample, self.question.present
        if min(sample.count_patients(present), sample.count_patients(~present)) < FEWEST_CASES:
            return None
        inputs = self.question.scores, self.values
        return comparison.combined_out_of_fold(*inputs, present, sample.patients)

    @cached_property
    def areas(self) -> dict[str, Estimate]:
        sample, present, ours = self.scored.sample, self.question.present, self.question.scores
        found = [sample.auc(ours, present), sample.auc(self.values, present)]
        found.append(sample.auc_difference(ours, self.values, present))
        if (both := self.combined) is None:
            found += [UNDEFINED, UNDEFINED]
        else:
            found += [sample.auc(both, present), sample.auc_difference(both, self.values, present)]
        return dict(zip(_AREAS, found, strict=True))

    @cached_property
    def at_cuts(self) -> dict[str, dict[str, Estimate]]:
        """By the least suspicious reading that counts as positive. A diagnosis has the cut ''."""
        sample, present, found = self.scored.sample, self.question.present, {}
        for cut in self._cuts() if self.question.has_both else ():
            called = self.values >= cut
            ours = comparison.specificity_at_same_sensitivity(
                self.question.scores, called, present, self.scored.weights
            )
            theirs = sample.share(called, present), sample.share(~called, ~present)
            found[self.readings.names.get(cut, "")] = dict(
                zip(_AT_A_CUT, (*theirs, *ours), strict=True)
            )
        return found

    def _cuts(self) -> list[float]:
        if not self.readings.names:
            return [1.0]
        levels = np.unique(self.values)
        if len(levels) <= MOST_LEVELS:
            return list(levels[1:])
        falling = np.sort(self.values[self.question.present])[::-1]
        needed = np.ceil(np.array(SENSITIVITIES) * len(falling) - 1e-9).astype(int)
        return list(np.unique(falling[needed - 1]))

    def measures(self, suffix: str) -> Iterator[tuple[str, str, Estimate]]:
        for name, found in self.areas.items():
            yield self.question.name, name + suffix, found
        for cut, estimates in self.at_cuts.items():
            at = f"@{cut}" if cut else ""
            for name, found in estimates.items():
                yield self.question.name, f"{name}{suffix}{at}", found

    def findings(self) -> str:
        who, areas, count = f"the reader ({self.readings.column})", self.areas, len(self.values)
        missing, sentences = len(self.readings.values) - count, []
        if missing:
            sentences.append(
                f"For {counted(missing, 'case')}, {who} gave no reading, so this comparison is of "
                f"the other {count:,}."
            )
        if np.isnan(areas["reader_auc"].value):
            lacking = f"both cases {self.question.described} and others"
            return " ".join([*sentences, f"Without {lacking}, {who} cannot be compared."])
        if not self.readings.is_one_point:
            sentences += self._areas_in_words(who)
        if self.at_cuts:
            sentences.append(self._point_in_words(who))
        return " ".join(sentences)

    def _areas_in_words(self, who: str) -> Iterator[str]:
        ours, theirs, lead, both, lead_of_both = self.areas.values()
        yield (
            f"The AUC of {who} was {in_sentence('auc', theirs)}. The model's "
            f"{number('auc', ours.value)} was {higher_or_lower('auc', lead)}."
        )
        if self.combined is not None:
            yield (
                f"Reader and model together reached {in_sentence('auc', both)}. Against the "
                f"reader alone, that was {higher_or_lower('auc', lead_of_both)}."
            )

    @property
    def _main_cut(self) -> str:
        """A scale is cut at the highest reading that still finds 90% of the cases."""
        cuts = list(self.at_cuts)
        sensitive = [c for c in cuts if self.at_cuts[c]["reader_sensitivity"].value >= 0.9]
        return sensitive[-1] if sensitive else cuts[0]

    def yardstick(self) -> Yardstick:
        name, measure, lead = self.readings.column, "", UNDEFINED
        if not self.readings.is_one_point:
            measure = f"AUC {number('auc', self.areas['reader_auc'].value)}"
            lead = self.areas["auc_minus_reader"]
        elif self.at_cuts:
            measure = "by the specificity at their sensitivity"
            lead = self.at_cuts[self._main_cut]["specificity_minus_reader"]
        part = "" if self.readings.is_read.all() else f", on {counted(len(self.values), 'case')}"
        return Yardstick(f"the reader ({name}, {measure}{part})", lead)

    def shortfall(self) -> Yardstick | None:
        """A scale with few steps has a low AUC, and can still beat the model where it is used."""
        if (
            self.readings.is_one_point
            or not self.at_cuts
            or self.areas["auc_minus_reader"].high < 0
        ):
            return None
        _, theirs, ours, lead = self.at_cuts[self._main_cut].values()
        name = (
            f"the reader at {_cut_in_words(self.readings, self._main_cut)} (specificity "
            f"{ours.value:.1%} against {theirs.value:.1%}, at the same sensitivity)"
        )
        return Yardstick(name, lead) if lead.high < 0 else None

    def _point_in_words(self, who: str) -> str:
        cut = self._main_cut
        sensitivity, specificity, ours, lead = self.at_cuts[cut].values()
        subject = f"At {_cut_in_words(self.readings, cut)}, the reader" if cut else f"T{who[1:]}"
        return (
            f"{subject} had a sensitivity of {in_sentence('sensitivity', sensitivity)} and a "
            f"specificity of {in_sentence('specificity', specificity)}. At that sensitivity, the "
            f"model's specificity of {number('specificity', ours.value)}% was "
            f"{higher_or_lower('specificity', lead)}."
        )

    def curves(self) -> Iterator[Curve]:
        column, present = self.readings.column, self.question.present
        if np.isnan(self.areas["reader_auc"].value):
            return
        if self.readings.is_one_point:
            for point in self.at_cuts.values():
                sensitivity, specificity, *_ = (np.array([e.value]) for e in point.values())
                yield Curve(f"Reader ({column})", 1 - specificity, sensitivity, "s")
            return
        has_points = len(self.readings.names) <= MOST_LEVELS and self.scored.sites is None
        label = f"Reader ({column}), AUC {number('auc', self.areas['reader_auc'].value)}"
        curve = self.scored.sample.roc(self.values, present)
        yield Curve(label, *curve, "s--" if has_points else "--")
        if self.combined is not None:
            label = f"{column} and model, AUC {number('auc', self.areas['combined_auc'].value)}"
            yield Curve(label, *self.scored.sample.roc(self.combined, present), ":")


def readers_section(stored: Stored) -> Section | None:
    if not (stored.readings and (main := stored.main)):
        return None
    readers = [_Reader.of(readings, stored.scored, main) for readings in stored.readings]
    areas = [
        [
            r.readings.column,
            f"{len(r.values):,}",
            *(with_interval("auc", e) for e in r.areas.values()),
        ]
        for r in readers
    ]
    at_cuts = [
        [_cut_in_words(r.readings, cut), *(with_interval("specificity", e) for e in found.values())]
        for r in readers
        for cut, found in r.at_cuts.items()
    ]
    title = f"AUC of the model and the reader for {main.name}, on the same cases; {UNITS}"
    tables = {"readers": TextTable(title, ["Reader", "Cases", *_AREAS.values()], areas)}
    if at_cuts:
        title = f"The model's specificity at the reader's sensitivity; {UNITS}"
        tables["reader-points"] = TextTable(title, ["Reading", *_AT_A_CUT.values()], at_cuts)
    is_alone = len(readers) == 1
    return Section(
        "readers",
        "Model and reader",
        [reader.findings() for reader in readers],
        tables,
        " ".join([*(reader.readings.in_words(main.condition) for reader in readers), _METHODS]),
        [row for r in readers for row in r.measures("" if is_alone else f":{r.readings.column}")],
        [curve for r in readers for curve in r.curves() if is_alone or curve.style != ":"],
        [found for r in readers for found in (r.yardstick(), r.shortfall()) if found],
        _unread_cautions(stored),
    )


def _unread_cautions(stored: Stored) -> list[Caution]:
    count = missing_readings(stored)["case"].nunique()
    text = f"The comparison with a reader leaves out {counted(count, 'case')} without a reading."
    return [Caution(Level.NOTE, text, f"look them up in {MISSING_READINGS}.")] if count else []


def _cut_in_words(readings: Readings, cut: str) -> str:
    return (
        f"{readings.column} {'≤' if readings.is_reversed else '≥'} {cut}"
        if cut
        else readings.column
    )


def missing_readings(stored: Stored) -> pd.DataFrame:
    """It names cases, so it is no part of the page or the manuscript."""
    cases = stored.scored.table["case"]
    rows = [(found.column, case) for found in stored.readings for case in cases[~found.is_read]]
    return pd.DataFrame(rows, columns=["reader", "case"])
