"""What adapting did, and how the model compares before and after. No case or patient is named."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from anomexpert import CaseClassifier, Prediction
from anomexpert.adaptation.adapting import FOLDS, Adaptation
from anomexpert.evaluation.accuracy import Estimate, Sample
from anomexpert.evaluation.bootstrap import Array, interval
from anomexpert.evaluation.errors import resampled_estimate
from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.inference.operating_point import positive_condition
from anomexpert.inference.prediction_files import predictions_table
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages import render
from anomexpert.pages.cautions import Caution, as_warnings
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted, decimal, percent
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.reports.numbers.measures import TITLES
from anomexpert_experiments.reports.scored import ScoredCases

ADAPTATION_FORMAT = 1
ADAPTATION_METHOD = (
    f"The patients were dealt into {FOLDS} folds. Each case's result after adapting comes from a "
    "model that was adapted on the other folds. The intervals are paired, and over patients."
)


class Change(NamedTuple):
    measure: str
    before: float
    after: float
    difference: Estimate
    is_share: bool = True


@dataclass(frozen=True)
class AdaptationReport:
    model: CaseClassifier
    """After adapting."""
    found: Adaptation

    @cached_property
    def scored(self) -> list[ScoredCases]:
        """The labelled cases before and after, or nothing if there are none."""
        each = [[p for p in of if p.case.label] for of in (self.found.before, self.found.after)]
        task = self.model.diagnostic_task
        persons = {p.case.patient: p.case.person for p in self.found.before}
        return [ScoredCases(predictions_table(of), task, tied_to=persons) for of in each if of]

    def history(self) -> str:
        """For the methods of any later report."""
        cases = [prediction.case for prediction in self.found.before]
        patients = counted(len({case.person for case in cases}), "patient")
        text = f"The model was adapted to a new site on {counted(len(cases), 'case')} of {patients}"
        if not self.scored:
            return f"{text}, without labels. That set only which images are familiar."
        head = "refitted its head, and " * self.found.has_new_head
        rule = (
            "calibration, thresholds and referral" if self._has_classes else "offset and interval"
        )
        return (
            f"{text}, {len(self.scored[0].table):,} of them with a label. That {head}set its "
            f"{rule} anew, and which images are familiar."
        )

    @property
    def _has_classes(self) -> bool:
        return self.model.diagnostic_task.has_classes

    def answer(self) -> list[str]:
        unfamiliar = self.changes[0]
        sentences = [
            self.history(),
            f"Unfamiliar cases go from {unfamiliar.before:.1%} to {unfamiliar.after:.1%}.",
        ]
        if not self.scored:
            score, rule = ("accuracy", "thresholds") if self._has_classes else ("error", "interval")
            sentences.append(f"Its {score} at this site is unknown, and its {rule} may not hold.")
        else:
            sentences.append(self._head_in_words())
        return sentences + [
            f"Cases left out: {n:,} {why}." for why, n in self.found.left_out.items()
        ]

    def _head_in_words(self) -> str:
        if (gain := self.found.head_gain) is None and not self._has_classes:
            return "The model reads no images, so it has no head to refit."
        if gain is None:
            return (
                f"The head is unchanged. A refit is tried with {FEWEST_CASES} patients or more in "
                "each of two classes, if the model reads images."
            )
        metric = "AUC" if self._has_classes else "correlation"
        change = (
            f"changed the {metric} out of fold by {decimal(gain.value, '+')} (95% interval "
            f"{decimal(gain.low, '+')} to {decimal(gain.high, '+')})"
        )
        if self.found.has_new_head:
            return f"The refitted head is kept, since it {change}."
        return f"The head is unchanged: a refit {change}, which is no clear gain."

    def cautions(self) -> list[Caution]:
        model = self.model
        too_few = model.decision_rule.cautions(model.diagnostic_task)
        return model_notes(model) + as_warnings(too_few, "adapt on more labelled patients.")

    @cached_property
    def changes(self) -> list[Change]:
        pair = self.found.before, self.found.after
        sample = Sample(np.array([prediction.case.person for prediction in pair[0]]))
        everyone = np.ones(len(pair[0]), bool)

        def referred(predictions: list[Prediction], reason: str | None) -> Array:
            return np.array([p.refer == reason if reason else bool(p.refer) for p in predictions])

        rows = [
            change_of_share(name, sample, [referred(of, reason) for of in pair], everyone)
            for name, reason in (("Unfamiliar", UNFAMILIAR), ("Referred for any reason", None))
        ]
        if self.scored and not self._has_classes:
            return rows + _changes_of_errors(*self.scored)
        return rows + (self._with_labels(*self.scored) if self.scored else [])

    def _with_labels(self, old: ScoredCases, new: ScoredCases) -> list[Change]:
        task, sample, everyone = old.task, old.sample, np.ones(len(old.table), bool)
        gain = self.found.head_gain if self.found.has_new_head else None
        rows = [
            Change(
                "AUC", old.scores()["auc"], new.scores()["auc"], gain or Estimate(0, 0, 0), False
            ),
            _of_brier_scores(old, new),
            change_of_share("Accuracy", sample, [old.is_right, new.is_right], everyone),
        ]
        main = positive_condition(task, self.model.decision_rule.operating_point.positive)
        for condition in [main] if main else [q.condition for q in old.of_each_class]:
            present = old.question(condition).present
            called = [scored.question(condition).called for scored in (old, new)]
            missed = [~c & ~s.is_referred for c, s in zip(called, (old, new), strict=True)]
            measures = {
                "Sensitivity": (called, present),
                "Missed and not referred": (missed, present),
            }
            if main or not old.is_binary:
                measures["Specificity"] = ([~calls for calls in called], ~present)
            rows += [
                change_of_share(f"{name}: {condition.name}", sample, hits, among)
                for name, (hits, among) in measures.items()
                if among.any()
            ]
        return rows

    def table(self) -> TextTable:
        rows = []
        for measure, before, after, difference, is_share in self.changes:
            shown = percent if is_share else decimal
            value, low, high = (shown(part, "+") for part in difference)
            change = f"{value} ({low} to {high})" if any(difference) else "none"
            rows.append([measure + ", %" * is_share, shown(before), shown(after), change])
        header = ["Measure", "Before", "After", "Change (95% interval)"]
        return TextTable("At this site, out of fold", header, rows)

    def page(self) -> str:
        promises = self.model.decision_rule.promises(self.model.diagnostic_task)
        return render(
            __package__, "adaptation.html", report=self, method=ADAPTATION_METHOD, promises=promises
        )

    def record(self) -> dict[str, Any]:
        """`adaptation.json`."""
        gain = self.found.head_gain
        return {
            "format_version": ADAPTATION_FORMAT,
            "cases": len(self.found.before),
            "labelled_cases": len(self.scored[0].table) if self.scored else 0,
            "left_out": self.found.left_out,
            "difference": asdict(self.found.difference),
            "head_refitted": self.found.has_new_head,
            "head_gain": gain and gain._asdict(),
            "changes": {
                row.measure: {"before": row.before, "after": row.after, **row.difference._asdict()}
                for row in self.changes
            },
        }


def model_notes(model: CaseClassifier) -> list[Caution]:
    """What a model itself knows against its figures, without its run."""
    known = {
        "synthetic": model.provenance.trained_on_synthetic,
        "trained_with_leaks": model.provenance.had_leaks,
        "caveats": model.caveats(),
    }
    return data_notes(known)


def change_of_share(name: str, sample: Sample, hits: list[Array], among: Array) -> Change:
    old, new = (sample.share(of, among).value for of in hits)
    return Change(name, old, new, sample.share_difference(hits[1], hits[0], among))


def _changes_of_errors(old: ScoredCases, new: ScoredCases) -> list[Change]:
    before, after = old.scores(), new.scores()
    resampled = [scored.resampled_scores(old.weights) for scored in (old, new)]

    def change_of(name: str) -> Change:
        differences, value = resampled[1][name] - resampled[0][name], after[name] - before[name]
        difference = resampled_estimate("difference", value, differences, old.patient_count)
        return Change(TITLES[name], before[name], after[name], difference, False)

    covered, everyone = [old.is_covered, new.is_covered], np.ones(len(old.table), bool)
    coverage = change_of_share("Coverage", old.sample, covered, everyone)
    return [change_of("mae"), change_of("correlation"), coverage]


def _of_brier_scores(old: ScoredCases, new: ScoredCases) -> Change:
    """Scaled as in `metrics.json`: a sum over classes that exclude each other, and else a mean."""

    def errors(scored: ScoredCases) -> Array:
        each = np.array([(q.calibrated - q.present) ** 2 for q in scored.of_each_class])
        return np.asarray(
            each.sum(axis=0) if scored.task.has_one_class_a_case else each.mean(axis=0)
        )

    before, after = errors(old), errors(new)
    resampled = (after - before) @ old.weights / old.weights.sum(axis=0)
    difference = Estimate(float((after - before).mean()), *interval(resampled))
    return Change("Brier score", float(before.mean()), float(after.mean()), difference, False)
