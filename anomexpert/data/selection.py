"""`data.select`: the rules of inclusion. Every case that they leave out gets a reason."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from anomexpert.data.cases import Case, Cohort, Excluded, metadata_columns, some_cases
from anomexpert.data.identity import canonical, folded
from anomexpert.data.metadata import MISSING, SEVERAL, Value, plain_number
from anomexpert.data.variables import column_named
from anomexpert.errors import InputError, require, some

Rule = Value | list[Value] | dict[str, float]
_ROLES = {"case": "id", "patient": "patient", "label": "label", "split": "split"}


@dataclass(frozen=True)
class CohortRules:
    """Which cases to keep; by default all. The rules apply in this order.

    Args:
        where: For each column, the value to keep, a list of values, or a range with its ends, as
            in {site: [North, East], age: {min: 18, max: 45}}.
        drop_unlabelled: Leave out the cases that have no label.
        min_class_cases: Leave out the cases of a class that has fewer than this.
    """

    where: dict[str, Rule] = field(default_factory=dict)
    drop_unlabelled: bool = False
    min_class_cases: int = 0

    def __post_init__(self) -> None:
        require(self.min_class_cases >= 0, "select.min_class_cases must be 0 or more.")
        for column, rule in self.where.items():
            if isinstance(rule, dict):
                require(
                    rule and rule.keys() <= {"min", "max"} and _ends(rule)[0] <= _ends(rule)[1],
                    f"The range of select.where.{column} takes min, max, or both with min ≤ max.",
                )
            else:
                values = rule if isinstance(rule, list) else [rule]
                require(
                    values and not any(isinstance(v, bool) or v is None for v in values),
                    f"select.where.{column} needs a value. Put quotes around yes, no, true and "
                    "false, to keep them text.",
                )

    @property
    def may_drop_unlabelled(self) -> bool:
        return self.drop_unlabelled or bool(self.where)


def selected(cohort: Cohort, rules: CohortRules, labelled: bool = True) -> Cohort:
    """A case that fails several rules is counted under the first."""
    if rules == CohortRules() or not cohort.cases:
        return cohort
    require(
        not (rules.min_class_cases and any(case.number is not None for case in cohort.cases)),
        "select.min_class_cases has no meaning for a label that is a number. Remove it.",
    )
    reasons: dict[str, str] = {}

    def kept() -> list[Case]:
        return [case for case in cohort.cases if case.id not in reasons]

    for column, rule in rules.where.items():
        cells = _cells(cohort.cases, column)
        _require_known_values(cohort, column, rule, cells)
        for case in kept():
            if reason := _reason(cohort.place(case.id, column), column, cells[case.id], rule):
                reasons[case.id] = reason
    unlabelled = [case for case in kept() if not case.label]
    problems = []
    if rules.drop_unlabelled:
        reasons |= {case.id: "no label" for case in unlabelled}
    elif unlabelled and labelled:
        problems.append(
            f"Cases {some_cases(unlabelled)} have no label. Fill it in, or set "
            "--data.select.drop_unlabelled true."
        )
    # Removing a case for one rare diagnosis can make its other diagnoses rare too.
    while rare := _in_small_classes(kept(), rules.min_class_cases):
        reasons |= rare
    excluded = cohort.excluded + [Excluded(*pair) for pair in reasons.items()]
    if not kept():
        problems.append(f"data.select leaves no case: {in_words(count_reasons(excluded))}.")
    return replace(cohort, cases=kept(), excluded=excluded, problems=cohort.problems + problems)


def count_reasons(excluded: Sequence[Excluded]) -> dict[str, int]:
    return dict(Counter(entry.reason for entry in excluded))


def in_words(counts: dict[str, int]) -> str:
    return "; ".join(f"{count} with {reason}" for reason, count in counts.items())


def _cells(cases: Sequence[Case], column: str) -> dict[str, str]:
    if role := _ROLES.get(folded(column)):
        return {case.id: getattr(case, role) for case in cases}
    names = metadata_columns(cases)
    if found := column_named(column, names):
        return {case.id: case.metadata.get(found, "") for case in cases}
    raise InputError(
        f"select.where names the column {column!r}, which the cases lack. It can use "
        f"{some([*_ROLES, *names], 24)}."
    )


def _wanted(rule: Value | list[Value]) -> set[str]:
    return {canonical(str(value)) for value in (rule if isinstance(rule, list) else [rule])}


def _ends(rule: dict[str, float]) -> tuple[float, float]:
    return rule.get("min", -math.inf), rule.get("max", math.inf)


def _require_known_values(cohort: Cohort, column: str, rule: Rule, cells: dict[str, str]) -> None:
    """A typing mistake in the rule or in the sheet would otherwise exclude cases silently."""
    if isinstance(rule, dict):
        return
    wanted = _wanted(rule)
    found = {canonical(part): case for case, cell in cells.items() for part in cell.split(SEVERAL)}
    for value in sorted(wanted):
        alike = [cell for cell in found if cell not in wanted and _loosely(cell) == _loosely(value)]
        if alike:
            raise InputError(
                f"{cohort.place(found[alike[0]], column)} has {alike[0]!r} as {column!r}, and "
                f"select.where keeps {value!r}. Spell it one way, or list both."
            )
        require(value in found, f"select.where keeps the {column} {value!r}, which no case has.")


def _loosely(value: str) -> str:
    return folded(value).rstrip(".,;")


def _reason(place: str, column: str, cell: str, rule: Rule) -> str:
    """Why the case is left out, or "". It quotes no cell, since it goes into a model card."""
    parts = cell.split(SEVERAL)
    if isinstance(rule, dict):
        low, high = _ends(rule)
        given = [part for part in map(folded, parts) if part not in ("", *MISSING)]
        numbers = [number for number in map(plain_number, given) if number is not None]
        require(
            len(numbers) == len(given),
            f"{place} has {cell!r} as {column!r}, which is not clearly a number, and select.where "
            "has a range for it.",
        )
        verdicts = {low <= number <= high for number in numbers}
        reason = f"{column} outside {low:g} to {high:g}"
    else:
        verdicts = {canonical(part) in _wanted(rule) for part in parts}
        reason = f"another {column}"
    require(
        len(verdicts) < 2,
        f"{place} has rows that differ in the column {column!r}, and select.where would "
        "keep only some. It keeps whole cases: give the case one value, or remove those rows.",
    )
    if verdicts == {True}:
        return ""
    return reason if cell and verdicts else f"no {column}"


def _in_small_classes(cases: Sequence[Case], least: int) -> dict[str, str]:
    counts = Counter(name for case in cases for name in case.classes)
    return {
        case.id: f"the class {name!r}, which has under {least} cases"
        for case in cases
        for name in case.classes
        if name and counts[name] < least
    }
