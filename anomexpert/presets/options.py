"""The settings of a run that belong neither to the data, the model nor the Trainer."""

from dataclasses import dataclass
from typing import Literal

from anomexpert.errors import require

EpochChoice = Literal["f1", "auc", "loss", "last", "checkpoint"]
MOST_FOLDS = 100
LONGEST_TAG = 64


@dataclass(frozen=True)
class FrozenStart:
    """A first stage on cached features. Its other settings are those of the run.

    Args:
        epochs: Its length, or 0 for no such stage.
        lr: Its learning rate; by default the method's own for a frozen backbone.
        batch_size: Its cases per batch; by default what `strong` would take.
    """

    epochs: int = 0
    lr: float | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        require(self.epochs >= 0, "frozen_start.epochs must be 0 or more.")


@dataclass(frozen=True)
class Tracking:
    """Weights & Biases.

    Args:
        mode: Offline needs no account, and writes into the run's folder.
        project: The W&B project.
        entity: The W&B user or team.
        study: The group of this run.
        variant: Its job type within the group; by default the method.
        name: The run's name; by default its variant and seed.
        tags: The run's tags.
        share_predictions: Also log the predictions, with their case ids and harmless metadata.
    """

    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "anomexpert"
    entity: str | None = None
    study: str | None = None
    variant: str | None = None
    share_predictions: bool = False
    name: str | None = None
    tags: list[str] | None = None

    def __post_init__(self) -> None:
        require(
            all(0 < len(tag) <= LONGEST_TAG for tag in self.tags or ()),
            f"Each of wandb.tags must have from 1 to {LONGEST_TAG} characters.",
        )


@dataclass(frozen=True)
class RunOptions:
    """The run.

    Args:
        seed_everything: The seed of training. That of the split is data.split.seed.
        folds: Cross-validate by patient, in this many folds or in those that this column of the
            sheet gives. Every case is scored out of fold, and the model is the folds' ensemble.
        learning_curve: With folds, also train on an eighth, a quarter and half of the patients, to
            show whether more would help. It nearly doubles the training.
        choose_epoch: Keep the last epoch, or the one with the best validation F1, AUC or loss. A
            hundred validation cases are too few to choose among epochs. A ModelCheckpoint with a
            monitor, among trainer.callbacks, takes the place of this setting.
        patience: Stop this many epochs after the chosen one.
        max_upscale: Unless encoder.image_size is given, it is at most this multiple of the side
            of the images.
        evaluate_test: False leaves the test split untouched, as all tuning should.
        referral_accuracy: Cases are referred as uncertain so that, in each class, at least this
            share is called rightly or referred.
        positive: The class to be found, or a grade or worse. By default any anomaly.
        operating_point: sensitivity=0.95, specificity=0.9 or youden: a threshold for the positive
            class, fixed on the validation cases. A target holds with 80% confidence.
        ckpt_path: A checkpoint to start from. Training continues from a last.ckpt, and begins anew
            with the weights of a best.ckpt.
    """

    seed_everything: int = 0
    folds: int | str | None = None
    learning_curve: bool = False
    choose_epoch: EpochChoice = "last"
    patience: int | None = 20
    max_upscale: float | None = 2.0
    frozen_start: FrozenStart = FrozenStart()
    evaluate_test: bool = True
    referral_accuracy: float = 0.95
    positive: str | int | float | None = None
    operating_point: str | None = None
    ckpt_path: str | None = None
    wandb: Tracking = Tracking()

    def __post_init__(self) -> None:
        require(
            0 <= self.seed_everything < 2**32,
            "seed_everything must be a whole number from 0 to 4294967295.",
        )
        require(
            2 <= self.folds <= MOST_FOLDS if isinstance(self.folds, int) else self.folds != "",
            f"folds must be a number from 2 to {MOST_FOLDS}, or the name of a column.",
        )
        require(
            self.folds or not self.learning_curve, "A learning curve needs folds: add --folds 5."
        )
        require(
            not (self.folds and self.ckpt_path),
            "The folds cannot start from one checkpoint, which may have seen their held-out cases.",
        )
        require(self.max_upscale is None or self.max_upscale > 0, "max_upscale must be above 0.")
        require(0 <= self.referral_accuracy <= 1, "referral_accuracy must be from 0 to 1.")
