"""One identity, one value, however a sheet or a file system spells it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from anomexpert.data.cases import Cohort
from anomexpert.errors import some

# Variation selectors and fillers draw nothing, although Unicode files them as marks and letters.
_BLANK_MARKS = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0]")
# What a word processor makes of a typed hyphen or apostrophe.
_TYPED = str.maketrans("‐‒–—−‘’", "-----''")
# Not with exactly three zeros, since 1,000 and 1.000 can be a thousand.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,](?:00?|0{4,})")
_DECIMAL = re.compile(r"(-?)([0-9]*)[.,]([0-9]+)")
# A word, a number without its leading zeros, or a sign such as that of -1, HER2+ or <5.
_TOKEN = re.compile(r"[^\W\d_]+|[1-9]\d*|0(?!\d)|^-|[-?]$|[+<>≤≥]")


def visible(text: str) -> str:
    """The text as it looks: composed, with plain spaces and without invisible characters."""
    if text.isascii() and text.isprintable():
        return text.strip()
    drawn = "".join(
        " " if character.isspace() else character
        for character in _BLANK_MARKS.sub("", text)
        if character.isspace() or unicodedata.category(character) not in ("Cc", "Cf")
    )
    return unicodedata.normalize("NFC", drawn).strip()


def canonical(text: str) -> str:
    """The key under which two spellings are one identity. `1.0` is `1`, but `007` is not `7`."""
    plain = " ".join(unicodedata.normalize("NFKC", visible(text)).translate(_TYPED).split())
    whole = _WHOLE_NUMBER.fullmatch(plain)
    return whole[1] if whole else plain


def folded(text: str) -> str:
    """The key of a name whose letter case says nothing, such as a column's."""
    return canonical(text).casefold()


def likeness(text: str) -> str:
    """The key under which two values may be one identity. Only their author can tell."""
    plain = without_accents(folded(text))
    if number := _DECIMAL.fullmatch(plain):
        sign, whole, fraction = number.groups()
        return f"{sign}{whole.lstrip('0') or 0}.{fraction.rstrip('0')}".removesuffix(".")
    return " ".join(_TOKEN.findall(plain)).replace("- ", "-") or plain


def patient_likeness(text: str) -> str:
    """As `likeness`, but the parts of a name may come in any order.

    A name keeps its vowel signs in scripts such as Devanagari and Thai.
    """
    plain = without_accents(folded(text))
    has_signs = not plain.isascii() and any(unicodedata.category(c)[0] == "M" for c in plain)
    key = plain if has_signs else likeness(text)
    return key if any(map(str.isdigit, key)) else " ".join(sorted(key.split()))


def without_accents(text: str) -> str:
    if text.isascii():
        return text
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))


def grouped(texts: Iterable[str], key: Callable[[str], str] = canonical) -> list[list[str]]:
    """The distinct texts by identity, each with its plainest spelling first."""
    groups = defaultdict(list)
    for text in sorted(set(texts), key=lambda text: (len(visible(text)), visible(text), text)):
        groups[key(text)].append(text)
    return list(groups.values())


def usual_spellings(groups: Iterable[list[str]]) -> dict[str, str]:
    """For each spelling, the one that stands for its group."""
    return {text: visible(group[0]) for group in groups for text in group}


def with_one_spelling(cohort: Cohort) -> Cohort:
    """The cohort with one name for each class and for each patient, whatever its source."""
    labels = grouped(case.label for case in cohort.cases)
    patients = [ways for ways in grouped(case.patient for case in cohort.cases) if len(ways) > 1]
    label_of, patient_of = usual_spellings(labels), usual_spellings(patients)
    cases = [
        replace(
            case, label=label_of[case.label], patient=patient_of.get(case.patient, case.patient)
        )
        for case in cohort.cases
    ]
    warnings = [
        f"Read as one {kind}, although spelled in several ways: {some(merged)}."
        for kind, groups in (("label", labels), ("patient", patients))
        if (merged := [visible(group[0]) for group in groups if len(group) > 1])
    ]
    return replace(cohort, cases=cases, warnings=cohort.warnings + warnings)
