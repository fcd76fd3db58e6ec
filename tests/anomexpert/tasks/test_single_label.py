import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from anomexpert.tasks.single_label import SingleLabel

TASK = SingleLabel(["cyst", "clear", "spot"])
LOGITS = torch.randn(40, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
TARGETS = torch.tensor([0] * 25 + [1] * 10 + [2] * 5)


def test_targets_follow_the_models_class_order_and_not_the_alphabet():
    labels = ["clear", "", "spot", "cyst"]
    assert TASK.targets(labels).tolist() == [1, -1, 2, 0]
    assert TASK.labels(torch.tensor([1, -1, 2, 0])) == labels
    assert [TASK.knows(label) for label in ("spot", "", "Spot")] == [True, True, False]
    assert TASK.labels(TASK.decisions(torch.tensor([[0.125, 0.625, 0.25]]))) == ["clear"]


def test_the_loss_and_the_weights_are_scikit_learns():
    weights = TASK.class_weights(TARGETS)
    balanced = compute_class_weight("balanced", classes=np.arange(3), y=TARGETS.numpy())
    assert weights.numpy() == pytest.approx(balanced)
    loss = (TASK.case_losses(LOGITS, TARGETS) * TASK.case_weights(weights, TARGETS)).mean()
    by_case = compute_sample_weight("balanced", TARGETS.numpy())
    expected = metrics.log_loss(TARGETS, softmax(LOGITS.numpy(), axis=1), sample_weight=by_case)
    assert loss.item() == pytest.approx(expected)


def test_the_metrics_are_scikit_learns():
    probabilities = softmax(LOGITS.numpy(), axis=1)
    predicted = probabilities.argmax(axis=1)
    *macro, _ = metrics.precision_recall_fscore_support(TARGETS, predicted, average="macro")
    expected = dict(zip(("precision", "recall", "f1"), macro, strict=True)) | {
        "accuracy": metrics.accuracy_score(TARGETS, predicted),
        "auc": metrics.roc_auc_score(TARGETS, probabilities, multi_class="ovr"),
    }
    given = TASK.probabilities(LOGITS)
    found = TASK.metrics(given.numpy(), TARGETS.numpy(), TASK.decisions(given).numpy())
    assert found == pytest.approx(expected)
