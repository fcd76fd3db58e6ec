"""The folder that `serve` keeps: which model it serves, and a record of each exam."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter

from anomexpert import CaseClassifier
from anomexpert.errors import require
from anomexpert.files.folders import claiming, require_unused
from anomexpert.files.storage import PARTIAL_SUFFIX, read_json, replacing, write_json, write_table
from anomexpert.saving.export import DESCRIPTION
from anomexpert.upgrade import SERVE_FORMAT, served_exam
from anomexpert_experiments.runs import scoring
from anomexpert_experiments.runs.opening import Trained, loaded_model, open_trained
from anomexpert_experiments.runs.recording import package_versions
from anomexpert_experiments.serve.exams import Exam, Result

ABOUT, TABLE, WITHDRAWN, TOKEN = "serve.json", "predictions.csv", "withdrawn.csv", "token"
EXAMS, RECEIVED, INCOMING, CASES, DICOM = "exams", "received", "incoming", "cases", "dicom"

_EXAM = TypeAdapter(Exam)


def open_model(
    path: Path, trust: Sequence[str] = (), device: str = "auto"
) -> tuple[CaseClassifier, dict[str, Any]]:
    """The model, and what the folder keeps of it, so that `report` needs no model."""
    if path.is_dir():
        trained = open_trained(path, trust, device)
    else:
        trained = Trained(loaded_model(path, trust, device), None, {}, {})
    model = trained.model
    results = replace(
        scoring.about(model),
        synthetic=model.provenance.trained_on_synthetic,
        trained_with_leaks=model.provenance.had_leaks,
        caveats=trained.results.get("caveats", model.caveats()),
        development=trained.development()._asdict(),
        packages=package_versions(),
    )
    return model, {"model": _file_digest(path), "metrics": results.entries()}


def _file_digest(path: Path) -> str:
    """Of the model's file. That of an export holds the checksum of its weights."""
    if path.is_dir():
        path /= DESCRIPTION if (path / DESCRIPTION).is_file() else "best.ckpt"
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:12]


@contextmanager
def serving_in(folder: Path, about: Mapping[str, Any]) -> Iterator[None]:
    """Lock a folder that is new or was served with the same model, and make it private."""
    if (folder / ABOUT).exists():
        earlier = read_about(folder)["model"]
        require(
            earlier == about["model"],
            f"{folder} holds the results of the model {earlier}, and this one is {about['model']}. "
            "One record must not mix two models: choose another --out.",
        )
    else:
        require_unused(folder)
    with claiming(folder):
        folder.chmod(0o700)
        stored = read_about(folder) if (folder / ABOUT).exists() else {}
        if stored.get("format_version") != SERVE_FORMAT:
            write_json(folder / ABOUT, {**about, **stored, "format_version": SERVE_FORMAT})
        for name in (EXAMS, RECEIVED, INCOMING, CASES, DICOM):
            (folder / name).mkdir(exist_ok=True)
        for leftover in list(folder.glob(f"*/*{PARTIAL_SUFFIX}")):
            leftover.unlink()
        sync_names(folder)
        yield


def read_about(folder: Path) -> dict[str, Any]:
    return read_json(folder / ABOUT, SERVE_FORMAT, ["model", "metrics"])


def read_exams(folder: Path) -> tuple[list[Exam], list[Path]]:
    """The exams, and the records that are damaged."""
    exams, damaged = [], []
    for file in sorted((folder / EXAMS).glob("*.json")):
        try:
            exams.append(_EXAM.validate_python(served_exam(read_json(file, SERVE_FORMAT), folder)))
        except (ValueError, LookupError, TypeError, AttributeError):
            damaged.append(file)
    return exams, damaged


def write_exam(folder: Path, exam: Exam) -> None:
    content = {"format_version": SERVE_FORMAT, **asdict(exam)}
    write_json(folder / EXAMS / f"{exam.key}.json", content)
    sync_names(folder / EXAMS)


def results_in_order(exams: Iterable[Exam]) -> list[Result]:
    """The results that stand, the oldest first."""
    in_order = sorted(exams, key=lambda exam: (exam.opened, exam.key))
    return [exam.standing for exam in in_order if exam.standing]


def write_tables(folder: Path, exams: Collection[Exam]) -> None:
    """A table that has lost its last row keeps its header."""
    rows = [result.row for result in results_in_order(exams)]
    if header := next((list(exam.result.row) for exam in exams if exam.result), None):
        write_table(folder / TABLE, pd.DataFrame(rows) if rows else pd.DataFrame(columns=header))
    gone = sorted((e.withdrawn, e.case, e.patient, e.accession) for e in exams if e.withdrawn)
    if gone or (folder / WITHDRAWN).exists():
        table = pd.DataFrame(gone, columns=["time", "case", "patient", "accession"])
        write_table(folder / WITHDRAWN, table)


def link_or_copy(file: Path, target: Path) -> None:
    try:
        target.hardlink_to(file)
    except OSError:  # Some file systems have no links.
        with replacing(target) as partial:
            shutil.copyfile(file, partial)


def sync_names(folder: Path) -> None:
    """A new or renamed file survives a power cut only once its folder is on disk too."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
