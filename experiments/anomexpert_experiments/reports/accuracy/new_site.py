"""The verdict on another cohort: what carries over from the model's own cases, and what to do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from anomexpert.adaptation.adapting import TRAIN_ANEW
from anomexpert.adaptation.familiarity import SiteDifference
from anomexpert.evaluation.accuracy import Estimate, detection_metrics
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.novelty import NOVEL, SPECIFICITY
from anomexpert.inference.prediction_files import CALIBRATED_PREFIX
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.words import counted
from anomexpert_experiments.reports.accuracy.measure_tables import in_sentence
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import MOST_UNFAMILIAR
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.scored import ScoredCases

TOLERANCE = 0.05
"""A figure that differs by less has carried over."""
WIDEST_TELLING_INTERVAL = 0.3
LARGE_COMMON_SHIFT = 1 / 3
HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "is not settled"
_RATES = ("sensitivity", "specificity")


class Finding(NamedTuple):
    state: str
    reason: str


def home_figures(scored: ScoredCases) -> dict[str, Any]:
    """What a model keeps of its results on held-out cases, to compare another cohort with."""
    questions = [question for question in scored.questions if question.has_both]
    rates = {q.name: detection_metrics(q.present, q.called, q.scores) for q in questions}
    return {
        "auc": scored.scores()["auc"] if questions else None,
        **{rate: {name: found[rate] for name, found in rates.items()} for rate in _RATES},
    }


def site_verdict(stored: Stored) -> list[str]:
    """Five paragraphs. None for the model's own cases, or for ones that it has seen."""
    site = stored.results.get("new_site")
    seen = ("cases_seen_in_training", "patient_ids_seen_in_training")
    if not site or any(map(stored.results.get, seen)):
        return []
    area = OverSeeds([stored.scored]).overall()["auc"]
    findings = {
        "ranking": _ranking(area, site["home"].get("auc")),
        "calibration": _calibration(stored),
        "decision rule": _thresholds(stored, site["home"]),
    }
    if stored.task.learns_from_normal_alone:
        del findings["calibration"]  # Its score is no probability of disease.
    difference = SiteDifference(**site["difference"])
    table, noun = stored.scored.table, "cases"
    # A novelty model finds abnormal cases unfamiliar at any site.
    if 0 < len(known := table[table["label"].map(stored.task.learns_from)]) < len(table):
        table, noun = known, "normal cases"
    unfamiliar = (table["refer"] == UNFAMILIAR).to_numpy()
    counts = f"{unfamiliar.sum():,} of {len(table):,} {noun} are unfamiliar"
    is_other_organ = difference.suggests_another_organ and not area.low > 0.5
    states = [finding.state for finding in findings.values()]
    advice = _advice(states, unfamiliar.mean(), is_other_organ)
    if stored.task.learns_from_normal_alone and "anomexpert adapt" in advice:
        advice = f"a novelty model is not adapted, so {TRAIN_ANEW}"
    return [
        *(f"The {name} {state}: {reason}." for name, (state, reason) in findings.items()),
        _images(counts, unfamiliar.mean(), difference, site["exam_sizes"]),
        f"Next: {advice}",
    ]


def _ranking(found: Estimate, home: float | None) -> Finding:
    if np.isnan(found.value):
        return Finding(UNCLEAR, "these cases are all of one class")
    reason = f"the AUC is {in_sentence('auc', found, '95% interval ')}"
    if home is None:
        reason += ", and the model does not record its own"
        return Finding(FAILS if found.high < 0.5 + 2 * TOLERANCE else UNCLEAR, reason)
    reason += f", against {home:.3f} on the model's own held-out cases"
    if found.low <= 0.5:
        reason += ". It may be no better than chance"
    elif found.value >= home - TOLERANCE and found.low >= home - 2 * TOLERANCE:
        return Finding(HOLDS, reason)
    elif _is_below(found, home):
        reason += ". It is still better than chance"
    return Finding(FAILS if _is_below(found, home) else UNCLEAR, reason)


def _calibration(stored: Stored) -> Finding:
    """Each probability's mean must match how often it comes true."""
    scored, everyone = stored.scored, np.ones(len(stored.scored.table), bool)
    columns = [CALIBRATED_PREFIX + name for name in stored.task.class_names]
    calibrated = torch.tensor(scored.table[columns].to_numpy(float))
    sure = stored.task.confidences(calibrated, torch.from_numpy(scored.predicted)).mean().item()
    checks = [
        (f"{q.name} in", q.calibrated.mean(), scored.sample.share(q.present, everyone))
        for q in stored.questions
    ]
    checks.append(("to be right in", sure, scored.accuracy))

    def excess(check: tuple[str, float, Estimate]) -> float:
        _, expected, found = check
        return max(found.low - expected, expected - found.high)

    what, expected, found = worst = max(checks, key=excess)
    reason = (
        f"the model expects {what} {expected:.1%} of these cases, and the true share is "
        f"{in_sentence('accuracy', found)}"
    )
    if excess(worst) > 0 and abs(found.value - expected) > TOLERANCE * min(1, 5 * found.value):
        return Finding(FAILS, reason)
    return Finding(UNCLEAR if _is_wide(found) else HOLDS, reason)


