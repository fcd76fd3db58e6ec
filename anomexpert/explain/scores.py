"""How good an explanation is, where the data can tell."""

import warnings
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import torch
from scipy.cluster import vq
from sklearn.metrics import roc_auc_score
from torch import Tensor

from anomexpert.data.cases import Case
from anomexpert.data.images.cache import images_of
from anomexpert.evaluation.bootstrap import Array
from anomexpert.evaluation.metrics import name_prototypes, plane_metrics
from anomexpert.explain.evidence import evidence_for, leading_classes, weight_in_answer
from anomexpert.inference.decision import Prediction
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.predictor import CASES_IN_A_BATCH, FeatureReader, batch_of
from anomexpert.inference.scoring import with_planes
from anomexpert.module import CaseClassifier
from anomexpert.progress import progress_bar

REMOVED_SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
RANDOM_DRAWS = 3
MOST_IMAGES = 6000
"""For k-means, which holds their features in memory together."""


def kmeans_plane_metrics(
    training: Sequence[Case], scored: Sequence[Case], read: FeatureReader, centres: int
) -> dict[str, float]:
    """`plane_metrics` of k-means on the features that `read` gives, as a yardstick."""
    found = _kmeans(training, read, centres)
    labelled = [
        with_planes(cases, [vq.vq(read(case).numpy(), found)[0].tolist() for case in cases])
        for cases in (training, scored)
    ]
    return plane_metrics(name_prototypes(labelled[0]), labelled[1])


def _kmeans(cases: Sequence[Case], read: FeatureReader, centres: int) -> Array:
    """Of the images whose plane is known, or of a random sample of them."""
    known = list(dict.fromkeys(image for image in images_of(cases) if image.plane))
    sample = {known[at] for at in np.random.default_rng(0).permutation(len(known))[:MOST_IMAGES]}
    rows = {
        image: row.copy()  # The copy lets go of the rest of the case's features.
        for case in cases
        for image, row in zip(case.images, read(case).numpy(), strict=True)
        if image in sample
    }
    points = np.stack(list(rows.values()))
    count = min(centres, len({hash(row.tobytes()) for row in points}))
    with warnings.catch_warnings(action="ignore"):  # An empty cluster is only one centre fewer.
        return np.asarray(vq.kmeans2(points, count, iter=30, minit="++", rng=0)[0])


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
    model: CaseClassifier, predictions: Sequence[Prediction], read: FeatureReader
) -> dict[str, list[float]]:
    """The mean probability of the predicted class as images are removed. One always stays.

    For a number, it is the mean distance of the estimate from that of the whole exam.
    """
    task = model.diagnostic_task
    whole = torch.stack([p.diagnosis.logits for p in predictions])
    random = np.random.default_rng(0)
    names = [leading_classes(model, prediction)[0] for prediction in predictions]
    classes = [model.class_names.index(name) for name in names]
    strongest = [(-weight_in_answer(model, p)).argsort().numpy() for p in predictions]
    shuffled = [[random.permutation(order) for order in strongest] for _ in range(RANDOM_DRAWS)]
    # (orders, shares, cases, classes). At the first share, no image is removed.
    logits = whole.repeat(1 + RANDOM_DRAWS, len(REMOVED_SHARES), 1, 1)
    starts = range(0, len(predictions), CASES_IN_A_BATCH)
    for start in progress_bar("Removing images", starts, delay=1):
        part = slice(start, start + CASES_IN_A_BATCH)
        cases = [prediction.case for prediction in predictions[part]]
        bags = list(map(read, cases))
        for orders, of_orders in zip([strongest, *shuffled], logits, strict=True):
            for share, of_share in zip(REMOVED_SHARES[1:], of_orders[1:], strict=True):
                left = list(map(_without_first, bags, orders[part], repeat(share)))
                found = diagnose(model, [batch_of(model, cases, left)])
                of_share[part] = torch.stack([diagnosis.logits for diagnosis in found])

    def mean(of_share: Tensor) -> float:
        found = task.after_deletion(task.probabilities(of_share), task.probabilities(whole))
        return found[range(len(classes)), classes].mean().item()

    first, *others = [list(map(mean, of_orders)) for of_orders in logits]
    return {
        "removed": list(REMOVED_SHARES),
        "strongest_first": first,
        "random": np.mean(others, axis=0).tolist(),
    }


def _without_first(bag: Tensor, order: Array, share: float) -> Tensor:
    removed = min(round(share * len(order)), len(order) - 1)
    return bag[np.sort(order[removed:])]
