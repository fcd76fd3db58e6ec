"""Plain words for a reader who is no engineer."""

import re

# Each term, the pattern that finds it in a page's text, and its meaning.
_TERMS = (
    (
        "AUC",
        r"\bAUC\b",
        "The area under the ROC curve: how often a case of a class scores higher than a case that "
        "is not. Chance is 0.50 (50%), and perfect is 1.",
    ),
    (
        "Brier score",
        r"\bBrier\b",
        "The mean squared distance of the probabilities from the truth. Lower is better.",
    ),
    (
        "Calibration",
        r"(?i)\bcalibrat",
        "Of the cases that a calibrated model gives 80%, about 80% are right. The calibration "
        "error is the mean gap between the two. It may not hold for other patients or scanners.",
    ),
    ("Epoch", r"(?i)\bepochs?\b", "One pass of training over all training cases."),
    (
        "F1",
        r"\bF1\b",
        "A score that is high only if a class is both found (recall) and rightly called "
        "(precision): their harmonic mean.",
    ),
    (
        "Holm",
        r"\bHolm\b",
        "A correction of p-values for making several comparisons at once.",
    ),
    (
        "Kappa",
        r"(?i)\bkappa\b",
        "Agreement with the true grades beyond chance: 0 is chance, and 1 is perfect. Quadratic "
        "kappa counts an error of two grades as four errors of one.",
    ),
    (
        "k-means",
        r"\bk-means\b",
        "A plain way to group like images with no labels, shown as a yardstick.",
    ),
    (
        "Logit",
        r"(?i)\blogits?\b",
        "A model's score for a class before it becomes a probability. A lead of 0.7 doubles the "
        "odds, and one of 2.3 multiplies them by ten, before calibration.",
    ),
    (
        "Macro average",
        r"(?i)\bmacro\b",
        "The mean over the classes, in which a rare class counts as much as a common one.",
    ),
    (
        "NMI",
        r"\bNMI\b",
        "Normalised mutual information: how well the model's groups of images match the true "
        "planes, from 0 (unrelated) to 1, or 100% (the same).",
    ),
    ("NPV", r"\bNPV\b", "Of the cases that are not called a class, the share that do not have it."),
    (
        "PPV, precision",
        r"\bPPV\b|\bPrecision\b",
        "Of the cases that are called a class, the share that have it.",
    ),
    (
        "Prototype, P0, P1…",
        r"(?i)\bprototypes?\b",
        "A kind of image that the model has learned to group, often one scan plane. P and a "
        "number is only its label, which differs from run to run.",
    ),
    (
        "ROC curve",
        r"\bROC\b",
        "Sensitivity against the rate of false alarms, for every possible threshold.",
    ),
    (
        "Seed",
        r"(?i)\bseeds?\b",
        "The number that fixes training's random choices. Each seed is one repeat of training.",
    ),
    (
        "Sensitivity, recall",
        r"(?i)\bsensitivity\b|\brecall\b",
        "Of the cases that have a class, the share that are called so.",
    ),
    (
        "Specificity",
        r"(?i)\bspecificity\b",
        "Of the cases that do not have a class, the share that are not called so.",
    ),
    (
        "Temperature",
        r"(?i)\btemperature\b",
        "The number that calibrates the probabilities. Above 1, it makes the model less sure.",
    ),
    (
        "Validation cases",
        r"(?i)\bvalidation\b",
        "Cases that were kept out of training to choose the model and set its thresholds. Test "
        "cases play no part in either.",
    ),
)


def terms_in(html: str) -> dict[str, str]:
    """The terms of art in a page's text, with their meanings."""
    text = re.sub("<[^>]*>", " ", html)
    return {term: meaning for term, pattern, meaning in _TERMS if re.search(pattern, text)}


def counted(count: int, noun: str) -> str:
    """Such as "1 case" and "1,200 cases"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
