"""The tables and the page of a study, written from its saved files."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from anomexpert.files.storage import write_bytes, write_table, write_text
from anomexpert.pages import render
from anomexpert.pages.cautions import Caution, gravest_first
from anomexpert.pages.charts import figure_bytes, figure_style
from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports import breakdowns, formats, study_figures
from anomexpert_experiments.reports.accuracy.folds import method_of_study, report_page
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.reports.manuscript import manuscript_table
from anomexpert_experiments.reports.protocol import cautions, notes
from anomexpert_experiments.reports.results import StudyResults, read_results
from anomexpert_experiments.reports.sanity import sanity_supplement
from anomexpert_experiments.reports.study_tables import (
    differences_table,
    grades_table,
    intervals_table,
    paper_table,
    planes_table,
    sites_supplement,
)
from anomexpert_experiments.reports.summary import runs_table, summary_table
from anomexpert_experiments.reports.terminal import for_terminal
from anomexpert_experiments.reports.tuning import tuning_supplement
from anomexpert_experiments.reports.verdict import verdict

MOST_METHOD_REPORTS = 12


def write_method_reports(folder: Path) -> None:
    """Each finished method's accuracy report, unless it has one. A long sweep gets none."""
    results = read_results(folder)
    for method in results.variants if len(results.variants) <= MOST_METHOD_REPORTS else ():
        page = report_page(results, method)
        is_finished = all(run.metrics for run in results.runs if run.method == method)
        if page and is_finished and not page.exists():
            write_report(method_of_study(results, method))


def write_study_report(folder: Path) -> tuple[StudyResults, pd.DataFrame, str]:
    """Returns the results, `table.csv`, and the text for a terminal."""
    results = read_results(folder)
    summary = summary_table(results)
    main_table = paper_table(results, summary)
    tables = [main_table, differences_table(results, summary)]
    if "kappa_mean" in summary:
        tables.append(grades_table(results, summary))
    remarks, alerts = notes(results), cautions(results)
    supplements = {
        "sites": sites_supplement(results),
        "sanity": sanity_supplement(results),
        "tuning": tuning_supplement(results),
    }
    for name, supplement in supplements.items():
        if supplement:
            tables.insert(0 if name == "sites" else len(tables), supplement.table)
            remarks += supplement.notes
            alerts += supplement.cautions
            write_table(folder / f"{name}.csv", supplement.csv)
    alerts = gravest_first(alerts)
    under_tables = [" ".join(verdict(results, summary)), *map(str, alerts), *remarks]
    write_table(folder / "runs.csv", runs_table(results))
    write_table(folder / "table.csv", summary)
    write_text(folder / "table.md", formats.markdown(tables, under_tables))
    write_text(folder / "tables.tex", formats.latex(tables, under_tables))
    write_text(folder / "table.tex", manuscript_table(results, summary, results.name, results.name))
    write_text(folder / "table-notes.tex", formats.latex_paragraphs(under_tables))
    with figure_style():
        if curves := study_figures.sensitivity_figure(results, summary):
            write_bytes(folder / "sensitivity.pdf", figure_bytes(curves, "pdf"))
        _write_page_and_word_file(folder, results, summary, tables, remarks, alerts)
    answer = for_terminal(verdict(results, summary), [], alerts, folder / "report.html")
    return results, summary, f"{formats.terminal(main_table)}\n\n{answer}"


def _write_page_and_word_file(
    folder: Path,
    results: StudyResults,
    summary: pd.DataFrame,
    tables: Sequence[TextTable],
    notes: Sequence[str],
    alerts: Sequence[Caution],
) -> None:
    answer = verdict(results, summary)
    details = [intervals_table(results, summary), breakdowns.referral_table(results)]
    details = [t for t in (*details, planes_table(summary)) if t.rows and t not in tables]
    classified = results.over_seeds if results.has_classes else {}
    classes = {method: breakdowns.class_tables(method, s) for method, s in classified.items()}
    subgroups, roc = breakdowns.metadata_tables(results), study_figures.roc_figures(results)
    pages = {method: report_page(results, method) for method in results.variants}
    page = render(
        __package__,
        "report.html",
        results=results,
        verdict=answer,
        method_pages={
            method: file.relative_to(folder).as_posix()
            for method, file in pages.items()
            if file and file.exists()
        },
        alerts=alerts,
        tables=tables,
        is_ranked=any(table.is_ranked for table in tables),
        notes=notes,
        details=details,
        classes=classes,
        metadata=subgroups,
        smallest_group=breakdowns.SMALLEST_GROUP,
        time=breakdowns.time_table(results),
        sweeps=study_figures.sweep_figures(results, summary),
        roc=roc,
        training=study_figures.training_figures(results),
    )
    write_text(folder / "report.html", page)
    word_file = formats.word_document(
        [*tables, *details, *(of_method[0] for of_method in classes.values()), *subgroups],
        {"Results": [" ".join(answer), *map(str, alerts)], "Methods": notes},
        {f"ROC curves for {name}, averaged over seeds.": figure for name, figure in roc.items()},
    )
    write_bytes(folder / "table.docx", word_file)
