"""Columns and parts of case ids that may name the patient, and how strongly their values say so."""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from anomexpert.data.cases import Case, split_named
from anomexpert.data.id_forms import Form, form_of, is_counter, is_placeholder
from anomexpert.data.identity import patient_likeness
from anomexpert.data.metadata import SEVERAL

FEWEST_VALUES = 8
"""A column with fewer values is a category."""
USUAL_CASES, MOST_CASES = 6, 20
"""The cases of an average patient. More than `MOST_CASES` count only if they follow each other."""
_KEPT_LABEL = 0.8
_CLEAR_EVIDENCE = {Form.ID: 1.5, Form.NAME: 2.5, Form.OTHER: 6, Form.WORDS: 6}
_GAP, _WORD = r"[-\s_/\\.,;:()#]+", r"[^-\s_/\\.,;:()#]+"
_STEMS = [
    *(("start", re.compile(rf"(.+?)(?:{_GAP}{_WORD}){{{n}}}\)?")) for n in (1, 2, 3, 4)),
    ("start", re.compile(r"(.*?\d)[^\W\d_]+\d*")),  # Such as P001a and P001v2.
    ("start", re.compile(r"(\D+?)[\W_]+\d.*")),  # A name, of any number of words.
    ("start", re.compile(rf"({_WORD}){_GAP}.*")),
    *(("end", re.compile(rf"(?:{_WORD}{_GAP}){{{n}}}(.+)")) for n in (1, 2, 3)),
]


