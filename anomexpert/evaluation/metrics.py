"""The paper's five metrics, and how well prototypes match anatomical planes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torchmetrics.functional import classification
from torchmetrics.functional.clustering import normalized_mutual_info_score

METRICS = ("accuracy", "precision", "recall", "f1", "auc")


def classification_metrics(probabilities: NDArray[Any], labels: NDArray[Any]) -> dict[str, float]:
    """Score (cases, classes) probabilities against class indices.

    Accuracy is plain. Precision, recall and F1 are macro averages over the classes that are true or
    predicted at least once, as in scikit-learn. AUC is one-versus-rest, averaged over the classes
    that are true at least once, and NaN if that is only one.
    """
    scores, truth = torch.tensor(probabilities), torch.tensor(labels)
    if not scores.isfinite().all():
        raise ValueError("Probabilities must be finite.")
    predicted, classes = scores.argmax(dim=1), scores.shape[1]
    present = truth.unique().tolist()
    areas = [
        classification.binary_auroc(scores[:, index], truth == index).item()
        for index in (present if len(present) > 1 else [])
    ]
    return {
        "accuracy": (predicted == truth).double().mean().item(),
        "precision": classification.multiclass_precision(predicted, truth, classes, "macro").item(),
        "recall": classification.multiclass_recall(predicted, truth, classes, "macro").item(),
        "f1": classification.multiclass_f1_score(predicted, truth, classes, "macro").item(),
        "auc": float(np.mean(areas)) if areas else float("nan"),
    }


def plane_metrics(
    training: Sequence[tuple[int, str]], scored: Sequence[tuple[int, str]]
) -> dict[str, float]:
    """Score images, each given as (nearest prototype, true plane).

    A prototype is named after the commonest plane among its training images. One that has none
    has no name, and its images count as wrong.
    """
    names = pd.crosstab(*map(pd.Series, zip(*training, strict=True))).idxmax(axis=1)
    prototypes, planes = map(pd.Series, zip(*scored, strict=True))
    codes = [torch.tensor(pd.factorize(column)[0]) for column in (prototypes, planes)]
    return {
        "plane_accuracy": float((prototypes.map(names) == planes).mean()),
        "plane_nmi": normalized_mutual_info_score(codes[0], codes[1], "arithmetic").item(),
        "prototypes_used": prototypes.nunique(),
    }
