"""An audit as a summary for the terminal, and as a page."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from anomexpert.audit.copies import COPIES_FILE, by_patients, patients_table
from anomexpert.audit.findings import Audit
from anomexpert.audit.shortcuts import shortcuts_table
from anomexpert.data.bands import classes_or_bands
from anomexpert.data.cases import RARE, SPLITS, Case, is_synthetic
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import shown_images
from anomexpert.data.metadata import as_numbers
from anomexpert.data.names import without_roots
from anomexpert.data.splits import KEPT
from anomexpert.pages import render
from anomexpert.pages.cautions import Level
from anomexpert.pages.text_table import TextTable

SHOWN_IN_TERMINAL = 15
SHOWN_COPIES, SHOWN_CASES_PER_CLASS, SHOWN_IMAGES_PER_CASE, SHOWN_CLASSES = 12, 2, 8, 30
SHOWN_GROUPS = 30
PICTURE_SIDE = 448
BANDS = 4
_KINDS = {Level.SERIOUS: "ERROR", Level.WARNING: "warning", Level.NOTE: "note"}


def cohort_table(cases: Sequence[Case]) -> TextTable:
    metadata = pd.DataFrame([case.shown for case in cases])
    patients = [case.person for case in cases]
    members: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index, names in enumerate(classes_or_bands(cases, BANDS)):
        for name in names:
            members[cases[index].split, name].append(index)
    rows = []
    for split, label in sorted(
        members, key=lambda key: ((*SPLITS, KEPT, "").index(key[0]), key[1])
    ):
        indices = members[split, label]
        counts = (len(indices), len({patients[index] for index in indices}))
        sizes = _median_and_range([len(cases[index].images) for index in indices])
        columns = [_described(metadata[name].iloc[indices]) for name in metadata.columns]
        rows.append([f"{split}: {label}", *counts, sizes, *columns])
    noun = "class" if all(case.number is None for case in cases) else "label"
    header = [f"Split and {noun}", "Cases", "Patients", "Images per case", *metadata.columns]
    return TextTable("Cohort: median (range) of numbers, and the commonest text", header, rows)


def summary(found: Audit) -> str:
    tables = [cohort_table(found.cases), shortcuts_table(found.shortcuts)]
    lines = [f"{table.as_text()}\n" for table in tables if table.rows]
    if is_synthetic(found.cases):
        lines.append("These exams are synthetic.")
    for level, kind in _KINDS.items():
        texts = found.texts(level)
        lines += [f"{kind}: {text}" for text in texts[:SHOWN_IN_TERMINAL]]
        if texts[SHOWN_IN_TERMINAL:]:
            lines.append(f"{kind}: the page has {len(texts) - SHOWN_IN_TERMINAL} more.")
    return "\n".join([*lines, f"Errors: {len(found.errors)}. Warnings: {len(found.warnings)}."])


def audit_page(found: Audit, source: str, cache: ImageCache) -> str:
    by_class: dict[str, list[Case]] = defaultdict(list)
    for case, names in zip(found.cases, classes_or_bands(found.cases, BANDS), strict=True):
        by_class[names[0]].append(case)
    contact_sheet = [
        (case, case.images[:: math.ceil(len(case.images) / SHOWN_IMAGES_PER_CASE)])
        for label in sorted(by_class)[:SHOWN_CLASSES]
        for case in by_class[label][:SHOWN_CASES_PER_CLASS]
    ]
    groups = by_patients(found.copies)
    examples = [(pictures[0].boundary, pictures[0].example()) for pictures in groups]
    # One file that two rows name needs no second look.
    copies = [(across, pair) for across, pair in examples if pair[0][1] != pair[1][1]]
    copies = copies[:SHOWN_COPIES]
    shown = [image for _, images in contact_sheet for image in images]
    shown += [image for _, members in copies for _, image in members]
    return render(
        __package__,
        "audit.html",
        source=source,
        found=found,
        notes=found.texts(Level.NOTE),
        without_roots=partial(without_roots, roots=found.roots),
        synthetic=is_synthetic(found.cases),
        cohort=cohort_table(found.cases),
        shortcuts=shortcuts_table(found.shortcuts),
        contact_sheet=contact_sheet,
        copies=copies,
        sharing=patients_table(groups[:SHOWN_GROUPS]),
        groups=len(groups),
        copies_file=COPIES_FILE,
        shown=shown_images(shown, cache, PICTURE_SIDE, square=True, cases=found.cases),
    )


def _described(values: "pd.Series[str]") -> str:
    given = values[values != ""]
    if given.empty:
        return "–"
    if (numbers := as_numbers(given)) is not None:
        given = given[numbers.notna()]
        text = _median_and_range(numbers.dropna().tolist())
    elif shared := Counter(given[~given.eq(RARE)]):
        value, count = shared.most_common(1)[0]
        text = f"{value[:24]} ({count})"
    else:
        text = f"{len(given)} not shown"
    empty = len(values) - len(given)
    return f"{text}, {empty} empty" if empty else text


def _median_and_range(numbers: Sequence[float]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{np.median(numbers):g} ({low:g} to {high:g})" if low < high else f"{low:g}"
