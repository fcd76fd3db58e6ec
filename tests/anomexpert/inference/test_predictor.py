"""Prediction in memory, for one model and for several."""

import tempfile

import pytest
import torch

from anomexpert import CaseBagDataModule, EncoderConfig, Predictor
from anomexpert.ensemble import Ensemble
from anomexpert_baselines import AttentionMIL, MeanNetMIL


def untrained(method, side):
    torch.manual_seed(side)
    encoder = EncoderConfig("test_resnet", "random", side, frozen=True)
    return method(class_names=["clear", "spot"], encoder=encoder).eval()


def test_nothing_is_written_and_the_numbers_are_those_of_a_loader(exams, tmp_path, monkeypatch):
    model, data = untrained(MeanNetMIL, 32), CaseBagDataModule(exams)
    expected = torch.cat([model(batch).logits for batch in data.loader(data.cases, model)])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    predictor = Predictor(model)
    found = predictor.predict(predictor.read([exams]).cases)
    assert [p.probabilities["spot"] for p in found] == pytest.approx(
        expected.softmax(dim=1)[:, 1].tolist(), abs=1e-6
    )
    assert not list(tmp_path.iterdir())


def test_each_member_of_an_ensemble_sees_the_images_at_its_own_size(exams):
    exam, members = (
        exams.parent / "secret03",
        [untrained(MeanNetMIL, 32), untrained(AttentionMIL, 64)],
    )
    alone = [member.predict(exam) for member in members]
    together = Ensemble.of(members).predict(exam)
    mean = sum(found.probabilities["spot"] for found in alone) / 2
    assert together.probabilities["spot"] == pytest.approx(mean, abs=1e-6)
    # Attention weights are not averaged into the first member's logits.
    torch.testing.assert_close(together.diagnosis.evidence, alone[0].diagnosis.evidence)
