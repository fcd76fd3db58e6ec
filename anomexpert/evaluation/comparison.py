"""A model beside a human reader, and beside itself on a second exam."""

import numpy as np
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import Array, interval

FOLDS = 5
_LEAST_PROBABILITY = 1e-7


def specificity_at_same_sensitivity(
    scores: Array, called: Array, present: Array, weights: Array
) -> tuple[Estimate, Estimate]:
    """The specificity of `scores` where they find as many cases as `called`, and its lead.

    The threshold is the highest that does. It is chosen anew in each of the (cases, resamples)
    `weights`, so the intervals allow for the luck of the reader's sensitivity too. Resamples lack
    what happened not to occur. So, as in an exact binomial interval, each end adds a case with and
    a case without that go its way.
    """
    order = np.argsort(-scores, kind="stable")
    weights = np.c_[np.ones(len(scores), np.float32), weights][order]  # First, the sample itself.
    scores, called, present = scores[order], called[order], present[order]
    is_last_of_tie = np.r_[scores[1:] != scores[:-1], True]
    # Row 0 is the threshold that flags nobody.
    hits, alarms = (
        np.pad((weights * group[:, None]).cumsum(axis=0)[is_last_of_tie], ((1, 0), (0, 0)))
        for group in (present, ~present)
    )
    their_hits, their_alarms = (weights[called & g].sum(axis=0) for g in (present, ~present))
    without = np.where((hits[-1] > 0) & (alarms[-1] > 0), alarms[-1].astype(float), np.nan)

    # How often each resample draws an added case: once, on average.
    drawn = np.r_[0, stats.expon.ppf((np.arange(1, len(without)) - 0.5) / (len(without) - 1))]

    def with_added_cases(luck: int) -> Array:
        """The specificity and its lead. At -1 only the reader gets them right, at 1 the model."""
        threshold = np.minimum((hits < their_hits - luck * drawn).sum(axis=0), len(hits) - 1)
        ours = np.take_along_axis(alarms, threshold[None], axis=0)[0] + drawn * (luck < 0)
        theirs, total = their_alarms + drawn * (luck > 0), without + drawn
        return np.stack([1 - ours / total, (theirs - ours) / total])

    specificity, lead = (
        Estimate(float(worse[0]), interval(worse[1:])[0], interval(better[1:])[1])
        for worse, better in zip(with_added_cases(-1), with_added_cases(1), strict=True)
    )
    return specificity, lead


def combined_out_of_fold(
    probabilities: Array, readings: Array, present: Array, patients: Array
) -> Array:
    """Each case's logit from a regression on both, which was fitted on other patients."""
    inputs = np.c_[
        special.logit(probabilities.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)), readings
    ]
    return np.asarray(
        cross_val_predict(
            make_pipeline(StandardScaler(), LogisticRegression()),
            inputs,
            present,
            groups=patients,
            cv=StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0),
            method="decision_function",
        )
    )


def intraclass_correlation(first: Array, second: Array, weights: Array) -> Estimate:
    """Fisher's, of pairs that have no order. For yes-or-no answers it is Fleiss's kappa."""
    first, second = first.astype(float), second.astype(float)
    weights = np.c_[np.ones(len(first)), weights]
    shares = weights / weights.sum(axis=0)
    mean = (first + second) / 2 @ shares
    variance = (first**2 + second**2) / 2 @ shares - mean**2
    variance[variance < 1e-12] = np.nan
    value, *resampled = ((first * second) @ shares - mean**2) / variance
    return Estimate(float(value), *interval(np.array(resampled)))
