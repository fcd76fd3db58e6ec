"""Reads grades, numbers and sets of diagnoses, however a source writes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from anomexpert.data.cases import Case, Cohort
from anomexpert.data.identity import canonical, folded, grouped, usual_spellings
from anomexpert.data.metadata import plain_number
from anomexpert.data.missing_codes import codes_among, labels_for_missing
from anomexpert.data.sources.cells import Row
from anomexpert.data.sources.numbers import groups_thousands, how_to_leave_out, standard_number
from anomexpert.data.sources.sheet_format import SheetFormat
from anomexpert.errors import InputError, require, some
from anomexpert.tasks.target import (
    ABNORMAL,
    MULTILABEL,
    NOVELTY,
    ORDINAL,
    REGRESSION,
    SINGLE,
    TargetFormat,
)

ANOMALY_COLUMN = "anomaly"
"""Under the kind novelty, the metadata that keeps a case's label as the source gave it."""
_FLAG_WORDS = {"yes": "1", "true": "1", "no": "0", "false": "0"}
_LIKELY_SEPARATORS = ";,|+/"


def layout_for(target: TargetFormat, layout: SheetFormat) -> SheetFormat:
    """A case takes the worst grade of its rows."""
    worst_first = target.grades[::-1]
    given = list(map(canonical, layout.label_precedence))
    require(
        target.kind in (SINGLE, NOVELTY) or given in ([], list(map(canonical, worst_first))),
        f"sheet.label_precedence contradicts a target of the kind {target.kind}. Remove it.",
    )
    return replace(layout, label_precedence=worst_first) if target.kind == ORDINAL else layout


def flag_columns(target: TargetFormat, names: Iterable[str]) -> dict[str, str]:
    """For each diagnosis that has a 0/1 column, the sheet's name for that column."""
    spelled = {folded(name): name for name in names}
    return {name: spelled[folded(name)] for name in target.columns if folded(name) in spelled}


def read_labels(
    rows: Sequence[Row], target: TargetFormat, flags: Mapping[str, str], renames: Mapping[str, str]
) -> list[str]:
    """Rewrite each row's label in its standard form. Return a problem for each that is invalid."""
    problems = []
    other_names = {canonical(label): name for label, name in renames.items()}
    has_thousands = target.is_number and groups_thousands([row.get("label", "") for _, row in rows])
    for number, row in rows if target.kind in (MULTILABEL, ORDINAL, REGRESSION) else ():
        label = row.pop("label", "")
        try:
            if target.columns:
                label = _flagged(row, target, flags)
            elif target.kind == MULTILABEL:
                names = [other_names.get(canonical(n), n) for n in target.names_in(label)]
                label = _label_of(list(filter(None, names)), target)
            elif label := label and other_names.get(canonical(label), label):
                label = (
                    standard_number(label, has_thousands)
                    if target.is_number
                    else _grade(label, target)
                )
        except InputError as error:
            problems.append(f"row {number}: {error}")
            continue
        if label:
            row["label"] = label
    return problems


def with_target(cohort: Cohort, target: TargetFormat) -> Cohort:
    """Spell each grade as `target.order` does, or give each case its list of diagnoses."""
    if target.kind == SINGLE:
        return replace(cohort, warnings=cohort.warnings + multi_label_hint(cohort.cases))
    if target.kind == NOVELTY:
        return replace(cohort, cases=[_normal_or_not(case, target) for case in cohort.cases])
    names = {name for case in cohort.cases for name in target.names_in(case.label)}
    spelling = usual_spellings(grouped(names))
    cases, problems = [], []
    for case in cohort.cases:
        try:
            if not case.label:
                cases.append(case)
            elif target.is_number:
                label = standard_number(case.label)
                cases.append(replace(case, label=label, number=float(label)))
            elif target.kind == ORDINAL:
                cases.append(replace(case, label=_grade(case.label, target)))
            else:
                label = _label_of([spelling[name] for name in target.names_in(case.label)], target)
                cases.append(replace(case, label=label, diagnoses=tuple(target.names_in(label))))
        except InputError as error:
            problems.append(f"Case {case.cited}: {error}")
    return replace(cohort, cases=cases, problems=cohort.problems + problems)


