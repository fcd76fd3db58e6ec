"""`adapt`: a trained model and a new site's cases, to an export that suits that site."""

from dataclasses import replace
from pathlib import Path

from anomexpert import CaseBagDataModule, SplitPlan
from anomexpert.adaptation.adapting import adapt
from anomexpert.data.cases import Case
from anomexpert.data.splits import assign_splits
from anomexpert.errors import require
from anomexpert.files.storage import write_json, write_text
from anomexpert.inference.leaks import note_patients
from anomexpert.saving.export import ONNX, write_export
from anomexpert_experiments.reports.adaptation import AdaptationReport
from anomexpert_experiments.reports.card import adapted_card
from anomexpert_experiments.runs.opening import DataOptions, Trained
from anomexpert_experiments.runs.stored_data import developing_patients


def adapt_trained(
    trained: Trained, options: DataOptions, out: Path, onnx: bool, same_organ: bool
) -> AdaptationReport:
    """Write the adapted model as an export, with its card and its report."""
    require(options.names_a_source(), "Give the new site's exams as --data.source.")
    model, (data, cases, kept_aside) = trained.model, _site_cases(trained, options)
    if trained.run:
        note_patients(model, developing_patients(trained.run))
    found = adapt(model, cases, data.cache, same_organ)
    left_out = {why: count for why, count in (kept_aside | found.left_out).items() if count}
    report = AdaptationReport(model, replace(found, left_out=left_out))

    development = trained.development()
    selection = f"{development.selection} {report.history()}".strip()
    about = development._replace(selection=selection)._asdict()
    write_export(model, out, onnx, development=about, home=trained.home())
    write_text(out / "README.md", adapted_card(report, development, (out / ONNX).exists()))
    write_text(out / "report.html", report.page())
    write_json(out / "adaptation.json", report.record())
    return report


def _site_cases(
    trained: Trained, options: DataOptions
) -> tuple[CaseBagDataModule, list[Case], dict[str, int]]:
    """The cases to adapt on, and how many others there are. A test split is left alone."""
    data = trained.other_data(options)
    data.predict_on = "all"  # So that a case needs no label.
    cases = data.source_cases
    if any(case.label for case in cases) or "" in data.sheet.rename_labels:
        # Labels are checked, and an empty one is renamed, only where they are required.
        strict = trained.other_data(options)
        strict.select = replace(strict.select, drop_unlabelled=True)
        labelled = {case.id: case for case in strict.list_files().sound_cases()}
        cases = [_labelled_as(case, labelled.get(case.id, case)) for case in cases]
    if data.split_plan != SplitPlan():
        cases = assign_splits(cases, data.split_plan)
    tested = {case.group for case in cases if case.split == "test"}
    chosen = [case for case in cases if case.group not in tested]
    require(chosen, f"All cases of {data.source} are in its test split, which is never adapted on.")
    others = {
        "of the test split's patients": len(cases) - len(chosen),
        "that data.select excludes": len(data.cohort.excluded),
    }
    return data, chosen, others


def _labelled_as(case: Case, other: Case) -> Case:
    return replace(case, label=other.label, diagnoses=other.diagnoses, number=other.number)
