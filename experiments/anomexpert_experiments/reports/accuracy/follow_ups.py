"""What a reviewer asks next: of sites, shortcuts, second exams and the size of the cohort."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import optimize

from anomexpert.audit.shortcuts import names_sites, shortcuts_table
from anomexpert.evaluation.accuracy import Estimate, Sample
from anomexpert.evaluation.bootstrap import RESAMPLES, patient_weights
from anomexpert.evaluation.comparison import intraclass_correlation
from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted, listed
from anomexpert_experiments.reports.accuracy.cohort import groups_table
from anomexpert_experiments.reports.accuracy.measure_tables import (
    HEADERS,
    UNITS,
    in_sentence,
    number,
    with_interval,
)
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.scored import ScoredCases

MARGINS = (0.1, 0.05, 0.02)
MOST_PATIENTS = 10**6


def pooled_auc_in_words(stored: Stored) -> str:
    """Empty unless AUCs are computed within sites."""
    scored, noun = stored.scored, stored.scored.site_noun
    if scored.sites is None:
        return ""
    if np.isnan(leading_auc(stored, scored).value):
        return f"No {noun} has two classes, so the model cannot be told from a guess of the {noun}."
    pooled = number("auc", leading_auc(stored, replace(scored, sites=None)).value)
    text = (
        f"The AUC of all cases together is {pooled}. Like the counts and shares of all cases, it "
        f"also scores how one {noun} differs from another."
    )
    if not names_sites(noun) and noun != stored.results.get("site_column"):
        text += f" If {noun!r} is a finding, and no hospital or scanner, report that higher AUC."
    return text


def leading_auc(stored: Stored, scored: ScoredCases) -> Estimate:
    if stored.main:
        return scored.sample.auc(stored.main.scores, stored.main.present)
    return OverSeeds([scored]).estimate("auc")


def sites_section(stored: Stored) -> Section | None:
    scored, noun = stored.scored, stored.scored.site_noun
    if scored.sites is None:
        return None
    sites = {str(site): scored.sites == site for site in np.unique(scored.sites)}
    areas = {
        name: scored.estimates(stored.main, chosen)["auc"]
        if stored.main
        else leading_auc(stored, scored.part(chosen))
        for name, chosen in sites.items()
    }
    each = [
        f"{'undefined' if np.isnan(area.value) else in_sentence('auc', area)} in {noun} '{name}'"
        for name, area in areas.items()
    ]
    found = [
        [
            q.name,
            *(
                f"{(q.called & q.present)[s].sum():,} of {q.present[s].sum():,}"
                for s in sites.values()
            ),
        ]
        for q in scored.of_each_class
    ]
    title = f"The cases of each class that the model recognised, in each {noun}"
    return Section(
        "sites",
        f"Each {noun}",
        [f"The AUC was {listed(each)}."],
        {
            "sites": groups_table(stored, f"Each {noun}", noun, sites),
            "classes-by-site": TextTable(title, ["Class", *sites], found),
        },
        f"AUCs and ROC curves were computed within each {noun}, and averaged with weights for "
        "their cases. Pooling would also have scored any differences between them.",
    )


def shortcuts_section(stored: Stored) -> Section | None:
    if not any(shortcut.clear for shortcut in stored.shortcuts):
        return None
    is_number = not stored.task.has_classes
    return Section(
        "shortcuts",
        "Shortcuts",
        [],
        {"shortcuts": shortcuts_table(stored.shortcuts)},
        "Possible shortcuts were tested one at a time, by a ridge regression that was "
        "cross-validated by patient, and by a permutation test."
        + " Each had to tell the upper half of the labels from the lower."
        * is_number,
    )


def second_exam_section(stored: Stored) -> Section | None:
    """None unless a patient has two exams with one label. Other labels call for other answers."""
    scored, question = stored.scored, stored.questions[0]
    exams_of = scored.table.groupby(["patient", "label"], sort=False).indices
    pairs = {key[0]: rows[:2] for key, rows in exams_of.items() if len(rows) > 1}  # type: ignore[index]
    if not pairs:
        return None
    first, second = np.array(list(pairs.values())).T
    is_same = question.called[first] == question.called[second]
    agreement = Sample(np.arange(len(pairs))).share(is_same, np.ones(len(pairs), bool))
    rows = [["Same answer, %", with_interval("accuracy", agreement)]]
    if len(pairs) >= FEWEST_CASES:
        weights = patient_weights(list(pairs), np.random.default_rng(0))
        for name, values in (
            ("Kappa of the answers", question.called),
            ("ICC of the probabilities", question.calibrated),
        ):
            found = intraclass_correlation(values[first], values[second], weights)
            rows.append([name, with_interval("kappa", found)])
    title = f"Agreement on {question.name} between two exams of one patient; {UNITS}"
    return Section(
        "second-exam",
        "A second exam",
        [
            f"Of {counted(len(pairs), 'patient')} with two exams, {is_same.sum():,} got the same "
            f"answer on {question.name} twice: {in_sentence('accuracy', agreement)}."
        ],
        {"second-exam": TextTable(title, ["Measure", counted(len(pairs), "patient")], rows)},
        "Agreement was measured on one pair of exams with the same label from each patient who had "
        "one, by Fleiss's kappa and Fisher's intraclass correlation (ICC), with "
        f"{RESAMPLES:,} bootstrap resamples.",
    )


def cohort_size_section(stored: Stored) -> Section | None:
    question, sample = stored.questions[0], stored.scored.sample
    if not sample.ranked_sites(question.present):
        return None
    present, called, patients = question.present, question.called, len(set(sample.patients))
    measures: dict[str, Callable[[Sample], Estimate]] = {
        "sensitivity": lambda larger: larger.share(called, present),
        "specificity": lambda larger: larger.share(~called, ~present),
        "auc": lambda larger: larger.auc(question.scores, present),
    }
    margins, rows = [stored.margin] if stored.margin else MARGINS, []
    for name, measure in measures.items():
        now = measure(sample)
        needed = (patients_needed(sample, measure, margin) for margin in margins)
        cells = (f"{n:,}" if n < MOST_PATIENTS else f"> {MOST_PATIENTS:,}" for n in needed)
        rows.append([HEADERS[name], f"±{number('auc', (now.high - now.low) / 2)}", *cells])
    tied = " (those who share an image count as one)" if stored.scored.tied_to else ""
    header = ["Measure", f"With {patients:,}{tied}", *(f"For ±{margin:g}" for margin in margins)]
    title = (
        f"Patients to be scored for a 95% interval of a wanted half-width, if the figures for "
        f"{question.name} and its prevalence stay as they are"
    )
    return Section("size", "How many patients", [], {"size": TextTable(title, header, rows)}, "")


def patients_needed(sample: Sample, measure: Callable[[Sample], Estimate], margin: float) -> int:
    """How many patients like these give the measure an interval of ± `margin`."""
    patients = len(set(sample.patients))

    def excess(log_patients: float) -> float:
        found = measure(replace(sample, copies=math.exp(log_patients) / patients))
        return (found.high - found.low) / 2 - margin

    fewest, most = math.log(FEWEST_CASES), math.log(MOST_PATIENTS)
    if excess(most) > 0 or excess(fewest) <= 0:
        return MOST_PATIENTS if excess(most) > 0 else FEWEST_CASES
    return math.ceil(math.exp(optimize.brentq(excess, fewest, most, xtol=1e-5)))
