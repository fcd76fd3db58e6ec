"""Which exam a new file belongs to, and the name that it is stored under.

A stored name is made of numbers and digests. Nothing that a sender wrote becomes part of a path.
"""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from pydicom import Dataset
from pydicom.uid import UID

from anomexpert.data.id_forms import is_placeholder
from anomexpert.data.images import dicom
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.masks import is_named_as_mask
from anomexpert.data.images.readers import IMAGE_SUFFIXES
from anomexpert.data.sources.folders import is_visible
from anomexpert.errors import require, some
from anomexpert.files.storage import PARTIAL_SUFFIX
from anomexpert_experiments.serve import limits
from anomexpert_experiments.serve.records import INCOMING, RECEIVED, Exam, digest

_DICOM_NAME = re.compile(r"(\d+)-(\d+)-(\w+)\.dcm")
_Given = tuple[PurePosixPath, Path]


class Arrival(NamedTuple):
    exam: Exam
    files: dict[str, Path]
    """The staged files, by the names that they are to have."""


@contextmanager
def staged(folder: Path, content: BinaryIO) -> Iterator[Path]:
    """The content as a file that is safely on disk. It is removed unless the block moves it."""
    size = content.seek(0, os.SEEK_END)
    require(size <= limits.MAX_FILE_BYTES, f"A file may have {limits.MAX_FILE_BYTES:,} bytes.")
    require_room(folder, size)
    file = folder / INCOMING / f"{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        with file.open("wb") as stream:
            content.seek(0)
            shutil.copyfileobj(content, stream)
            stream.flush()
            os.fsync(stream.fileno())
        yield file
    finally:
        file.unlink(missing_ok=True)


def require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size + limits.RESERVED_BYTES:
        raise OSError(errno.ENOSPC, "The disk is full")


def from_scanner(file: Path) -> Arrival | None:
    """None for anything that is not known to be an ultrasound scan."""
    header = dicom.read_header(file)
    if not _is_scan(header):
        return None
    require(dicom.study_of(header).uid, "It has no StudyInstanceUID.")
    return Arrival(_exam_of(header), {f"{_dicom_stem(header, file)}.dcm": file})


def place_of_scan(header: Dataset) -> tuple[str, str] | None:
    """Its exam's key and its stored name, for a file that was refused. None if it is no scan."""
    if not (_is_scan(header) and dicom.study_of(header).uid):
        return None
    return _exam_of(header).key, f"{_dicom_stem(header, None)}.dcm"


def image_identity(stored: str) -> str:
    """The part of a stored name that stays when an image is sent again with other numbers."""
    numbered = _DICOM_NAME.fullmatch(stored)
    return numbered[3] if numbered else stored


def from_upload(
    files: Sequence[tuple[str, Path]], case: str, variables: dict[str, str] | None
) -> Arrival:
    """One exam, from files with the names that the uploader gave them.

    DICOM scans join their study. Other files are an exam of their own, named `case`.
    """
    given = [(PurePosixPath(name.replace("\\", "/")), file) for name, file in files]
    given = [(name, file) for name, file in given if all(map(_is_wanted, name.parts))]
    require(given, "The upload has no files. Send them as the multipart field `files`.")
    headers = {}
    for _, file in given:
        with suppress(Exception):  # Another kind of file, or a damaged one, which is named later.
            if dicom.looks_like_dicom(file):
                headers[file] = dicom.read_header(file)
    _require_one_patient(list(headers.values()))
    given = [(name, file) for name, file in given if file not in headers or _is_scan(headers[file])]
    require(given, "None of these DICOM files is an ultrasound image.")
    studies = {file: dicom.study_of(headers[file]) for _, file in given if file in headers}
    scans = [file for file, study in studies.items() if study.uid]
    count = len({studies[file].uid for file in scans})
    require(count < 2, f"These files are of {count} DICOM studies. Send one exam at a time.")
    if scans:
        given = _without_other_files(given)

    stored, names, uses = {}, {}, Counter[str]()
    for name, file in sorted(given):
        if file in scans:
            stem, suffix = _dicom_stem(headers[file], file), ".dcm"
        else:
            # The reader needs both of these facts about the name.
            stem = f"file-{_content_digest(file)}{'-mask' if is_named_as_mask(name) else ''}"
            is_known = name.suffix.lower() in IMAGE_SUFFIXES or is_bag(Path(name))
            suffix = name.suffix.lower() if is_known else ""
        uses[stem] += 1
        safe = f"{stem}{f'_{uses[stem]}' if uses[stem] > 1 else ''}{suffix}"
        stored[safe], names[safe] = file, str(name)[-limits.MAX_FIELD_BYTES :]
    key = digest(case, *sorted(stored))
    scans.sort(key=lambda file: not studies[file].patient)
    exam = _exam_of(headers[scans[0]]) if scans else Exam(key, case or f"upload-{key[:8]}")
    return Arrival(replace(exam, variables=variables, given_names=names), stored)


