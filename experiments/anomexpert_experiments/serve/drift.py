"""Whether the latest exams are less like the training images than they should be."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import binomtest, fisher_exact

LATEST = 30
USUAL_SHARE = 0.05
# It is strict, since the test is repeated after every exam.
LEVEL = 0.001


class Drift(NamedTuple):
    counts: str
    warning: str


def drift_of(unfamiliar: Sequence[bool]) -> Drift:
    """From whether each exam was unfamiliar, the oldest first."""
    earlier, latest = unfamiliar[:-LATEST], unfamiliar[-LATEST:]
    if not latest:
        return Drift("", "")
    counts = f"Unfamiliar exams: {sum(latest)} of the latest {len(latest)}"
    counts += f", and {sum(earlier)} of the {len(earlier)} before them." if earlier else "."
    table = [[sum(part), len(part) - sum(part)] for part in (latest, earlier)]
    if fisher_exact(table, alternative="greater").pvalue < LEVEL:
        warning = "The share of unfamiliar exams has risen. Has a scanner or a preset changed?"
    elif binomtest(sum(latest), len(latest), USUAL_SHARE, "greater").pvalue < LEVEL:
        warning = "Many exams are unfamiliar. The model may not suit this scanner or these exams."
    else:
        warning = ""
    return Drift(counts, warning)
