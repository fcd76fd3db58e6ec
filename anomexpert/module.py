"""`CaseClassifier`: the settings, the loss and the optimiser that every method shares."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.encoders import Encoder, EncoderConfig
from anomexpert.errors import require
from anomexpert.inference.decision import Prediction
from anomexpert.inference.padded import diagnose_padded
from anomexpert.inference.predictor import Predictor
from anomexpert.presets.layers import default_encoder
from anomexpert.ranks import mean_over_ranks
from anomexpert.saving import checkpoints, loading
from anomexpert.saving.loading import LIGHTNING_CLI_KEYS
from anomexpert.tasks.target import NOVELTY, SINGLE, TargetFormat
from anomexpert.training.losses import require_fitting_losses
from anomexpert.training.optimisation import MakeOptimizer, MakeSchedule, optimizer_and_schedule
from anomexpert.training.training_steps import TrainingSteps

if TYPE_CHECKING:
    AnyEncoder = EncoderConfig | nn.Module
else:
    # A config names its own module as `encoder.network`, and its parser needs one type here.
    AnyEncoder = EncoderConfig

_LOSSES_OF_CLASSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.BCEWithLogitsLoss, nn.BCELoss)


class CaseClassifier(TrainingSteps):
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

    frozen_lr: ClassVar[float] = 1e-3
    """The method's default learning rate behind a frozen backbone."""

    search_space: ClassVar[dict[str, Any]] = {
        "lr": {"times": 5},
        "weight_decay": (1e-5, 1e-2),
        "encoder.neck_dropout": [0.0, 0.1, 0.25, 0.5],
    }
    """What `benchmark --tune` varies: a list of choices, the ends of a logarithmic range, or a
    factor either way from the recipe's value."""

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

    def predict(
        self, folder: str | Path, variables: Mapping[str, object] | None = None
    ) -> Prediction:
        """Diagnose the exam whose files are in this folder, with its clinical variables by name."""
        return Predictor(self).predict_folder(Path(folder), variables or {})

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return optimizer_and_schedule(self, self._make_optimizer, self._make_schedule)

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
