"""Recognises the numbers and the words that people type in place of a missing value."""

import re
from collections.abc import Collection, Iterable

from anomexpert.data.identity import folded, likeness

# 99, 999.9, -9, 888, 9998 and the like, as statistics packages and questionnaires use them.
_NUMERIC_CODE = re.compile(r"-?(9{2,}(\.9+)?|9{2,}[78]|8{3,}|7{3,})|-(1|9|77|88|98)")
_ONLY_SIGNS = re.compile(r"[-?._*/ ]+")
# In the form that `likeness` gives them: in lower case, without accents and punctuation.
_WORDS = frozenset(
    likeness(word)
    for word in (
        *("na", "n/a", "nan", "<na>", "null", "nd", "n.d.", "nk", "unk", "tbd", "unknown"),
        *("not known", "not available", "not recorded", "no data", "missing", "pending"),
        *("unlabelled", "unlabeled", "lost to follow-up", "unbekannt", "k.A.", "inconnu"),
        *("desconocido", "desconhecido", "sconosciuto", "onbekend", "неизвестно", "未知", "不明"),
    )
)


def looks_like_a_code(number: float) -> bool:
    return bool(_NUMERIC_CODE.fullmatch(f"{number:.15g}"))


def codes_among(numbers: Iterable[float]) -> list[float]:
    """The values of a column that look like a code, and lie far from all its true values.

    So 99 is a code among the ages of mothers, and a true value among oxygen saturations.
    """
    values = set(numbers)
    suspects = set(filter(looks_like_a_code, values))
    if not (others := values - suspects):
        return []
    low, high = min(others), max(others)
    # A few values say little about the column's range, so it may well reach twice as high.
    reach = max(high - low, abs(high) if len(others) < 10 else 0)

    def is_far(value: float) -> bool:
        # -1 may be the next step below 0 or 1.
        is_impossible = value < 0 <= low and (value < -1 or low > 1)
        return is_impossible or not low - reach <= value <= high + reach

    return sorted(filter(is_far, suspects))


def labels_for_missing(labels: Collection[str]) -> list[str]:
    """The labels that seem to say that a case has none."""
    texts = set(map(folded, labels))

    def means_missing(text: str) -> bool:
        if re.fullmatch(r"-?[0-9]{1,9}", text):
            # 9 after 8 is a class, and so is -1 after -2.
            is_next = str(int(text) - 1) in texts and not looks_like_a_code(int(text) - 1)
            return (text == "9" or looks_like_a_code(int(text))) and not is_next
        if _ONLY_SIGNS.fullmatch(text):
            return not (text == "-" and "+" in texts)
        return likeness(text).removesuffix(" ?") in _WORDS

    return [label for label in labels if means_missing(folded(label))]
