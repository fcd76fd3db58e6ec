"""Cases from a sheet with one row per image, or per case with a folder."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Literal

from anomexpert.data.cases import Case, Cohort, Image, in_reading_order, split_named
from anomexpert.data.images.readers import is_still
from anomexpert.data.sources.dicom_tree import Row, joined_rows
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.paths import FileFinder
from anomexpert.data.sources.tables import read_rows
from anomexpert.errors import InputError, require, some

COLUMNS = ("case", "image", "label", "split", "patient", "plane", "relevance", "accession")
_SPELLINGS = {
    "image": ["image", "folder"],
    "patient": ["patient", "patient_id", "patient id", "patientid"],
}
_PER_IMAGE = ("image", "plane", "relevance")


@dataclass(frozen=True)
class SheetFormat:
    """How to read a sheet that does not follow our conventions.

    Args:
        columns: The sheet's own name for any of case, image, label, split, patient, plane,
            relevance and accession.
        image_folder: The folder that image paths start from, itself relative to the sheet.
        case_pattern: A regular expression whose first group, found in an image's file name, is
            its case. The sheet then needs no case column.
        rename_labels: The class name for any label of the sheet.
        label_precedence: Where labels are per image: the classes, strongest first. A case takes the
            strongest of its images' labels.
        same_patient: The patient for any patient id that is another name of theirs.
        dicom_folder: A tree of DICOM files, relative to the sheet. Each study in it is a case, and
            the sheet needs no case or image column.
        join_on: The column by which a row finds its studies in that tree.
        encoding: The text encoding, such as gbk, if it is not Unicode or Windows-1252.
    """

    columns: dict[str, str] = field(default_factory=dict)
    image_folder: str = "."
    case_pattern: str | None = None
    rename_labels: dict[str, str] = field(default_factory=dict)
    label_precedence: list[str] = field(default_factory=list)
    same_patient: dict[str, str] = field(default_factory=dict)
    dicom_folder: str | None = None
    join_on: Literal["patient", "accession"] = "patient"
    encoding: str | None = None

    def __post_init__(self) -> None:
        unknown = [name for name in self.columns if name not in COLUMNS]
        require(not unknown, f"sheet.columns maps {some(unknown)}; it can map {some(COLUMNS, 9)}.")
        bare = [key for key in self.rename_labels | self.same_patient if not isinstance(key, str)]
        require(not bare, f"Put quotes around {some(bare)} in the sheet settings, to keep it text.")
        try:
            groups = re.compile(self.case_pattern or "()").groups
        except re.error as error:
            raise InputError(f"sheet.case_pattern is no regular expression: {error}.") from error
        require(groups, "sheet.case_pattern needs a (group) around the case id.")


@dataclass
class _Rows:
    """What the rows of one case have said so far."""

    images: list[tuple[Image, str]] = field(default_factory=list)
    """Each with its own row's label."""
    values: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """Column → each value → the first row that has it."""


def read_sheet(file: Path, layout: SheetFormat, labelled: bool = True) -> Cohort:
    spellings = _SPELLINGS | {ours: [theirs] for ours, theirs in layout.columns.items()}
    keys = {"image"} if layout.case_pattern else {"case", "image"}
    needed = {*layout.columns, *([layout.join_on] if layout.dicom_folder else keys)}
    needed = needed | {"label"} if labelled else needed - {"label"}
    required = [spellings.get(name, [name]) for name in COLUMNS if name in needed]
    header, lines = read_rows(file, required, layout.encoding)
    names = _our_names(header, spellings)

    cohort, finder = Cohort(), FileFinder(file.parent / layout.image_folder)
    by_case: dict[str, _Rows] = defaultdict(_Rows)
    rows: Iterable[Row] = (
        (number, {name: cell for name, cell in zip(names, cells, strict=False) if name and cell})
        for number, cells in lines
    )
    if layout.dicom_folder:
        tree = (file.parent / Path(layout.dicom_folder).expanduser()).absolute()
        rows = joined_rows(rows, tree, layout.join_on, file, cohort)
    for number, row in rows:
        try:
            case_id, images = _read_row(row, layout, finder)
        except InputError as error:
            cohort.problems.append(f"{file}, row {number}: {error}")
            cohort.incomplete.add(row.get("case", ""))
            continue
        gathered = by_case[case_id]
        gathered.images += [(image, row.get("label", "")) for image in images]
        for name, value in row.items():
            if name not in _PER_IMAGE:
                gathered.values[name].setdefault(value, number)

    # An accession number is metadata too.
    metadata = [name for name in names if name and name not in COLUMNS[:-1]]
    for case_id in sorted(by_case):
        try:
            cohort.cases.append(_make_case(case_id, by_case[case_id], layout, metadata, labelled))
        except InputError as error:
            cohort.problems.append(f"{file}: case {case_id!r} {error}")
    nameless = [case_id for case_id, own in by_case.items() if not own.values["patient"]]
    if 0 < len(nameless) < len(by_case):
        cohort.problems.append(
            f"{file}: cases {some(nameless)} have no patient, and others do. "
            "Fill it in for every case; unmerge merged cells."
        )
    if nameless and (likely := [n for n in metadata if re.search("patient|mrn", n.casefold())]):
        cohort.warnings.append(
            f"Each case counts as a patient of its own. If the column {some(likely)} says who the "
            "patient is, name it patient, or map it in --data.sheet.columns."
        )
    if not (cohort.cases or cohort.problems):
        cohort.problems.append(f"{file} has a header and no rows.")
    return cohort


