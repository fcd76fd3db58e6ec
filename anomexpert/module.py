"""`CaseClassifier`: what every method shares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import functional

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.data.images.readers import ImageReading
from anomexpert.encoders import Encoder, EncoderConfig
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.metrics import classification_metrics
from anomexpert.inference.uncertainty import Calibration
from anomexpert.ranks import mean_over_ranks

if TYPE_CHECKING:
    from anomexpert.inference.predictions import Prediction

CHECKPOINT_FORMAT = 1


class CaseClassifier(LightningModule, ABC):
    """Owns the encoder, the optimiser, the steps and the metrics.

    A method takes its own hyperparameters, passes `**kwargs` up, and implements `aggregate`. It
    overrides `losses` if it has more than cross-entropy. Hyperparameters must be plain values.

    Args:
        class_names: The classes, in the order of the logits.
        encoder: The image encoder.
        lr: Adam's first learning rate.
        min_lr: Where the cosine decay ends.
        weight_decay: Adam's weight decay.
        class_weighted: Weigh each case's loss by the inverse share of its class in training.
    """

    order_invariant = True
    """Whether the order of a case's images leaves its result unchanged."""

    class_weights: Tensor

    def __init__(
        self,
        class_names: list[str],
        encoder: EncoderConfig = EncoderConfig(),  # noqa: B008 - it is immutable
        lr: float = 1e-4,
        min_lr: float = 1e-6,
        weight_decay: float = 1e-5,
        class_weighted: bool = False,
    ) -> None:
        super().__init__()
        require(0 <= min_lr <= lr and weight_decay >= 0, "Need 0 ≤ min_lr ≤ lr, weight_decay ≥ 0.")
        self.class_names = [str(name) for name in class_names]
        self.num_classes = len(class_names)
        self.save_hyperparameters(logger=False)
        self.encoder = Encoder(encoder)
        # A dataclass or a NumPy string in a checkpoint would fail the weights-only load.
        self.hparams.update(class_names=self.class_names, encoder=self.encoder.saved_config())
        self.register_buffer("class_weights", torch.ones(self.num_classes))
        self.trained_on_synthetic = False
        self.reading: ImageReading | None = None
        self.calibration: Calibration | None = None
        self.prototype_names: dict[int, str] = {}
        self._epoch_losses: list[dict[str, Tensor]] = []
        self._epoch_cases: list[tuple[str, ...]] = []
        self._validation: list[tuple[Tensor, Tensor]] = []

    @abstractmethod
    def aggregate(self, bags: Bags) -> Diagnosis:
        """Diagnose each case from its float32 features, of width `self.encoder.width`."""

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        """The named terms, already weighted, whose sum is minimised."""
        per_case = functional.cross_entropy(diagnosis.logits, batch.labels, reduction="none")
        return {"diagnosis": self.mean_over_cases(per_case, batch.labels)}

    def evidence_bias(self) -> Tensor | None:
        """If the evidence adds up: the b in logits = Σ_images evidence + b. Otherwise None."""
        return None

    def caveats(self) -> list[str]:
        """What a reader of this model's results should be told. It is printed under every table."""
        return []

    def check_training_cases(self, cases: Sequence[Case]) -> None:
        """Raise an `InputError` if the method needs something that these cases lack."""

    def offline_args(self) -> dict[str, Any]:
        """Plain arguments that rebuild this model's layers with no download and no other file."""
        return {**self.hparams, "encoder": self.encoder.saved_config()}

    def mean_over_cases(self, losses: Tensor, labels: Tensor) -> Tensor:
        """Average (cases,) losses, with the class weights if they are switched on."""
        weighted = losses * self.class_weights[labels]
        return mean_over_ranks(weighted) if self.training else weighted.mean()

    def weigh_classes(self, training_labels: Tensor) -> None:
        if self.hparams["class_weighted"]:
            counts = training_labels.bincount(minlength=self.num_classes)
            self.class_weights.copy_(counts.sum() / (self.num_classes * counts))

    def forward(self, batch: CaseBatch) -> Diagnosis:
        features = self.encoder(batch.inputs)
        with self._in_float32():
            return self.aggregate(Bags.from_flat(features.float(), batch.sizes))

    def predict(self, folder: str | Path) -> "Prediction":
        """Diagnose the exam whose files are in this folder."""
        from anomexpert.inference.exams import predict_folder

        return predict_folder(self, Path(folder))

    def training_step(self, batch: CaseBatch, batch_index: int) -> Tensor:
        diagnosis = self.forward(batch)
        with self._in_float32():
            terms = self.losses(diagnosis, batch)
        loss = torch.stack(list(terms.values())).sum()
        named = {"loss": loss} | {f"{name}_loss": term for name, term in terms.items()}
        self._epoch_losses.append({name: term.detach() for name, term in named.items()})
        self._epoch_cases.append(batch.case_ids)
        return loss

    def on_validation_start(self) -> None:
        self._require_finite_losses()

    def on_train_epoch_end(self) -> None:
        self._require_finite_losses()
        # Once an epoch: on cached features, logging each step takes a third of the time.
        steps, self._epoch_losses, self._epoch_cases = self._epoch_losses, [], []
        for name in steps[0] if steps else ():
            mean = torch.stack([step[name] for step in steps]).mean()
            self.log(f"train/{name}", mean, sync_dist=True)

    def _require_finite_losses(self) -> None:
        """Not in each step, where reading the loss would make the host wait for a GPU."""
        for step, cases in zip(self._epoch_losses, self._epoch_cases, strict=True):
            if not math.isfinite(loss := step["loss"].item()):
                raise InputError(
                    f"The loss is {loss} in epoch {self.current_epoch + 1}, on cases "
                    f"{some(cases, limit=8)}. Earlier checkpoints are untouched. "
                    "Try a lower --model.lr, or --trainer.precision 32-true."
                )

    def validation_step(self, batch: CaseBatch, batch_index: int) -> dict[str, Diagnosis]:
        diagnosis = self.forward(batch)
        self._validation.append((finite_logits(diagnosis, batch), batch.labels.cpu()))
        return {"diagnosis": diagnosis}

    def on_validation_epoch_end(self) -> None:
        logits, labels = (torch.cat(column) for column in zip(*self._validation, strict=True))
        self._validation.clear()
        scores = classification_metrics(logits.softmax(dim=1).numpy(), labels.numpy())
        scores["loss"] = functional.cross_entropy(logits, labels).item()
        for name, score in scores.items():
            self.log(f"val/{name}", score, prog_bar=name == "f1")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        epochs = self.trainer.max_epochs or 0
        require(epochs > 0, "The cosine decay needs a length: set --trainer.max_epochs above 0.")
        optimizer = torch.optim.Adam(
            [parameter for parameter in self.parameters() if parameter.requires_grad],
            lr=self.hparams["lr"],
            weight_decay=self.hparams["weight_decay"],
            # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
            fused=not self.trainer.gradient_clip_val,
        )
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(
            optimizer, epochs, self.hparams["min_lr"]
        )
        return [optimizer], [decay]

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
        require(
            trainer.precision in ("32-true", "bf16-mixed", "16-mixed"),
            "The head keeps float32 weights: set --trainer.precision to 32-true, bf16-mixed "
            "or 16-mixed.",
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["anomexpert"] = self.description()

    def description(self) -> dict[str, Any]:
        """All that `anomexpert.load` needs besides the weights."""
        return {
            "format_version": CHECKPOINT_FORMAT,
            "class_path": f"{type(self).__module__}.{type(self).__qualname__}",
            "init_args": self.offline_args(),
            "trained_on_synthetic": self.trained_on_synthetic,
            "reading": asdict(self.reading or ImageReading()),
            "calibration": asdict(self.calibration) if self.calibration else None,
        }

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path) -> Self:  # type: ignore[override]
        """`anomexpert.load`, trusting this class. Lightning's own would download the encoder."""
        from anomexpert.saving.checkpoints import load

        model = load(checkpoint_path, trust=[cls.__module__])
        if not isinstance(model, cls):
            raise InputError(f"{checkpoint_path} holds {type(model).__name__}, not {cls.__name__}.")
        return model

    def _in_float32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


def finite_logits(diagnosis: Diagnosis, batch: CaseBatch) -> Tensor:
    """The logits in float64 on the CPU. NaN would otherwise be scored as the first class."""
    logits = diagnosis.logits.detach().cpu().double()
    finite = logits.isfinite().all(dim=1).tolist()
    broken = [
        case for case, is_finite in zip(batch.case_ids, finite, strict=False) if not is_finite
    ]
    require(
        all(finite),
        f"The model's output is not finite for cases {some(broken)}: its training has diverged. "
        "Try a lower --model.lr.",
    )
    return logits