@dataclass(frozen=True)
class Candidate:
    """One value for each case. It is empty where it is unknown."""

    name: str
    """What two cases have if they share a value, such as "the same 'MRN'"."""
    values: Sequence[str]
    labels: Sequence[str]
    is_start: bool = False
    """Whether it is the start of the case id, where a plain number is no measurement."""
    least_evidence: float = -3
    """With less, it does not look like the patient, whatever its form is."""

    def among(self, cases: Sequence[int]) -> "Candidate":
        values, labels = ([cells[case] for case in cases] for cells in (self.values, self.labels))
        return replace(self, values=values, labels=labels)

    @cached_property
    def holders(self) -> dict[str, list[int]]:
        """The positions of the cases that have each value, however it is spelled."""
        given = set(self.values)
        unknown = set(filter(is_placeholder, given))
        if any(map(str.isdecimal, unknown)) and is_counter(given):  # It counts from 0.
            unknown = {text for text in unknown if not text.isdecimal()}
        keys = {text: patient_likeness(text) for text in given - unknown}
        holders = defaultdict(list)
        for position, value in enumerate(self.values):
            if value in keys:
                holders[keys[value]].append(position)
        return holders

    @cached_property
    def form(self) -> Form:
        values = [self.values[cases[0]] for cases in self.holders.values() for _ in cases]
        form = form_of(values) if values else Form.OTHER
        is_number = self.is_start and all(text.isdecimal() and len(text) < 6 for text in values)
        return max(form, Form.NAME) if is_number and self.mean_cases > 1.2 else form

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """Each case with the next one that has its value."""
        return [pair for cases in self.holders.values() for pair in pairwise(cases)]

    @property
    def mean_cases(self) -> float:
        return 1 + len(self.pairs) / max(len(self.holders), 1)

    @cached_property
    def is_in_runs(self) -> bool:
        """Whether the cases of one value mostly follow each other, as a patient's frames do."""
        return sum(second == first + 1 for first, second in self.pairs) > 0.7 * len(self.pairs)

    @cached_property
    def evidence(self) -> float:
        """The log of how much likelier the labels are if the values are patients, than by chance.

        A case is taken to have its patient's last label with the probability `_KEPT_LABEL`, and
        otherwise one at random. So a rare label that recurs counts for more than a common one.
        """
        labels = self.labels
        counts = Counter(filter(None, labels))
        chance = {label: count / counts.total() for label, count in counts.items()}
        if self.form is Form.OTHER:
            # A measurement or a date may go with the label. Then its neighbours do so too.
            values = sorted(self.holders, key=lambda text: (len(text), text))
            near = [labels[self.holders[key][0]] for key in values]
            runs, totals = Counter(a for a, b in pairwise(near) if a == b), Counter(near)
            chance = {n: max(share, runs[n] / (totals[n] + 1)) for n, share in chance.items()}
        # Sheets are often sorted by label, which would make any two neighbours agree.
        order = random.Random(0)
        mixed = (order.sample(cases, len(cases)) for cases in self.holders.values() if cases[1:])
        pairs = [
            pair for cases in mixed for pair in pairwise(filter(None, (labels[c] for c in cases)))
        ]
        return sum(math.log(1 - _KEPT_LABEL + _KEPT_LABEL * (a == b) / chance[b]) for a, b in pairs)

    @property
    def may_agree(self) -> bool:
        """Whether the labels could be those of patients."""
        return self.evidence > -3

    @property
    def holds_ids(self) -> bool:
        """Whether most values differ, and have the form of ids."""
        return self.mean_cases < 2 and self.form is Form.ID

    @cached_property
    def _has_plain_ids(self) -> bool:
        """A count with many repeats is less plain, since operators and days are counted too."""
        is_small = self.form is Form.ID and self.mean_cases <= USUAL_CASES
        return self.holds_ids or (is_small and not is_counter(self.holders))

    @property
    def is_likely(self) -> bool:
        """Whether it has the form of patients, and behaves like them in one more way."""
        agrees = self.may_agree and len(self.holders) >= 10
        return self._has_plain_ids or (self.form >= Form.NAME and (agrees or self.is_in_runs))

    @cached_property
    def may_be_patient(self) -> bool:
        if not self.pairs or len(self.holders) < FEWEST_VALUES or self.form is Form.FRACTION:
            return False
        # A second name for the label has about one value for each class.
        if len(self.holders) < 1.2 * len(set(self.labels)) and self.form is not Form.ID:
            return False
        is_name = self.form is Form.NAME and self.mean_cases <= USUAL_CASES
        is_small = self.mean_cases <= MOST_CASES or self.is_in_runs
        return is_small and (self.form is Form.ID or is_name or self.may_agree)

    @cached_property
    def looks_like_patient(self) -> bool:
        is_filled = len(self.holders) + len(self.pairs) >= 0.8 * len(self.values)
        if not (is_filled and self.may_be_patient) or self.evidence <= self.least_evidence:
            return False
        # Where most values differ, the few that repeat cannot give much evidence.
        if self._has_plain_ids:
            return True
        if (self.form is Form.NAME and self.mean_cases < 1.5) or (
            self.form is Form.ID and self.is_in_runs
        ):
            return self.evidence > 0
        # A finding goes with the label too, but some findings are far more common than others.
        if self.form is Form.WORDS and len(set(map(len, self.holders.values()))) > 2:
            return False
        is_small = self.form is Form.ID or self.mean_cases <= USUAL_CASES or self.is_in_runs
        return is_small and self.evidence > _CLEAR_EVIDENCE[self.form]


def column_candidates(columns: Mapping[str, Sequence[str]], labels: list[str]) -> list[Candidate]:
    """A column that differs within most cases, such as an image's number, names no patient."""
    return [
        Candidate(f"the same {name!r}", values, labels)
        for name, values in columns.items()
        if sum(SEVERAL in value for value in values) < len(values) / 2
    ]


def id_candidates(cases: Sequence[Case], labels: list[str]) -> Iterator[Candidate]:
    """The starts and the ends of the case ids, such as `P001` in `P001_visit1` or `v1-P001`."""
    ids = [case.id for case in cases]
    # The end may be a number that starts again in each class, site or split.
    names_split = any(map(split_named, re.findall(r"[a-zA-Z]+", ids[0])))
    tried: list[list[str]] = []
    for place, pattern in _STEMS:
        values = [found[1] if (found := pattern.fullmatch(text)) else text for text in ids]
        if FEWEST_VALUES <= len(set(values)) < len(values) and values not in tried:
            tried.append(values)
            name = f"the same {place} of the case id"
            if place == "start":
                yield Candidate(name, values, labels, is_start=True)
            else:
                yield Candidate(name, values, labels, least_evidence=math.inf if names_split else 4)
