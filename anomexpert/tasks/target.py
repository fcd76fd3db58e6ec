"""`data.target`: what kind of label a cohort has."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from anomexpert.errors import require, some

SINGLE, MULTILABEL, ORDINAL, NOVELTY = "single", "multilabel", "ordinal", "novelty"
REGRESSION = "regression"
ESTIMATE = "estimate"
"""Under the kind regression, the name of a model's one output."""
DEFAULT_NORMAL = "Normal"
ABNORMAL = "abnormal"
"""Under the kind novelty, the class of every case that is not normal."""


@dataclass(frozen=True)
class TargetFormat:
    """What a case's label says.

    Args:
        kind: One diagnosis a case, any number of them, or a grade. With novelty, a model learns
            from the normal cases alone, and all others count as abnormal. With regression, the
            label is a number.
        separator: Multi-label: what stands between the diagnoses in a cell.
        normal: The class without an anomaly. Multi-label: the label of a case that has no
            diagnosis, by default Normal.
        order: Ordinal: the grades, from the best to the worst.
        columns: Multi-label: one 0/1 column for each diagnosis, in place of the label column.
    """

    kind: Literal["single", "multilabel", "ordinal", "novelty", "regression"] = "single"
    separator: str = ";"
    normal: str | int | float | None = None
    order: list[str | int | float] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        kinds = (SINGLE, MULTILABEL, ORDINAL, NOVELTY, REGRESSION)
        require(self.kind in kinds, f"target.kind is one of {some(kinds)}.")
        bare = [name for name in [*self.order, self.normal] if isinstance(name, bool)]
        require(not bare, "Put quotes around yes, no, true and false in data.target.")
        require(self.separator.strip(), "target.separator must be a visible character, such as ;.")
        require(
            self.kind == MULTILABEL or (not self.columns and self.separator == ";"),
            "target.columns and target.separator need target.kind multilabel.",
        )
        unfit = [name for name in self.columns if self.separator in name or self.is_normal(name)]
        require(
            not unfit,
            f"target.columns has {some(unfit)}. List the diagnoses alone, each without "
            f"{self.separator!r} in its name: a case is normal if all are 0.",
        )
        require(
            self.kind != NOVELTY or not self.is_normal(ABNORMAL),
            f"target.normal names the normal class, and cannot be {ABNORMAL!r}.",
        )
        require(
            not (self.is_number and self.normal is not None),
            "target.normal has no meaning for a label that is a number. Remove it.",
        )
        if self.kind != ORDINAL:
            require(not self.order, "target.order needs target.kind ordinal.")
            return
        require(
            len(set(self.grades)) == len(self.grades) > 1,
            "target.order must list two or more different grades, from the best to the worst.",
        )
        require(
            self.normal is None or self.normal_name in self.grades,
            f"target.normal is {self.normal!r}, which target.order lacks.",
        )

    @property
    def is_number(self) -> bool:
        return self.kind == REGRESSION

    @property
    def grades(self) -> list[str]:
        return [_as_text(grade) for grade in self.order]

    @property
    def normal_name(self) -> str:
        return DEFAULT_NORMAL if self.normal is None else _as_text(self.normal)

    def is_normal(self, name: str) -> bool:
        return name.casefold() == self.normal_name.casefold()

    def names_in(self, label: str) -> list[str]:
        """The parts of a multi-label cell, each once."""
        return sorted({name.strip() for name in label.split(self.separator)} - {""})

    def classes_among(self, names: Iterable[str]) -> list[str]:
        """The classes of a model whose cases have these names in their labels."""
        if self.kind == NOVELTY:
            return [ABNORMAL, self.normal_name]
        if self.is_number:
            return [ESTIMATE]
        without_a_logit = {self.normal_name} if self.kind == MULTILABEL else set()
        return self.grades or sorted(set(names) - without_a_logit)

    def label_of(self, diagnoses: Iterable[str]) -> str:
        """The label of a case with these diagnoses. Each set has one spelling."""
        between = f"{self.separator} " if self.separator in (";", ",") else self.separator
        return between.join(sorted(set(diagnoses))) or self.normal_name


def _as_text(value: str | int | float) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
