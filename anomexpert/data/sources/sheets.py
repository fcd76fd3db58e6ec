"""Cases from a sheet with one row per image, or per case with a folder."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import pandas as pd

from anomexpert.data.cases import Box, Case, Cohort, Image, split_named
from anomexpert.data.identity import canonical, folded, grouped, likeness
from anomexpert.data.images.outlines import box_in
from anomexpert.data.images.readers import is_still
from anomexpert.data.metadata import MISSING
from anomexpert.data.sources.case_rows import CaseMaker, CaseRows, check_patients, joined_cells
from anomexpert.data.sources.cells import Row, damaged_cells, filled_cells, spellings_in
from anomexpert.data.sources.dicom_tree import joined_rows
from anomexpert.data.sources.folder_rows import rows_of_folder
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.label_sheet import LabelSheet
from anomexpert.data.sources.labels import flag_columns, layout_for, read_labels
from anomexpert.data.sources.paths import FileFinder
from anomexpert.data.sources.sheet_format import (
    SheetFormat,
    column_positions,
    headers_of,
    ids_in_name,
    kept_metadata,
    required_headers,
)
from anomexpert.data.sources.sheet_rows import Table, folder_of, name_of, read_rows
from anomexpert.errors import InputError, require, some
from anomexpert.tasks.target import NOVELTY, SINGLE, TargetFormat

__all__ = ["SheetFormat", "read_sheet"]


def read_sheet(
    sheet: Path | pd.DataFrame,
    layout: SheetFormat,
    labelled: bool = True,
    target: TargetFormat = TargetFormat(),
    keep_unlabelled: bool = False,
    scans_only: bool = True,
) -> Cohort:
    """With `keep_unlabelled`, a labelled sheet may have cases without a label.

    A folder is read as a sheet that has a row for each of its pictures.
    """
    source, layout = name_of(sheet), layout_for(target, layout)
    cohort = Cohort()
    header, lines, warnings = _table(sheet, layout, labelled, target, keep_unlabelled, cohort)
    cohort.warnings[:0] = warnings
    positions = column_positions(header, layout, source)
    flags = flag_columns(target, positions)
    metadata = kept_metadata(header, positions, layout, source)
    metadata = [name for name in metadata if name not in flags.values()]
    rows = filled_cells(lines, positions)
    if target.kind in (SINGLE, NOVELTY):
        rename_labels(rows, layout.rename_labels)
    invalid_labels = read_labels(rows, target, flags, layout.rename_labels)
    roles = [role for role in layout.roles if role != "accession" or role == layout.join_on]
    if labelled:
        cohort.problems += [f"{source}, {problem}" for problem in invalid_labels]
    else:
        roles.remove("label")
    damaged = damaged_cells(rows, roles, source, cohort.warnings)

    folder = folder_of(sheet)
    start = "the sheet" if isinstance(sheet, Path) else "the working directory"
    if layout.dicom_folder:
        tree = (folder / Path(layout.dicom_folder).expanduser()).absolute()
        rows = joined_rows(rows, tree, layout, source, cohort, scans_only)
    for column in ("label", "patient", "plane", *metadata):
        spelling = spellings_in(rows, column, cohort.warnings)
        for _, row in rows:
            if column in row:
                row[column] = spelling[row[column]]

    images = folder if folder is sheet else folder / Path(layout.image_folder).expanduser()
    finder = FileFinder(images, start)
    by_case = _gather(rows, layout, finder, source, cohort)
    spelling = spellings_in(rows, "case", cohort.warnings)
    damaged_rows = {number for number, _ in damaged}
    cohort.incomplete |= {row.get("case", "") for number, row in rows if number in damaged_rows}
    cohort.incomplete = {spelling.get(case_id, case_id) for case_id in cohort.incomplete}
    needs_labels = labelled and not (keep_unlabelled or invalid_labels)
    blank = layout.rename_labels.get("", "") if labelled else ""
    CaseMaker(layout, metadata, needs_labels, source, blank).add_cases(cohort, by_case, spelling)
    check_patients(cohort, by_case, source)
    used = {*layout.roles, *metadata, *flags.values()}
    others = [name for name in positions if name not in used]
    cohort.unkept = {name: joined_cells(by_case, name, spelling) for name in others}
    if labelled and target.kind in (SINGLE, NOVELTY):
        cohort.doubts += _unmeant_classes(cohort.cases, layout, source)

    cell_problems = [problem for _, problem in damaged]
    if not labelled:
        # Only a stored run may read cases in spite of a doubt, and no run rests on new exams.
        cohort.problems, cohort.doubts = cell_problems + cohort.problems + cohort.doubts, []
    elif cohort.problems:
        # A damaged cell is often the cause of the other problems, so it is reported first.
        cohort.problems = cell_problems + cohort.problems
    else:
        cohort.doubts = cell_problems + cohort.doubts
    if not (cohort.cases or cohort.problems):
        cohort.problems.append(f"{source} has a header and no rows.")
    return _citing_files(cohort) if folder is sheet else cohort


def _table(
    sheet: Path | pd.DataFrame,
    layout: SheetFormat,
    labelled: bool,
    target: TargetFormat,
    keep_unlabelled: bool,
    cohort: Cohort,
) -> Table:
    """The rows of a sheet or of a folder, with the columns of any sheet of labels."""
    required = required_headers(layout, labelled and not target.columns)
    required += [[name] for name in target.columns if labelled]
    folder = folder_of(sheet)
    beside = [folder, folder.parent] if folder is sheet else [folder]
    labels = LabelSheet(layout, beside) if layout.labels else None
    if folder is sheet:
        table = rows_of_folder(folder, layout, labels, cohort, labelled and not target.columns)
    elif labels:
        roles = ["image"] if layout.case_pattern else ["case", "image"]
        table = read_rows(sheet, [headers_of(role, layout) for role in roles], layout.encoding)
    else:
        return read_rows(sheet, required, layout.encoding)
    if labels:
        rowless = "keep" if not labelled else "exclude" if keep_unlabelled else "refuse"
        table = labels.joined_to(table, cohort, rowless)
    names = set(map(folded, table.header))
    lacking = [group[0] for group in required if names.isdisjoint(map(folded, group))]
    require(
        not lacking,
        f"{labels.source if labels else sheet} has no column {some(lacking)}. Rename one, or map "
        "it in --data.sheet.columns.",
    )
    return table


def _citing_files(cohort: Cohort) -> Cohort:
    """A folder has no rows. Each was named by its file's path, in quotes."""

    def reworded(texts: list[str]) -> list[str]:
        return [re.sub(r"""\brow (?=['"])""", "file ", text) for text in texts]

    def row_of(name: str) -> str:
        return "" if name.startswith(("'", '"')) else name

    cases = [
        replace(case, row=row_of(case.row), images=tuple(replace(i, row="") for i in case.images))
        for case in cohort.cases
    ]
    problems, doubts, warnings = map(reworded, (cohort.problems, cohort.doubts, cohort.warnings))
    return replace(cohort, cases=cases, problems=problems, doubts=doubts, warnings=warnings)


