import pytest
import torch

from anomexpert import Diagnosis
from anomexpert.inference.uncertainty import Calibration, assess
from anomexpert.tasks import SingleLabel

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
    members = [
        (Calibration(1.0, threshold, 1.0, torch.zeros(2), torch.eye(2)), found)
        for threshold in thresholds
    ]
    probabilities, reason = assess(SingleLabel(["a", "b"]), members)
    assert (probabilities.tolist(), reason) == (pytest.approx([0.8, 0.2]), refer)
