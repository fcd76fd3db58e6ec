"""Plain words for a reader who is not an engineer."""

import re
from collections.abc import Sequence

import pandas as pd

_MEANINGS = {
    "AUC": "The area under the ROC curve: how often a case that has what is sought scores higher "
    "than one that does not. Chance is 0.50 (50%), and perfect is 1.",
    "Bag size": "The number of images in a case.",
    "Bland–Altman plot": "Each case's error against the mean of its estimate and its label. About "
    "95% of the errors lie between the limits of agreement. Their mean is the bias.",
    "Brier score": "The mean squared error of the probabilities. Lower is better.",
    "Calibration": "Of the cases that a calibrated model gives 80%, about 80% are right. The "
    "calibration error is the mean gap between the two.",
    "Epoch": "One pass of training over all training cases.",
    "F1": "The harmonic mean of recall and precision. It is high only if the model finds a "
    "class's cases, and is right when it predicts that class.",
    "Holm": "A correction of p-values for making several comparisons at once.",
    "ICC": "The intraclass correlation: how alike two measurements of one patient are, from 0 (no "
    "more than those of two patients) to 1 (equal).",
    "Kappa": "Agreement beyond chance: 0 is chance, and 1 is perfect. "
    "Quadratic kappa counts an error of two grades as four errors of one.",
    "k-means": "A simple way to group similar images without labels. It is shown for comparison.",
    "Logit": "A model's score for a class before it becomes a probability. A lead of 0.7 doubles "
    "the odds, and one of 2.3 multiplies them by ten, before calibration.",
    "Macro average": "The mean over the classes. A rare class counts as much as a common one.",
    "NMI": "Normalised mutual information: how well the model's groups of images match the true "
    "planes, from 0 (unrelated) to 1, or 100% (the same).",
    "NPV": "Of the cases for which a class is not predicted, the share that do not have it.",
    "Out of fold": "The patients are divided into folds. Each fold is scored by a model that was "
    "trained on the other folds, so every case is a test case once.",
    "PPV, precision": "Of the cases for which a class is predicted, the share that have it.",
    "Prediction interval": "A range around one case's estimate that should hold its true value. "
    "The coverage is the share of the cases for which it does.",
    "Prototype, P0, P1…": "A kind of image that the model has learned to group, often one scan "
    "plane. A name such as P0 is only a label, and differs from run to run.",
    "ROC curve": "Sensitivity against the rate of false alarms, for every possible threshold.",
    "Seed": "The number that fixes the random choices in training. Each seed is one repeat.",
    "Sensitivity, recall": "Of the cases that have a class, the share for which it is predicted.",
    "Specificity": "Of the cases without a class, the share for which it is not predicted.",
    "Temperature": "The number that calibrates the probabilities. Above 1, it makes the model "
    "less sure.",
    "Validation cases": "Cases that were kept out of training to find out how sure the model may "
    "be. Some recipes also choose the epoch by them. Test cases play no part in this.",
}
# The terms for which their first word is no sure sign.
_PATTERNS = {
    "Bag size": r"(?i)\bbag size",
    "Calibration": r"(?i)\bcalibrat",
    "Out of fold": r"(?i)\bout.of.fold",
    "Prediction interval": r"(?i)\bprediction interval",
    "PPV, precision": r"\bPPV\b|\bPrecision\b",
    "Sensitivity, recall": r"(?i)\bsensitivity\b|\brecall\b",
}


def terms_in(html: str) -> dict[str, str]:
    """The technical terms in a page's text, with their meanings."""
    text = re.sub("<[^>]*>", " ", html)
    return {term: meaning for term, meaning in _MEANINGS.items() if re.search(_pattern(term), text)}


def _pattern(term: str) -> str:
    """The term's first word: an abbreviation as it is, and any other in any case or the plural."""
    word = re.split("[ ,]", term)[0]
    return _PATTERNS.get(term, rf"\b{word}\b" if word.isupper() else rf"(?i)\b{word}s?\b")


def counted(count: int, noun: str) -> str:
    """Such as "1 case" and "1,200 cases"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], last: str = "and") -> str:
    """Such as "a, b and c"."""
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def percent(fraction: float, sign: str = "") -> str:
    """Without the % itself. With `sign="+"`, a positive number shows its sign too."""
    return "–" if pd.isna(fraction) else f"{100 * fraction:{sign}.1f}".replace("-", "−")


def decimal(value: float, sign: str = "") -> str:
    return "–" if pd.isna(value) else f"{value:{sign}.3f}".replace("-", "−")
