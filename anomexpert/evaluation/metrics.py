"""The names of the metrics, and how well prototypes match anatomical planes."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torchmetrics.functional.clustering import normalized_mutual_info_score

METRICS = ("accuracy", "precision", "recall", "f1", "auc")
GRADE_METRICS = ("kappa", "mae")


def direction(metric: str) -> int:
    """1 if a higher value is better, and −1 if a lower one is."""
    return -1 if metric == "mae" else 1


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
