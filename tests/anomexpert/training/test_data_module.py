"""What a model takes from a `CaseBagDataModule` in a stock Trainer, also a second time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch.testing import assert_close

import anomexpert
from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig, ImageReading, InputError
from anomexpert.data.batches import suited_batch_size
from anomexpert.data.cases import Case
from anomexpert.data.cases import Image as CaseImage
from anomexpert.evaluation.calibration import fit_calibration

ENCODER = EncoderConfig("test_resnet", "random", 32, frozen=True)


def data_from(source, **options):
    return CaseBagDataModule(source, augment=False, **options)


def new_model(encoder=ENCODER):
    return AnomExpert(class_names=["clear", "spot"], encoder=encoder, lr=0.003)


def flat(batches):
    return [prediction for batch in batches for prediction in batch]


@pytest.fixture(scope="module")
def checkpoint(stock_trainer, exams, tmp_path_factory):
    torch.manual_seed(0)
    model, file = new_model(), tmp_path_factory.mktemp("model") / "model.ckpt"
    stock_trainer().fit(model, data_from(exams))
    anomexpert.save(model, file)
    return file


def test_a_data_frame_trains_the_model_that_its_sheet_does(stock_trainer, exams, checkpoint):
    frame = pd.read_csv(exams).assign(image=lambda table: f"{exams.parent}/" + table["image"])
    torch.manual_seed(0)
    model = new_model()
    stock_trainer().fit(model, data_from(frame))
    assert_close(model.state_dict(), anomexpert.load(checkpoint).state_dict(), atol=0, rtol=0)


def test_a_data_frame_without_labels_is_predicted_whole(stock_trainer, exams, checkpoint):
    folders = [exams.parent / name for name in ("secret07", "secret02")]
    data = data_from(pd.DataFrame({"case": ["x", "y"], "image": folders}), predict_on="all")
    model = anomexpert.load(checkpoint)
    found = {one.case.id: one.calibrated for one in flat(stock_trainer().predict(model, data))}
    assert found == {
        case: pytest.approx(model.predict(folder).calibrated, abs=1e-5)
        for case, folder in zip("xy", folders, strict=True)
    }


def test_a_model_from_python_refers_a_foreign_exam(checkpoint, tmp_path):
    Image.new("RGB", (32, 32), "magenta").save(tmp_path / "0.png")
    assert anomexpert.load(checkpoint).predict(tmp_path).refer == "unfamiliar"


def test_further_training_refuses_another_reading(stock_trainer, exams, checkpoint):
    model = anomexpert.load(checkpoint)
    blanked = data_from(exams, reading=ImageReading(blank_margins=(0.25, 0, 0, 0)))
    with pytest.raises(InputError, match="reading must be the same"):
        stock_trainer().fit(model, blanked)
    assert model.provenance.reading == ImageReading()


def test_further_training_calibrates_the_new_weights(
    recalibrate, stock_trainer, exams, checkpoint, tmp_path
):
    model, data = anomexpert.load(checkpoint), data_from(exams, predict_on="val")
    recalibrate(model, temperature=999.0)  # No fit gives so much.
    midway = ModelCheckpoint(tmp_path, "midway")
    stock_trainer(2, callbacks=[midway], enable_checkpointing=True).fit(model, data)

    predictions = flat(stock_trainer().predict(model, data))
    logits = np.log([list(one.probabilities.values()) for one in predictions])
    labels = np.array([one.case.label == "spot" for one in predictions], dtype=int)
    assert model.calibration.temperature == pytest.approx(fit_calibration(logits, labels)[0], 1e-3)
    exam = exams.parent / "secret00"
    assert anomexpert.load(tmp_path / "midway.ckpt").predict(exam).refer == "uncalibrated"


def test_other_weights_end_a_calibration(checkpoint):
    model = anomexpert.load(checkpoint)
    model.load_state_dict(anomexpert.load(checkpoint).state_dict())
    assert model.calibration is not None
    model.load_state_dict(new_model().state_dict())
    assert model.calibration is None


def test_an_external_cohort_does_not_calibrate(stock_trainer, checkpoint, make_exams, tmp_path):
    sheet = make_exams(tmp_path)
    for file in tmp_path.glob("*/*.png"):
        file.write_bytes(file.read_bytes() + b"another file")
    model = anomexpert.load(checkpoint)
    model.forget_calibration()
    predictions = flat(stock_trainer().predict(model, data_from(sheet)))
    assert {one.refer for one in predictions} == {"uncalibrated"}


def test_a_test_on_training_images_warns(stock_trainer, exams, checkpoint, caplog):
    model, own = anomexpert.load(checkpoint), data_from(exams)
    stock_trainer().test(model, own, verbose=False)
    assert "Leak" not in caplog.text
    other = data_from(exams, split=anomexpert.SplitPlan(seed=1))
    stock_trainer().test(model, other, verbose=False)
    tested = [{case.id for case in data.cases_in("test")} for data in (own, other)]
    assert f"Leak: images of {len(tested[1] - tested[0])} test cases" in caplog.text


def test_standardising_a_neck_leaves_batch_norm_alone(stock_trainer, exams):
    model = new_model(EncoderConfig("test_resnet", "random", 32, keep_neck=True))
    data = data_from(exams)
    pixels = torch.cat(list(data.cache.case_pixels(data.cases_in("train"), 32)))
    with torch.no_grad():
        expected = model.eval().encoder.backbone_features(pixels).mean(dim=0)
    stock_trainer().fit(model, data)
    assert_close(model.encoder.neck.mean, expected)


def test_features_are_cached_in_float32_whatever_the_callers_precision(exams, tmp_path):
    model, data = new_model(), data_from(exams, cache_dir=str(tmp_path))
    with torch.autocast("cpu", torch.bfloat16):
        (batch,) = data.loader(data.cases[:1], model)
    (pixels,) = data.cache.case_pixels(data.cases[:1], 32)
    assert_close(batch.inputs, model.encoder.backbone_features(pixels))


def test_lightning_has_no_complaint_about_the_hooks(stock_trainer, exams, recwarn):
    stock_trainer().fit(new_model(), data_from(exams))
    assert not [warning for warning in recwarn if "overridden" in str(warning.message)]


@pytest.mark.parametrize(
    ("cases", "images", "expected"), [(1000, 1, 32), (1000, 4, 16), (1000, 16, 8), (300, 1, 15)]
)
def test_a_large_cohort_of_small_exams_gets_larger_batches(cases, images, expected):
    case = Case("c", (CaseImage(Path("a.png")),) * images, "p")
    assert suited_batch_size([case] * cases) == expected
