"""A model beside a human reader, and beside itself on a second exam."""

import numpy as np
from scipy import special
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
    `weights`, so the intervals allow for the luck of the reader's sensitivity too.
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
    threshold = (hits >= weights[called & present].sum(axis=0)).argmax(axis=0)
    without = np.where((hits[-1] > 0) & (alarms[-1] > 0), alarms[-1].astype(float), np.nan)
    ours = 1 - np.take_along_axis(alarms, threshold[None], axis=0)[0] / without
    lead = ours - weights[~called & ~present].sum(axis=0) / without
    return _with_interval(ours), _with_interval(lead)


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
    return _with_interval(((first * second) @ shares - mean**2) / variance)


def _with_interval(values: Array) -> Estimate:
    """The first value is the sample's, and the others are its resamples'."""
    low, high = interval(values[1:])
    return Estimate(float(values[0]), min(low, float(values[0])), max(high, float(values[0])))
