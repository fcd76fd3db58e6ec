"""A reader's column of the sheet, as numbers of which the higher is the more suspicious."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from anomexpert import Recipe
from anomexpert.data.identity import folded
from anomexpert.data.metadata import MISSING, SEVERAL, plain_number
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.bootstrap import Array
from anomexpert.inference.operating_point import positive_condition
from anomexpert.inference.prediction_files import metadata_column
from anomexpert.tasks import task_for
from anomexpert.tasks.task import Condition, Task
from anomexpert_experiments.reports.numbers.rivals import readers_in

MOST_LEVELS = 10
"""A scale with more values than this is a continuous score."""
HIGHEST_RADS = 6
ANSWERS = dict.fromkeys(("yes", "y", "true", "positive", "pos", "+"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "negative", "neg", "-"), 0.0
)
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5, "vi": 6}
# Such as BI-RADS, BiradsScore and acr_tirads, but not the German Schweregrads.
_RADS = re.compile(r"(?:bi|ti|li|pi|gi|[^a-z]o|^o|[^a-z]|^)rads")
# Such as 4a, BI-RADS 4A, TR5 and IVb.
_GRADE = re.compile(r"(?:([^\W\d_]\D*?)[ :]*)??(\d{1,3}|\b(?:iv|vi?|i{1,3})) ?([a-e]?)")


@dataclass(frozen=True)
class Readings:
    column: str
    values: Array
    """One for each case, and NaN where there is no reading."""
    names: dict[float, str]
    """What each value is called in the sheet. Empty for a diagnosis, which is 1 or 0."""
    is_reversed: bool = False
    some_differ: bool = False
    """Whether the rows of a case can have different readings."""

    @property
    def is_read(self) -> Array:
        return np.asarray(~np.isnan(self.values))

    @property
    def is_one_point(self) -> bool:
        """A diagnosis, or a scale of two values such as 0 and 1. Its AUC understates the reader."""
        return len(self.names) <= 2

    def reversed(self) -> "Readings":
        names = {-value: name for value, name in self.names.items()}
        return replace(self, values=-self.values, names=names, is_reversed=True)

    def in_words(self, condition: Condition) -> str:
        """How the column was understood."""
        if not self.names:
            text = f"The reader's column {self.column} was read as a diagnosis."
        elif len(self.names) > MOST_LEVELS:
            text = (
                f"The reader's column {self.column} was read as a score, of which a "
                f"{'lower' if self.is_reversed else 'higher'} one speaks for {condition.name}."
            )
        else:
            text = (
                f"The reader's column {self.column} was read as a scale. From least to most "
                f"suspicious of {condition.name}, it is "
                f"{', '.join(self.names[value] for value in sorted(self.names))}."
            )
        several = " Of several readings of one case, the highest counted."
        return text + several if self.some_differ else text


def check_readers(columns: Sequence[str], recipe: Recipe) -> None:
    """Refuse, before a model is trained, what its report would refuse."""
    if not columns:
        return
    cases, target = recipe.source.source_cases, recipe.source.target
    task = task_for(target, target.classes_among(name for c in cases for name in c.classes))
    positive = recipe.options.positive
    condition = positive_condition(task, None if positive is None else str(positive))
    table = pd.DataFrame([case.metadata for case in cases]).drop(columns=[*cases[0].private])
    table = table.rename(columns=metadata_column)
    if task.has_classes:
        readings_of(columns, table, task, condition)
    else:
        readers_in(columns, table)


def readings_of(
    columns: Sequence[str], metadata: pd.DataFrame, task: Task, condition: Condition | None
) -> list[Readings]:
    """`metadata` has the source's other columns, named as in a table of predictions."""
    if not columns:
        return []
    if condition is None:
        raise InputError(
            "--reader needs to know which class is to be found. Add --positive with one of "
            f"{some(task.class_names, 20)}."
        )
    spelled, found = {folded(name): name for name in metadata.columns}, {}
    for column in columns:
        name = spelled.get(folded(metadata_column(column)))
        if name is None:
            others = f"Its other columns are {some(metadata, 20)}" if spelled else "It has no other"
            raise InputError(
                f"--reader is {column!r}, and the source has no such column that a report may "
                f"show. {others}."
            )
        found[name] = _read(column, metadata[name].fillna("").tolist(), task, condition)
    return list(found.values())


