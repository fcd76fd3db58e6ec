"""`data.clinical`: the variables that a case has besides its images, and checks of their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.identity import folded
from anomexpert.data.metadata import NUMBER, SEVERAL, Value, may_be_thousands, plain_number
from anomexpert.data.missing_codes import codes_among
from anomexpert.data.variables import Variable, column_named, given_values, lacking
from anomexpert.errors import require, some

if TYPE_CHECKING:
    Sheet = str | Path | pd.DataFrame
else:
    # A config holds only text. If its parser saw a class here, it would import the file's name.
    Sheet = str

BOTH, IMAGES, VARIABLES = "both", "images", "variables"
MOST_VARIABLES = 200
# A gestational age: 20+3, 20w3d or 20w. Below 6 weeks, 3+4 is more likely a Gleason score.
_WEEKS_AND_DAYS = re.compile(r"([6-9]|[1-4]\d) ?(?:w|(?:w ?\+?|\+) ?([0-6]) ?d?)")
_MOST_CODES = 10


@dataclass(frozen=True)
class ClinicalFormat:
    """What is known of a case besides its images.

    Args:
        columns: The variables: columns of the source's sheet, or of the second one.
        sheet: A second sheet, with a row for each case or patient. It is looked for in the working
            directory, and then beside the source.
        key: The second sheet's column that names the case or the patient; by default `case`, or
            else `patient`.
        missing: The values that mean "missing", as in [-99], or for each column, as in
            {age: [999]}. An empty cell and NA always do.
        categories: The columns whose numbers are codes. A column of text need not be listed.
        use: What the model diagnoses from.
    """

    columns: list[str] = field(default_factory=list)
    sheet: Sheet | None = None
    key: str | None = None
    missing: list[Value] | dict[str, list[Value]] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    use: Literal["both", "images", "variables"] = "both"

    def __post_init__(self) -> None:
        require(self.use in (BOTH, IMAGES, VARIABLES), "clinical.use is both, images or variables.")
        named = [*self.categories, *(self.missing if isinstance(self.missing, dict) else ())]
        require(
            not isinstance(self.columns, str)
            and all(isinstance(name, str) for name in [*self.columns, *named]),
            "clinical.columns takes a list of names. Put quotes around a name that is a number.",
        )
        require(
            len(self.columns) <= MOST_VARIABLES, f"The limit is {MOST_VARIABLES} clinical.columns."
        )
        require(
            len(set(map(folded, self.columns))) == len(self.columns),
            "clinical.columns names a column twice.",
        )
        strays = [name for name in named if self.columns and not column_named(name, self.columns)]
        require(not strays, f"data.clinical names {some(strays)}, which clinical.columns lacks.")
        require(self.key is None or self.sheet is not None, "clinical.key needs clinical.sheet.")

    def sentinels(self, column: str) -> list[str]:
        if not isinstance(self.missing, dict):
            return list(map(str, self.missing))
        return list(map(str, self.missing.get(column_named(column, self.missing) or "", [])))

    def is_number(self, column: str, cases: Sequence[Case]) -> bool:
        """One number makes it a column of numbers. Any text in such a column is refused later."""
        if column_named(column, self.categories):
            return False
        texts = {_in_weeks(folded(text)) for text in _cells(column, cases).values()}
        # Values such as "12 mm" or dates would otherwise be taken for many categories.
        are_measurements = sum(text[0].isdigit() for text in texts) > _MOST_CODES
        return not texts or are_measurements or any(map(NUMBER.fullmatch, texts))

    def variables(self, cases: Sequence[Case]) -> list[Variable]:
        training = [case for case in cases if case.split == "train"]
        return [
            Variable.of_training(name, self.sentinels(name), self.is_number(name, cases), training)
            for name in self.columns
        ]

    def lists_missing(self, name: str) -> bool:
        """Whether `missing` has a list for this very column."""
        return isinstance(self.missing, dict) and bool(column_named(name, self.missing))

    def for_model(self, variables: Sequence[Variable]) -> "ClinicalFormat":
        """How new cases are read for a trained model. The model's sentinels still apply."""
        if not variables:
            return ClinicalFormat()
        return replace(
            self,
            columns=list({folded(v.name): v.name for v in variables}.values()),
            missing={v.name: [*v.sentinels, *self.sentinels(v.name)] for v in variables},
            categories=[v.name for v in variables if v.categories is not None],
        )


