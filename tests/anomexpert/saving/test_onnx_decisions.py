"""The ONNX file decides as `predict` does, for every kind of label."""

import pytest
import torch

from anomexpert import CaseBatch, EncoderConfig
from anomexpert.data.cases import Case
from anomexpert.inference.calibrating import calibrate
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.saving.onnx import REFERRALS, onnx_outputs, write_onnx
from anomexpert.tasks import TargetFormat
from anomexpert_baselines import MeanNetMIL

NAMES = ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "positive"),
    [(TargetFormat("multilabel"), "any anomaly"), (TargetFormat("ordinal", order=NAMES), "b")],
    ids=["multilabel", "ordinal"],
)
def test_the_file_holds_the_operating_point_and_the_referral(tmp_path, target, positive):
    torch.manual_seed(0)
    model = MeanNetMIL(
        class_names=NAMES, encoder=EncoderConfig(frozen=True, feature_width=5)
    ).eval()
    model.use_target(target)
    task, point = model.diagnostic_task, OperatingPoint(positive, "specificity=0.8")
    model.decision_rule = DecisionRule(operating_point=point)
    batch = CaseBatch(3 * torch.randn(400, 5), (2,) * 200, torch.empty(0))
    logits = torch.stack([found.logits for found in diagnose(model, [batch])])
    noisy = (logits - logits.mean(0)) / logits.std(0) + 0.3 * torch.randn_like(logits)
    batch = batch._replace(labels=task.decisions(task.probabilities(noisy)))
    calibrate(model, [batch], [batch])
    write_onnx(model, tmp_path / "model.onnx")

    run, seen = onnx_outputs(tmp_path / "model.onnx"), set()
    for number in range(80):
        bag = torch.randn(1 + number % 3, 5) * (3 if number else 100)
        (diagnosis,) = diagnose(model, [CaseBatch(bag, (len(bag),), torch.empty(0))])
        expected, found = model.decision_rule.decide(task, Case("", (), ""), diagnosis), run(bag)
        assert task.labels(found["predicted"][None]) == [expected.predicted]
        assert REFERRALS[found["refer"]] == expected.refer
        seen |= {expected.refer, expected.decision.result}
    assert seen == {"", "uncertain", "unfamiliar", "positive", "negative"}