def _require_one_patient(headers: Sequence[Dataset]) -> None:
    ids = {dicom.study_of(header).patient for header in headers} - {""}
    count = len(ids)
    if all(map(is_placeholder, ids)):
        count = max(count, len(set(map(_person_of, filter(_is_scan, headers)))))
    require(count < 2, f"These files are of {count} patients. Send one exam.")


def _without_other_files(given: Sequence[_Given]) -> list[_Given]:
    """The DICOM files, each once. A picture names no patient, so it must not join their study."""
    kept: dict[str, _Given] = {}
    pictures = []
    for name, file in sorted(given):
        if name.suffix.lower() == ".dcm" or dicom.looks_like_dicom(file):
            kept.setdefault(_content_digest(file), (name, file))
        elif name.suffix.lower() in IMAGE_SUFFIXES and not is_named_as_mask(name):
            pictures.append(name.name)
    require(
        not pictures,
        f"The upload has DICOM scans, and also {some(pictures, 3)}. Send one kind of file.",
    )
    return list(kept.values())


def shown_name(exam: Exam, stored: str) -> str:
    """What a person would call one of the exam's files."""
    if stored in exam.given_names:
        return exam.given_names[stored]
    numbers = _DICOM_NAME.fullmatch(stored)
    return f"series {int(numbers[1])}, image {int(numbers[2])}" if numbers else stored


def folder_of(folder: Path, key: str) -> Path:
    return folder / RECEIVED / key


def _is_wanted(part: str) -> bool:
    return part == ".." or is_visible(part)


def _is_scan(header: Dataset) -> bool:
    """An ultrasound image, also a damaged one, whose exam then says that it was left out."""
    kind = UID(str(header.get("SOPClassUID") or "")).name
    is_image = "Ultrasound" in kind or (header.get("Modality") == "US" and "Rows" in header)
    return is_image and not dicom.is_other_modality(header)


def _person_of(header: Dataset) -> tuple[str, ...]:
    """The PatientID or, where that names nobody, whatever else tells two patients apart."""
    patient = dicom.study_of(header).patient
    others = ("PatientName", "PatientBirthDate", "AccessionNumber", "StudyDate")
    return patient, *(str(header.get(name) or "") for name in others if is_placeholder(patient))


def _exam_of(header: Dataset) -> Exam:
    """Two patients are never one exam, even if their files name the same study."""
    study = dicom.study_of(header)
    texts = (study.uid, "" if is_placeholder(study.patient) else study.patient, study.accession)
    require(
        max(map(len, texts)) <= limits.MAX_FIELD_BYTES,
        "Its StudyInstanceUID, PatientID or AccessionNumber is too long.",
    )
    return Exam(digest(study.uid, *_person_of(header)), *texts)


def _dicom_stem(header: Dataset, file: Path | None) -> str:
    """Equal for the same image, in whichever transfer syntax, and in the order of the scan."""
    series, image = (_number(header, name) for name in ("SeriesNumber", "InstanceNumber"))
    identity = str(header.get("SOPInstanceUID") or (file and _content_digest(file)))
    return f"{series:05d}-{image:05d}-{digest(identity)}"


def _number(header: Dataset, name: str) -> int:
    try:
        return abs(int(header.get(name))) % 2**31
    except (TypeError, ValueError, OverflowError):
        return 0


def _content_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
