import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn import metrics
from torch.nn import functional

import anomexpert_baselines
from anomexpert import (
    AnomExpert,
    AnomExpertPlus,
    CaseBatch,
    EncoderConfig,
    InputError,
    TargetFormat,
)
from anomexpert.evaluation import bootstrap
from anomexpert.tasks import task_for
from anomexpert_baselines import MeanNetMIL

NAMES = ["a", "b", "c", "d"]
SEVERAL, GRADES = TargetFormat("multilabel"), TargetFormat("ordinal", order=NAMES)
MULTI, ORDINAL = task_for(SEVERAL, NAMES), task_for(GRADES, NAMES)
RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(60, 4))
PRESENT = (LOGITS + RANDOM.normal(size=(60, 4)) > 0.7).astype(np.int8)
GRADE = (LOGITS + RANDOM.normal(size=(60, 4))).argmax(axis=1)
WEIGHTS = RANDOM.integers(3, size=(60, 2)).astype(np.float32)
ENCODER = EncoderConfig("test_resnet", "random", image_size=32, frozen=True, neck_width=None)
METHODS = [AnomExpert, AnomExpertPlus]
METHODS += [getattr(anomexpert_baselines, name) for name in anomexpert_baselines.__all__]


def test_kappa_and_mae_are_scikit_learns_also_when_a_grade_is_absent():
    probabilities = softmax(LOGITS - [0, 99, 0, 0], axis=1)
    true, called = np.where(GRADE == 1, 3, GRADE), probabilities.argmax(axis=1)

    def expected(weights):
        return {
            "kappa": metrics.cohen_kappa_score(
                true, called, labels=range(4), weights="quadratic", sample_weight=weights
            ),
            "mae": metrics.mean_absolute_error(true, called, sample_weight=weights),
        }

    found = ORDINAL.metrics(probabilities, true, called)
    assert {name: found[name] for name in ("kappa", "mae")} == pytest.approx(expected(None))
    resampled = bootstrap.grade_metrics(true, called, probabilities.shape[1], WEIGHTS)
    assert {n: v[1] for n, v in resampled.items()} == pytest.approx(expected(WEIGHTS[:, 1]))


def test_the_ordinal_loss_is_the_log_loss_of_every_cut():
    worse = 1 - softmax(LOGITS, axis=1).cumsum(axis=1)
    expected = sum(metrics.log_loss(cut < GRADE, worse[:, cut]) for cut in range(3))
    losses = ORDINAL.case_losses(torch.tensor(LOGITS), torch.tensor(GRADE))
    assert losses.mean().item() == pytest.approx(expected)
    by_distance = ORDINAL.case_losses(5 * torch.eye(4), torch.zeros(4, dtype=torch.long))
    assert (by_distance.diff() > 1).all()


def test_multi_label_scores_are_scikit_learns():
    probabilities, thresholds = expit(LOGITS), [0.3, 0.5, 0.6, 0.7]
    called = probabilities >= thresholds

    def expected(weights):
        macro = {"average": "macro", "sample_weight": weights}
        *scores, _ = metrics.precision_recall_fscore_support(PRESENT, called, **macro)
        return dict(zip(("precision", "recall", "f1"), scores, strict=True)) | {
            "accuracy": metrics.accuracy_score(PRESENT, called, sample_weight=weights),
            "auc": metrics.roc_auc_score(PRESENT, probabilities, **macro),
        }

    given, truth = torch.tensor(probabilities), torch.tensor(PRESENT)
    found = MULTI.metrics(probabilities, PRESENT, MULTI.decisions(given, thresholds).numpy())
    assert found == pytest.approx(expected(None))
    resampled = MULTI.resampled_metrics(probabilities, PRESENT, called, WEIGHTS)
    assert {n: v[1] for n, v in resampled.items()} == pytest.approx(expected(WEIGHTS[:, 1]))
    loss = sum(map(metrics.log_loss, PRESENT.T, probabilities.T))
    assert MULTI.case_losses(torch.tensor(LOGITS), truth).mean().item() == pytest.approx(loss)
    brier = np.mean(list(map(metrics.brier_score_loss, PRESENT.T, probabilities.T)))
    assert MULTI.calibration_metrics(given, truth)["brier"] == pytest.approx(brier)