def rename_labels(rows: Sequence[Row], names: dict[str, str]) -> None:
    by_identity = {canonical(label): name for label, name in names.items()}
    for _, row in rows:
        if "label" in row:
            label = unicodedata.normalize("NFC", " ".join(row["label"].split()))
            row["label"] = names.get(label, by_identity.get(canonical(label), label))
            if not row["label"]:
                del row["label"]


def _gather(
    rows: Sequence[Row], layout: SheetFormat, finder: FileFinder, source: str, cohort: Cohort
) -> dict[str, CaseRows]:
    """Group the rows by case id, as it is spelled. An unusable row is a problem of `cohort`."""
    by_case: dict[str, CaseRows] = defaultdict(CaseRows)

    def refuse(row: Row, reason: object) -> None:
        cohort.problems.append(f"{source}, row {row[0]}: {reason}")
        cohort.incomplete.add(row[1].get("case", ""))

    without_image = []
    for number, row in rows:
        try:
            if "split" in row:
                row["split"] = _split(row["split"])
            if "image" in row:
                images = _read_images(row, str(number), layout, finder)
                by_case[row["case"]].add(number, row, images)
            else:
                without_image.append((number, row))
        except InputError as error:
            refuse((number, row), error)

    # Systems such as REDCap put a label or a patient's details in a separate row, with no image.
    cases_of: dict[tuple[str, str], list[CaseRows]] = defaultdict(list)
    for case in by_case.values():
        for key in ("case", "patient"):
            for value in case.values[key]:
                cases_of[key, canonical(value)].append(case)
    for number, row in without_image:
        key = "case" if "case" in row else "patient"
        cases = cases_of[key, canonical(row.get(key, ""))]
        # If the row describes an image, or adds nothing new, its image is missing by mistake.
        if "plane" in row or "relevance" in row or not any(case.lacks(row) for case in cases):
            refuse((number, row), "the image is empty. Fill it in, or remove the row.")
            continue
        for case in cases:
            case.add(number, row, [])
    if without_image and not cohort.problems:
        cohort.warnings.append(
            f"Rows without an image give their values to their case: {len(without_image)}, "
            f"such as row {without_image[0][0]}."
        )
    return by_case


