"""Whose exam it is, as each row of the worklist and each exam's page begins."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from anomexpert.data.cases import with_short_uids
from anomexpert.pages import render
from anomexpert_experiments.serve.exams import Exam

_DATE = re.compile(r"(\d{4})\.?(\d\d)\.?(\d\d)")


class Heading(NamedTuple):
    name: str
    """The patient's name or, without one, the best that there is."""
    details: list[str]


def heading_of(exam: Exam) -> Heading:
    identity = exam.identity
    patient = identity.get("PatientID", "")
    parts = [
        name_in_words(identity.get("PatientName", "")),
        "" if exam.study else exam.title and exam.case,
        patient and f"Patient {patient}",
        exam.accession and f"Accession {exam.accession}",
        date_in_words(identity.get("StudyDate", "")),
    ]
    # An anonymiser leaves nothing in the headers by which a person would know the exam.
    if not (exam.patient or exam.accession or (exam.title and not exam.study)):
        parts.append(exam.title or _files_in_words(exam) or with_short_uids(exam.case))
    name, *details = filter(None, parts)
    return Heading(name, details)


def name_in_words(name: str) -> str:
    """DICOM's `Doe^Jane` as "Doe, Jane". A name may be written in several scripts."""
    groups = [group.split("^", 1) for group in name.split("=")]
    spelled = [", ".join(filter(None, (p.replace("^", " ").strip() for p in g))) for g in groups]
    return " / ".join(filter(None, spelled))


def date_in_words(date: str) -> str:
    return _DATE.sub(r"\1-\2-\3", date)


def with_heading(page: str, exam: Exam, controls: str = "") -> str:
    """A case's page with the exam's present identity as its title, and `controls` below that."""
    heading = heading_of(exam)
    title, h1 = render(__package__, "heading.html", heading=heading, exam=exam).split("\n", 1)
    page = re.sub(r"(?s)<title>.*?</title>", lambda _: title, page, count=1)
    return re.sub(r"(?s)<h1.*?</h1>", lambda _: h1 + controls, page, count=1)


def _files_in_words(exam: Exam) -> str:
    names = sorted(PurePosixPath(file.name).name for file in exam.files.values() if file.name)
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else "".join(names)
