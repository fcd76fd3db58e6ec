"""Reads labels that are numbers."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from anomexpert.data.identity import folded
from anomexpert.data.metadata import NUMBER, may_be_thousands, plain_number
from anomexpert.data.missing_codes import labels_for_missing
from anomexpert.errors import InputError, require

LARGEST = 1e15
# Such as 3 250, 3,250.5 and 3.250,5, in which the separator of thousands can be nothing else.
_CLEARLY_GROUPED = re.compile(
    r"-?[1-9]\d{0,2}(?:(?:(?P<space>[ '])\d{3})+(?:[.,]\d+)?"
    r"|(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+)"
)


def standard_number(label: str, has_thousands: bool = False) -> str:
    """The one spelling of this number: `54,50` becomes `54.5`.

    `has_thousands` says that its column seems to group thousands, as in 950 and 3.250.
    """
    text = folded(label)
    if grouped := _CLEARLY_GROUPED.fullmatch(text):
        text = text.replace(grouped["space"] or grouped["mark"], "")
    number = None if has_thousands and not text.isdecimal() else plain_number(text)
    if number is not None:
        require(abs(number) < LARGEST, f"the label {label!r} is too large. Use a larger unit.")
        return np.format_float_positional(number + 0.0, trim="-")
    if NUMBER.fullmatch(text) and "e" not in text:
        raise InputError(
            f"the label {label!r} may be a decimal number, or have a separator of thousands. "
            "Write decimals as in 3.25, and thousands as in 3250."
        )
    if labels_for_missing([label]):
        raise InputError(f"the label {label!r} is no number. {how_to_leave_out([label])}")
    raise InputError(
        f"the label {label!r} is no number, which data.target.kind regression needs. Give each "
        "case one number, such as 54 or 20.4, without a unit, a range or a sign such as <."
    )


def groups_thousands(labels: Collection[str]) -> bool:
    return may_be_thousands(pd.Series([folded(label) for label in labels], dtype=str))


def how_to_leave_out(labels: Collection[str]) -> str:
    emptied = ", ".join(f"{label!r}: ''" for label in labels)
    return (
        "To leave such cases out, remove them, or for a sheet set "
        f'--data.sheet.rename_labels "{{{emptied}}}" and --data.select.drop_unlabelled true.'
    )