def without_sentinels(cohort: Cohort, clinical: ClinicalFormat) -> Cohort:
    """Remove the values that mean "missing", so that no rule or table counts a -99."""
    if not cohort.cases:
        return cohort
    known = list(cohort.cases[0].metadata)
    absent = [name for name in clinical.columns if not column_named(name, known)]
    require(
        not absent,
        f"{lacking(absent, 'The source')} Its metadata columns are {some(known, 20) or 'none'}.",
    )
    sentinels = {column_named(n, known) or n: clinical.sentinels(n) for n in clinical.columns}

    def cleaned(case: Case) -> Case:
        cells = {n: SEVERAL.join(given_values(case.metadata[n], s)) for n, s in sentinels.items()}
        return replace(case, metadata=case.metadata | cells)

    return replace(cohort, cases=list(map(cleaned, cohort.cases)))


def with_checked_values(cohort: Cohort, clinical: ClinicalFormat) -> Cohort:
    """Write numbers with a decimal point. A case whose value cannot be used is a problem."""
    cases = {case.id: case for case in cohort.cases}
    problems, warnings = list(cohort.problems), list(cohort.warnings)
    incomplete, doubts = set(cohort.incomplete), list(cohort.doubts)
    for name in clinical.columns if cases else ():
        column = column_named(name, cohort.cases[0].metadata) or name
        cells = _cells(name, cohort.cases)
        reasons = {
            case: "which is more than one value. Give the case one"
            for case, text in cells.items()
            if SEVERAL in text
        }
        if not cells:
            warnings.append(f"The clinical variable {name!r} is missing in every case.")
        elif clinical.is_number(name, cohort.cases):
            numbers, unread = _numbers(cells)
            reasons = unread | reasons
            for case, text in numbers.items():
                cases[case] = replace(cases[case], metadata=cases[case].metadata | {column: text})
            # Whoever has listed the variable's missing values has looked at it.
            where = warnings if clinical.lists_missing(name) else doubts
            where += _unlisted_sentinels(name, set(map(float, numbers.values())))
        incomplete.update(reasons)
        problems += [
            f"{cohort.place(case, column)} has {cells[case]!r} as {name!r}, {reason}."
            for case, reason in reasons.items()
        ]
    checked = list(cases.values())
    return replace(
        cohort,
        cases=checked,
        problems=problems,
        doubts=doubts,
        incomplete=incomplete,
        warnings=warnings,
    )


def _cells(name: str, cases: Sequence[Case]) -> dict[str, str]:
    """The variable's text in each case that has any."""
    column = column_named(name, cases[0].metadata) or name
    return {case.id: case.metadata[column] for case in cases if case.metadata.get(column)}


def _numbers(cells: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Two dicts by case: the numbers as plain text, and why each other cell is not a number."""
    texts = pd.Series(cells, dtype=str).map(folded).map(_in_weeks)
    has_decimal_comma = any("," in text and plain_number(text) is not None for text in texts)
    are_grouped = may_be_thousands(texts)
    numbers, reasons = {}, {}
    for case, text in zip(cells, texts, strict=True):
        if has_decimal_comma:
            text = text.replace(",", ".")
        if plain_number(text.replace(",", ".")) is None:
            reasons[case] = (
                "in a column of numbers. Correct it, list it in --data.clinical.missing, or list "
                "the column in --data.clinical.categories"
            )
        elif plain_number(text) is None or (are_grouped and "." in text):
            reasons[case] = "which may be thousands or a fraction. Write thousands with no mark"
        else:
            numbers[case] = text
    return numbers, reasons


def _in_weeks(text: str) -> str:
    age = _WEEKS_AND_DAYS.fullmatch(text)
    return f"{int(age[1]) + int(age[2] or 0) / 7:.2f}" if age else text


def _unlisted_sentinels(name: str, numbers: set[float]) -> list[str]:
    codes = codes_among(numbers)
    others = numbers.difference(codes)
    return [
        f"The clinical variable {name!r} has the value {value:g}, and otherwise lies from "
        f'{min(others):g} to {max(others):g}. If it means "missing", list it in '
        f"--data.clinical.missing. If it is a true value, give that setting as {{{name}: []}}."
        for value in codes
    ]
