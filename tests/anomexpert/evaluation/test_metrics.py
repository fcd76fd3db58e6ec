import numpy as np
import pytest
from sklearn import metrics as sklearn

from anomexpert.evaluation.metrics import name_prototypes, plane_metrics
from anomexpert.tasks.single_label import SingleLabel


def classification_metrics(probabilities, labels):
    task = SingleLabel(list(map(str, range(probabilities.shape[1]))))
    return task.metrics(probabilities, labels, probabilities.argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("absent", ["nowhere", "from labels", "from predictions", "from both"])
def test_the_five_metrics_equal_scikit_learns(classes, absent):
    random = np.random.default_rng(0)
    total = classes + (absent != "nowhere")
    labels = random.integers(total if absent == "from predictions" else classes, size=80)
    scores = random.integers(1, 6, size=(80, total)) + 2.0 * np.eye(total)[labels]  # with ties
    if absent in ("from predictions", "from both"):
        scores[:, -1] /= 100
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    predicted = probabilities.argmax(axis=1)
    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        labels, predicted, labels=np.unique(labels), average="macro", zero_division=0
    )
    areas = [sklearn.roc_auc_score(labels == c, probabilities[:, c]) for c in np.unique(labels)]
    expected = {
        "accuracy": sklearn.accuracy_score(labels, predicted),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "auc": np.mean(areas),
    }
    assert classification_metrics(probabilities, labels) == pytest.approx(expected, abs=1e-6)


def test_auc_of_a_single_class_is_undefined():
    assert np.isnan(classification_metrics(np.eye(2), np.array([0, 0]))["auc"])


def test_prototypes_are_named_on_training_images():
    training = [(0, "head"), (0, "head"), (0, "femur"), (1, "femur")]
    scored = [(0, "head"), (0, "femur"), (0, "femur"), (1, "femur"), (2, "head")]
    assert plane_metrics(name_prototypes(training), scored) == pytest.approx(
        {
            "plane_accuracy": 2 / 5,
            "plane_nmi": sklearn.normalized_mutual_info_score(*zip(*scored, strict=True)),
            "prototypes_used": 3,
        },
        abs=1e-6,
    )
