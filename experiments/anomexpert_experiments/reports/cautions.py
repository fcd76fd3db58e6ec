"""What scored cases say against their own figures, for a run's page and for a study's."""

from collections.abc import Sequence
from typing import Any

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
"""Shares of the cases, above which a report opens with a caution."""


def cautions_on(scored: ScoredCases, questions: Sequence[Question]) -> list[Caution]:
    if not scored.task.has_classes:
        return as_warnings([referral_caution(scored)])
    texts = [referral_caution(scored), *site_cautions(scored, questions)]
    return as_warnings([*texts, few_patients(scored, questions), _below_guessing(scored)])


def site_cautions(scored: ScoredCases, questions: Sequence[Question]) -> list[str]:
    return [*(_unranked_sites(scored, q) for q in questions[:1]), _possible_sites(scored)]


def _possible_sites(scored: ScoredCases) -> str:
    listed = ", ".join(
        f"{area:.3f} among cases with the same {column!r}"
        for column, area in scored.possible_sites.items()
    )
    return listed and (
        f"The AUC of {scored.auc:.3f} falls to {listed}. That is expected of a finding, such as a "
        "lesion's shape. But if the column holds hospitals or scanners, report the lower figure. "
        "Name such a column 'site', and that figure will lead."
    )


def _below_guessing(scored: ScoredCases) -> str:
    """One answer for every case is right as often as that answer's label is common."""
    shares = scored.table["label"].value_counts(normalize=True)
    if len(shares) < 2 or scored.is_right.mean() >= shares.iloc[0]:
        return ""
    return (
        f"The accuracy of {scored.is_right.mean():.1%} is below the {shares.iloc[0]:.1%} of "
        f"calling every case '{shares.index[0]}'. Sensitivity and specificity say more."
    )


def _unranked_sites(scored: ScoredCases, question: Question) -> str:
    """An AUC is computed within each site, so it leaves out one that has a single class."""
    sites = scored.sample.ranked_sites(question.present)
    ranked = sum(site.sum() for site in sites)
    if not 0 < ranked < len(scored.table):
        return ""
    positive = sum(question.present[site].sum() for site in sites)
    return (
        f"FEWER CASES IN THE AUC: it rests on {ranked:,} of {len(scored.table):,} cases, and on "
        f"{positive:,} of the {question.present.sum():,} {question.described}. The others are from "
        f"a {scored.site_noun} that has one class alone."
    )


def too_few(results: dict[str, Any]) -> list[str]:
    """The promises that the held-out patients were too few for, from a `metrics.json`."""
    task, point = task_of(results), OperatingPoint(**results["operating_point"])
    referral = Referral(**results["referral"]).caution(task, results["referral_accuracy"])
    interval = PredictionInterval(**results.get("prediction_interval", {})).caution()
    return [text for text in (point.caution(task), referral, interval) if text]


def referral_caution(scored: ScoredCases, model: str = "the model") -> str:
    cases, referred = counted(len(scored.table), "case"), scored.is_referred
    unfamiliar = scored.table["refer"] == UNFAMILIAR
    counts = "The figures count its answer for every case, also where it would give none."
    if unfamiliar.mean() > MOST_UNFAMILIAR:
        return (
            f"UNFAMILIAR: {unfamiliar.sum():,} of {cases} are unlike the training images, and "
            f"{model} would refer {referred.sum():,} to a person. {counts}"
        )
    if referred.mean() > MOST_REFERRED:
        return f"MOSTLY REFERRED: {model} would refer {referred.sum():,} of {cases}. {counts}"
    return ""


def few_patients(scored: ScoredCases, questions: Sequence[Question]) -> str:
    groups = {question.described: question.present for question in questions}
    if len(questions) == 1:
        groups["without it"] = ~questions[0].present
    counts = {name: scored.sample.count_patients(group) for name, group in groups.items()}
    few = ", ".join(f"{n} {name}" for name, n in counts.items() if 0 < n < FEWEST_CASES)
    return f"FEW PATIENTS: {few}. The figures and their intervals are rough." if few else ""
