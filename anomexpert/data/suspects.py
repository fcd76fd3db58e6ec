"""Lists the places where a source may give the patient: columns, case ids and paths of files."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, pairwise, zip_longest
from pathlib import Path

from anomexpert.data.candidates import FEWEST_VALUES, USUAL_CASES, Candidate
from anomexpert.data.cases import Case, split_named
from anomexpert.data.id_forms import is_counter, is_one_word
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.names import path_in

_GAP, _WORD = r"[-\s_/\\.,;:()#]+", r"[^-\s_/\\.,;:()#]+"
_PARTS = [
    *(("start", re.compile(rf"(.+?)(?:{_GAP}{_WORD}){{{n}}}\)?")) for n in (1, 2, 3, 4)),
    ("start", re.compile(r"(.*?\d)[^\W\d_]+\d*")),  # Such as P001a and P001v2.
    ("start", re.compile(r"(\D+?)[\W_]+\d.*")),  # A name, of any number of words.
    ("start", re.compile(rf"({_WORD}){_GAP}.*")),
    # With two characters, a middle part is usually the month or the day of a date.
    ("middle", re.compile(rf"{_WORD}{_GAP}([^\W_]{{3,}}){_GAP}.*")),
    ("middle", re.compile(rf".*{_GAP}([^\W_]{{3,}}){_GAP}{_WORD}")),
    *(("end", re.compile(rf"(?:{_WORD}{_GAP}){{{n}}}(.+)")) for n in (1, 2, 3)),
]
_STRONG_EVIDENCE = 4
"""Needed wherever a number may start again in each class or site."""


def column_candidates(columns: Mapping[str, Sequence[str]], labels: list[str]) -> list[Candidate]:
    """A column that differs within most cases, such as an image's number, names no patient."""
    return [
        Candidate(f"the same {name!r}", values, labels)
        for name, values in columns.items()
        if sum(SEVERAL in value for value in values) < len(values) / 2
    ]


def full_names(columns: Sequence[Candidate]) -> Iterator[Candidate]:
    """Two columns side by side may be a first name and a surname, which say little alone."""
    for one, other in pairwise(columns):
        if _may_be_half_a_name(one) and _may_be_half_a_name(other):
            names = list(map(" ".join, zip(one.values, other.values, strict=True)))
            yield Candidate(f"{one.name} and {other.name}", names, one.labels)


def _may_be_half_a_name(column: Candidate) -> bool:
    words = sum(map(is_one_word, column.holders))
    is_finding = column.decides_label and column.mean_cases > USUAL_CASES
    return words >= max(FEWEST_VALUES, len(column.holders) / 2) and not is_finding


def id_candidates(cases: Sequence[Case], labels: list[str]) -> Iterator[Candidate]:
    """The parts of the case ids, such as `P001` in `P001_visit1` or `v1-P001`."""
    ids = [case.id for case in cases]
    is_held_out = list(map(_names_held_out_split, ids))
    for place, values in _parts(ids):
        name = f"the same {place} of the case id"
        if place == "start":
            yield Candidate(name, values, labels, is_start=True)
        else:
            yield Candidate(name, values, labels, least_evidence=_needed(values, is_held_out))


def path_candidates(cases: Sequence[Case], labels: list[str]) -> Iterator[Candidate]:
    """Each folder above a case's first file, and the parts of that file's name."""
    paths = [path_in(case, case.images[0].file) if case.images else "" for case in cases]
    files, is_held_out = list(map(Path, paths)), list(map(_names_held_out_split, paths))
    levels = zip_longest(*(file.parts[:-1] for file in files), fillvalue="")
    found = [("folder name", list(level)) for level in levels]
    # The end of a file's name is nearly always the number of the image.
    parts = _parts([file.stem for file in files])
    found += [(f"{place} of the file name", values) for place, values in parts if place != "end"]
    for name, values in found:
        needed = _needed(values, is_held_out)
        candidate = Candidate(f"the same {name}", values, labels, least_evidence=needed)
        # Archives have a folder for each month and day, as in 2023/01/05.
        if candidate.may_agree or max(map(len, values)) > 2:
            yield candidate


def start_candidates(column: Candidate) -> Iterator[Candidate]:
    """An accession number may be the patient's number, followed by that of the visit."""
    for place, values in _parts(column.values):
        if place == "start":
            name = f"{column.name} but for its end"
            yield Candidate(name, values, column.labels, least_evidence=_STRONG_EVIDENCE)


def _parts(texts: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each way to cut the texts that makes some of them equal, with the place of the kept part."""
    tried, count = [], len(set(texts))
    for place, pattern in _PARTS:
        values = [found[1] if (found := pattern.fullmatch(text)) else text for text in texts]
        if len(set(values)) < count and values not in tried:
            tried.append(values)
            yield place, values


def _needed(values: Sequence[str], is_held_out: Sequence[bool]) -> float:
    """No evidence is enough for numbers that start again in each split."""
    held_out = list(compress(values, is_held_out))
    starts_again = len(held_out) < len(values) and is_counter(held_out)
    return math.inf if starts_again else _STRONG_EVIDENCE


def _names_held_out_split(text: str) -> bool:
    return any(split_named(word) in ("val", "test") for word in re.findall(r"[a-zA-Z]+", text))
