"""The model beside another run, on the same cases."""

import numpy as np

from anomexpert.errors import require, some
from anomexpert.pages.cautions import Level, as_warnings
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.reports.accuracy.measure_tables import (
    UNITS,
    higher_or_lower,
    in_sentence,
    number,
    with_interval,
)
from anomexpert_experiments.reports.accuracy.section import Curve, Section, Yardstick
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import ScoredCases


def other_run_section(stored: Stored) -> Section | None:
    if stored.against is None:
        return None
    other, scored = Stored(stored.against), stored.scored
    paired = _in_same_order(other, scored)
    name = f"{other.results['method']} in {other.folder.resolve().name}"
    findings, rows, measures, curves, yardsticks = [], [], [], [], []
    for question in stored.questions:
        ours, theirs = question.scores, paired.question(question.condition).scores
        own, area = (scored.sample.auc(scores, question.present) for scores in (ours, theirs))
        lead = scored.sample.auc_difference(ours, theirs, question.present)
        rows.append([question.name, *(with_interval("auc", found) for found in (own, area, lead))])
        measures += [(question.name, "other_auc", area), (question.name, "auc_minus_other", lead)]
        if question is stored.questions[0] and not np.isnan(lead.value):
            findings.append(
                f"For {question.name}, the AUC of the other run ({name}) was "
                f"{in_sentence('auc', area)}. This run's {number('auc', own.value)} was "
                f"{higher_or_lower('auc', lead)}."
            )
            label = f"Other run, AUC {number('auc', area.value)}"
            curves.append(Curve(label, *scored.sample.roc(theirs, question.present), "-."))
            figure = number("auc", area.value)
            whose = "" if question is stored.main or scored.is_binary else f" for '{question.name}'"
            yardsticks.append(Yardstick(f"the other run (AUC {figure}{whose})", lead))
    leaks = [note.text for note in data_notes(other.results) if note.level == Level.SERIOUS]
    leaks = [f"The other run's figures are too good. {text}" for text in leaks]
    header = ["Condition", "This run", "Other run", "This − other"]
    table = TextTable(f"AUC of this run and of {name}, on the same cases; {UNITS}", header, rows)
    methods = (
        "The two runs' AUCs were compared by DeLong's paired method. That compares two trained "
        "models, and does not allow for the luck of training."
    )
    return Section(
        "other-run",
        "Against another run",
        findings,
        {"other-run": table},
        methods,
        measures,
        curves,
        yardsticks,
        as_warnings(leaks, "compare with a run that has no leak."),
    )


def _in_same_order(other: Stored, scored: ScoredCases) -> ScoredCases:
    theirs, ours = other.scored.table.set_index("case"), scored.table.set_index("case")
    apart = ours.index.symmetric_difference(theirs.index)
    require(
        apart.empty,
        f"{other.folder} was scored on other cases: {len(apart):,} are in only one of the two, "
        f"such as {some(apart, 3)}. Train both with the same --folds, or test both on one source.",
    )
    differing = ours.index[ours["label"] != theirs["label"][ours.index]]
    require(differing.empty, f"{other.folder} has other labels for the cases {some(differing, 3)}.")
    require(
        {c.classes for c in other.task.conditions()}
        == {c.classes for c in scored.task.conditions()},
        f"{other.folder} has other classes: {some(other.task.class_names, 20)}.",
    )
    return ScoredCases(theirs.loc[ours.index].reset_index(), other.task)
