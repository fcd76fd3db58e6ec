"""Sorts the files of an upload into exams: scans by their study, and pictures by their folder."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from pydicom import Dataset

from anomexpert.data.id_forms import is_placeholder
from anomexpert.data.images import dicom
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.masks import is_mask, is_named_as_mask
from anomexpert.data.images.readers import IMAGE_SUFFIXES, is_image_file
from anomexpert.data.sources.folders import is_visible
from anomexpert.errors import require, some
from anomexpert_experiments.serve import arrivals, limits
from anomexpert_experiments.serve.arrivals import Arrival
from anomexpert_experiments.serve.exams import DAMAGED, Exam, Received, digest
from anomexpert_experiments.serve.pictures import picture_of


class Uploaded(NamedTuple):
    path: PurePosixPath
    """As the uploader gave it."""
    file: Path
    header: Dataset | None
    """Of a DICOM file."""

    @property
    def name(self) -> str:
        return str(self.path)[-limits.MAX_FIELD_BYTES :]

    @property
    def folder(self) -> PurePosixPath:
        """A path that does not lead down from the dropped folder says nothing about its exam."""
        is_elsewhere = PureWindowsPath(self.path).anchor or ".." in self.path.parts
        return PurePosixPath() if is_elsewhere else self.path.parent

    @property
    def is_of_a_study(self) -> bool:
        return self.header is not None and bool(dicom.study_of(self.header).uid)

    @property
    def is_known_by_suffix(self) -> bool:
        return self.path.suffix.lower() in IMAGE_SUFFIXES or is_bag(Path(self.path))

    @property
    def is_picture(self) -> bool:
        return self.is_known_by_suffix or is_image_file(self.file)

    @property
    def is_broken_dicom(self) -> bool:
        is_dicom = self.path.suffix.lower() == ".dcm" or dicom.looks_like_dicom(self.file)
        return is_dicom and not self.is_of_a_study


def exams_in(files: Sequence[tuple[str, Path]]) -> list[list[Uploaded]]:
    """The files of each exam, from files with the names that the uploader gave them."""
    given = [(PurePosixPath(name.replace("\\", "/")), file) for name, file in files]
    found = [
        Uploaded(path, file, _header(file))
        for path, file in sorted(given)
        if all(part == ".." or is_visible(part) for part in path.parts)
    ]
    require(found, "The upload has no files. Send them as the multipart field `files`.")
    found = [each for each in found if each.header is None or arrivals.is_scan(each.header)]
    require(found, "None of these DICOM files is an ultrasound image.")

    folders = defaultdict(list)
    for each in found:
        if not each.is_of_a_study:
            folders[each.folder].append(each)
    exams = _by_study([each for each in found if each.is_of_a_study])
    for scans in exams:
        beside = [each for folder in {s.folder for s in scans} for each in folders.get(folder, ())]
        # A picture names no patient, so it must not join a study.
        pictures = [e.path.name for e in beside if _is_scan_picture(e) and not e.is_broken_dicom]
        require(
            not pictures,
            f"The upload has DICOM scans, and also {some(pictures, 3)}. Send one kind of file.",
        )
        # A damaged file may be of any study in its folder, so each says that it was left out.
        scans += [each for each in beside if each.is_broken_dicom]
    with_scans = {each.folder for scans in exams for each in scans}
    rest = [files for folder, files in folders.items() if folder not in with_scans]
    of_pictures = [files for files in rest if _is_an_exam(files)]
    if not exams and len(of_pictures) < 2:
        return [found]
    return exams + of_pictures


def left_out(files: Sequence[tuple[str, Path]], exams: Sequence[Sequence[Uploaded]]) -> list[str]:
    """The names of the files that belong to no exam, but for those that systems hide."""
    used = {each.file for of_exam in exams for each in of_exam}
    return [name for name, file in files if file not in used and is_visible(Path(name).name)]


def require_one(exams: Sequence[Sequence[Uploaded]], advice: str) -> None:
    headers = [each.header for files in exams for each in files]
    ids = {dicom.study_of(header).patient for header in headers if header} - {""}
    people = {arrivals.person_of(header) for header in headers if header}
    patients = len(people if all(map(is_placeholder, ids)) else ids)
    require(patients < 2, f"These files are of {patients} patients. {advice}")
    kind = "DICOM studies" if all(files[0].is_of_a_study for files in exams) else "folders"
    require(len(exams) < 2, f"These files are of {len(exams)} {kind}. {advice}")


def title_of(files: Sequence[Uploaded]) -> str:
    """The folder of the exam's first picture. It is empty for loose files."""
    first = next((each for each in files if _is_scan_picture(each)), files[0])
    return "/".join(first.folder.parts[-2:])[-limits.MAX_FIELD_BYTES :]


