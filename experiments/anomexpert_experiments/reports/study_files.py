"""The tables and the page of a study, written from its saved files."""

from pathlib import Path

import pandas as pd

from anomexpert.files.storage import write_table, write_text
from anomexpert_experiments.reports import formats
from anomexpert_experiments.reports.page import report_page
from anomexpert_experiments.reports.protocol import notes
from anomexpert_experiments.reports.results import StudyResults, read_results
from anomexpert_experiments.reports.sanity import read_sanity
from anomexpert_experiments.reports.study_tables import (
    differences_table,
    grades_tables,
    paper_table,
)
from anomexpert_experiments.reports.summary import runs_table, summary_table
from anomexpert_experiments.reports.tuning import read_tuning
from anomexpert_experiments.reports.verdict import verdict


def write_study_report(folder: Path) -> tuple[StudyResults, pd.DataFrame, str]:
    """Returns the results, `table.csv`, and the text for a terminal."""
    results = read_results(folder)
    summary = summary_table(results)
    tables = [paper_table(results, summary), differences_table(results, summary)]
    tables += grades_tables(results, summary)
    remarks = notes(results)
    if sanity := read_sanity(results):
        tables.append(sanity.table(results))
        remarks += sanity.notes(results, summary)
        write_table(folder / "sanity.csv", sanity.scores)
    if tuning := read_tuning(results):
        tables.append(tuning.table())
        remarks += tuning.notes()
        write_table(folder / "tuning.csv", tuning.trials())
    answer = " ".join(verdict(results, summary))
    write_table(folder / "runs.csv", runs_table(results))
    write_table(folder / "table.csv", summary)
    write_text(folder / "table.md", formats.markdown(tables, [answer, *remarks]))
    write_text(folder / "table.tex", formats.latex(tables, [answer, *remarks]))
    write_text(folder / "report.html", report_page(results, summary, tables, remarks))
    written = f"Written to {folder}: report.html, table.md, table.csv, table.tex, runs.csv"
    return results, summary, f"{formats.terminal(tables, [answer, *remarks])}\n{written}"
