"""The folder that `serve` keeps: which model it serves, and a record of each exam."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from anomexpert import CaseClassifier
from anomexpert.errors import InputError, require
from anomexpert.files.folders import claiming, require_unused
from anomexpert.files.storage import PARTIAL_SUFFIX, read_json, write_json, write_table
from anomexpert.saving.export import DESCRIPTION
from anomexpert_experiments.runs import scoring
from anomexpert_experiments.runs.opening import Trained, loaded_model, open_trained
from anomexpert_experiments.runs.recording import package_versions

SERVE_FORMAT = 1
ABOUT, TABLE = "serve.json", "predictions.csv"
EXAMS, RECEIVED, INCOMING, CASES, DICOM = "exams", "received", "incoming", "cases", "dicom"


@dataclass(frozen=True)
class Result:
    number: int
    """1 for an exam's first result. Each later one replaces the one before."""
    time: str
    files: list[str]
    """The received files that it was made from."""
    answer: str
    refer: str
    row: dict[str, Any]
    """Its row of `predictions.csv`."""
    entry: dict[str, Any]
    """What `POST /predict` answers."""
    report_uids: list[str]
    """The series and the instance of its structured report, if it has one."""
    variables: dict[str, str]
    has_training_image: bool
    has_training_patient: bool | None
    """None if the model cannot tell."""


@dataclass(frozen=True)
class Exam:
    key: str
    """A digest. It alone names the exam in paths and logs."""
    case: str
    patient: str = ""
    accession: str = ""
    variables: dict[str, str] | None = None
    given_names: dict[str, str] = field(default_factory=dict)
    """What the uploader called each received file."""
    opened: float = 0.0
    """When it last became pending, in seconds since 1970."""
    pending: bool = True
    """Whether something has arrived since it was last decided."""
    result: Result | None = None
    problem: str = ""
    """Why the files as they are now have no result."""
    unsent: list[str] = field(default_factory=list)
    """The files in `dicom/` that the PACS has not taken yet."""
    crashes: int = 0
    """How often the server was killed while it worked on this exam."""

    @property
    def page(self) -> str:
        return f"{CASES}/{self.key}.html"


_EXAM = TypeAdapter(Exam)


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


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
        if not (folder / ABOUT).exists():
            write_json(folder / ABOUT, {"format_version": SERVE_FORMAT, **about})
        for name in (EXAMS, RECEIVED, INCOMING, CASES, DICOM):
            (folder / name).mkdir(exist_ok=True)
        for leftover in list(folder.glob(f"*/*{PARTIAL_SUFFIX}")):
            leftover.unlink()
        sync_names(folder)
        yield


def read_about(folder: Path) -> dict[str, Any]:
    return read_json(folder / ABOUT, SERVE_FORMAT, ["model", "metrics"])


def read_exams(folder: Path) -> list[Exam]:
    exams = []
    for file in (folder / EXAMS).glob("*.json"):
        try:
            exams.append(_EXAM.validate_python(read_json(file, SERVE_FORMAT)))
        except ValidationError as error:
            raise InputError(f"{file} is damaged. Restore it from a copy.") from error
    return exams


def write_exam(folder: Path, exam: Exam) -> None:
    content = {"format_version": SERVE_FORMAT, **asdict(exam)}
    write_json(folder / EXAMS / f"{exam.key}.json", content)
    sync_names(folder / EXAMS)


def results_in_order(exams: Iterable[Exam]) -> list[Result]:
    """Each exam's latest result, the oldest first."""
    decided = sorted((exam.opened, exam.key, exam.result) for exam in exams if exam.result)
    return [result for _, _, result in decided]


def write_predictions(folder: Path, exams: Iterable[Exam]) -> None:
    if results := results_in_order(exams):
        write_table(folder / TABLE, pd.DataFrame([result.row for result in results]))


def sync_names(folder: Path) -> None:
    """A new or renamed file survives a power cut only once its folder is on disk too."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
