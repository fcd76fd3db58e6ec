"""What the values of a column look like. No header is read, so every language is treated alike."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum

import numpy as np
from scipy.stats import poisson

_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
DATE = re.compile(
    rf"(?<!\d)((19|20)\d\d({_DAY}|\D\d\d?\D\d\d?)|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d"
    r"|\d\d?[ -][^\W\d]{3,9}[ -](19|20)?\d\d|\d\d[A-Za-z]{3}(19|20)\d\d)(?!\d)"
)
# Such as 3.5, <0.1, 12 mm, 20+3, 20w3d and 120/80. A longer whole number is more often an id.
MEASUREMENT = re.compile(
    r"(?!\d{4}/|0\d)[<>≤≥~+-]? ?(0|[1-9]\d{0,3}|\d*[.,]\d*[1-9]\d*|\d{1,4}[.,]0+)([eE][-+]?\d+)?"
    r"( ?(\+|/|x|w[a-z]*) ?\+?\d{1,3})? ?[a-zA-Zµ%°/²]{0,6}"
)
# Such as 3.5, 12.5 mm, 10:45, and the diagnosis codes Q21.0 and 8500/3, but not the id 01.003.
_FRACTION = re.compile(r"\D*(?!0\d+\.\d{3})\d+[.,:]\d+\D*|\D*[89]\d{3}/\d")
# Such as P012, H700027, 0100/19 and 9f3c27ab.
_ID = re.compile(r"\S*(\d{4}|(?<!\d)0\d\d)\S*|[\d ]{9,}|(?=.*\d)[-\da-fA-F]{8,}")
# Such as 2023-01, 230105 and 05012023. Only a whole column of them shows that they are dates.
_SHORT_DATE = re.compile(rf"(19|20)\d\d\D?(0[1-9]|1[0-2])|[12]\d{_DAY}|[0-3]?\d[0-3]\d(19|20)\d\d")
_PLACEHOLDER = re.compile(
    r"\W*(anon[a-z]*|unknown|none|null|nan|n/?a|no ?id|removed|patient|x+|0+)?\W*", re.IGNORECASE
)
_DIGITS = re.compile(r"[0-9]{1,18}")
_PADDED = re.compile(r"\D*0\d+")
_NUMBERED = re.compile(r"\D*(\d{1,18})\D*")


class Form(IntEnum):
    """A higher form is more likely to name a patient."""

    FRACTION = 0
    WORDS = 1
    """Text that is no name, such as a finding."""
    OTHER = 2
    """Whole measurements, dates and short codes, which patients share by chance."""
    NAME = 3
    ID = 4


def is_placeholder(patient_id: str) -> bool:
    """Whether the id is blank, or is what an anonymiser writes for everybody."""
    return bool(_PLACEHOLDER.fullmatch(patient_id))


def form_of(values: Sequence[str]) -> Form:
    """The form of most of these values. None of them is empty, and they may repeat."""
    distinct = list(dict.fromkeys(values))
    sample = distinct[:: len(distinct) // 500 + 1]

    def are_most(test: Callable[[str], object], share: float = 0.5) -> bool:
        return sum(bool(test(text)) for text in sample) > share * len(sample)

    if are_most(DATE.match, 0.9) or are_most(_SHORT_DATE.fullmatch, 0.9):
        return Form.OTHER
    # US_20230105 is a date too, whereas initials and a date of birth are an id.
    if are_most(DATE.search, 0.9) and len({DATE.sub("", text) for text in sample}) < 8:
        return Form.OTHER
    if are_most(_FRACTION.fullmatch):
        return Form.FRACTION
    # A short count may be a grade or a gravidity, but these are not written as P01 is.
    if (len(distinct) >= 10 or are_most(_PADDED.fullmatch)) and is_counter(distinct):
        return Form.ID
    if are_most(_DIGITS.fullmatch, 0.9):
        numbers = [int(text) for text in filter(_DIGITS.fullmatch, distinct)]
        return Form.ID if _are_serial(numbers, len(values) - len(distinct)) else Form.OTHER
    if are_most(MEASUREMENT.fullmatch):
        return Form.OTHER
    if are_most(_ID.fullmatch):
        return Form.ID
    if are_most(_is_name):
        return Form.NAME
    return Form.OTHER if are_most(_DIGITS.search) else Form.WORDS


def _is_name(text: str) -> bool:
    """Such as Maria Lopez, LOPEZ^M, Ana de la Cruz and 王芳, but not Cyst or ductal carcinoma."""
    words = re.split(r"[\s,^_]+", text)
    has_capitals = not (words[0][:1].islower() or words[-1][:1].islower())
    is_one_word = len(words) == 1 and text != text.upper()
    return has_capitals and not is_one_word and len(words) <= 5 and not _DIGITS.search(text)


def is_one_word(text: str) -> bool:
    """Such as a first name or a surname, in any script."""
    return len(text.split()) == 1 and not _DIGITS.search(text)


def is_counter(values: Collection[str]) -> bool:
    """Whether they count from the start with few gaps, as 1, 2, 3 and P1001, P1002 do."""
    distinct = set(values)
    numbers = {int(parts[1]) for parts in map(_NUMBERED.fullmatch, distinct) if parts}
    first = min(numbers, default=0)
    start = 10 ** (len(str(first)) - 1) if first >= 100 else 0
    low = sum(number - start <= 1.25 * len(distinct) + 1 for number in numbers)
    return low >= max(3, 0.9 * len(distinct))


def is_run(values: Collection[str]) -> bool:
    """Whether they are plain numbers that follow each other, as accession numbers may."""
    numbers = set(map(int, filter(_DIGITS.fullmatch, values)))
    return len(numbers) >= 3 and max(numbers) - min(numbers) < 2 * len(numbers)


def _are_serial(numbers: list[int], repeats: int) -> bool:
    """Whether these distinct whole numbers were given out, as opposed to measured or counted.

    Either they follow each other far from zero, or they lie too far apart to repeat by chance.
    """
    low, high = map(float, np.quantile(numbers, [0.25, 0.75]))
    if low >= max(2100 if len(numbers) >= 10 else 1e5, 50 * (high - low)):
        return True
    # Measurements are often rounded, which leaves fewer values to choose from.
    possible = 2 * (high - low) / (math.gcd(*numbers) or 1) + 1
    by_chance = math.comb(len(numbers), 2) / possible
    if not repeats:
        return by_chance < 0.01 and low >= 1e5
    is_sparse = len(numbers) < possible / 50
    return is_sparse and bool(poisson.sf(repeats - 1, 2 * by_chance) < 1e-3)
