"""A study's main table as a manuscript shows it: one LaTeX float, whose notes lie elsewhere."""

from dataclasses import replace

import pandas as pd

from anomexpert.pages.cautions import Level
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports import formats
from anomexpert_experiments.reports.protocol import cautions, scored_on
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.study_tables import paper_table


def manuscript_table(results: StudyResults, summary: pd.DataFrame, subject: str, label: str) -> str:
    """The caption begins with `subject`, and the table's label is `tab:` and then `label`."""
    table = paper_table(results, summary)
    # The caption counts the seeds, so the runs need a column only if the rows differ in them.
    is_even = results.complete and summary["seeds"].nunique() == 1
    shown = [index for index, name in enumerate(table.header) if name != "Runs" or not is_even]
    rows = [
        [replace(row[index], text=row[index].text.replace(" ± ", "±")) for index in shown]
        for row in table.rows
    ]
    header = [table.header[index] for index in shown]
    caption = _caption(results, subject, summary["seeds"].max(), is_even)
    return formats.latex_float(TextTable(caption, header, rows), label)


def _caption(results: StudyResults, subject: str, seeds: int, is_even: bool) -> str:
    """A table can be copied without its notes, so its caption repeats what would invalidate it."""
    data = " of synthetic data" if results.synthetic else ""
    over = f"{seeds} seeds" if is_even else "the seeds"
    spread = f"as mean ± standard deviation over {over}" if seeds > 1 else "from one seed"
    units = "Scores are in %" if results.has_classes else "Errors are in the label's unit"
    sentences = [f"{subject}, scored on {scored_on(results)}{data}.", f"{units}, {spread}."]
    sentences += [found.text for found in cautions(results) if found.level == Level.SERIOUS]
    return " ".join(dict.fromkeys(sentences))
