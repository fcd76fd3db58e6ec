"""Who was analysed: the flow of cases, their characteristics, and accuracy in subgroups."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from anomexpert.data.metadata import MISSING, as_numbers
from anomexpert.data.splits import KEPT
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import counted
from anomexpert_experiments.reports.accuracy import measure_tables as tables
from anomexpert_experiments.reports.accuracy.stored import SPLIT_NAMES, Stored
from anomexpert_experiments.reports.breakdowns import MOST_NUMERIC_VALUES, SMALLEST_GROUP, groups_of

MOST_COLUMNS = 40
_OTHER_USES = {"train": "trained the model", "val": "validated and calibrated it"}
_USES_FOR_A_NUMBER = {
    True: {"val": "trained the model and set its prediction interval, in folds"},
    False: _OTHER_USES | {"val": "set its prediction interval"},
}
"""With folds, and without."""


class Step(NamedTuple):
    """A box of the flow diagram, and the cases that leave before the next."""

    text: str
    leaving: list[str]


def flow(stored: Stored) -> list[Step]:
    cohort = stored.cohort
    is_scored = cohort["split"] == stored.split
    steps = []
    if stored.knows_source:
        total = len(cohort) + sum(stored.exclusions.values())
        excluded = [f"{count:,} with {reason}" for reason, count in stored.exclusions.items()]
        left = [f"Excluded: {total - len(cohort):,}", *excluded] if excluded else ["None excluded"]
        steps.append(Step(f"In the source: {counted(total, 'case')}", left))
    if not is_scored.all():
        used = cohort["split"].where(cohort["label"].map(stored.task.learns_from), "")
        others = used[~is_scored].replace([KEPT, "test"], "").value_counts()
        roles = {"val": "trained and calibrated the model, in folds"}
        roles = roles if "out_of_fold" in stored.results else _OTHER_USES
        if not stored.task.has_classes:
            roles = _USES_FOR_A_NUMBER["out_of_fold" in stored.results]
        uses = [
            f"{others[split]:,} {roles.get(split, 'were set aside')}"
            for split in ("train", "val", "")
            if split in others
        ]
        steps.append(Step(f"Included: {_size(stored, cohort)}", uses))
    role = "Analysed" if stored.split == "test" else "Analysed (validation)"
    if stored.is_out_of_fold:
        role = "Analysed, out of fold"
    steps.append(Step(f"{role}: {_size(stored, cohort[is_scored])}", []))
    if not stored.task.has_classes:
        return steps
    if main := stored.main:
        hits, missed, alarms, clear = main.counts
        outcome = (
            f"Cases {main.described}: {hits + missed:,}\n{hits:,} found, {missed:,} missed\n"
            f"Other cases: {alarms + clear:,}\n{clear:,} cleared, {alarms:,} wrongly flagged"
        )
    else:
        is_right = stored.scored.is_right
        outcome = f"{is_right.sum():,} rightly classified, {(~is_right).sum():,} wrongly"
    return [*steps, Step(outcome, [])]


def _size(stored: Stored, cases: pd.DataFrame) -> str:
    return f"{counted(len(cases), 'case')} of {counted(stored.count_patients(cases), 'patient')}"


def cohort_table(stored: Stored) -> TextTable:
    cohort = stored.cohort[stored.cohort["split"].isin(SPLIT_NAMES)]
    splits = [split for split in SPLIT_NAMES if (cohort["split"] == split).any()]
    parts = {stored.split_name(split): cohort["split"] == split for split in splits}
    if len(parts) == 1 and (main := stored.main) and main.has_both:
        has_it = cohort.index.to_series().isin(stored.scored.table["case"][main.present])
        parts |= {f"Cases {main.described}": has_it, "Other cases": ~has_it}
    images = cohort["images"].astype(int)

    def shares(name: str, has: "pd.Series[Any]") -> list[str]:
        known = [has.reindex(part.index[part]).dropna() for part in parts.values()]
        return [name, *(f"{k.sum():,} ({100 * k.mean():.1f})" if len(k) else "–" for k in known)]

    def medians(name: str, numbers: "pd.Series[Any]") -> list[str]:
        return [name, *(_median(numbers.reindex(p.index[p]).dropna()) for p in parts.values())]

    rows = [
        ["Cases", *(f"{part.sum():,}" for part in parts.values())],
        ["Patients", *(f"{stored.count_patients(cohort[part]):,}" for part in parts.values())],
        *_image_rows(stored, splits, [images[part].sum() for part in parts.values()]),
        medians("Images per case", images),
    ]
    classes = cohort["label"].map(stored.task.classes_in)
    if not stored.task.has_one_class_a_case:
        rows.append(shares(f"Label: {stored.task.target.normal_name}", classes.str.len() == 0))
    if not stored.task.has_classes:
        rows.append(medians("Label", pd.to_numeric(cohort["label"], errors="coerce")))
    for name in stored.task.class_names if stored.task.has_classes else ():
        rows.append(shares(f"Label: {name}", pd.Series([name in c for c in classes], cohort.index)))
    for column, values in _metadata(stored, cohort.index):
        if column == "fold" and stored.is_out_of_fold:
            continue  # It describes no patient.
        numbers = as_numbers(values)
        if numbers is not None and numbers.nunique() > MOST_NUMERIC_VALUES:
            rows.append(medians(column, numbers))
            if numbers.isna().any():
                rows.append(shares(f"{column}: (empty)", numbers.isna()))
        else:
            groups = _groups(values)
            names = [] if (groups == "(other)").all() else list(groups.cat.categories)
            rows += [shares(f"{column}: {name}", groups == name) for name in names]
    title = "The cohort: a count, cases (%), or the median [quartiles]"
    return TextTable(title, ["Characteristic", *parts], rows)


def _image_rows(stored: Stored, splits: list[str], uses: list[int]) -> list[list[str]]:
    """An image that is in several cases has several uses."""
    counts = stored.results.get("distinct_images", {})
    distinct, cells = [counts.get(split) for split in splits], [f"{count:,}" for count in uses]
    has_repeats = any(count and count < used for count, used in zip(distinct, uses, strict=False))
    if has_repeats:
        known = [f"{count:,}" if count else "–" for count in distinct]
        known += ["–"] * (len(uses) - len(known))
        return [["Distinct images", *known], ["Images, with their repeats", *cells]]
    may_repeat = stored.results.get("images_of_two_patients")
    return [["Images, with their repeats" if may_repeat else "Images", *cells]]


def _median(numbers: "pd.Series[Any]") -> str:
    if numbers.empty:
        return "–"
    low, middle, high = (
        np.format_float_positional(value, 4, fractional=abs(value) >= 1e4, trim="-")
        for value in numbers.quantile([0.25, 0.5, 0.75])
    )
    return f"{middle} [{low}, {high}]".replace("-", "−")


def _metadata(stored: Stored, cases: Any) -> Iterator[tuple[str, "pd.Series[str]"]]:
    """Each column's values, for those of `cases` of which they were recorded."""
    for column in stored.metadata.columns[:MOST_COLUMNS]:
        yield column, stored.metadata.loc[cases, column].dropna()


