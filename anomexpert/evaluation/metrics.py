"""The paper's five metrics, and how well prototypes match anatomical planes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torchmetrics.functional import classification
from torchmetrics.functional.clustering import normalized_mutual_info_score

METRICS = ("accuracy", "precision", "recall", "f1", "auc")
GRADE_METRICS = ("kappa", "mae")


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


def detection_metrics(
    probabilities: NDArray[Any], truth: NDArray[Any], predicted: NDArray[Any]
) -> dict[str, float]:
    """Of one diagnosis, from (cases,) arrays. What the cases leave undefined is NaN."""
    present, called = truth.astype(bool), predicted.astype(bool)
    hits, clear = (present & called).sum(), (~present & ~called).sum()
    with np.errstate(invalid="ignore"):
        scores = {
            "sensitivity": hits / present.sum(),
            "specificity": clear / (~present).sum(),
            "ppv": hits / called.sum(),
            "npv": clear / (~called).sum(),
            "f1": 2 * hits / (present.sum() + called.sum()),
            "auc": np.nan,
        }
    if 0 < present.mean() < 1:
        area = classification.binary_auroc(torch.tensor(probabilities), torch.tensor(present))
        scores["auc"] = area.item()
    return {name: float(value) for name, value in scores.items()}


def name_prototypes(training: Sequence[tuple[int, str]]) -> dict[int, str]:
    """Name each prototype after the commonest plane among its (nearest prototype, plane) images."""
    names: dict[int, str] = {}
    for (prototype, plane), _ in Counter(sorted(training)).most_common():
        names.setdefault(prototype, plane)
    return names


def plane_metrics(names: Mapping[int, str], images: Sequence[tuple[int, str]]) -> dict[str, float]:
    """Score (nearest prototype, true plane) images. Those of a nameless prototype are wrong."""
    prototypes, planes = zip(*images, strict=True)
    nmi = normalized_mutual_info_score(
        torch.tensor(prototypes),
        torch.tensor(np.unique(planes, return_inverse=True)[1]),
        "arithmetic",
    )
    return {
        "plane_accuracy": float(np.mean([names.get(number) == plane for number, plane in images])),
        "plane_nmi": nmi.item(),
        "prototypes_used": len(set(prototypes)),
    }
