"""The two choices that are the user's: where the threshold lies, and how many cases to refer."""

import shlex
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import special

from anomexpert.errors import InputError
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.thresholds import YOUDEN, ThresholdRule
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.referral import Referral
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted, percent
from anomexpert.tasks.task import ANY_ANOMALY, Condition
from anomexpert_experiments.reports.accuracy.measure_tables import (
    UNITS,
    header_of,
    in_sentence,
    with_interval,
)
from anomexpert_experiments.reports.accuracy.moved import Moved, at_operating_point
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import ScoredCases

MOST_PROBABLE, BALANCED = "The most probable class", "A balanced threshold"
REFERRED_SHARES = (0, 0.1, 0.2, 0.3)
_FOR_NOVELTY = ("specificity=0.8", "specificity=0.95")
"""In place of a balanced threshold, which would learn from abnormal cases."""
_RATES = ("sensitivity", "specificity")


def threshold_section(stored: Stored) -> Section | None:
    """None if there is no one condition that a threshold could be for."""
    if (sought := _sought(stored)) is None:
        return None
    own, is_novelty = stored.original, stored.task.learns_from_normal_alone
    positive = ANY_ANOMALY if sought == stored.task.any_anomaly() else sought.classes[0]
    aim = own.scored.point.rule if own.scored.at_operating_point else "highest uncalibrated score"
    rows = {f"The model's rule ({aim})": own.scored}
    rows |= {} if is_novelty else {MOST_PROBABLE: _most_probable(own.scored)}
    others = {rule: rule for rule in _FOR_NOVELTY} if is_novelty else {BALANCED: YOUDEN}
    how = ""
    for name, rule in others.items():
        with suppress(InputError):  # These cases cannot set that threshold.
            moved = at_operating_point(own, rule, positive)
            rows[name], how = moved.scored, _how_set(moved)
    cautions = []
    if isinstance(stored, Moved):
        rows[f"This report ({stored.point.rule})"] = stored.scored
        cautions = [_not_the_models_own(stored, positive)]
    shown = [name for name in (MOST_PROBABLE, BALANCED) if name in rows]
    findings = [_rates_in_words(name, rows[name], sought) for name in shown]
    if shown and not own.scored.at_operating_point:
        differing = (rows[MOST_PROBABLE].table["predicted"] != own.scored.table["predicted"]).sum()
        text = (
            "The model's own rule takes the highest score before calibration, which is another "
            f"class than the most probable in {counted(differing, 'case')}."
        )
        findings.insert(1, text if differing else "")
    if BALANCED in rows:
        how = f"The balanced threshold aims at {ThresholdRule(YOUDEN)}. It {how}"
    elif how:
        how = f"Each other threshold {how}"
    flags = _flags(own, positive, "specificity=0.85" if is_novelty else "sensitivity=0.9")
    return Section(
        "threshold",
        "The threshold",
        [" ".join([*filter(None, findings), how]).strip()] if how or any(findings) else [],
        {"thresholds": _rules_table(rows, sought)},
        "",
        cautions=cautions,
        commands={
            "See this report at another threshold:": f"anomexpert report FOLDER {flags}",
            "Give it to the model, with no new training:": f"anomexpert export RUN {flags}",
        },
    )


def _sought(stored: Stored) -> Condition | None:
    """What the report leads with, or else the rarer of two classes."""
    if main := stored.main:
        return main.condition
    if not stored.scored.is_binary:
        return None
    # Of two grades, only the worse can be positive.
    questions = stored.scored.of_each_class[bool(stored.task.target.grades) :]
    return min(questions, key=lambda question: question.present.sum()).condition


def _most_probable(scored: ScoredCases) -> ScoredCases:
    answers = scored.task.labels(scored.task.decisions(torch.tensor(scored.calibrated)))
    return replace(scored, table=scored.table.assign(predicted=answers), point=OperatingPoint())


def _how_set(moved: Moved) -> str:
    """To follow the sentence's subject."""
    cases = "other folds" if moved.is_out_of_fold else moved.threshold_cases
    return f"was set on the {cases}, and never on a case that it decides here."


def _flags(own: Stored, positive: str, rule: str) -> str:
    is_default = positive == ANY_ANOMALY and own.scored.point.positive is None
    named = [] if is_default else [f"--positive={positive}"]
    return shlex.join([*named, "--operating_point", rule])


def _not_the_models_own(moved: Moved, positive: str) -> Caution:
    rule = str(moved.point.rule)
    text = "This threshold is not the model's own. The model and its predictions are unchanged."
    step = "give it to the model, with no new training:"
    if moved.is_set_on_scored_cohort and not moved.is_fit:
        text += " Other patients of this cohort set it, so this is no longer an independent test."
        step = "give the model this aim, and then adapt that export to this site:"
    command = f"anomexpert export RUN {_flags(moved.unmoved, positive, rule)}"
    return Caution(Level.WARNING, text, step, command)


