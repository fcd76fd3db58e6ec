"""`export --int8` with the read-out of the default recipe, whose referral reads the patches."""

import re

import pytest
import torch

import anomexpert
from anomexpert.saving import int8
from anomexpert.saving.onnx import REFERRALS, onnx_outputs
from anomexpert_experiments.runs import exporting

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def default_run(cli, exams, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    toy = "--model.encoder={name: test_vit, weights: random, image_size: 64}"
    settings = ("--trainer.max_epochs=2", "--wandb.mode=disabled", "--data.target.normal=clear")
    cli("fit", "--data.source", exams, toy, *settings, "--out", folder)
    return folder


def test_only_the_backbone_is_rounded_and_referrals_are_compared(cli, default_run, exams, tmp_path):
    import onnx

    cli("export", default_run, "--int8", "--out", tmp_path)
    model, file = anomexpert.load(default_run), tmp_path / "model-int8.onnx"
    rounded = [t for t in onnx.load(file).graph.initializer if t.name.endswith("_quantized")]
    linear = [m for m in model.encoder.backbone.modules() if isinstance(m, torch.nn.Linear)]
    assert rounded and {tuple(t.dims) for t in rounded} <= {m.weight.T.shape for m in linear}
    assert re.search(r"the same referral in \d", (tmp_path / "README.md").read_text())

    data = anomexpert.CaseBagDataModule(exams)
    cases = list(data.cache.case_pixels(data.cases, model.encoder.image_size))
    run = onnx_outputs(file)
    unfamiliar = sum(REFERRALS[run(pixels)["refer"]] == "unfamiliar" for pixels in cases)
    # Now the model itself finds every case unfamiliar, and the file does not.
    vars(model.calibration)["distance_threshold"] = -1
    found = int8.agreement(model, file, cases)
    assert found.same_referral == unfamiliar < len(cases) and not found.is_close


@pytest.mark.parametrize("fault", ["fails", "decides otherwise"])
def test_a_bad_int8_file_is_left_out_and_the_rest_stays(
    fault, tmp_path, default_run, exams, monkeypatch
):
    def write(model, float_file, file):
        if fault == "fails":
            raise IndexError
        file.touch()

    monkeypatch.setattr(exporting, "write_int8", write)
    monkeypatch.setattr(exporting, "agreement", lambda *_: int8.Agreement(44, 44, 27, 0.0))
    data = anomexpert.CaseBagDataModule(exams)
    note = exporting._add_int8(anomexpert.load(default_run), data, tmp_path)
    assert note.startswith("There is no int8 file") and not list(tmp_path.iterdir())
