"""Lightning's own four verbs, with no callback of ours, give the numbers of the commands."""

import json

import lightning
import pandas as pd
import pytest
import torch

import anomexpert
from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig


def new_model(class_names=("clear", "spot"), **encoder):
    encoder = EncoderConfig("test_resnet", "random", 32, frozen=True, **encoder)
    return AnomExpert(class_names=list(class_names), encoder=encoder, lr=0.003)


def assert_same_results(trainer, model, data, run, **weights):
    results = json.loads((run / "metrics.json").read_text())
    for split, verb in (("val", trainer.validate), ("test", trainer.test)):
        (found,) = verb(model, data, verbose=False, **weights)
        expected = {f"{split}/{name}": value for name, value in results[split].items()}
        assert {"ece", "uncertain", "plane_nmi"} <= results[split].keys()
        assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    found = [
        (one.case.id, one.predicted, one.probabilities["spot"], one.calibrated["spot"], one.refer)
        for batch in trainer.predict(model, data, **weights)
        for one in batch
    ]
    columns = ["case", "predicted", "p_spot", "calibrated_spot", "refer"]
    expected = pd.read_csv(run / "predictions.csv", keep_default_na=False)[columns]
    pd.testing.assert_frame_equal(pd.DataFrame(found, columns=columns), expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_loaded_run(stock_trainer, run, exams, precision):
    trainer = stock_trainer(precision=precision)
    assert_same_results(trainer, anomexpert.load(run), CaseBagDataModule(exams), run)


def test_a_runs_checkpoint_as_ckpt_path(stock_trainer, run, exams):
    best = run / "best.ckpt"
    assert_same_results(stock_trainer(), new_model(), CaseBagDataModule(exams), run, ckpt_path=best)
    swapped = new_model(["spot", "clear"])
    with pytest.raises(anomexpert.InputError, match="has the classes 'clear', 'spot'"):
        stock_trainer().test(swapped, CaseBagDataModule(exams), ckpt_path=best)


def test_weights_without_a_calibration_get_the_runs(stock_trainer, run, exams):
    model = new_model()
    model.load_state_dict(anomexpert.load(run).state_dict())
    assert_same_results(stock_trainer(), model, CaseBagDataModule(exams), run)


def test_fit_trains_and_calibrates_as_the_command_does(cli, stock_trainer, tiny, exams, tmp_path):
    # The command seeds dropout anew in each epoch, and keeps the best epoch in place of the last.
    same = ("--model.encoder.neck_dropout=0", "--trainer.max_epochs=1", "--trainer.accelerator=cpu")
    cli("fit", "-c", tiny, "--out", tmp_path, *same)
    lightning.seed_everything(0)
    data = CaseBagDataModule(exams, batch_size=4, augment=False)
    model, trainer = new_model(neck_dropout=0), stock_trainer()
    trainer.fit(model, data)

    expected = anomexpert.load(tmp_path)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    torch.testing.assert_close(vars(model.calibration), vars(expected.calibration))
    assert_same_results(trainer, model, data, tmp_path)


def test_further_training_at_a_rate_of_zero_changes_nothing(stock_trainer, run, exams):
    before, model = anomexpert.load(run), anomexpert.load(run, lr=0.0, min_lr=0.0)
    other_split = CaseBagDataModule(exams, split=anomexpert.SplitPlan(seed=5))
    stock_trainer().fit(model, other_split)
    folder = other_split.cases[0].images[0].file.parent
    assert model.predict(folder).probabilities == pytest.approx(
        before.predict(folder).probabilities
    )


def test_validation_within_a_bf16_fit_is_float32(stock_trainer, exams):
    encoder = EncoderConfig("test_resnet", "random", 32)
    model, data = (
        AnomExpert(class_names=["clear", "spot"], encoder=encoder),
        CaseBagDataModule(exams),
    )
    trainer = stock_trainer(precision="bf16-mixed")
    trainer.fit(model, data)
    (afterwards,) = stock_trainer().validate(model, data, verbose=False)
    assert trainer.callback_metrics["val/loss"] == pytest.approx(afterwards["val/loss"], abs=1e-6)
