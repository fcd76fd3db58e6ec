import pytest
import torch

from anomexpert import Diagnosis
from anomexpert.data.cases import Case
from anomexpert.inference.decision import DecisionRule, mean_rule
from anomexpert.inference.uncertainty import Calibration
from anomexpert.tasks.single_label import SingleLabel

REFERS_EVERYTHING = 2.0


@pytest.mark.parametrize(
    ("thresholds", "refer"),
    [
        ([0.6, REFERS_EVERYTHING], ""),
        ([0.7, 0.85, REFERS_EVERYTHING], ""),
        ([0.7, 0.95, REFERS_EVERYTHING], "uncertain"),
        ([REFERS_EVERYTHING, REFERS_EVERYTHING], "uncertain"),
    ],
)
def test_a_member_that_refers_everything_has_no_threshold_to_average(thresholds, refer):
    found = Diagnosis(torch.tensor([0.8, 0.2]).log(), torch.zeros(1, 2), features=torch.zeros(1, 2))
    task = SingleLabel(["a", "b"])
    # The temperatures' geometric mean is 1, which leaves the probabilities as they are.
    temperatures = [4.0, 0.25, 1.0][: len(thresholds)]
    rules = [
        DecisionRule(Calibration(temperature, threshold, 1.0, torch.zeros(2), torch.eye(2)))
        for temperature, threshold in zip(temperatures, thresholds, strict=True)
    ]
    prediction = mean_rule(task, rules).decide(task, Case("c", (), "c"), found)
    assert (prediction.calibrated, prediction.refer) == (pytest.approx({"a": 0.8, "b": 0.2}), refer)
