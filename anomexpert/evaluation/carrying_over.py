"""Whether a figure holds at a new site. Each answer needs evidence, so it may be "cannot tell".

`tests` is how many figures decide one verdict together. Their intervals are widened for that.
"""

from collections.abc import Iterable

from scipy import special

from anomexpert.evaluation.accuracy import Estimate, difference_of

HOLDS, UNCLEAR, FAILS = "holds", "cannot tell", "does not hold"
TOLERANCE = 0.05
"""A smaller loss does not matter. A figure holds once a loss of twice this is ruled out."""
ODDS_FACTOR = 2
"""A predicted share holds once the true odds are known to be within this factor of its odds."""


def against_home(found: Estimate, home: Estimate, tests: int = 1) -> str:
    """Both figures are uncertain, so their difference is tested. That takes both intervals."""
    return _judged(difference_of(found, home), TOLERANCE, tests)


def against_aim(found: Estimate, aim: float, tests: int = 1) -> str:
    return _judged(difference_of(found, Estimate(aim, aim, aim)), 0, tests)


def against_prediction(found: Estimate, predicted: float, tests: int = 1) -> str:
    """`found` is the true share of something, and `predicted` its mean probability."""
    wide, rarer_share = _widened(found, tests), min(found.value, 1 - found.value)
    is_close = abs(found.value - predicted) <= TOLERANCE * min(1, 5 * rarer_share)
    if not is_close:
        return UNCLEAR if wide.low <= predicted <= wide.high else FAILS
    odds = predicted / max(1 - predicted, 1e-12)
    low, high = (limit / (1 + limit) for limit in (odds / ODDS_FACTOR, odds * ODDS_FACTOR))
    return HOLDS if low <= found.low and found.high <= high else UNCLEAR


def worst_of(states: Iterable[str]) -> str:
    return max(states, key=(HOLDS, UNCLEAR, FAILS).index)


def _judged(change: Estimate, tolerance: float, tests: int) -> str:
    if change.value < -tolerance:
        return FAILS if _widened(change, tests).high < 0 else UNCLEAR
    return HOLDS if change.low > -2 * TOLERANCE else UNCLEAR


def _widened(found: Estimate, tests: int) -> Estimate:
    """By Bonferroni's correction, so that chance fails some figure in at most 5% of cohorts."""
    factor = max(float(special.ndtri(0.05 / tests) / special.ndtri(0.025)), 1)
    return Estimate(*(found.value + factor * (part - found.value) for part in found))