def _rates_in_words(name: str, scored: ScoredCases, sought: Condition) -> str:
    question = scored.question(sought)
    if not question.has_both:
        return ""
    found = scored.estimates(question)
    sensitivity, specificity = (in_sentence(rate, found[rate]) for rate in _RATES)
    return f"{name} gave a sensitivity of {sensitivity} and a specificity of {specificity}."


def _rules_table(rules: dict[str, ScoredCases], sought: Condition) -> TextTable:
    rows = []
    for name, scored in rules.items():
        question = scored.question(sought)
        found = scored.estimates(question) | {"accuracy": scored.accuracy}
        _, missed, alarms, _ = question.counts
        cells = (with_interval(measure, found[measure]) for measure in (*_RATES, "accuracy"))
        rows.append([name, *cells, f"{missed:,}", f"{alarms:,}"])
    header = ["Rule", *map(header_of, (*_RATES, "accuracy")), "Missed", "False alarms"]
    return TextTable(f"Rules for finding the cases {sought.described}; {UNITS}", header, rows)


def referral_section(stored: Stored) -> Section | None:
    scored = stored.scored
    if not scored.is_calibrated:
        return None
    referred = scored.is_referred
    finding = (
        f"The model would refer {referred.sum():,} of {counted(len(referred), 'case')} "
        f"({percent(referred.mean())}%) to a person."
    )
    misses = scored.outcomes.misses()
    if (main := stored.main) and main.present.any():
        missed = (main.present & ~main.called & ~referred).sum()
        cases = counted(main.present.sum(), "case")
        misses = [f"Missed and not referred: {missed:,} of {cases} {main.described}."]
    elif not scored.is_binary:
        misses = [f"Wrong and not referred: {(~scored.is_right & ~referred).sum():,}."]
    referral = Referral(**stored.results["referral"])
    promise = referral.in_words(stored.task, stored.results["referral_accuracy"])
    order = "nearest to the threshold" if scored.is_binary else "of which the model is least sure"
    shares = f"The fixed shares in the table refer the cases {order}, and promise nothing."
    findings = [" ".join([finding, *misses]), f"{promise} {shares}".strip()]
    tables = {"referred-shares": _shares_table(stored), "referral": _conditions_table(scored)}
    return Section("referral", "Referral", findings, tables, "")


def _shares_table(stored: Stored) -> TextTable:
    scored, sought = stored.scored, _sought(stored)
    ranks = _sureness(stored).argsort(kind="stable").argsort()
    choices = {
        f"{share:.0%} referred": ranks < round(share * len(ranks)) for share in REFERRED_SHARES
    }
    choices[f"The model's rule ({scored.is_referred.mean():.0%})"] = scored.is_referred
    header = ["Rule", "Referred", "Accuracy on the others, %", "Wrong and not referred"]
    rows = [
        [
            name,
            f"{referred.sum():,}",
            with_interval("accuracy", scored.sample.share(scored.is_right, ~referred)),
            f"{(~scored.is_right & ~referred).sum():,}",
        ]
        for name, referred in choices.items()
    ]
    title = "What referring more cases gains"
    if sought:
        question = scored.question(sought)
        title += f", with {counted(question.present.sum(), 'case')} {sought.described} to find"
        header.append("Missed and not referred")
        for row, referred in zip(rows, choices.values(), strict=True):
            row.append(f"{(question.present & ~question.called & ~referred).sum():,}")
    return TextTable(f"{title}; {UNITS}", header, rows)


def _sureness(stored: Stored) -> Array:
    """Of two classes, the distance from the threshold in log odds. No label plays a part.

    The confidence would not do: below a low threshold, a missed case looks sure.
    """
    scored = stored.scored
    if not scored.is_binary:
        return scored.confidences
    question = scored.of_each_class[0]
    odds = pd.Series(special.logit(question.calibrated.clip(1e-12, 1 - 1e-12)))
    # Each fold had its own threshold, which lies between its two answers.
    folds = scored.table.get("fold", 0) if stored.is_out_of_fold else 0
    by_fold = pd.Series(folds, odds.index)
    above = odds.where(question.called).groupby(by_fold).transform("min")
    below = odds.where(~question.called).groupby(by_fold).transform("max")
    return np.asarray((odds - pd.concat([above, below], axis=1).mean(axis=1)).abs())


def _conditions_table(scored: ScoredCases) -> TextTable:
    refer, rows = scored.table["refer"].to_numpy(), []
    reasons = [UNCERTAIN, *[NOVEL] * (NOVEL in refer), UNFAMILIAR]
    for question in scored.questions:
        present, unnoticed = question.present, ~question.called & ~scored.is_referred
        share = scored.sample.share(unnoticed, present)
        counts = (present, *(present & (refer == reason) for reason in reasons))
        cells = (f"{cases.sum():,}" for cases in (*counts, present & unnoticed))
        rows.append([question.name, *cells, with_interval("accuracy", share)])
    header = ["Condition", "Cases", *(f"Referred as {reason}" for reason in reasons)]
    header += ["Given another answer and not referred", "The same, %"]
    return TextTable(f"The model's rule, for the cases with each condition; {UNITS}", header, rows)