def _split(text: str) -> str:
    if split := split_named(folded(text)):
        return split
    raise InputError(f"the split {text!r} is not train, val or test.")


def _read_images(
    row: dict[str, str], number: str, layout: SheetFormat, finder: FileFinder
) -> list[Image]:
    """The row's images. With a `case_pattern`, the row's case is taken from the file name."""
    if layout.case_pattern:
        name = PureWindowsPath(row["image"]).name
        ids = ids_in_name(layout.case_pattern, name)
        require("case" in ids, f"sheet.case_pattern finds no case in {name!r}.")
        row["case"] = ids["case"]
        if "patient" in ids:
            row.setdefault("patient", ids["patient"])
    path = finder.find(row["image"])
    require("case" in row, "the case is empty. Fill it in on every row.")
    plane, relevance = row.get("plane", ""), _relevance(row.get("relevance"))
    mask = _mask(row.get("mask", ""), finder) if layout.outlines else None
    if is_still(path) or path.is_file():
        return [Image(path, 0, plane, relevance, row=number, mask=mask)]
    found = images_in(path)
    require(found, f"case {row['case']!r} has no images in {path}.")
    require(
        not mask or len(found) == 1,
        "a mask belongs to one file: give each its own row. If the column holds something else, "
        "set --data.sheet.outlines false.",
    )
    return [replace(i, plane=plane, relevance=relevance, row=number, mask=mask) for i in found]


def _mask(text: str, finder: FileFinder) -> Path | Box | str | None:
    """A file that cannot be found is reported where masks are used. `predict` needs none."""
    if not text or folded(text) in MISSING:
        return None
    with suppress(InputError):
        return box_in(text) or finder.find(text)
    return finder.root / text


def _relevance(text: str | None) -> float:
    if text is None or folded(text) in MISSING:
        return math.nan
    number = {"true": "1", "false": "0"}.get(folded(text), folded(text).replace(",", "."))
    if not (re.fullmatch(r"\d*\.?\d+(e[-+]?\d+)?", number) and float(number) <= 1):
        raise InputError(f"the relevance {text!r} is not a number from 0 to 1.")
    return float(number)


def _unmeant_classes(cases: Sequence[Case], layout: SheetFormat, source: str) -> list[str]:
    """A slip in typing would be learned and scored as one more class."""
    examples = {case.label: case for case in reversed(cases) if case.label}
    meant = set(layout.rename_labels.values())
    # Of only two labels, both must be classes.
    if len(examples) <= 2:
        return []
    return [
        f"{source}: the labels {some(alike)} differ only in accents, punctuation or leading zeros, "
        f"as in case {examples[alike[-1]].cited}. Spell them one way, or give each a name in "
        "--data.sheet.rename_labels."
        for alike in grouped(examples, likeness)
        if len(set(map(folded, alike))) > 1 and not meant.issuperset(alike)
    ]
