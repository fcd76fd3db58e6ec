"""A part of the report that answers one further question."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import Array
from anomexpert.pages.cautions import Caution
from anomexpert.pages.text_table import TextTable


class Curve(NamedTuple):
    """Another ROC curve beside the model's, or a single point."""

    label: str
    false_alarms: Array
    sensitivity: Array
    style: str
    """A matplotlib format, such as `s--`."""


class Yardstick(NamedTuple):
    """What the model is measured against."""

    name: str
    """To follow "better than"."""
    lead: Estimate
    """Above zero if the model is the better."""
    is_trivial: bool = False
    """Whether any useful model should clearly beat it."""


class Section(NamedTuple):
    name: str
    """Its anchor on the page."""
    heading: str
    findings: Sequence[str]
    """Sentences for a results section."""
    tables: dict[str, TextTable]
    """By the names of their files."""
    methods: str
    measures: Sequence[tuple[str, str, Estimate]] = ()
    """Rows of `accuracy.csv`: the condition, the measure and its estimate."""
    curves: Sequence[Curve] = ()
    yardsticks: Sequence[Yardstick] = ()
    cautions: Sequence[Caution] = ()
    """Both are for the report's conclusion."""
    commands: Mapping[str, str] = {}
    """For the page alone, each by the words that lead up to it."""
