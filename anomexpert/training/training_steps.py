"""The steps of a Trainer's `fit`: checks, what is fitted first, the epochs, and calibration."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.encoders import Encoder
from anomexpert.encoders.chunks import training_norms
from anomexpert.errors import require
from anomexpert.inference.leaks import note_cases
from anomexpert.tasks.target import TargetFormat
from anomexpert.training.batch_norm import KeepFrozenStatistics, SyncTrainingNorms
from anomexpert.training.clinical_weights import fit_clinical_term
from anomexpert.training.data import data_module_of, training_data
from anomexpert.training.encoder_fitting import fit_encoder, has_trained
from anomexpert.training.evaluation_steps import EvaluationSteps
from anomexpert.training.losses import EpochLosses
from anomexpert.training.plain_tensors import plain_tensors
from anomexpert.training.sample import TrainingSample


class TrainingSteps(EvaluationSteps):
    """`CaseClassifier` adds the settings, the loss and the optimiser to these."""

    calibrates_after_fit = True
    """False saves the pass over all training and validation images that ends `Trainer.fit`."""

    class_weights: Tensor

    def __init__(self, class_names: Sequence[str], encoder: Encoder) -> None:
        super().__init__(class_names, encoder)
        self.register_buffer("class_weights", torch.ones(self.num_classes))
        self._epoch_losses = EpochLosses()

    @abstractmethod
    def train_for(self, target: TargetFormat) -> None: ...

    @abstractmethod
    def _checked_losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]: ...

    def check_training_cases(self, cases: Sequence[Case]) -> None:
        """Raise an `InputError` if the method needs something that these cases lack."""

    def weigh_classes(self, training_labels: Tensor) -> None:
        if self.hparams["class_weighted"]:
            self.class_weights.copy_(self.diagnostic_task.class_weights(training_labels))

    def setup(self, stage: str) -> None:
        self.check_trainer(self.trainer)

    def check_trainer(self, trainer: Trainer) -> None:
        if trainer.world_size > 1:
            require(
                isinstance(trainer.strategy, DDPStrategy)
                and not trainer._accelerator_connector.use_distributed_sampler,
                'Several devices need strategy="ddp" and use_distributed_sampler=False, since '
                "Lightning's sampler would count some cases twice.",
            )
            is_synchronised = trainer._accelerator_connector._layer_sync is not None
            will_train = trainer.state.fn in (None, "fit")
            require(
                is_synchronised or not (will_train and training_norms(self)),
                "BatchNorm would see each device's cases alone, and learn something else than on "
                "one device. Set --model.encoder.freeze_batch_norm true or, on GPUs, "
                "--trainer.sync_batchnorm true.",
            )
        require(
            trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
            "The head keeps float32 weights: set --trainer.precision to 32-true, bf16-mixed "
            "or 16-mixed.",
        )

    def configure_model(self) -> None:
        """Read from the training data. Not in `setup`, which a method may replace with its own."""
        if self.trainer.state.fn == "fit":
            with plain_tensors():
                self._prepare_for_training()
            strategy: Any = self.trainer.strategy
            if type(getattr(strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
                strategy._layer_sync = SyncTrainingNorms()

    def configure_callbacks(self) -> list[Callback]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        averages = any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks)
        return [KeepFrozenStatistics()] if averages else []

    def _prepare_for_training(self) -> None:
        self.to(self.trainer.strategy.root_device)
        if not self.training:
            self.train()  # A loaded model is in evaluation mode, and Lightning would leave it so.
            self.check_trainer(self.trainer)
        if (data := data_module_of(self.trainer)) is not None:
            self.train_for(data.target)
            data.prepare(self)
            self.check_training_cases(data.cases_in("train"))
            self.provenance.reading = data.cache.reading
            self.provenance.trained_on_synthetic |= is_synthetic(data.cases_in("train"))
            self.provenance.had_leaks |= data.has_leaks()
            note_cases(self, data.development_cases(), data.cache)
        self.forget_calibration()
        self._epoch_losses = EpochLosses()
        source = training_data(self.trainer, self)
        if self.diagnostic_task.needs_scale:
            self.diagnostic_task = self.diagnostic_task.with_scale_of(source.training_targets())
        if self.hparams["class_weighted"]:
            self.weigh_classes(source.training_targets())
        else:
            self.class_weights.fill_(1)  # A loaded model has those of its earlier training.
        if data is not None:
            fit_clinical_term(self, data, self.class_weights)
        is_new = not has_trained(self.encoder)
        fit_encoder(self.encoder, source)
        if is_new:
            self.fit_before_training(lambda: source.sample)

    def fit_before_training(self, read_sample: Callable[[], TrainingSample]) -> None:
        """A method may fit parts of its own here, once those of the encoder are fitted."""

    def training_step(self, batch: CaseBatch, batch_index: int) -> Tensor:
        diagnosis = self.forward(batch)
        with torch.autocast(self.device.type, enabled=False):
            terms = self._checked_losses(diagnosis, batch)
        return self._epoch_losses.add(terms, batch.case_ids)

    def on_train_epoch_end(self) -> None:
        self._epoch_losses.require_finite(self.current_epoch + 1)
        # Once an epoch: on cached features, logging each step takes a third of the time.
        for name, mean in self._epoch_losses.take_means().items():
            self.log(f"train/{name}", mean, sync_dist=True)

    def on_train_end(self) -> None:
        is_trial = self.trainer.fast_dev_run  # type: ignore[attr-defined]
        has_validated = self.trainer.enable_validation and not is_trial
        if self.calibrates_after_fit and has_validated:
            self.calibrate()

    def calibrate(self) -> None:
        """Fit the calibration on the Trainer's training and validation cases, if it has both."""
        training_data(self.trainer, self).calibrate()

    def on_validation_start(self) -> None:
        super().on_validation_start()
        if self.trainer.state.fn == "fit":
            self._epoch_losses.require_finite(self.current_epoch + 1)