def missing_values(stored: Stored) -> dict[str, int]:
    """For each column with gaps, how many of the scored cases have no value."""
    gaps = {
        column: int(values.str.casefold().isin(["", *MISSING]).sum())
        for column, values in _metadata(stored, stored.scored.table["case"])
    }
    return {column: count for column, count in gaps.items() if count}


def _groups(values: "pd.Series[str]", least: int = 1) -> "pd.Series[Any]":
    return groups_of(values, least).cat.remove_unused_categories()


def subgroups_table(stored: Stored) -> TextTable | None:
    chosen = subgroups(stored)
    return groups_table(stored, "Subgroups", "Subgroup", chosen) if chosen else None


def subgroups(stored: Stored) -> dict[str, Array]:
    """Which of the scored cases belong to each."""
    scored, cases = stored.scored, stored.scored.table["case"]
    divisions = [
        (name, _groups(values, SMALLEST_GROUP).reindex(cases))
        for name, values in _metadata(stored, cases)
    ]
    if "fold" in scored.table and "fold" not in dict(divisions):
        divisions.append(("Fold", scored.table["fold"].astype("category")))
    images = stored.cohort["images"][cases].astype(str)
    divisions.append(("Images per case", groups_of(images, SMALLEST_GROUP)))
    if scored.is_calibrated:
        divisions.append(("Referred", scored.table["refer"].replace("", "no").astype("category")))
    return {
        # Unlike "(other)" in the cohort table, this group also has the values that few cases have.
        f"{column}: {'(small groups)' if name == '(other)' else name}": (groups == name).to_numpy()
        for column, groups in divisions
        for name in (groups.cat.categories if groups.nunique() > 1 else ())
        if (groups == name).any()
    }


def groups_table(stored: Stored, title: str, noun: str, groups: Mapping[str, Array]) -> TextTable:
    """The accuracy in each group of the scored cases."""
    scored = stored.scored
    main = stored.questions[0] if scored.is_binary else stored.main
    measures = ["sensitivity", "specificity", "auc"] if main else []
    if stored.main is None or not scored.is_binary:
        measures.append("accuracy")
    rows = []
    for name, chosen in groups.items():
        found = {"accuracy": scored.sample.share(scored.is_right, chosen)}
        sizes = [chosen.sum()]
        if main:
            found |= scored.estimates(main, chosen)
            sizes.append(main.present[chosen].sum())
        rows.append([name, *sizes, *(tables.with_interval(m, found[m]) for m in measures)])
    header = [noun, "Cases", *(["With"] if main else []), *map(tables.header_of, measures)]
    if main:
        title += f", for {main.name}"
        title += " (accuracy is over all classes)" if "accuracy" in measures else ""
    return TextTable(f"{title}; {tables.UNITS}", header, rows)
