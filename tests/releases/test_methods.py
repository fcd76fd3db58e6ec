"""A stored model never takes a default of today."""

import json
import tarfile
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pytest

import anomexpert
from anomexpert import upgrade
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.trained_model import Provenance
from anomexpert.presets.layers import flattened
from anomexpert.presets.names import packaged_methods
from anomexpert.recipe.parsing import parameters_of
from anomexpert.saving.checkpoints import read_checkpoint

RELEASES = [Path(__file__).with_name(name) for name in ("5e52109", "deb01d5", "8858cfe")]
# These are code, which is not stored. The text encoder's embeddings are stored in its place.
NOT_STORED = {"self", "args", "kwargs", "optimizer", "lr_scheduler", "criterion", "text_encoder"}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def release(request, tmp_path_factory):
    """The release's folder, and that of its checkpoints."""
    folder = tmp_path_factory.mktemp("methods")
    with tarfile.open(request.param / "methods.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return request.param, folder


@pytest.mark.parametrize("method", packaged_methods())
def test_each_method_predicts_as_before_and_takes_no_default(release, method):
    folder, file = release[0], release[1] / f"{method}.ckpt"
    expected = json.loads((folder / "methods.json").read_text())[method]
    model = anomexpert.load(file)
    found = model.predict(folder / "exams/01")
    assert found.probabilities == pytest.approx(expected["probabilities"], abs=1e-5)
    np.testing.assert_allclose(found.diagnosis.evidence, expected["evidence"], atol=1e-5)

    stored = read_checkpoint(file)["anomexpert"]["init_args"]
    taken = parameters_of(type(model)).keys() - upgrade.arguments(type(model), stored).keys()
    assert taken <= NOT_STORED
    assert stored["encoder"].keys() == {field.name for field in fields(anomexpert.EncoderConfig)}


@pytest.mark.parametrize("folder", RELEASES, ids=lambda release: release.name)
def test_an_upgraded_run_states_every_setting_of_today(folder):
    """If this fails for a new setting, give `upgrade` the value that stored runs had in effect."""
    config = upgrade.read_config(folder / "finished/config.yaml")
    assert flattened(anomexpert.Recipe(base=[config]).given).keys() == flattened(config).keys()

    saved = read_checkpoint(folder / "finished/best.ckpt")["anomexpert"]
    model = anomexpert.load(folder / "finished")
    today = asdict(model.provenance) | asdict(model.decision_rule)
    assert today.keys() == {field.name for field in fields(Provenance) + fields(DecisionRule)}
    assert flattened(today).keys() <= flattened(saved).keys()
