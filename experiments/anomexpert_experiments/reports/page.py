"""`report.html`."""

from collections.abc import Sequence

import pandas as pd

from anomexpert.pages import figure_style, render
from anomexpert.pages.tables import TextTable
from anomexpert_experiments.reports import breakdowns, figures
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.tables import intervals_table, planes_table


def report_page(
    results: StudyResults, summary: pd.DataFrame, tables: Sequence[TextTable], notes: Sequence[str]
) -> str:
    with figure_style():
        return render(
            __package__,
            "report.html",
            results=results,
            tables=tables,
            notes=notes,
            details=[intervals_table(results, summary), planes_table(summary)],
            confusions=[breakdowns.confusion_table(*item) for item in results.repeats.items()],
            metadata=breakdowns.metadata_tables(results),
            time=breakdowns.time_table(results),
            sensitivity=figures.sensitivity_figure(results, summary),
            roc=figures.roc_figure(results) if results.repeats else None,
            training=figures.training_figure(results) if results.repeats else None,
        )
