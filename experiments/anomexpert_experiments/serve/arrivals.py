"""Which exam a new file belongs to, and the name that it is stored under.

A stored name is made of numbers and digests. Nothing that a sender wrote becomes part of a path.
It holds a digest of the file's content, so no file is ever overwritten by another.
"""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pydicom import Dataset
from pydicom.uid import UID

from anomexpert.data.id_forms import is_placeholder
from anomexpert.data.images import dicom
from anomexpert.data.images.filing import tags_in
from anomexpert.errors import require
from anomexpert.files.storage import PARTIAL_SUFFIX
from anomexpert_experiments.serve import limits
from anomexpert_experiments.serve.exams import Exam, Received, digest
from anomexpert_experiments.serve.pictures import picture_of
from anomexpert_experiments.serve.records import INCOMING

_NUMBERED = re.compile(r"(\d+)-(\d+)-\w+\.dcm")


class Arrival(NamedTuple):
    exam: Exam
    """As it would be if it were new."""
    contents: dict[str, Path]
    """Where its files lie for now, by their stored names."""
    is_named: bool = False
    """Whether a user named the exam. Equal names of folders may be chance."""
    keeps_values: bool = False
    """Whether the clinical values that it leaves out stay as they are, or become unknown."""


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A name for a file that is arriving. The file is removed unless the block moves it."""
    file = folder / INCOMING / f"{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)


def close_safely(stream: BinaryIO) -> None:
    """After this, the file survives a power cut."""
    with stream:
        stream.flush()
        os.fsync(stream.fileno())


def require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size + limits.RESERVED_BYTES:
        raise OSError(errno.ENOSPC, "The disk is full")


def from_scanner(file: Path, given_name: str = "") -> Arrival | None:
    """None for anything that is not known to be an ultrasound scan."""
    header = dicom.read_header(file)
    if not is_scan(header):
        return None
    study, tags = dicom.study_of(header), tags_in(file)
    require(study.uid, "It has no StudyInstanceUID.")
    require(
        max(map(len, (study.uid, study.patient, study.accession))) <= limits.MAX_FIELD_BYTES,
        "Its StudyInstanceUID, PatientID or AccessionNumber is too long.",
    )
    content = content_digest(file)
    name = stored_name(header, content)
    series = _digest_of(header, "SeriesInstanceUID")
    received = Received(instance_of(header) or content, given_name, picture_of(file), series)
    sent = {keyword: value[: limits.MAX_FIELD_BYTES] for keyword, value in tags.items()}
    return Arrival(Exam(key_of(header), study.uid, files={name: received}, sent=sent), {name: file})


def is_scan(header: Dataset) -> bool:
    """An ultrasound image, also a damaged one, whose exam then says that it was left out."""
    kind = UID(str(header.get("SOPClassUID") or "")).name
    is_image = "Ultrasound" in kind or (header.get("Modality") == "US" and "Rows" in header)
    return is_image and not dicom.is_other_modality(header)


def person_of(header: Dataset) -> tuple[str, ...]:
    """The PatientID or, where that names nobody, whatever else tells two patients apart."""
    patient = dicom.study_of(header).patient
    others = ("PatientName", "PatientBirthDate", "AccessionNumber", "StudyDate")
    return patient, *(str(header.get(name) or "") for name in others if is_placeholder(patient))


def key_of(header: Dataset) -> str:
    """Two patients are never one exam, even if their files name the same study."""
    return digest(dicom.study_of(header).uid, *person_of(header))


def instance_of(header: Dataset) -> str:
    return _digest_of(header, "SOPInstanceUID")


def stored_name(header: Dataset, ending: str) -> str:
    """It begins with the image's numbers, so the files are in the order of the scan."""
    series, image = (_number(header, name) for name in ("SeriesNumber", "InstanceNumber"))
    return f"{series:05d}-{image:05d}-{ending}.dcm"


def shown_name(exam: Exam, stored: str) -> str:
    """What a person would call one of the exam's files."""
    if stored in exam.files and exam.files[stored].name:
        return exam.files[stored].name
    numbers = _NUMBERED.fullmatch(stored)
    return f"series {int(numbers[1])}, image {int(numbers[2])}" if numbers else stored


def content_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _digest_of(header: Dataset, name: str) -> str:
    uid = header.get(name)
    return digest(str(uid)) if uid else ""


def _number(header: Dataset, name: str) -> int:
    try:
        return abs(int(header.get(name))) % 2**31
    except (TypeError, ValueError, OverflowError):
        return 0
