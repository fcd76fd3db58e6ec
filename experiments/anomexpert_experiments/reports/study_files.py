"""The tables and the page of a study, written from its saved files."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert.files.storage import write_table, write_text
from anomexpert.pages import render
from anomexpert.pages.charts import figure_style
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports import breakdowns, formats, study_figures
from anomexpert_experiments.reports.protocol import notes
from anomexpert_experiments.reports.results import StudyResults, read_results
from anomexpert_experiments.reports.sanity import sanity_supplement
from anomexpert_experiments.reports.study_tables import (
    differences_table,
    grades_table,
    intervals_table,
    paper_table,
    planes_table,
)
from anomexpert_experiments.reports.summary import runs_table, summary_table
from anomexpert_experiments.reports.tuning import tuning_supplement
from anomexpert_experiments.reports.verdict import verdict

ALERT = re.compile(r"^(SYNTHETIC|INCOMPLETE|LEAK|COLLAPSED|MIXED)\b| do(es)? not beat ")


def write_study_report(folder: Path) -> tuple[StudyResults, pd.DataFrame, str]:
    """Returns the results, `table.csv`, and the text for a terminal."""
    results = read_results(folder)
    summary = summary_table(results)
    tables = [paper_table(results, summary), differences_table(results, summary)]
    if "kappa_mean" in summary:
        tables.append(grades_table(results, summary))
    remarks = notes(results)
    sanity, tuning = sanity_supplement(results, summary), tuning_supplement(results)
    for name, supplement in (("sanity", sanity), ("tuning", tuning)):
        if supplement:
            tables.append(supplement.table)
            remarks += supplement.notes
            write_table(folder / f"{name}.csv", supplement.csv)
    answer = " ".join(verdict(results, summary))
    write_table(folder / "runs.csv", runs_table(results))
    write_table(folder / "table.csv", summary)
    write_text(folder / "table.md", formats.markdown(tables, [answer, *remarks]))
    write_text(folder / "table.tex", formats.latex(tables, [answer, *remarks]))
    write_text(folder / "report.html", _page(results, summary, tables, remarks))
    written = f"Written to {folder}: report.html, table.md, table.csv, table.tex, runs.csv"
    return results, summary, f"{formats.terminal(tables, [answer, *remarks])}\n{written}"


def _page(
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
