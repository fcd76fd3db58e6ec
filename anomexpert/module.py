"""`CaseClassifier`: the settings, the loss and the training that every method shares."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.encoders import Encoder, EncoderConfig
from anomexpert.encoders.chunks import training_norms
from anomexpert.errors import require
from anomexpert.inference.decision import Prediction
from anomexpert.inference.leaks import note_cases
from anomexpert.inference.padded import diagnose_padded
from anomexpert.inference.predictor import Predictor
from anomexpert.presets.layers import default_encoder
from anomexpert.ranks import mean_over_ranks
from anomexpert.saving import checkpoints, loading
from anomexpert.saving.loading import LIGHTNING_CLI_KEYS
from anomexpert.tasks.target import NOVELTY, SINGLE, TargetFormat
from anomexpert.training.batch_norm import KeepFrozenStatistics, SyncTrainingNorms
from anomexpert.training.clinical_weights import fit_clinical_term
from anomexpert.training.data import data_module_of, training_data
from anomexpert.training.encoder_fitting import fit_encoder, has_trained
from anomexpert.training.evaluation_steps import EvaluationSteps
from anomexpert.training.losses import EpochLosses, require_fitting_losses
from anomexpert.training.optimisation import MakeOptimizer, MakeSchedule, optimizer_and_schedule
from anomexpert.training.sample import TrainingSample

if TYPE_CHECKING:
    AnyEncoder = EncoderConfig | nn.Module
else:
    # A config names its own module as `encoder.network`, and its parser needs one type here.
    AnyEncoder = EncoderConfig

_LOSSES_OF_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss, nn.BCELoss)


class CaseClassifier(EvaluationSteps):
    """Owns the encoder, the optimiser, the steps and the metrics.

    A method takes its own hyperparameters, passes `**kwargs` up, and implements `aggregate`. It
    overrides `losses` if it has more than cross-entropy. Hyperparameters must be plain values.

    Args:
        class_names: The classes, in the order of the logits.
        encoder: The image encoder's settings or, from Python, any module from images to vectors.
            By default that of the recipe `strong`.
        lr: Adam's first learning rate. By default 1e-3 behind a frozen backbone, and else 1e-4.
        min_lr: Where the cosine decay ends.
        weight_decay: Adam's weight decay.
        class_weighted: Weigh each case's loss by the inverse share of its class in training.
        optimizer: Makes an optimiser from the parameters, in place of Adam, lr and weight_decay.
        lr_scheduler: Makes a schedule from the optimiser, in place of the cosine decay.
        criterion: From logits and labels to each case's loss or their mean, in place of
            cross-entropy.
        backbone_lr: The first learning rate of the backbone, which then has no weight decay. By
            default it trains like the rest.
    """

    calibrates_after_fit = True
    """False saves the pass over all training and validation images that ends `Trainer.fit`."""

    frozen_lr: ClassVar[float] = 1e-3
    """The method's default learning rate behind a frozen backbone."""

    search_space: ClassVar[dict[str, Any]] = {
        "lr": {"times": 5},
        "weight_decay": (1e-5, 1e-2),
        "encoder.neck_dropout": [0.0, 0.1, 0.25, 0.5],
    }
    """What `benchmark --tune` varies: a list of choices, the ends of a logarithmic range, or a
    factor either way from the recipe's value."""

    class_weights: Tensor

    def __init__(
        self,
        class_names: list[str],
        encoder: AnyEncoder | None = None,
        lr: float | None = None,
        min_lr: float = 1e-6,
        weight_decay: float = 1e-5,
        class_weighted: bool = False,
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeSchedule | None = None,
        criterion: nn.Module | None = None,
        backbone_lr: float | None = None,
    ) -> None:
        if encoder is None:
            encoder = EncoderConfig(**default_encoder(type(self).__name__))
        super().__init__(class_names, encoder if isinstance(encoder, Encoder) else Encoder(encoder))
        lr = self.default_lr(self.encoder.config.frozen) if lr is None else lr
        require(backbone_lr is None or backbone_lr >= min_lr, "Need backbone_lr ≥ min_lr.")
        require(0 <= min_lr <= lr and weight_decay >= 0, "Need 0 ≤ min_lr ≤ lr, weight_decay ≥ 0.")
        self._make_optimizer, self._make_schedule = optimizer, lr_scheduler
        self._criterion, self._criterion_is_used = criterion, False
        self.register_buffer("class_weights", torch.ones(self.num_classes))
        self._epoch_losses = EpochLosses()

        # A checkpoint holds plain values only: no code, no dataclass and no NumPy string. A method
        # may have a plain argument of its own under one of these names.
        parts = {"optimizer": optimizer, "lr_scheduler": lr_scheduler, "criterion": criterion}
        given = [name for name, part in parts.items() if part is not None]
        self.save_hyperparameters(ignore=["encoder", *given], logger=False)
        self._cli_fixes_class = (
            "_instantiator" in self.hparams and "_class_path" not in self.hparams
        )
        for name in LIGHTNING_CLI_KEYS:
            self.hparams.pop(name, None)
        self.hparams.update(
            class_names=self.class_names, encoder=self.encoder.saved_config(), lr=lr
        )

    @classmethod
    def for_features(
        cls, feature_width: int, classes: int | Sequence[str], **hyperparameters: Any
    ) -> Self:
        """This method as a plain module, with no encoder. Call it as `model(features, mask)`."""
        names = [str(n) for n in (range(classes) if isinstance(classes, int) else classes)]
        encoder = EncoderConfig(frozen=True, neck_width=None, feature_width=feature_width)
        return cls(class_names=names, encoder=encoder, **hyperparameters)

    def forward(self, batch: CaseBatch | Tensor, mask: Tensor | None = None) -> Diagnosis:
        """From a `CaseBatch`, or from (cases, images, width) features with their mask."""
        if isinstance(batch, Tensor):
            width = self.encoder.backbone_width
            return diagnose_padded(super().forward, batch, mask, width)
        return super().forward(batch)

    @classmethod
    def default_lr(cls, is_frozen: bool) -> float:
        """A backbone that trains would lose what it has learned at the rate that suits a head."""
        return cls.frozen_lr if is_frozen else 1e-4

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        """The named terms, already weighted, whose sum is minimised."""
        return {"diagnosis": self.diagnosis_loss(diagnosis.logits, batch.labels)}

    def check_training_cases(self, cases: Sequence[Case]) -> None:
        """Raise an `InputError` if the method needs something that these cases lack."""

    def train_for(self, target: TargetFormat) -> None:
        """`use_target`, after a check that this method's losses can serve it."""
        kind = self.diagnostic_task.target.kind
        require(
            kind in (SINGLE, target.kind),
            f"The model's target is of the kind {kind}, so data.target.kind must be the same.",
        )
        require(
            (target.kind == NOVELTY) == self.encoder.gives_novelty,
            "data.target.kind novelty and the method NoveltyDetector need each other. The "
            "commands choose that method unless --model or a config names another.",
        )
        self.use_target(target)
        require(
            self.diagnostic_task.has_one_class_a_case
            or not isinstance(self._criterion, nn.CrossEntropyLoss | nn.NLLLoss),
            "This criterion takes one label a case. Use torch.nn.BCEWithLogitsLoss, or none.",
        )
        require(
            self.diagnostic_task.has_classes or not isinstance(self._criterion, _LOSSES_OF_CLASSES),
            "This criterion is not for a number. Use one such as torch.nn.HuberLoss, or none.",
        )
        if target.kind != SINGLE:
            require_fitting_losses(self, self._checked_losses)

    def _checked_losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        terms = self.losses(diagnosis, batch)
        kind, name = self.diagnostic_task.target.kind, type(self).__name__
        require(
            self._criterion is None or self._criterion_is_used,
            f"{name} has a loss of its own, and would ignore the criterion.",
        )
        require(
            kind == SINGLE or self._criterion_is_used,
            f"{name} cannot serve a target of the kind {kind}: its losses never call "
            "self.diagnosis_loss or super().losses.",
        )
        return terms

    def diagnosis_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The mean over cases of the user's criterion, or else of the task's own loss."""
        self._criterion_is_used = True
        if self._criterion is None:
            losses = self.diagnostic_task.case_losses(logits, labels)
        else:
            losses = self._criterion(*self.diagnostic_task.for_criterion(logits, labels))
        require(
            losses.shape == (len(labels),) or not (losses.ndim or self.hparams["class_weighted"]),
            "The criterion must give one loss for each case (reduction='none') or, without "
            "class_weighted, their mean.",
        )
        return self.mean_over_cases(losses, labels)

    def mean_over_cases(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Average (cases,) losses, with the class weights if they are switched on."""
        weighted = losses * self.diagnostic_task.case_weights(self.class_weights, labels)
        return mean_over_ranks(weighted) if self.training else weighted.mean()

    def weigh_classes(self, training_labels: Tensor) -> None:
        if self.hparams["class_weighted"]:
            self.class_weights.copy_(self.diagnostic_task.class_weights(training_labels))

    def predict(
        self, folder: str | Path, variables: Mapping[str, object] | None = None
    ) -> Prediction:
        """Diagnose the exam whose files are in this folder, with its clinical variables by name."""
        return Predictor(self).predict_folder(Path(folder), variables or {})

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
            # Within this hook, Lightning has made its own device the default for new tensors.
            with torch.device("cpu"):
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

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return optimizer_and_schedule(self, self._make_optimizer, self._make_schedule)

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

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.describe(self, checkpoint)
        if self._cli_fixes_class:  # A LightningCLI of one class refuses to be told of any.
            del checkpoint["hyper_parameters"]["_class_path"]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.restore_for_trainer(self, checkpoint)
        if self.trainer.state.fn == "fit" and self._make_schedule is None:
            checkpoints.stretch_cosine_decay(checkpoint, self.trainer.max_epochs or 0)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        hparams_file: None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **arguments: Any,
    ) -> Self:
        """`anomexpert.load`, trusting this class. Lightning's own would download the encoder.

        Whatever `weights_only` says, only weights and plain values are read.
        """
        require(hparams_file is None, "A checkpoint has its settings. Give any others by name.")
        trust = [cls.__module__, *arguments.pop("trust", ())]
        model = loading.load_model(
            cls, Path(checkpoint_path), trust, arguments, strict is not False
        )
        return model.to(loading.device_of(map_location))


def load(path: str | Path, trust: Sequence[str] = (), **arguments: Any) -> CaseClassifier:
    """A saved model, on the CPU and in eval mode.

    Args:
        path: A run's folder (for its best epoch), a checkpoint file, or an export's folder.
        trust: Modules or packages besides ours from which its method and encoder may be imported.
        arguments: For further training: a new `lr`, say. An `optimizer`, `lr_scheduler` or
            `criterion` is code, which is not saved, so give it again.
    """
    trust = [trust] if isinstance(trust, str) else trust
    return loading.load_model(CaseClassifier, Path(path), trust, arguments)  # type: ignore[type-abstract]
