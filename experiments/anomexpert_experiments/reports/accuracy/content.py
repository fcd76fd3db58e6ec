"""What a report shows, whatever the kind of label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports.accuracy.conclusion import Conclusion
from anomexpert_experiments.reports.accuracy.figures import Chart
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.words import Methods


@dataclass(frozen=True, kw_only=True)
class Content:
    template: str
    conclusion: Conclusion
    results: list[str]
    """The sentences that begin a manuscript's results, before the findings of the sections."""
    methods: Methods
    sections: Sequence[Section]
    tables: dict[str, TextTable]
    draw: Callable[[], dict[str, Chart]]
    """Makes the figures. They and the tables go by the names of their files."""
    main_chart: str
    """The one that stands beside the conclusion, if these cases allow it."""
    measures: pd.DataFrame
    """The figures, unrounded."""
    subgroups_note: str