def with_doubts_about_labels(cohort: Cohort, target: TargetFormat, layout: SheetFormat) -> Cohort:
    """A code for "missing" would be learned and scored as one more class."""
    if target.is_number:
        return replace(cohort, doubts=cohort.doubts + _doubts_about_numbers(cohort, layout))
    examples: dict[str, Case] = {}
    for case in reversed(cohort.cases) if target.kind in (SINGLE, MULTILABEL, NOVELTY) else ():
        as_given = [case.metadata.get(ANOMALY_COLUMN, "")] if target.kind == NOVELTY else []
        examples |= {name: case for name in as_given or case.classes if name}
    meant = {*layout.rename_labels.values(), *target.columns, target.normal_name}
    codes = [label for label in labels_for_missing(sorted(examples)) if label not in meant]
    # Of only two labels, both must be classes.
    if not codes or len(examples) <= 2:
        return cohort
    doubt = (
        f"{cohort.place(examples[codes[0]].id, 'label')} has the label {codes[0]!r}, which may "
        f"mean that it is missing. {how_to_leave_out(codes)} If "
        "it is a class, give it another name, in the source or in that setting."
    )
    return replace(cohort, doubts=[*cohort.doubts, doubt])


def _doubts_about_numbers(cohort: Cohort, layout: SheetFormat) -> list[str]:
    examples = {case.number: case for case in reversed(cohort.cases) if case.number is not None}
    meant = {plain_number(name) for name in layout.rename_labels.values()}
    coded = [examples[code] for code in codes_among(examples) if code not in meant]
    return [
        f"{cohort.place(case.id, 'label')} has the label {case.label}, which lies far from the "
        f"others and may mean that it is missing. {how_to_leave_out([c.label for c in coded])} If "
        f"it is a true value, rename it to itself: \"{{'{case.label}': '{case.label}'}}\"."
        for case in coded[:1]
    ]


def _normal_or_not(case: Case, target: TargetFormat) -> Case:
    if not case.label:
        return case
    is_normal = folded(case.label) == folded(target.normal_name)
    # A column of the source's with this name stays, since cases may be chosen or split by it.
    metadata = {ANOMALY_COLUMN: case.label} | case.metadata
    return replace(case, label=target.normal_name if is_normal else ABNORMAL, metadata=metadata)


def multi_label_hint(cases: Sequence[Case]) -> list[str]:
    """A hint if a label seems to list several diagnoses, because other labels have its parts."""
    labels = sorted({case.label for case in cases if not case.diagnoses})
    for separator in _LIKELY_SEPARATORS:
        parts = {label: {folded(p) for p in label.split(separator)} for label in labels}
        for label, label_parts in parts.items():
            # Names such as "cyst, left" and "cyst, right" share a part, and HER2+ has an empty one.
            others = [p for name, p in parts.items() if name != label]
            is_shared = any(
                p & label_parts if separator == ";" else p <= label_parts for p in others
            )
            if len(label_parts) > 1 and "" not in label_parts and is_shared:
                setting = "" if separator == ";" else f" --data.target.separator '{separator}'"
                return [
                    f"The label {label!r} looks like several diagnoses, and counts as one class. "
                    f"To diagnose each by itself, set --data.target.kind multilabel{setting}."
                ]
    return []


def _grade(label: str, target: TargetFormat) -> str:
    for grade in target.grades:
        if canonical(grade) == canonical(label):
            return grade
    raise InputError(
        f"the label column has {label!r}, which is not in target.order: {some(target.grades, 20)}."
    )


def _label_of(names: Sequence[str], target: TargetFormat) -> str:
    diagnoses = [name for name in names if not target.is_normal(canonical(name))]
    require(
        len(diagnoses) in (0, len(names)),
        f"the label column has {target.normal_name!r} beside {some(diagnoses)}, but a normal case "
        "has no diagnosis.",
    )
    return target.label_of(diagnoses) if names else ""


def _flagged(row: dict[str, str], target: TargetFormat, flags: Mapping[str, str]) -> str:
    cells = {name: row.pop(flags.get(name, ""), "") for name in target.columns}
    if not any(cells.values()):
        return ""
    numbers = {n: plain_number(_FLAG_WORDS.get(folded(c), folded(c))) for n, c in cells.items()}
    for name, number in numbers.items():
        require(number in (0, 1), f"the column {name!r} has {cells[name]!r}, and not 0 or 1.")
    return target.label_of(name for name, number in numbers.items() if number)
