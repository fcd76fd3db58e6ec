"""The verdict on another cohort: what carries over from the model's own cases, and what to do."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from anomexpert.adaptation.adapting import TRAIN_ANEW
from anomexpert.adaptation.familiarity import SiteDifference
from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.carrying_over import (
    FAILS,
    HOLDS,
    TOLERANCE,
    UNCLEAR,
    against_aim,
    against_home,
    against_prediction,
    worst_of,
)
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.novelty import NOVEL, SPECIFICITY
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.words import counted, listed
from anomexpert_experiments.reports.accuracy.measure_tables import in_sentence
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import MOST_UNFAMILIAR
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.scored import ScoredCases

LARGE_COMMON_SHIFT = 1 / 3
_RATES = ("sensitivity", "specificity")
_OPENINGS = {
    HOLDS: "The {} holds",
    FAILS: "The {} does not hold",
    UNCLEAR: "These cases cannot tell whether the {} holds",
}
_IN_SHORT = {
    HOLDS: ("{} holds", "{} hold"),
    FAILS: ("{} does not hold", "{} do not hold"),
    UNCLEAR: (
        "these cases cannot tell whether {} holds",
        "these cases cannot tell whether {} hold",
    ),
}
"""Of one finding, and of several."""


class Finding(NamedTuple):
    state: str
    reason: str


def home_figures(scored: ScoredCases) -> dict[str, Any]:
    """What a model keeps of its results on held-out cases, to compare another cohort with."""
    if not scored.task.has_classes:
        return {"mae": list(OverSeeds([scored]).estimate("mae"))}
    questions = [question for question in scored.questions if question.has_both]
    home: dict[str, Any] = {"auc": None, "intervals": {}} | {rate: {} for rate in _RATES}
    if questions:
        home["auc"], *home["intervals"]["auc"] = OverSeeds([scored]).estimate("auc")
    for question, rate in product(questions, _RATES):
        value, *interval = scored.estimates(question)[rate]
        home[rate][question.name], home["intervals"][_name_of(rate, question.name)] = (
            value,
            interval,
        )
    return home


def _name_of(rate: str, condition: str) -> str:
    return f"{rate} for '{condition}'"


def unseen_site(stored: Stored) -> dict[str, Any]:
    """What a test recorded of a new site. Empty for the model's own cases, or ones it has seen."""
    seen = ("cases_seen_in_training", "patient_ids_seen_in_training")
    return {} if any(map(stored.results.get, seen)) else stored.results.get("new_site") or {}


def verdict_section(findings: dict[str, Finding], images: str, advice: str) -> Section:
    """Each finding with its reason. The conclusion has them in short, as a caution."""
    reasons = [
        f"{_OPENINGS[state].format(name)}: {why}." for name, (state, why) in findings.items()
    ]
    parts = []
    for state in (FAILS, UNCLEAR, HOLDS):
        if names := [f"the {name}" for name, found in findings.items() if found.state == state]:
            parts.append(_IN_SHORT[state][len(names) > 1].format(listed(names)))
    holds = all(found.state == HOLDS for found in findings.values())
    text = f"At this site, {'; '.join(parts)}."
    caution = Caution(Level.NOTE if holds else Level.WARNING, text, advice.replace("`", "'"))
    heading = "Does the model carry over to this cohort?"
    return Section("verdict", heading, [*reasons, images], {}, "", cautions=[caution])


