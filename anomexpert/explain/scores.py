"""How good an explanation is, where the data can tell."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster import vq
from sklearn.metrics import roc_auc_score
from torch import Tensor

from anomexpert.bags import CaseBatch, features_of
from anomexpert.data.variables import values_of
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.metrics import name_prototypes, plane_metrics
from anomexpert.explain.evidence import evidence_for, leading_classes, weight_in_answer
from anomexpert.inference.decision import Prediction
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.predictor import CASES_IN_A_BATCH
from anomexpert.module import CaseClassifier

REMOVED_SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
RANDOM_DRAWS = 3


def kmeans_plane_metrics(
    training: Sequence[tuple[Tensor, str]], scored: Sequence[tuple[Tensor, str]], centres: int
) -> dict[str, float]:
    """`plane_metrics` of k-means on (backbone features, plane) images, as a yardstick."""
    points = [np.stack([features for features, _ in images]) for images in (training, scored)]
    count = min(centres, len(np.unique(points[0], axis=0)))
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is only one centre fewer.
        found, _ = vq.kmeans2(points[0], count, iter=30, minit="++", rng=0)
    labelled = [
        list(zip(vq.vq(rows, found)[0].tolist(), (plane for _, plane in images), strict=True))
        for rows, images in zip(points, (training, scored), strict=True)
    ]
    return plane_metrics(name_prototypes(labelled[0]), labelled[1])


def evidence_areas(model: CaseClassifier, predictions: Sequence[Prediction]) -> list[float]:
    """For each case with both kinds: how well true-class evidence ranks relevant images first."""
    areas = []
    for prediction in predictions:
        true_classes = model.diagnostic_task.classes_in(prediction.case.label)
        if not true_classes:
            continue
        each = [evidence_for(model, prediction.diagnosis, name) for name in true_classes]
        evidence = torch.stack(each).amax(dim=0).numpy()
        relevance = np.array([image.relevance for image in prediction.case.images])
        is_known = ~np.isnan(relevance)
        is_relevant = relevance[is_known] >= 0.5
        if is_relevant.any() and not is_relevant.all():
            areas.append(float(roc_auc_score(is_relevant, evidence[is_known])))
    return areas


def deletion_curves(
    model: CaseClassifier, predictions: Sequence[Prediction]
) -> dict[str, list[float]]:
    """The mean probability of the predicted class as images are removed. One always stays.

    For a number, it is the mean distance of the estimate from that of the whole exam.
    """
    task = model.diagnostic_task
    whole = task.probabilities(torch.stack([p.diagnosis.logits for p in predictions]))
    random = np.random.default_rng(0)
    names = [leading_classes(model, prediction)[0] for prediction in predictions]
    classes = [model.class_names.index(name) for name in names]
    variables = values_of(model.clinical_variables, [prediction.case for prediction in predictions])

    def batch(bags: Sequence[Tensor], cases: slice) -> CaseBatch:
        images = CaseBatch(torch.cat([*bags[cases]]), tuple(map(len, bags[cases])), torch.empty(0))
        return images._replace(variables=None if variables is None else variables[cases])

    def curve(orders: Sequence[Array]) -> list[float]:
        means = []
        for share in REMOVED_SHARES:
            bags = [
                _without_first(features_of(p.diagnosis), order, share)
                for p, order in zip(predictions, orders, strict=True)
            ]
            starts = range(0, len(bags), CASES_IN_A_BATCH)
            batches = [batch(bags, slice(start, start + CASES_IN_A_BATCH)) for start in starts]
            logits = torch.stack([diagnosis.logits for diagnosis in diagnose(model, batches)])
            found = task.after_deletion(task.probabilities(logits), whole)
            means.append(found[range(len(bags)), classes].mean().item())
        return means

    strongest = [(-weight_in_answer(model, p)).argsort().numpy() for p in predictions]
    shuffled = [curve([random.permutation(o) for o in strongest]) for _ in range(RANDOM_DRAWS)]
    return {
        "removed": list(REMOVED_SHARES),
        "strongest_first": curve(strongest),
        "random": np.mean(shuffled, axis=0).tolist(),
    }


def _without_first(bag: Tensor, order: Array, share: float) -> Tensor:
    removed = min(round(share * len(order)), len(order) - 1)
    return bag[np.sort(order[removed:])]
