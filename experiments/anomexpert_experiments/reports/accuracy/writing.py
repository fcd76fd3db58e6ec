"""`report.html`, `accuracy.csv`, and the folder `report/` with the parts of a manuscript."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert.files.storage import write_bytes, write_table, write_text
from anomexpert.pages import render
from anomexpert.pages.charts import figure_bytes, figure_style
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.reports import formats
from anomexpert_experiments.reports.accuracy import (
    cohort,
    decision,
    figures,
    follow_ups,
    learning_curve,
    new_site,
    other_run,
    readers,
    words,
)
from anomexpert_experiments.reports.accuracy import measure_tables as tables
from anomexpert_experiments.reports.accuracy.checklist import checklist
from anomexpert_experiments.reports.accuracy.conclusion import Conclusion
from anomexpert_experiments.reports.accuracy.content import Content
from anomexpert_experiments.reports.accuracy.examples import examples_of
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.numbers.content import number_content

PARTS = "report"
_SECTIONS = (
    new_site.site_section,
    follow_ups.sites_section,
    follow_ups.shortcuts_section,
    readers.readers_section,
    other_run.other_run_section,
    decision.threshold_section,
    decision.referral_section,
    follow_ups.second_exam_section,
    learning_curve.learning_curve_section,
    follow_ups.cohort_size_section,
)
_OPTIONAL_TABLES = ["readers", "reader-points", "other-run", "thresholds"]
_OPTIONAL_TABLES += ["sites", "classes-by-site"]


def write_report(stored: Stored) -> Conclusion:
    """Write the report into `stored.out`."""
    content = _of_classes(stored) if stored.task.has_classes else number_content(stored)
    conclusion, sections, named = content.conclusion, content.sections, content.tables
    findings = [finding for section in sections for finding in section.findings]
    results = " ".join([words.cohort_in_words(stored), *content.results])
    text = {
        "Conclusion": conclusion.paragraphs(),
        "Results": [results, *(found for found in findings if found not in conclusion.details)],
        "Methods": content.methods.paragraphs(),
    }
    parts = stored.out / PARTS
    unread = readers.missing_readings(stored) if stored.task.has_classes else pd.DataFrame()
    with figure_style():
        charts = content.draw()
        page = render(
            "anomexpert_experiments.reports",
            content.template,
            measures_file=_measures_file(stored),
            stored=stored,
            conclusion=conclusion,
            examples=examples_of(stored),
            results=results,
            main_chart=content.main_chart,
            operating_point=stored.operating_point_in_words,
            methods=content.methods,
            tables=named,
            sections=sections,
            subgroups_note=content.subgroups_note,
            charts=charts,
            unread=readers.MISSING_READINGS if len(unread) else "",
            way_back=_way_back(stored.out),
        )
        for name, chart in charts.items():
            write_bytes(parts / f"{name}.pdf", figure_bytes(chart.figure, "pdf"))
        pictures = {f"{c.title} {c.text}".strip(): c.figure for c in charts.values()}
        word_file = formats.word_document(list(named.values()), text, pictures)
    # What an earlier report was asked for must not pass for a part of this one.
    for name in _OPTIONAL_TABLES:
        (parts / f"{name}.csv").unlink(missing_ok=True)
    (stored.out / readers.MISSING_READINGS).unlink(missing_ok=True)
    for name, table in named.items():
        rows = [[cell.text.replace("\n", " ") for cell in row] for row in table.rows]
        write_table(parts / f"{name}.csv", pd.DataFrame(rows, columns=table.header), for_excel=True)
    write_text(parts / "tables.tex", formats.latex(list(named.values()), [], text))
    write_bytes(parts / "tables.docx", word_file)
    write_table(stored.out / _measures_file(stored), content.measures)
    write_text(stored.out / "report.html", page)
    if len(unread):
        write_table(stored.out / readers.MISSING_READINGS, unread)
    return conclusion


def _measures_file(stored: Stored) -> str:
    return "accuracy.csv" if stored.task.has_classes else "errors.csv"


def _of_classes(stored: Stored) -> Content:
    sections = [section for make in _SECTIONS if (section := make(stored))]
    methods, curves = words.methods(stored, sections), [c for s in sections for c in s.curves]
    return Content(
        template="accuracy.html",
        conclusion=words.conclusion(stored, sections),
        results=[words.figures_in_words(stored)],
        methods=methods,
        sections=sections,
        tables=_tables(stored, methods, sections),
        draw=lambda: figures.charts(stored, curves) | learning_curve.learning_curve_chart(stored),
        main_chart="roc",
        measures=stored.scored.accuracy_table(row for s in sections for row in s.measures),
        subgroups_note=words.subgroups_note(stored),
    )


def _tables(
    stored: Stored, methods: words.Methods, sections: Sequence[Section]
) -> dict[str, TextTable]:
    """The report's tables, by the names of their files."""
    scored = stored.scored
    questions = sorted(scored.questions, key=lambda question: question is not stored.main)
    named = {"conditions": tables.accuracy_table(scored, questions, "Diagnostic accuracy")}
    named["counts"] = tables.counts_table(questions)
    if (counts := scored.confusion()) is not None:
        named["confusion"] = tables.confusion_table(scored, counts)
    named["overall"] = tables.overall_table(stored)
    for section in sections:
        named |= section.tables
    named["cohort"] = cohort.cohort_table(stored)
    if subgroups := cohort.subgroups_table(stored):
        named["subgroups"] = subgroups
    named["checklist"], named["checklist-open"] = checklist(methods, "subgroups" in named)
    return named


def _way_back(folder: Path) -> tuple[str, str] | None:
    """The page of the study or the run that holds this folder, and what it is."""
    folder = folder.resolve()
    for above in folder.parents[:3]:
        is_study, is_run = (above / INDEX).is_file(), (above / "metrics.json").is_file()
        # A study writes its own page after those of its methods.
        if is_study or (is_run and (above / "report.html").is_file()):
            address = Path(os.path.relpath(above / "report.html", folder)).as_posix()
            return address, "The study" if is_study else "The run's own report"
    return None