def site_section(stored: Stored) -> Section | None:
    """It judges the model as it is, also in a report at another operating point."""
    stored = stored.original
    if not (site := unseen_site(stored)):
        return None
    area, home = OverSeeds([stored.scored]).estimate("auc"), _home_estimates(site["home"])
    findings = {
        "ranking": _ranking(area, home["auc"], "AUC" if stored.scored.is_binary else "macro AUC"),
        "calibration": _calibration(stored),
        "decision rule": _thresholds(stored, home),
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
    images = images_in_words(counts, unfamiliar.mean(), difference, site["exam_sizes"])
    return verdict_section(findings, images, advice)


def _home_estimates(home: dict[str, Any]) -> dict[str, Estimate]:
    """A figure whose interval is not recorded has NaN for its ends."""
    values = {"auc": home.get("auc")}
    values |= {_name_of(r, name): value for r in _RATES for name, value in home.get(r, {}).items()}
    intervals = home.get("intervals", {})
    return {
        name: Estimate(*np.array([value, *intervals.get(name, (None, None))], float))
        for name, value in values.items()
    }


def _at_home(measure: str, home: Estimate) -> str:
    if np.isnan(home.low):
        value = f"{home.value:.3f}" if measure == "auc" else f"{home.value:.1%}"
        return f"{value}, which the model records without its interval"
    return f"{in_sentence(measure, home)} on the held-out cases of the model's first site"


def _ranking(found: Estimate, home: Estimate, name: str) -> Finding:
    if np.isnan(found.value):
        return Finding(UNCLEAR, "they are all of one class")
    reason = f"the {name} is {in_sentence('auc', found, '95% interval ')}"
    if np.isnan(home.value):
        reason += ", and the model does not record its own"
    else:
        reason += f", against {_at_home('auc', home)}"
    state = against_home(found, home)
    if found.low > 0.5:
        return Finding(state, reason + ". It is still better than chance" * (state == FAILS))
    is_useless = found.high < 0.5 + 2 * TOLERANCE
    state = FAILS if is_useless or state == FAILS else UNCLEAR
    return Finding(state, f"{reason}. It may be no better than chance")


def _calibration(stored: Stored) -> Finding:
    """Each probability's mean must match how often it comes true."""
    scored, everyone = stored.scored, np.ones(len(stored.scored.table), bool)
    checks = [
        (f"cases {q.described}", q.calibrated.mean(), scored.sample.share(q.present, everyone))
        for q in stored.questions
    ]
    checks.append(("right answers", scored.confidences.mean(), scored.accuracy))
    return _gravest(
        Finding(
            against_prediction(found, expected, len(checks)),
            f"the model expects the share of {what} to be {expected:.1%}, and it is "
            f"{in_sentence('accuracy', found)}",
        )
        for what, expected, found in checks
    )


def _thresholds(stored: Stored, home: dict[str, Estimate]) -> Finding:
    """Each rate against its aim if it has one, and else against the first site's."""
    rates = {
        _name_of(rate, question.name): found
        for question in stored.questions
        for rate, found in stored.scored.estimates(question).items()
        if rate in _RATES and not np.isnan(found.value)
    }
    shares, aims = _aimed_shares(stored)
    tests, findings = len(rates) + len(shares), []
    for name, found in (rates | shares).items():
        if name in aims:
            state, against = against_aim(found, aims[name], tests), f"an aim of {aims[name]:.1%}"
        elif name in home:
            state, against = (
                against_home(found, home[name], tests),
                _at_home("accuracy", home[name]),
            )
        else:
            continue
        # The aims of referral are mentioned only where they are missed.
        if name in rates or state == FAILS:
            reason = f"the {name} is {in_sentence('accuracy', found)}, against {against}"
            findings.append(Finding(state, reason))
    if not findings:
        return Finding(UNCLEAR, "the model records no sensitivity or specificity to compare with")
    return _gravest(findings)


def _aimed_shares(stored: Stored) -> tuple[dict[str, Estimate], dict[str, float]]:
    """The shares that referral aims at, and the aims of those and of the operating point."""
    scored, task, point = stored.scored, stored.task, stored.scored.point
    is_normal = scored.table["label"].map(task.is_normal).to_numpy(bool)
    name = "share of normal cases that is not referred as novel"
    shares = {name: scored.sample.share((scored.table["refer"] != NOVEL).to_numpy(), is_normal)}
    aims = {name: SPECIFICITY}
    # A novelty model's referral has no aim.
    for question in () if task.learns_from_normal_alone else scored.of_each_class:
        name = f"share of the cases {question.described} that is found or referred"
        shares[name] = scored.sample.share(question.called | scored.is_referred, question.present)
        aims[name] = stored.results["referral_accuracy"]
    if point.rule and scored.at_operating_point and (condition := point.condition(task)):
        rule = ThresholdRule.parse(point.rule)
        aims[_name_of(rule.measure, condition.name)] = rule.target
    return shares, aims


def _gravest(findings: Iterable[Finding]) -> Finding:
    """The worst state, with the first two reasons for it."""
    findings = list(findings)
    state = worst_of(finding.state for finding in findings)
    return Finding(state, "; ".join([f.reason for f in findings if f.state == state][:2]))


def images_in_words(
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