def arrival_of(files: Sequence[Uploaded], case: str = "") -> Arrival:
    """One exam. Scans join their study, and other files are the exam named `case`."""
    require_one([files], "Give each patient a folder.")
    listed, contents = dict[str, Received](), dict[str, Path]()
    uses, of_study = Counter[str](), None
    for each in files:
        if each.is_of_a_study and (scan := arrivals.from_scanner(each.file, each.name)):
            of_study = replace(scan.exam, sent=(of_study or scan.exam).sent | scan.exam.sent)
            listed |= scan.exam.files
            contents |= scan.contents
            continue
        # The reader needs to know whether the name is that of a mask, and its suffix.
        stem = f"file-{arrivals.content_digest(each.file)}{'-mask' * is_named_as_mask(each.path)}"
        uses[stem] += 1
        stem += f"_{uses[stem]}" if uses[stem] > 1 else ""
        name = stem + (each.path.suffix.lower() if each.is_known_by_suffix else "")
        listed[name], contents[name] = Received(name, each.name), each.file
    require(
        any(
            is_bag(Path(n)) or (f.picture or picture_of(contents[n])) != DAMAGED
            for n, f in listed.items()
        ),
        f"{some([each.name for each in files], 3)} cannot be read: it is damaged, or it is no "
        "picture, video or DICOM file. An archive has to be unpacked first.",
    )
    title = case or title_of(files)
    key = digest(title, *sorted(listed))
    exam = of_study or Exam(key, case or PurePosixPath(title).name or f"upload-{key[:8]}")
    return Arrival(replace(exam, title=title, files=listed), contents, is_named=bool(case))


def _by_study(scans: Sequence[Uploaded]) -> list[list[Uploaded]]:
    """A scan without a PatientID joins its study, if that has only one. It then comes first."""
    headers = [(each, each.header) for each in scans if each.header is not None]
    keys_of, exams = defaultdict(set), defaultdict(list)
    for _, header in headers:
        if (study := dicom.study_of(header)).patient:
            keys_of[study.uid].add(arrivals.key_of(header))
    for each, header in sorted(headers, key=lambda pair: bool(dicom.study_of(pair[1]).patient)):
        keys = keys_of[dicom.study_of(header).uid]
        exams[min(keys) if len(keys) == 1 else arrivals.key_of(header)].append(each)
    return list(exams.values())


def _header(file: Path) -> Dataset | None:
    with suppress(Exception):  # Another kind of file, or a damaged one, which is named later.
        header = dicom.read_header(file)
        arrivals.key_of(header)
        return header
    return None


def _is_scan_picture(each: Uploaded) -> bool:
    return each.is_picture and not is_named_as_mask(each.path)


def _is_an_exam(files: Sequence[Uploaded]) -> bool:
    """A folder of notes is none, and nor is one of masks."""
    pictures = [each for each in files if each.is_picture]
    return any(not (is_named_as_mask(each.path) and _is_mask(each.file)) for each in pictures)


def _is_mask(file: Path) -> bool:
    with suppress(Exception):  # A damaged file is named when its exam is refused.
        return is_mask(file)
    return False
