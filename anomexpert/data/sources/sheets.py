"""Cases from a sheet with one row per image, or per case with a folder."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import pandas as pd

from anomexpert.data.cases import Cohort, Image, split_named
from anomexpert.data.identity import canonical, folded
from anomexpert.data.images.readers import is_still
from anomexpert.data.metadata import MISSING
from anomexpert.data.privacy import privacy_warnings
from anomexpert.data.sources.case_rows import CaseMaker, CaseRows
from anomexpert.data.sources.cells import Row, spellings_in, spoiled_cells
from anomexpert.data.sources.dicom_tree import joined_rows
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.labels import flag_columns, layout_for, read_labels
from anomexpert.data.sources.paths import FileFinder
from anomexpert.data.sources.sheet_format import (
    ROLES,
    SheetFormat,
    column_positions,
    kept_metadata,
    required_headers,
)
from anomexpert.data.sources.tables import name_of, read_rows
from anomexpert.errors import InputError, require, some
from anomexpert.tasks.target import SINGLE, TargetFormat

__all__ = ["SheetFormat", "read_sheet"]

_NO_IMAGE = "the image is empty. Fill it in, or remove the row."


def read_sheet(
    sheet: Path | pd.DataFrame,
    layout: SheetFormat,
    labelled: bool = True,
    target: TargetFormat = TargetFormat(),  # noqa: B008 - it is immutable
    keep_unlabelled: bool = False,
) -> Cohort:
    """With `keep_unlabelled`, a labelled sheet may have cases without a label."""
    source, layout = name_of(sheet), layout_for(target, layout)
    required = required_headers(layout, labelled and not target.columns)
    required += [[name] for name in target.columns if labelled]
    header, lines, warnings = read_rows(sheet, required, layout.encoding)
    cohort = Cohort(warnings=warnings)
    positions = column_positions(header, layout, source)
    flags = flag_columns(target, positions)
    metadata = kept_metadata(header, positions, layout, source)
    metadata = [name for name in metadata if name not in flags.values()]
    rows: list[Row] = [
        (number, {name: cells[index] for name, index in positions.items() if cells[index]})
        for number, cells in lines
    ]
    if target.kind == SINGLE:
        _rename_labels(rows, layout.rename_labels)
    unfit = read_labels(rows, target, flags, layout.rename_labels)
    if labelled:
        cohort.problems += [f"{source}, {problem}" for problem in unfit]
    roles = [role for role in ROLES if role != "accession" or role == layout.join_on]
    if not labelled:
        roles.remove("label")
    spoiled, warnings = spoiled_cells(rows, roles, source)
    cohort.warnings += warnings

    if isinstance(sheet, Path):
        folder, start = sheet.parent, "the sheet"
    else:
        folder, start = Path.cwd(), "the working directory"
    if layout.dicom_folder:
        tree = (folder / Path(layout.dicom_folder).expanduser()).absolute()
        rows = joined_rows(rows, tree, layout.join_on, source, cohort)
    for column in ("label", "patient", "plane", *metadata):
        spelling, warnings = spellings_in(rows, column)
        cohort.warnings += warnings
        for _, row in rows:
            if column in row:
                row[column] = spelling[row[column]]

    finder = FileFinder(folder / Path(layout.image_folder).expanduser(), start)
    by_case = _gather(rows, layout, finder, source, cohort)
    spelling, warnings = spellings_in(rows, "case")
    cohort.warnings += warnings
    spoiled_rows = {number for number, _ in spoiled}
    cohort.incomplete |= {row.get("case", "") for number, row in rows if number in spoiled_rows}
    cohort.incomplete = {spelling.get(case_id, case_id) for case_id in cohort.incomplete}
    needs_labels = labelled and not (keep_unlabelled or unfit)
    blank = layout.rename_labels.get("", "") if labelled else ""
    CaseMaker(layout, metadata, needs_labels, source, blank).add_cases(cohort, by_case, spelling)
    _check_patients(cohort, by_case, [name for name in positions if name not in ROLES], source)

    cohort.warnings += privacy_warnings(cohort.cases)

    refusals = [refusal for _, refusal in spoiled]
    if not labelled:
        # No stored run rests on new exams, so there is no need to read them in spite of a doubt.
        cohort.problems, cohort.doubts = refusals + cohort.problems + cohort.doubts, []
    elif cohort.problems:
        # A spoiled cell is often the cause of the other problems, and is then told first.
        cohort.problems = refusals + cohort.problems
    else:
        cohort.doubts = refusals + cohort.doubts
    if not (cohort.cases or cohort.problems):
        cohort.problems.append(f"{source} has a header and no rows.")
    return cohort


def _rename_labels(rows: Sequence[Row], names: dict[str, str]) -> None:
    by_identity = {canonical(label): name for label, name in names.items()}
    for _, row in rows:
        if "label" in row:
            label = unicodedata.normalize("NFC", " ".join(row["label"].split()))
            row["label"] = names.get(label, by_identity.get(canonical(label), label))


def _gather(
    rows: Sequence[Row], layout: SheetFormat, finder: FileFinder, source: str, cohort: Cohort
) -> dict[str, CaseRows]:
    """The rows by case, as each spells it. A row that cannot be used is a problem of `cohort`."""
    by_case: dict[str, CaseRows] = defaultdict(CaseRows)

    def refuse(row: Row, reason: object) -> None:
        cohort.problems.append(f"{source}, row {row[0]}: {reason}")
        cohort.incomplete.add(row[1].get("case", ""))

    without_image = []
    for number, row in rows:
        try:
            _read_split(row)
            if "image" in row:
                images = _read_images(row, str(number), layout, finder)
                by_case[row["case"]].add(number, row, images)
            else:
                without_image.append((number, row))
        except InputError as error:
            refuse((number, row), error)

    # REDCap and its like give a label or a patient's details a row of their own.
    owners: dict[tuple[str, str], list[CaseRows]] = defaultdict(list)
    for own in by_case.values():
        for key in ("case", "patient"):
            for value in own.values[key]:
                owners[key, canonical(value)].append(own)
    for number, row in without_image:
        key = "case" if "case" in row else "patient"
        cases = owners[key, canonical(row.get(key, ""))]
        # A row that says nothing new, or speaks of an image, has lost its image.
        if "plane" in row or "relevance" in row or not any(own.lacks(row) for own in cases):
            refuse((number, row), _NO_IMAGE)
            continue
        for own in cases:
            own.add(number, row, [])
    if without_image and not cohort.problems:
        cohort.warnings.append(
            f"Rows without an image give their values to their case: {len(without_image)}, "
            f"such as row {without_image[0][0]}."
        )
    return by_case


def _read_split(row: dict[str, str]) -> None:
    if "split" in row:
        split = split_named(folded(row["split"]))
        if split is None:
            raise InputError(f"the split {row['split']!r} is not train, val or test.")
        row["split"] = split


def _read_images(
    row: dict[str, str], number: str, layout: SheetFormat, finder: FileFinder
) -> list[Image]:
    """The row's images. With a `case_pattern`, the row gets its case from their name."""
    if layout.case_pattern:
        name = PureWindowsPath(row["image"]).name
        match = re.search(layout.case_pattern, name)
        if not (match and match[1]):
            raise InputError(f"sheet.case_pattern finds no case in {name!r}.")
        row["case"] = match[1]
    path = finder.find(row["image"])
    require("case" in row, "the case is empty. Fill it in on every row.")
    plane, relevance = row.get("plane", ""), _relevance(row.get("relevance"))
    if is_still(path) or path.is_file():
        return [Image(path, 0, plane, relevance, row=number)]
    images = [
        replace(image, plane=plane, relevance=relevance, row=number) for image in images_in(path)
    ]
    require(images, f"case {row['case']!r} has no images in {path}.")
    return images


def _relevance(text: str | None) -> float:
    if text is None or folded(text) in MISSING:
        return math.nan
    number = {"true": "1", "false": "0"}.get(folded(text), folded(text).replace(",", "."))
    if not (re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", number) and float(number) <= 1):
        raise InputError(f"the relevance {text!r} is not a number from 0 to 1.")
    return float(number)


def _check_patients(
    cohort: Cohort, by_case: dict[str, CaseRows], other_columns: list[str], source: str
) -> None:
    named = {canonical(case_id) for case_id, own in by_case.items() if own.values["patient"]}
    nameless = [case_id for case_id in by_case if canonical(case_id) not in named]
    if nameless and named:
        rows = [row for case_id in nameless for row in by_case[case_id].values["case"].values()]
        cohort.problems.append(
            f"{source}: cases {some(nameless)} have no patient, and others do. "
            f"Fill it in for every case, starting with row {rows[0]}."
        )
    likely = [name for name in other_columns if re.search("patient|mrn", name.casefold())]
    if nameless and likely:
        cohort.warnings.append(
            f"Each case counts as a patient of its own. If the column {some(likely)} says who the "
            "patient is, name it patient, or map it in --data.sheet.columns."
        )