def test_each_diagnosis_gets_its_own_temperature_and_the_threshold_of_its_best_f1():
    probabilities = expit(LOGITS)
    thresholds = MULTI.fit_thresholds(torch.tensor(probabilities), torch.tensor(PRESENT))
    for own, truth, threshold in zip(probabilities.T, PRESENT.T, thresholds, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(truth, own)
        best = np.max(2 * precision * recall / (precision + recall + 1e-12))
        assert metrics.f1_score(truth, own >= threshold) == pytest.approx(best)
    # The second diagnosis is as the first, but twice as sure and biased. The last never occurs.
    logits, truth = torch.tensor(LOGITS), torch.tensor(PRESENT)
    logits[:, 1], truth[:, 1], truth[:, 3] = 2 * logits[:, 0] + 1, truth[:, 0], 0
    (first, second, _, last), intercepts = MULTI.fit_calibration(logits, truth)
    assert (second, last, intercepts[3]) == pytest.approx((2 * first, 1, 0), rel=1e-4)
    assert intercepts[1] == pytest.approx(intercepts[0] - 1 / second, abs=1e-4)


def test_a_label_is_a_set_and_an_ensemble_averages_probabilities():
    targets = MULTI.targets(["c;a", "Normal", ""])
    assert targets.tolist() == [[1, 0, 1, 0], [0] * 4, [-1] * 4]
    assert MULTI.labels(targets) == ["a; c", "Normal", ""]
    probabilities = torch.tensor([[0.9, 0.4, 0.5, 0]])
    made = MULTI.decisions(probabilities, [0.5, 0.3, 0.6, 0.5])
    assert MULTI.labels(made) == ["a; b"]
    assert MULTI.confidences(probabilities, made).item() == pytest.approx(0.9 * 0.4 * 0.5)
    members = LOGITS.reshape(3, 20, 4)
    mean = MULTI.mean_logits(torch.tensor(members)).sigmoid()
    assert mean.numpy() == pytest.approx(expit(members).mean(axis=0))


def test_the_image_loss_of_several_labels_is_that_of_a_mixture():
    shares, table = torch.tensor([[0.25, 0.75]]), torch.tensor([[0.9, 0.2], [0.5, 0.4]])
    task = task_for(TargetFormat("multilabel"), ["a", "b"])
    found = task.mixture_losses(shares, table.logit(), torch.tensor([[1, 0]], dtype=torch.int8))
    assert found.item() == pytest.approx(-np.log(0.25 * 0.9 * 0.8 + 0.75 * 0.5 * 0.6))


@pytest.mark.parametrize("target", [SEVERAL, GRADES], ids=lambda target: target.kind)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_with_all_of_its_losses(method, target):
    torch.manual_seed(0)
    own = {}
    if method.__name__ == "AAclsMIL":
        own["text_embeddings"] = dict(zip(NAMES, torch.randn(4, 16).tolist(), strict=True))
    model = method(class_names=NAMES, encoder=ENCODER, class_weighted=True, **own)
    features = torch.randn(12, model.encoder.width)
    batch = CaseBatch(features, (3, 4, 5), torch.tensor([0, 3, 1]))
    terms = model.losses(model(batch), batch).keys()

    model.train_for(target)
    labels = ["a; d", "Normal", "b"] if target == SEVERAL else ["a", "d", "b"]
    batch = batch._replace(labels=model.diagnostic_task.targets(labels))
    assert model.losses(model(batch), batch).keys() == terms
    model.weigh_classes(batch.labels)
    optimizer = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], 2e-3, fused=True
    )
    for step in range(150):
        optimizer.zero_grad()
        model.train().training_step(batch, step).backward()
        optimizer.step()
        task, logits = model.diagnostic_task, model.eval()(batch).logits
        if step and task.labels(task.decisions(task.probabilities(logits))) == labels:
            return
    pytest.fail("It does not even learn three cases.")


class IndexesLabels(MeanNetMIL):
    def losses(self, diagnosis, batch):
        extra = functional.cross_entropy(diagnosis.evidence.amax(dim=1), batch.labels)
        return super().losses(diagnosis, batch) | {"extra": extra}


class IgnoresTheTask(MeanNetMIL):
    def losses(self, diagnosis, batch):
        return {"own": functional.cross_entropy(diagnosis.logits, batch.labels)}


class Regularised(MeanNetMIL):
    def losses(self, diagnosis, batch):
        return super().losses(diagnosis, batch) | {"size": diagnosis.evidence.square().mean()}


def test_a_users_method_is_refused_only_where_its_losses_cannot_serve():
    def make(method, **arguments):
        return method(class_names=NAMES, encoder=ENCODER, **arguments)

    model = make(Regularised)
    state = torch.get_rng_state()
    model.train_for(SEVERAL)
    assert torch.get_rng_state().equal(state)
    make(IndexesLabels).train_for(GRADES)
    with pytest.raises(InputError, match=r"IndexesLabels cannot serve .* one class a case"):
        make(IndexesLabels).train_for(SEVERAL)
    with pytest.raises(InputError, match=r"never call self\.diagnosis_loss"):
        make(IgnoresTheTask).train_for(GRADES)
    with pytest.raises(InputError, match="BCEWithLogitsLoss"):
        make(MeanNetMIL, criterion=torch.nn.CrossEntropyLoss()).train_for(SEVERAL)
    make(MeanNetMIL, criterion=torch.nn.BCEWithLogitsLoss()).train_for(SEVERAL)
    with pytest.raises(InputError, match="same order"):
        make(MeanNetMIL).train_for(TargetFormat("ordinal", order=NAMES[::-1]))
