"""The report on adapting, from made-up predictions."""

from types import SimpleNamespace

import torch

from anomexpert import Diagnosis, Prediction
from anomexpert.data.cases import Case
from anomexpert.inference.leaks import TRAINED_WITH_LEAKS
from anomexpert_experiments.reports.adaptation import AdaptationReport
from tests.experiments.reports.made_up import TASK


def test_the_intervals_count_tied_patients_once():
    cases = [Case(f"c{n}", (), f"p{n}", "ill", counts_as=f"p{n % 3}") for n in range(12)]
    diagnosis, shares = Diagnosis(torch.zeros(1, 2), torch.zeros(1, 1, 2)), {"ill": 1, "well": 0}
    found = [Prediction(case, "ill", shares, shares, "", diagnosis, 1) for case in cases]
    model, adaptation = (
        SimpleNamespace(diagnostic_task=TASK),
        SimpleNamespace(before=found, after=found),
    )
    assert [each.patient_count for each in AdaptationReport(model, adaptation).scored] == [3, 3]


def test_the_page_says_that_the_model_was_trained_with_leaks():
    model = SimpleNamespace(
        diagnostic_task=TASK,
        provenance=SimpleNamespace(trained_on_synthetic=False, had_leaks=True),
        decision_rule=SimpleNamespace(cautions=lambda task: []),
        caveats=list,
    )
    assert [c.text for c in AdaptationReport(model, None).cautions()] == [TRAINED_WITH_LEAKS]
