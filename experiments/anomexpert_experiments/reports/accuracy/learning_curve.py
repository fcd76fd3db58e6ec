"""Would more patients help? The out-of-fold AUC of models that were trained on fewer."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from anomexpert.errors import require
from anomexpert.evaluation.accuracy import Estimate
from anomexpert.files.storage import read_table
from anomexpert.inference.prediction_files import output_columns
from anomexpert.pages.charts import CHART_WIDTH
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.records.names import LEARNING_CURVE, TRAINING_PATIENTS
from anomexpert_experiments.reports.accuracy.figures import Chart
from anomexpert_experiments.reports.accuracy.measure_tables import UNITS, number, with_interval
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import Question, ScoredCases

NAME = "learning-curve"
_METHODS = (
    "For the learning curve, each fold's model was trained again, with the same settings, on "
    "nested random parts of its training patients, stratified by class. The AUCs at two sizes were "
    "compared by DeLong's paired method, which does not allow for the luck of training."
)

Point = tuple[int, ScoredCases]
"""A model's mean number of training patients, and the cases as such models scored them."""


def learning_curve_section(stored: Stored) -> Section | None:
    if not (points := points_of(stored)):
        return None
    (half, fewer), (whole, scored) = points[-2:]
    rows, gains = [], []
    for question in stored.questions:
        ours, theirs = (cases.question(question.condition) for cases in (scored, fewer))
        gains.append(scored.sample.auc_difference(ours.scores, theirs.scores, ours.present))
        cells = (with_interval("auc", found) for found in (*_areas(points, question), gains[-1]))
        rows.append([question.name, *cells])
    header = ["Condition", *(f"{patients:,}" for patients, _ in points), "Last step"]
    table = TextTable(f"Out-of-fold AUC by the number of training patients; {UNITS}", header, rows)
    value, low, high = (number("auc", part, "+") for part in gains[0])
    outlook = "More patients are likely to help."
    if not gains[0].low > 0:
        outlook = "That does not show that more patients would help."
    finding = (
        f"From {half:,} to {whole:,} training patients, the AUC for {stored.questions[0].name} "
        f"changed by {value} ({low} to {high}). {outlook}"
    )
    findings = [] if np.isnan(gains[0].value) else [finding]
    return Section(NAME, "Learning curve", findings, {NAME: table}, _METHODS)


def learning_curve_chart(stored: Stored) -> dict[str, Chart]:
    """By the name of its file. Empty for a run without a learning curve."""
    if not (points := points_of(stored)):
        return {}
    question, sizes = stored.questions[0], [patients for patients, _ in points]
    value, low, high = np.array(_areas(points, question)).T
    figure = Figure(figsize=(CHART_WIDTH, 3))
    panel = figure.add_axes((0.18, 0.17, 0.78, 0.8), xlabel="Training patients", ylabel="AUC")
    panel.spines[["top", "right"]].set_visible(False)
    panel.fill_between(sizes, low, high, color="0.88")
    panel.plot(sizes, value, "o-", color="black", linewidth=1.3, markersize=4)
    panel.set_xscale("log")
    panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
    panel.minorticks_off()
    text = f"The out-of-fold AUC for {question.name}, with its 95% interval."
    return {NAME: Chart(figure, "Learning curve.", text)}


def _areas(points: list[Point], question: Question) -> list[Estimate]:
    asked = [(scored.sample, scored.question(question.condition)) for _, scored in points]
    return [sample.auc(at_size.scores, at_size.present) for sample, at_size in asked]


def points_of(stored: Stored) -> list[Point]:
    """The smallest first. The last is the run itself."""
    if not (stored.is_fit and (stored.folder / LEARNING_CURVE).exists()):
        return []
    scored, file = stored.predictions[stored.results["out_of_fold"]], stored.folder / LEARNING_CURVE
    columns = output_columns(stored.task)
    table, points = read_table(file, ["case", "eighths", TRAINING_PATIENTS, *columns]), []
    for _, rows in table.groupby("eighths"):
        require(
            sorted(rows["case"]) == sorted(scored.table["case"]),
            f"{file} is damaged: it does not hold the cases that the run scored.",
        )
        ordered = rows.set_index("case").loc[scored.table["case"]]
        smaller = scored.table.assign(**{name: ordered[name].to_numpy() for name in columns})
        points.append((int(rows[TRAINING_PATIENTS].iloc[0]), replace(scored, table=smaller)))
    return [*points, (stored.results[TRAINING_PATIENTS], scored)]
