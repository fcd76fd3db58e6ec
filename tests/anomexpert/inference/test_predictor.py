"""Prediction in memory, for one model and for several."""

import gc
import tempfile
import weakref

import pandas as pd
import pytest
import torch

from anomexpert import CaseBagDataModule, EncoderConfig, Predictor
from anomexpert.ensemble import Ensemble
from anomexpert.inference import predictor as predicting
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


def test_an_ensemble_lets_go_of_the_backbones_that_it_does_not_need():
    members = [untrained(MeanNetMIL, 32) for _ in range(3)]
    weights = [weakref.ref(next(member.encoder.backbone.parameters())) for member in members]
    ensemble = Ensemble.of(members)
    gc.collect()
    assert [each() is not None for each in weights] == [True, False, False]
    assert not any(
        module.training for module in ensemble.train().members[0].encoder.backbone.modules()
    )


def test_a_dataframe_or_a_bare_path_is_read_like_a_list_of_one(exams, monkeypatch):
    monkeypatch.chdir(exams.parent)
    predictor, table = Predictor(untrained(MeanNetMIL, 32)), pd.read_csv(exams)
    for source in (table, [table], str(exams), exams):
        cases = predictor.read(source).cases
        assert {case.id: len(case.images) for case in cases} == table[
            "case"
        ].value_counts().to_dict()


def test_many_cases_are_predicted_with_one_parts_features_in_memory(exams, monkeypatch):
    model, held, most, encode = untrained(MeanNetMIL, 32), [], [], predicting.cached_features
    whole = Predictor(model)
    cohort = whole.read(exams)
    expected = [found.probabilities["spot"] for found in whole.predict(cohort.cases)]

    def watched(cache, images, encoder):
        store = encode(cache, images, encoder)
        held.extend(weakref.ref(store[key]) for key in cache.keys(images))
        most.append(len({id(array()) for array in held if array() is not None}))
        return store

    monkeypatch.setattr(predicting, "IMAGES_IN_A_PART", 10)
    monkeypatch.setattr(predicting, "cached_features", watched)
    found, _ = Predictor(model).predict_in_parts(cohort, False, True)
    assert [each.probabilities["spot"] for each in found] == pytest.approx(expected, abs=1e-6)
    assert max(most) < 16 and all(each.diagnosis.features is None for each in found)
