"""All that the report on a number shows."""

import numpy as np
import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation.errors import error_difference
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports.accuracy import cohort, figures, follow_ups, learning_curve
from anomexpert_experiments.reports.accuracy import words as shared_words
from anomexpert_experiments.reports.accuracy.content import Content
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.breakdowns import SMALLEST_GROUP, groups_of
from anomexpert_experiments.reports.numbers import measures, words
from anomexpert_experiments.reports.numbers.figures import charts
from anomexpert_experiments.reports.numbers.measures import Comparison, Errors, with_ends
from anomexpert_experiments.reports.numbers.rivals import Rival, median_guess

_SUBGROUPS_BY_LABEL = (
    " A model that is unsure draws its estimates towards the mean, so expect a bias in the lowest "
    "and the highest band of the label."
)


def number_content(stored: Stored) -> Content:
    stored.check()
    require(stored.margin is None, "--margin is for a model of classes, and not of a number.")
    scored, task = stored.scored, stored.scored.task
    by_split = {stored.split_name(split): Errors(s) for split, s in stored.predictions.items()}
    errors = by_split[stored.split_name(stored.split)]
    rivals = [median_guess(scored.labels), *stored.measuring_readers, *_other_run(stored)]
    comparisons = [Comparison.of(errors, rival) for rival in rivals]
    verdict = words.site_section(stored, errors, comparisons[0])
    made = verdict, follow_ups.shortcuts_section(stored), _learning_curve(stored)
    sections = [section for section in made if section]

    compared = [each.in_words(task, len(scored.table)) for each in comparisons]
    tables = {
        "errors": measures.measures_table(by_split),
        "comparisons": measures.comparisons_table(task, comparisons),
        **{name: table for section in sections for name, table in section.tables.items()},
        "cohort": cohort.cohort_table(stored),
        "subgroups": _subgroups(stored),
    }
    return Content(
        template="numbers.html",
        conclusion=words.conclusion(stored, errors, comparisons, sections),
        results=[words.bias_in_words(errors), *compared],
        methods=words.methods(stored, sections),
        sections=sections,
        tables=tables,
        draw=lambda: {"flow": figures.flow_chart(stored)} | charts(errors),
        main_chart="estimates",
        measures=_unrounded(errors, comparisons),
        subgroups_note=shared_words.subgroups_note(stored) + _SUBGROUPS_BY_LABEL,
    )


def _other_run(stored: Stored) -> list[Rival]:
    if stored.against is None:
        return []
    other, ours = Stored(stored.against), stored.scored
    theirs = other.scored.table.set_index("case").reindex(ours.table["case"])
    require(
        not other.task.has_classes
        and len(other.scored.table) == len(theirs)
        and theirs["label"].tolist() == ours.table["label"].tolist(),
        f"--against is {stored.against}, which was not scored on the same cases and labels.",
    )
    return [Rival(f"The other run ({other.method})", theirs["predicted"].to_numpy(float))]


def _subgroups(stored: Stored) -> TextTable:
    bands = groups_of(stored.scored.table["label"], SMALLEST_GROUP).cat.remove_unused_categories()
    by_label = {f"Label: {name}": (bands == name).to_numpy() for name in bands.cat.categories}
    return measures.groups_table(stored.scored, by_label | cohort.subgroups(stored))


def _learning_curve(stored: Stored) -> Section | None:
    if not (points := learning_curve.points_of(stored)):
        return None
    (half, fewer), (whole, scored) = points[-2:]
    estimates = Errors(scored).estimates, Errors(fewer).estimates
    change = error_difference(*estimates, scored.labels, scored.sample.patients)
    outlook = "That does not show that more patients would help."
    if change.high < 0:
        outlook = "More patients are likely to help."
    finding = (
        f"From {half:,} to {whole:,} training patients, the mean absolute error changed by "
        f"{with_ends(scored.task, 'difference', change)}. {outlook}"
    )
    shown = ("mae", "correlation")
    rows = [[f"{patients:,}", *map(Errors(cases).cell, shown)] for patients, cases in points]
    header = ["Training patients", *(measures.TITLES[name] for name in shown)]
    table = TextTable(f"Out of fold, {measures.UNITS}", header, rows)
    methods = (
        "For the learning curve, each fold's model was trained again, with the same settings, on "
        "nested random parts of its training patients."
    )
    name = learning_curve.NAME
    return Section(name, "Learning curve", [finding], {name: table}, methods)


def _unrounded(errors: Errors, comparisons: list[Comparison]) -> pd.DataFrame:
    rows = [("The model", name, *found) for name, found in errors.measures.items()]
    for each in comparisons:
        found = each.rival | {"model_mae_difference": each.difference}
        rows += [(each.name, name, *ends) for name, ends in found.items() if not np.isnan(ends[0])]
    return pd.DataFrame(rows, columns=["estimates", "measure", "value", "low", "high"])
