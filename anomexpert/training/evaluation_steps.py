"""The steps of a Trainer's `validate`, `test` and `predict`."""

import logging
from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.batches import CaseBatches
from anomexpert.data.cases import Case
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.encoders import Encoder
from anomexpert.inference.belonging import referred_if_impossible
from anomexpert.inference.decision import Prediction
from anomexpert.inference.diagnosing import diagnose, embed, evaluating, finite_logits, on_device
from anomexpert.inference.scoring import score
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.precision import full_float32
from anomexpert.training.data import data_module_of

logger = logging.getLogger(__name__)


class _OnTheCpu(list[Prediction]):
    """Lightning moves what `predict_step` returns. Without `to`, it writes to frozen fields."""

    def to(self, device: torch.device) -> list[Prediction]:
        return list(self)


class EvaluationSteps(TrainedModel):
    """Validation within `fit` scores the logits. Other passes score the decided cases."""

    def __init__(self, class_names: Sequence[str], encoder: Encoder) -> None:
        super().__init__(class_names, encoder)
        self._validation: list[tuple[Tensor, Tensor]] = []
        self._predictions: list[Prediction] = []

    @abstractmethod
    def calibrate(self) -> None: ...

    def validation_step(self, batch: CaseBatch, batch_index: int) -> dict[str, Diagnosis]:
        if self._trainer is None or self.trainer.state.fn == "fit":
            # As in the final scores, and in those of a frozen start that an epoch must match.
            with full_float32(self.device):
                diagnosis = self.forward(batch)
        else:
            (batch,) = embed(self, [batch])
            self._keep_for_scores(batch, self.trainer.val_dataloaders)
            with evaluating(self):
                diagnosis = self.forward(on_device(batch, self.device))
        self._validation.append((finite_logits(diagnosis, batch), batch.labels.cpu()))
        return {"diagnosis": diagnosis}

    def on_validation_epoch_end(self) -> None:
        logits, targets = (torch.cat(column) for column in zip(*self._validation, strict=True))
        self._validation.clear()
        task = self.diagnostic_task
        probabilities = task.probabilities(logits)
        scores = self._take_scores() or task.metrics(
            probabilities.numpy(), targets.numpy(), task.decisions(probabilities).numpy()
        )
        scores["loss"] = task.case_losses(logits, targets).mean().item()
        scores.pop("prototypes_used", None)  # A prototype method logs its own count.
        for name, value in scores.items():
            self.log(f"val/{name}", value, prog_bar=name in ("f1", "mae"))

    def test_step(self, batch: CaseBatch, batch_index: int) -> None:
        self._keep_for_scores(batch, self.trainer.test_dataloaders)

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
        dataset = _our_batches(self.trainer.test_dataloaders)
        seen = [] if dataset is None else self.has_seen(dataset.keys)
        if leaks := sum(bool(images.any()) for images in seen):
            logger.warning(f"Leak: images of {leaks} test cases trained or chose the model.")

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
        is_unknown = self.provenance.seen_images is None
        return is_unknown or bool(self.has_seen([data.development_keys()])[0].all())

    def _predict(self, batch: CaseBatch, loader: object) -> list[Prediction]:
        pairs = zip(_cases_of(batch, loader, self), diagnose(self, [batch]), strict=True)
        decided = [self.decision_rule.decide(self.diagnostic_task, *pair) for pair in pairs]
        # The cases of a user's own loader do not have their values as text.
        variables = self.clinical_variables if _our_batches(loader) is not None else []
        return [referred_if_impossible(each, variables) for each in decided]

    def _keep_for_scores(self, batch: CaseBatch, loader: object) -> None:
        self._predictions += map(Prediction.without_features, self._predict(batch, loader))

    def _take_scores(self) -> dict[str, float]:
        predictions, self._predictions = self._predictions, []
        return score(self, predictions) if predictions else {}


def _our_batches(loader: object) -> CaseBatches | None:
    """The data set behind a loader that a `CaseBagDataModule` made."""
    if isinstance(loader, Sequence) and len(loader) == 1:
        loader = loader[0]
    dataset = getattr(loader, "dataset", None)
    return dataset if isinstance(dataset, CaseBatches) else None


def _cases_of(batch: CaseBatch, loader: object, model: TrainedModel) -> list[Case]:
    """Of a user's own loader, no more is known than the ids and the labels."""
    if (dataset := _our_batches(loader)) is not None:
        return [dataset.by_id[case_id] for case_id in batch.case_ids]
    unknown = [""] * len(batch.sizes)
    labels = model.diagnostic_task.labels(batch.labels) or unknown
    return [
        Case(case_id, (), case_id, label)
        for case_id, label in zip(batch.case_ids or unknown, labels, strict=True)
    ]