def _read(column: str, cells: Sequence[str], task: Task, condition: Condition) -> Readings:
    each = [[folded(part) for part in cell.split(SEVERAL)] for cell in cells]
    texts = set(chain.from_iterable(each))
    classes = {folded(name) for name in task.class_names}
    texts -= {"", "?", *MISSING, "" if "+" in texts else "-"} - classes
    require(texts, f"The reader's column {column!r} is empty.")

    value_of, names = _diagnoses(texts, task, condition)
    if len(value_of) < len(texts):
        unknown = texts - set(value_of) if value_of else set()
        value_of, names = _scale(column, texts, unknown)
    values = [max((value_of[t] for t in parts if t in value_of), default=np.nan) for parts in each]
    return Readings(column, np.array(values), names, some_differ=max(map(len, each)) > 1)


def _diagnoses(
    texts: set[str], task: Task, condition: Condition
) -> tuple[dict[str, float], dict[float, str]]:
    """The values of those texts that are labels, or a yes or a no. Grades keep their order."""
    if texts <= set(ANSWERS) and not texts & set(map(folded, task.class_names)):
        return {text: ANSWERS[text] for text in texts}, {}
    class_of = {folded(name): name for name in task.class_names}
    labels = {text: [class_of.get(folded(c)) for c in task.classes_in(text)] for text in texts}
    known = {text: names for text, names in labels.items() if None not in names}
    if task.target.grades:
        grades = {text: str(names[0]) for text, names in known.items()}
        value_of = {text: float(task.class_names.index(grade)) for text, grade in grades.items()}
        return value_of, {value_of[text]: grade for text, grade in grades.items()}
    return {text: float(bool({*names} & {*condition.classes})) for text, names in known.items()}, {}


def _scale(
    column: str, texts: set[str], unknown_labels: set[str]
) -> tuple[dict[str, float], dict[float, str]]:
    numbers = {text: number for text in texts if (number := plain_number(text)) is not None}
    grades = {text: match for text in texts if (match := _GRADE.fullmatch(text))}
    scales = {match[1] for match in grades.values()} - {None}
    if len(numbers) == len(texts):
        keys = {text: (number, "") for text, number in numbers.items()}
    elif len(grades) == len(texts) and len({re.sub(r"\W", "", scale) for scale in scales}) < 2:
        keys = {text: (float(_ROMAN.get(m[2], m[2])), m[3]) for text, m in grades.items()}
    else:
        odd = min(filter(None, [unknown_labels, texts - {*numbers, *grades}, texts]), key=len)
        raise InputError(
            f"The reader's column {column!r} holds {some(sorted(odd))}. Give numbers, grades of "
            "one scale such as 3 and 4a, names of classes, or yes and no. Leave a cell empty if "
            "the case was not read."
        )
    # In BI-RADS and its kin, 0 is no grade: it says that the exam was incomplete.
    if _is_rads(" ".join([folded(column), *scales]), set(keys.values())):
        keys = {text: key for text, key in keys.items() if key[0]}
        beyond = sorted(text for text, key in keys.items() if key[0] > HIGHEST_RADS)
        require(not beyond, _is_far(column, some(beyond)))
    order = sorted(set(keys.values()))
    _refuse_missing_codes(column, [number for number, _ in order])
    has_letters = any(letter for _, letter in order)
    value_of = {t: float(order.index(key)) if has_letters else key[0] for t, key in keys.items()}
    return value_of, {value_of[text]: f"{key[0]:g}{key[1]}" for text, key in keys.items()}


def _is_rads(name: str, readings: set[tuple[float, str]]) -> bool:
    """By the scale's name, or by its values: only 4 has parts, or 0 stands apart from the rest."""
    if _RADS.search(name):
        return True
    numbers = {number for number, _ in readings}
    has_parts = {number for number, letter in readings if letter} == {4}
    stands_apart = len(numbers) > 3 and 0 in numbers and 1 not in numbers
    return numbers <= set(range(HIGHEST_RADS + 1)) and (has_parts or stands_apart)


def _refuse_missing_codes(column: str, numbers: Sequence[float]) -> None:
    """A 99 on a scale of 1 to 5 would count as its most suspicious reading."""
    codes = [number for number in numbers if re.fullmatch(r"-?9+", f"{number:g}")]
    others = [number for number in numbers if number not in codes]
    for code in codes if others else ():
        require(
            abs(code) < 1.5 * max(map(abs, others)) and not code < 0 <= min(others),
            _is_far(column, f"{code:g}"),
        )


def _is_far(column: str, code: str) -> str:
    return (
        f"The reader's column {column!r} holds {code}, far from its other values. If that means "
        "that a case was not read, leave the cell empty."
    )