def _our_names(header: list[str], spellings: dict[str, list[str]]) -> list[str]:
    """The header with our columns under our names. The others are metadata, and keep theirs."""
    folded = [name.casefold() for name in header]
    names = [f"sheet_{name}" if name.casefold() in COLUMNS else name for name in header]
    for ours in COLUMNS:
        found = [name for name in spellings.get(ours, [ours]) if name.casefold() in folded]
        if found:
            names[folded.index(found[0].casefold())] = ours
    return names


def _read_row(
    row: dict[str, str], layout: SheetFormat, finder: FileFinder
) -> tuple[str, list[Image]]:
    """The row's case and images. Its label and split are brought to their usual spelling."""
    require("image" in row, "the image is empty. Fill it in, or remove the row.")
    if layout.case_pattern:
        name = PureWindowsPath(row["image"]).name
        match = re.search(layout.case_pattern, name)
        if not (match and match[1]):
            raise InputError(f"sheet.case_pattern finds no case in {name!r}.")
        row["case"] = match[1]
    path = finder.find(row["image"])
    require("case" in row, "the case is empty. Fill it in on every row; unmerge merged cells.")
    if "label" in row:
        label = unicodedata.normalize("NFC", " ".join(row["label"].split()))
        row["label"] = layout.rename_labels.get(label, label)
    if "split" in row:
        split = split_named(row["split"])
        if split is None:
            raise InputError(f"the split {row['split']!r} is not train, val or test.")
        row["split"] = split
    plane, relevance = row.get("plane", ""), _relevance(row.get("relevance"))
    if is_still(path) or path.is_file():
        return row["case"], [Image(path, 0, plane, relevance)]
    images = [replace(image, plane=plane, relevance=relevance) for image in images_in(path)]
    require(images, f"case {row['case']!r} has no images in {path}.")
    return row["case"], images


def _relevance(text: str | None) -> float:
    # R and pandas write a missing number in these ways.
    if text is None or text.casefold() in ("na", "n/a", "nan"):
        return math.nan
    number = {"true": "1", "false": "0"}.get(text.casefold(), text.replace(",", "."))
    if not (re.fullmatch(r"\d*\.?\d+([eE][-+]?\d+)?", number) and float(number) <= 1):
        raise InputError(f"the relevance {text!r} is not a number from 0 to 1.")
    return float(number)


def _make_case(
    case_id: str, rows: _Rows, layout: SheetFormat, metadata: list[str], labelled: bool
) -> Case:
    def only(column: str) -> str:
        values = rows.values[column]
        where = ", ".join(f"{value!r} in row {number}" for value, number in values.items())
        require(len(values) < 2, f"has more than one {column}: {where}. Keep one.")
        return next(iter(values), "")

    order = layout.label_precedence
    images = [image for image, _ in rows.images]
    if order and rows.values["label"]:
        unknown = [label for label in rows.values["label"] if label not in order]
        require(not unknown, f"has the label {some(unknown)}, which sheet.label_precedence lacks.")
        label = min(rows.values["label"], key=order.index)
        images = [
            replace(image, relevance=float(own == label != order[-1]))
            if own and math.isnan(image.relevance)
            else image
            for image, own in rows.images
        ]
    else:
        label = only("label")
    first_row = rows.values["case"][case_id]
    require(
        label or not labelled, f"(row {first_row}) has no label. Fill it in, or remove the case."
    )
    patient = only("patient") or case_id
    return Case(
        case_id,
        # A row that was pasted twice must not give its image twice the weight.
        in_reading_order(dict.fromkeys(images)),
        layout.same_patient.get(patient, patient),
        label,
        only("split"),
        {name: " | ".join(sorted(rows.values[name])) for name in metadata},
    )
