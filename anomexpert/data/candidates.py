"""Weighs how strongly some values, one for each case, look like the patient."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from anomexpert.data.id_forms import Form, form_of, is_counter, is_placeholder
from anomexpert.data.identity import patient_likeness

FEWEST_VALUES = 8
"""A column with fewer values is a category, unless they are ids or names with one label each."""
USUAL_CASES, MOST_CASES = 6, 20
"""The cases of an average patient. More than `MOST_CASES` count only if they follow each other."""
_KEPT_LABEL = 0.8
_CLEAR_EVIDENCE = {Form.ID: 1.5, Form.NAME: 2.5, Form.OTHER: 6, Form.WORDS: 6}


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
    def decides_label(self) -> bool:
        """Whether the cases of each value have one label, as with a finding or with frames."""
        return all(self.labels[first] == self.labels[second] != "" for first, second in self.pairs)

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
        """Whether it has the form of patients and behaves like them, or its labels agree well."""
        if self.form is Form.OTHER:
            return self.mean_cases <= USUAL_CASES and self.evidence > 4
        agrees = self.may_agree and len(self.holders) >= 10
        return self._has_plain_ids or (self.form >= Form.NAME and (agrees or self.is_in_runs))

    @cached_property
    def may_be_patient(self) -> bool:
        if not self.pairs or len(self.holders) < 4 or self.form is Form.FRACTION:
            return False
        # A second name for the label has about one value for each class.
        if len(self.holders) < 1.2 * len(set(self.labels)) and self.form is not Form.ID:
            return False
        is_name = self.form is Form.NAME and self.mean_cases <= USUAL_CASES
        if len(self.holders) < FEWEST_VALUES:
            # B-2021 and M-2021 are a class and a year. Patients have a number each.
            numbers = {"".join(filter(str.isdigit, key)) for key in self.holders}
            is_id = self.form is Form.ID and len(numbers) == len(self.holders)
            may_be_code = self.mean_cases > MOST_CASES and not self.is_start  # Of a diagnosis.
            return self.decides_label and (is_name or (is_id and not may_be_code))
        is_small = self.mean_cases <= MOST_CASES or self.is_in_runs
        return is_small and (self.form is Form.ID or is_name or self.may_agree)

    @cached_property
    def looks_like_patient(self) -> bool:
        is_filled = len(self.holders) + len(self.pairs) >= 0.8 * len(self.values)
        if not (is_filled and self.may_be_patient):
            return False
        # A long number does not repeat by chance, even if each lesion has its own label.
        if self._has_plain_ids and all(sum(map(str.isdigit, v)) >= 7 for v in self.holders):
            return self.least_evidence < 0 or self.evidence > self.least_evidence
        if self.evidence <= self.least_evidence:
            return False
        # Where most values differ, the few that repeat cannot give much evidence.
        if self._has_plain_ids:
            return True
        if (self.form is Form.NAME and self.mean_cases < 1.5) or (
            self.form is Form.ID and self.is_in_runs
        ):
            return self.evidence > 0
        # A finding goes with the label too, but some findings are far more common than others.
        is_uneven = len(set(map(len, self.holders.values()))) > 2
        if self.form is Form.WORDS and is_uneven and not (self.is_in_runs and self.decides_label):
            return False
        is_small = self.form is Form.ID or self.mean_cases <= USUAL_CASES or self.is_in_runs
        return is_small and self.evidence > _CLEAR_EVIDENCE[self.form]
