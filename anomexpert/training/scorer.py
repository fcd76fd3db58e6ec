"""Lightning's `validate`, `test` and `predict`, with the numbers that the commands give."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.encoders import Encoder
from anomexpert.inference.calibrating import calibrate
from anomexpert.inference.diagnoser import Diagnoser, finite_logits
from anomexpert.inference.predictions import Prediction, embed, evaluating, on_device, predict_cases
from anomexpert.inference.scoring import score
from anomexpert.training.data import cases_of, data_module_of, our_batches, training_data

logger = logging.getLogger(__name__)


class _OnTheCpu(list[Prediction]):
    """Lightning moves what `predict_step` returns. Without `to`, it writes to frozen fields."""

    def to(self, device: torch.device) -> list[Prediction]:
        return list(self)


class Scorer(Diagnoser):
    """The steps and hooks of evaluation. Scores are logged as `val/…` and `test/…`."""

    def __init__(self, class_names: Sequence[str], encoder: Encoder) -> None:
        super().__init__(class_names, encoder)
        self._validation: list[tuple[Tensor, Tensor]] = []
        self._predictions: list[Prediction] = []

    def calibrate(self) -> None:
        """Fit the calibration on the Trainer's training and validation cases, if it has both."""
        if inputs := training_data(self.trainer, self).calibration_inputs():
            calibrate(self, *inputs)

    def validation_step(self, batch: CaseBatch, batch_index: int) -> dict[str, Diagnosis]:
        if self._trainer is None or self.trainer.state.fn == "fit":
            diagnosis = self.forward(batch)
        else:
            (batch,) = embed(self, [batch])
            self._predictions += self._predict(batch, self.trainer.val_dataloaders)
            with evaluating(self):
                diagnosis = self.forward(on_device(batch, self.device))
        self._validation.append((finite_logits(diagnosis, batch), batch.labels.cpu()))
        return {"diagnosis": diagnosis}

    def on_validation_epoch_end(self) -> None:
        logits, targets = (torch.cat(column) for column in zip(*self._validation, strict=True))
        self._validation.clear()
        task = self.diagnostic_task
        scores = self._take_scores() or task.metrics(task.probabilities(logits), targets)
        scores["loss"] = task.case_losses(logits, targets).mean().item()
        scores.pop("prototypes_used", None)  # A prototype method logs its own count.
        for name, value in scores.items():
            self.log(f"val/{name}", value, prog_bar=name == "f1")

    def test_step(self, batch: CaseBatch, batch_index: int) -> None:
        self._predictions += self._predict(batch, self.trainer.test_dataloaders)

    def on_test_epoch_end(self) -> None:
        for name, value in self._take_scores().items():
            self.log(f"test/{name}", float(value))

    def predict_step(self, batch: CaseBatch, batch_index: int) -> list[Prediction]:
        return _OnTheCpu(self._predict(batch, self.trainer.predict_dataloaders))

    def on_validation_start(self) -> None:
        self._validation, self._predictions = [], []  # An error may have left some behind.
        if self.trainer.state.fn != "fit":
            self._calibrate_if_needed()

    def on_test_start(self) -> None:
        self._predictions = []
        self._calibrate_if_needed()
        dataset = our_batches(self.trainer.test_dataloaders)
        seen = [] if dataset is None else self.has_seen(dataset.keys)
        if leaks := sum(bool(images.any()) for images in seen):
            logger.warning(f"LEAK: images of {leaks} test cases trained or chose the model.")

    def on_predict_start(self) -> None:
        self._calibrate_if_needed()

    def _calibrate_if_needed(self) -> None:
        """A checkpoint from the middle of training has no calibration yet."""
        data = data_module_of(self.trainer)
        if self.calibration is None and data is not None and self._may_have_trained_on(data):
            logger.info("The model has no calibration: fitting one on the validation cases.")
            self.calibrate()

    def _may_have_trained_on(self, data: CaseBagDataModule) -> bool:
        """An external cohort must not stand in for the model's own validation cases."""
        if data.training_problems():
            return False
        return self.seen_images is None or bool(self.has_seen([data.development_keys()])[0].all())

    def _predict(self, batch: CaseBatch, loader: object) -> list[Prediction]:
        return predict_cases(self, cases_of(batch, loader, self), [batch])

    def _take_scores(self) -> dict[str, float]:
        predictions, self._predictions = self._predictions, []
        return score(self, predictions) if predictions else {}