def _thresholds(stored: Stored, home: dict[str, Any]) -> Finding:
    """Against the operating point's target and the referral's, and else against the home rates."""
    scored, point = stored.scored, stored.scored.point
    rule = ThresholdRule.parse(point.rule) if point.rule and scored.at_operating_point else None
    checks = []
    for question in stored.questions:
        found = scored.estimates(question)
        for rate in _RATES:
            subject = f"the {rate} for {question.name}"
            if rule and rule.measure == rate and question.condition == point.condition(stored.task):
                checks.append((subject, found[rate], rule.target, "an aim of", 0.0))
            elif (known := home.get(rate, {}).get(question.name)) is not None:
                checks.append((subject, found[rate], known, "the model's own", TOLERANCE))
    is_normal = scored.table["label"].map(stored.task.is_normal).to_numpy(bool)
    spared = scored.sample.share((scored.table["refer"] != NOVEL).to_numpy(), is_normal)
    if spared.high < SPECIFICITY:
        subject = "the share of normal cases that is not referred as novel"
        checks.append((subject, spared, SPECIFICITY, "an aim of", 0.0))
    # A novelty model's referral has no aim.
    for question in () if stored.task.learns_from_normal_alone else scored.of_each_class:
        safe = scored.sample.share(question.called | scored.is_referred, question.present)
        if safe.high < (aim := stored.results["referral_accuracy"]):
            subject = f"the share of {question.name} that is found or referred"
            checks.append((subject, safe, aim, "an aim of", 0.0))
    checks = [check for check in checks if not np.isnan(check[1].value)]
    if not checks:
        return Finding(UNCLEAR, "the model records no sensitivity or specificity to compare with")
    failed = [c for c in checks if _is_below(c[1], c[2], c[4])]
    short = [c for c in checks if c[1].value < c[2] - c[4] or _is_wide(c[1])]
    reason = "; ".join(
        f"{subject} is {in_sentence('accuracy', found)}, against {source} {wanted:.1%}"
        for subject, found, wanted, source, _ in (failed or short or checks)[:2]
    )
    return Finding(FAILS if failed else UNCLEAR if short else HOLDS, reason)


def _is_below(found: Estimate, wanted: float, tolerance: float = TOLERANCE) -> bool:
    return found.high < wanted and found.value < wanted - tolerance


def _is_wide(found: Estimate) -> bool:
    return found.high - found.low > WIDEST_TELLING_INTERVAL


def _images(
    counts: str, unfamiliar: float, difference: SiteDifference, sizes: Sequence[int | None]
) -> str:
    if difference.suggests_another_organ:
        text = f"The images differ greatly, as those of another organ would: {counts}."
    elif unfamiliar <= MOST_UNFAMILIAR:
        text = f"The images are like those of training: {counts}."
    elif difference.common_shift > LARGE_COMMON_SHIFT:
        text = f"The images all differ in one way, as another scanner's do: {counts}."
    else:
        text = f"The images vary more than those of training, or in other ways: {counts}."
    at_home, here = sizes
    if at_home and here and not 0.5 <= here / at_home <= 2:
        text += f" A typical exam has {counted(here, 'image')} here, and had {at_home:,} before."
    return text


def _advice(states: Sequence[str], unfamiliar: float, is_other_organ: bool) -> str:
    ranking, *decision = states
    if is_other_organ:
        return "check that these exams show the model's organ. If not, train with `anomexpert fit`."
    if ranking == FAILS:
        return (
            "run `anomexpert adapt` on labelled cases of this site, and compare it with a model "
            "that `anomexpert fit --folds 5` trains on them. New thresholds cannot mend a ranking."
        )
    if FAILS in decision:
        return (
            "run `anomexpert adapt` on labelled cases of this site, to set the calibration and the "
            "thresholds anew. Then test it on other patients."
        )
    if unfamiliar > MOST_UNFAMILIAR:
        return "run `anomexpert adapt` on this site's exams, so that they become familiar."
    if UNCLEAR in states:
        return "test more labelled cases before you rely on the model here."
    return "nothing in these cases calls for adapting the model."
