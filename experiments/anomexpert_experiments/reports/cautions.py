"""What scored cases say against their own figures, for a run's page and for a study's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.inference.interval import PredictionInterval
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.referral import Referral
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.cautions import Caution, as_warnings
from anomexpert.pages.words import counted
from anomexpert_experiments.records.reading import task_of
from anomexpert_experiments.reports.scored import Question, ScoredCases

MOST_UNFAMILIAR, MOST_REFERRED = 0.1, 0.8
"""Shares of the cases, above which a report has a caution."""
_MORE_HELD_OUT = "train with --folds 5, which holds out every patient once"


def cautions_on(scored: ScoredCases, questions: Sequence[Question]) -> list[Caution]:
    found = referral_cautions(scored) + few_patients(scored, questions)
    if not scored.task.has_classes:
        return found
    return found + site_cautions(scored, questions) + _below_guessing(scored)


def site_cautions(scored: ScoredCases, questions: Sequence[Question]) -> list[Caution]:
    unranked = (_unranked_sites(scored, question) for question in questions[:1])
    step = "report on how many cases the AUC rests."
    return as_warnings(unranked, step) + _possible_sites(scored)


def _possible_sites(scored: ScoredCases) -> list[Caution]:
    listed = ", ".join(
        f"{area:.3f} among cases with the same {column!r}"
        for column, area in scored.possible_sites.items()
    )
    text = listed and (
        f"The AUC of {scored.auc:.3f} falls to {listed}. That is expected of a finding, such as a "
        "lesion's shape."
    )
    step = "if the column holds hospitals or scanners, name it 'site'. The lower figure will lead."
    return as_warnings([text], step)


def _below_guessing(scored: ScoredCases) -> list[Caution]:
    """One answer for every case is right as often as that answer's label is common."""
    shares = scored.table["label"].value_counts(normalize=True)
    if len(shares) < 2 or scored.is_right.mean() >= shares.iloc[0]:
        return []
    text = (
        f"The accuracy of {scored.is_right.mean():.1%} is below the {shares.iloc[0]:.1%} of "
        f"calling every case '{shares.index[0]}'."
    )
    step = "judge by sensitivity and specificity, and weigh the report's other thresholds."
    return as_warnings([text], step)


def _unranked_sites(scored: ScoredCases, question: Question) -> str:
    """An AUC is computed within each site, so it leaves out one that has a single class."""
    sites = scored.sample.ranked_sites(question.present)
    ranked = sum(site.sum() for site in sites)
    if not 0 < ranked < len(scored.table):
        return ""
    positive = sum(question.present[site].sum() for site in sites)
    return (
        f"The AUC rests on {ranked:,} of {len(scored.table):,} cases, and on "
        f"{positive:,} of the {question.present.sum():,} {question.described}. The others are from "
        f"a {scored.site_noun} that has one class alone."
    )


def too_few(results: dict[str, Any]) -> list[Caution]:
    """The promises that the held-out patients were too few for, from a `metrics.json`."""
    task, point = task_of(results), OperatingPoint(**results["operating_point"])
    referral = Referral(**results["referral"]).caution(task, results["referral_accuracy"])
    interval = PredictionInterval(**results.get("prediction_interval", {})).caution()
    has_folds = point.out_of_fold or "out_of_fold" in results
    more = "train on more patients" if has_folds else _MORE_HELD_OUT
    return [
        *as_warnings([point.caution(task)], f"{more}, or aim lower."),
        *as_warnings([referral], f"{more}. Or lower --referral_accuracy, and miss more."),
        *as_warnings([interval], f"{more}."),
    ]


def referral_cautions(scored: ScoredCases, model: str = "the model") -> list[Caution]:
    cases, referred = counted(len(scored.table), "case"), scored.is_referred
    unfamiliar = scored.table["refer"] == UNFAMILIAR
    counts = "The figures count its answer for every case, also where it would give none."
    if unfamiliar.mean() > MOST_UNFAMILIAR:
        text = (
            f"{unfamiliar.sum():,} of {cases} are unlike the training images, and {model} would "
            f"refer {referred.sum():,} to a person. {counts}"
        )
        return as_warnings([text], "check that they show the same organ, scanner and settings.")
    if referred.mean() > MOST_REFERRED:
        text = f"Most cases go to a person: {model} would refer {referred.sum():,} of {cases}."
        step = "see in the report's table of referral what referring fewer would cost."
        step = step if scored.task.has_classes else "train on more patients."
        return as_warnings([f"{text} {counts}"], step)
    return []


def few_patients(scored: ScoredCases, questions: Sequence[Question]) -> list[Caution]:
    groups = {question.described: question.present for question in questions}
    if len(questions) == 1:
        groups[f"other than those {questions[0].described}"] = ~questions[0].present
    if not scored.task.has_classes:
        groups["in all"] = np.ones(len(scored.table), bool)
    counts = {name: scored.sample.count_patients(group) for name, group in groups.items()}
    few = ", ".join(f"{n} {name}" for name, n in counts.items() if 0 < n < FEWEST_CASES)
    text = few and f"Few patients were scored: {few}. The figures and their intervals are rough."
    return as_warnings([text], "score more patients. A fit with --folds scores every one.")
