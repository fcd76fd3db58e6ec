"""Groups of cases by their label, for what needs classes although the label may be a number."""

from collections.abc import Sequence

import numpy as np

from anomexpert.data.cases import Case


def classes_or_bands(cases: Sequence[Case], bands: int) -> list[tuple[str, ...]]:
    """Each case's classes. Numbers are put into this many bands, each with about as many cases."""
    numbers = np.sort([case.number for case in cases if case.number is not None])
    if not len(numbers):
        return [case.classes for case in cases]
    tops = np.unique(np.quantile(numbers, np.arange(1, bands + 1) / bands, method="lower"))
    bottoms = numbers[np.r_[0, numbers.searchsorted(tops[:-1], side="right")]]
    names = [f"{low:.15g} to {high:.15g}" for low, high in zip(bottoms, tops, strict=True)]
    return [
        case.classes if case.number is None else (names[tops.searchsorted(case.number)],)
        for case in cases
    ]
