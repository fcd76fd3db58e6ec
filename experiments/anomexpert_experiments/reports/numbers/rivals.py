"""What a model's estimates are compared with: a constant guess, readers and another run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from anomexpert.data.identity import folded
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.missing_codes import codes_among, labels_for_missing
from anomexpert.data.sources.numbers import groups_thousands, standard_number
from anomexpert.data.variables import column_named
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.bootstrap import Array
from anomexpert.inference.prediction_files import metadata_column

GUESS = "Guessing the median"


class Rival(NamedTuple):
    name: str
    estimates: Array
    """One for each scored case, and NaN where it has none."""


def median_guess(labels: Array) -> Rival:
    """No constant has a smaller mean absolute error on these labels."""
    return Rival(GUESS, np.full(len(labels), np.median(labels)))


def readers_in(columns: Sequence[str], metadata: pd.DataFrame) -> list[Rival]:
    """`metadata` has the source's other columns, named as in a table of predictions."""
    readers = []
    for column in columns:
        name = column_named(metadata_column(column), metadata.columns)
        require(
            name,
            f"--reader is {column!r}, and the source has no such column that a report may show. "
            f"Its other columns are {some(metadata, 20) or 'none'}.",
        )
        cells = metadata[name].fillna("").tolist()
        readers.append(Rival(f"Reader {column}", _measurements(column, cells)))
    return readers


def _measurements(column: str, cells: Sequence[str]) -> Array:
    """Several measurements of one case are averaged."""
    each = [[folded(part) for part in cell.split(SEVERAL)] for cell in cells]
    texts = {text for parts in each for text in parts if text}
    texts -= {text for text in labels_for_missing(texts) if not any(map(str.isdigit, text))}
    require(texts, f"The reader's column {column!r} is empty.")
    advice = "Leave a cell empty if the case was not read."
    value_of, has_thousands = {}, groups_thousands(texts)
    for text in sorted(texts):
        try:
            value_of[text] = float(standard_number(text, has_thousands))
        except InputError as error:
            raise InputError(
                f"The reader's column {column!r} holds {text!r}, which is not clearly a number. "
                f"Give the reader's estimates in the label's unit, such as 54 or 20.4. {advice}"
            ) from error
    if codes := codes_among(value_of.values()):
        raise InputError(
            f"The reader's column {column!r} holds {codes[0]:g}, far from the others. {advice}"
        )
    known = ([value_of[text] for text in parts if text in value_of] for parts in each)
    return np.array([np.mean(values) if values else np.nan for values in known])
