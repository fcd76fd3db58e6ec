"""`report.html`, `accuracy.csv`, and the folder `report/` with the parts of a manuscript."""

import textwrap
from dataclasses import replace

import pandas as pd

from anomexpert.files.storage import write_bytes, write_table, write_text
from anomexpert.pages import render
from anomexpert.pages.charts import figure_bytes, figure_style
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports import formats
from anomexpert_experiments.reports.accuracy import cohort, figures, words
from anomexpert_experiments.reports.accuracy import measure_tables as tables
from anomexpert_experiments.reports.accuracy.checklist import checklist
from anomexpert_experiments.reports.accuracy.stored import Stored

PARTS = "report"
FILES = f"report.html, accuracy.csv, {PARTS}/"


def write_report(stored: Stored, positive: str | None = None) -> str:
    """Write the report into `stored.out`, and return its answer for a terminal."""
    stored = replace(stored, positive=positive)
    answer = [words.answer(stored), words.figures_in_words(stored)]
    answer += filter(None, [words.missed_aim(stored), *stored.scored.outcomes.misses()])
    warnings, methods = words.warnings(stored), words.methods(stored)
    named = _tables(stored, methods)
    parts = stored.out / PARTS
    with figure_style():
        curves = list(figures.curve_charts(stored))
        drawn = {"flow": figures.flow_figure(cohort.flow(stored))}
        drawn |= {chart.name: chart.figure for chart in curves}
        if (counts := stored.scored.confusion()) is not None:
            drawn["confusion"] = figures.confusion_figure(counts, stored.task.class_names)
        page = render(
            "anomexpert_experiments.reports",
            "accuracy.html",
            stored=stored,
            answer=answer,
            warnings=warnings,
            operating_point=stored.operating_point_in_words,
            methods=methods,
            tables=named,
            subgroups_note=words.subgroups_note(stored),
            curves=curves,
            drawn=drawn,
        )
        for name, figure in drawn.items():
            write_bytes(parts / f"{name}.pdf", figure_bytes(figure, "pdf"))
    for name, table in named.items():
        rows = [[cell.text.replace("\n", " ") for cell in row] for row in table.rows]
        write_table(parts / f"{name}.csv", pd.DataFrame(rows, columns=table.header), for_excel=True)
    text = {"Results": [*warnings, " ".join(answer)], "Methods": [str(methods)]}
    write_text(parts / "tables.tex", formats.latex(list(named.values()), [], text))
    write_bytes(parts / "tables.docx", formats.word_document(list(named.values()), text))
    write_table(stored.out / "accuracy.csv", stored.scored.accuracy_table())
    write_text(stored.out / "report.html", page)
    return "\n".join(textwrap.fill(line, 100) for line in [*answer, *words.too_few(stored)])


def _tables(stored: Stored, methods: words.Methods) -> dict[str, TextTable]:
    """The report's tables, by the names of their files."""
    scored = stored.scored
    named = {"conditions": tables.accuracy_table(scored, scored.questions, "Diagnostic accuracy")}
    named["counts"] = tables.counts_table(scored.questions)
    if (counts := scored.confusion()) is not None:
        named["confusion"] = tables.confusion_table(scored, counts)
    named["overall"] = tables.overall_table(stored)
    named["cohort"] = cohort.cohort_table(stored)
    if subgroups := cohort.subgroups_table(stored):
        named["subgroups"] = subgroups
    named["checklist"], named["checklist-open"] = checklist(methods, "subgroups" in named)
    return named
