"""`report.html`."""

import re
from collections.abc import Sequence

import pandas as pd

from anomexpert.pages import render
from anomexpert.pages.charts import figure_style
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports import breakdowns, study_figures
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.study_tables import intervals_table, planes_table
from anomexpert_experiments.reports.verdict import verdict

ALERT = re.compile(r"^(SYNTHETIC|INCOMPLETE|LEAK|COLLAPSED|MIXED)\b| do(es)? not beat ")


def report_page(
    results: StudyResults, summary: pd.DataFrame, tables: Sequence[TextTable], notes: Sequence[str]
) -> str:
    with figure_style():
        return render(
            __package__,
            "report.html",
            results=results,
            verdict=verdict(results, summary),
            alerts=list(filter(ALERT.search, notes)),
            tables=tables,
            is_ranked=any(table.is_ranked for table in tables),
            notes=notes,
            details=[intervals_table(results, summary), planes_table(summary)],
            classes={m: breakdowns.class_tables(m, seeds) for m, seeds in results.repeats.items()},
            metadata=breakdowns.metadata_tables(results),
            smallest_group=breakdowns.SMALLEST_GROUP,
            time=breakdowns.time_table(results),
            sweeps=study_figures.sweep_figures(results, summary),
            roc=study_figures.roc_figures(results),
            training=study_figures.training_figures(results),
        )
