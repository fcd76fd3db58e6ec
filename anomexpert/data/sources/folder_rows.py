"""A folder's files as the rows of a sheet, where file names or a second sheet give the cases."""

from collections import defaultdict
from pathlib import Path

from anomexpert.data.cases import Cohort, Skipped, split_named
from anomexpert.data.identity import canonical
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.frames import why_no_picture
from anomexpert.data.sources.folders import images_in
from anomexpert.data.sources.label_sheet import LabelSheet
from anomexpert.data.sources.sheet_format import SheetFormat, headers_of, ids_in_name
from anomexpert.data.sources.sheet_rows import Table
from anomexpert.errors import require, some


def rows_of_folder(
    root: Path, layout: SheetFormat, labels: LabelSheet | None, cohort: Cohort, labelled: bool
) -> Table:
    """A row for each picture. The folders give its split and, unless a sheet does, its label."""
    paths = []
    for file in (image.file for image in images_in(root)):
        if is_bag(file) or not (reason := why_no_picture(file)):
            paths.append(file.relative_to(root))
        elif file.parent != root:  # The top folder may hold a README or the sheet of labels.
            cohort.skipped.append(Skipped("", file, reason))
    require(paths, f"{root} has no images.")
    has_splits = any(path.parts[1:] and split_named(path.parts[0]) for path in paths)
    columns = {"image": [path.as_posix() for path in paths]}
    if has_splits:
        columns["split"] = [path.parts[0] for path in paths]
    if labels and not layout.case_pattern:
        columns["case"] = _cases(root, paths, labels, cohort)
    if labelled and not (labels and labels.has("label")):
        columns["label"] = [next(iter(path.parent.parts[has_splits:]), "") for path in paths]
        if labels:
            cases = columns.get("case") or [
                ids_in_name(str(layout.case_pattern), path.name).get("case", "") for path in paths
            ]
            _check_class_folders(set(columns["label"]), set(cases), labels, cohort)
    header = [headers_of(role, layout)[0] for role in columns]
    lines = ((repr(cells[0]), list(cells)) for cells in zip(*columns.values(), strict=True))
    return Table(header, lines, [])


def _check_class_folders(
    folders: set[str], cases: set[str], labels: LabelSheet, cohort: Cohort
) -> None:
    """The sheet's labels may only be under another header, and the folders be no classes at all."""
    advice = "If it has the labels, name their column in --data.sheet.columns.label."
    are_cases = folders <= cases or len(folders) >= max(3, len(cases))
    require(not ("" in folders or are_cases), f"{labels.source} has no column 'label'. {advice}")
    cohort.warnings.append(
        f"The classes are the folders {some(sorted(folders))}, since {labels.name} has no "
        f"column 'label'. {advice}"
    )


def _cases(root: Path, paths: list[Path], labels: LabelSheet, cohort: Cohort) -> list[str]:
    """The name at that level of the folders, or else of the files, which the sheet knows best."""
    ids, names = labels.ids(), [(*path.parent.parts, path.stem) for path in paths]
    known = defaultdict(set)
    for parts in names:
        for depth, name in enumerate(parts):
            if canonical(name) in ids:
                known[depth].add(parts[: depth + 1])
    require(
        known,
        f"No folder or file in {root} is named as a case or a patient of {labels.source}, such as "
        f"{some(sorted(ids - {''}), 2)}. If the id is only part of a name, set "
        "--data.sheet.case_pattern.",
    )
    # Files are often numbered as cases are. But unlike a case's name, theirs recurs in each folder.
    distinct = {depth: len({parts[-1] for parts in found}) for depth, found in known.items()}
    depth = max(sorted(known), key=lambda depth: distinct[depth] ** 2 / len(known[depth]))
    places = defaultdict(set)
    for parts in names:
        places[parts[: depth + 1][-1]].add("/".join(parts[: depth + 1]))
    cohort.problems += [
        f"{root} has {some(sorted(found))}, which {labels.name} cannot tell apart. Give each "
        "case another name, or list the cases in a sheet with case and image columns."
        for found in places.values()
        if len(found) > 1
    ]
    return [parts[: depth + 1][-1] for parts in names]
