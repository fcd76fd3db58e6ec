"""A model as inference and saving see it: what it computes, and what it keeps of its training."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.data.fingerprints import fingerprints
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.needs import InputNeeds
from anomexpert.data.variables import Variable
from anomexpert.encoders import Encoder
from anomexpert.errors import require, some
from anomexpert.inference.clinical import ClinicalTerm
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.uncertainty import Calibration
from anomexpert.tasks import SingleLabel, TargetFormat, Task, task_for
from anomexpert.trust import OWN_PACKAGES, is_within

CHECKPOINT_FORMAT = 2
DESCRIBED = ("class_path", "init_args", "trained_on_synthetic", "reading", "calibration")
"""What the description of every format holds."""


class Diagnoser(LightningModule, ABC):
    """An encoder and a head. `CaseClassifier` adds training, and Lightning's verbs.

    Attributes:
        reading: How the training files were read.
        calibration: The temperature and the thresholds of referral, for the present weights.
        referral_accuracy: How accurate the validation cases that are not referred have to be.
        operating_point: The condition to be found, and any threshold for it.
        prototype_names: The names that the user gave to prototypes.
        prototype_planes: The commonest plane of each prototype's training images.
        seen_images: The fingerprints of the images that trained or chose the model, if known.
        clinical_term: What clinical variables add to the logits, if it was trained with any.
    """

    order_invariant = True
    """Whether the order of a case's images leaves its result unchanged."""

    def __init__(self, class_names: Sequence[str], encoder: Encoder) -> None:
        super().__init__()
        self.class_names = [str(name) for name in class_names]
        self.num_classes = len(class_names)
        self.diagnostic_task: Task = SingleLabel(self.class_names)
        self.encoder = encoder
        self.trained_on_synthetic = False
        self.reading: ImageReading | None = None
        self.calibration: Calibration | None = None
        self.referral_accuracy = 0.95
        self.operating_point = OperatingPoint()
        self.prototype_names: dict[int, str] = {}
        self.prototype_planes: dict[int, str] = {}
        self.seen_images: Tensor | None = None
        self.clinical_term: ClinicalTerm | None = None

    @abstractmethod
    def aggregate(self, bags: Bags) -> Diagnosis:
        """Diagnose each case from its float32 features, of width `self.encoder.width`."""

    def aggregate_with_variables(self, bags: Bags, variables: Tensor | None) -> Diagnosis:
        diagnosis = self.aggregate(bags)
        if self.clinical_term is not None:
            diagnosis = self.clinical_term(diagnosis, variables, self.evidence_is_signed)
        return diagnosis

    def clinical_terms(self) -> list[ClinicalTerm]:
        """None or one, and in an ensemble one for each member."""
        return [] if self.clinical_term is None else [self.clinical_term]

    @property
    def clinical_variables(self) -> list[Variable]:
        """The columns of `CaseBatch.variables`."""
        return [variable for term in self.clinical_terms()[:1] for variable in term.read_as]

    @property
    def ignores_images(self) -> bool:
        return any(term.alone for term in self.clinical_terms())

    def use_target(self, target: TargetFormat) -> None:
        """Say what the logits stand for. Training on a `CaseBagDataModule` takes it from there."""
        self.diagnostic_task = task_for(target, self.class_names)

    def evidence_bias(self) -> Tensor | None:
        """If the evidence adds up: the b in logits = Σ_images evidence + b. Otherwise None.

        That is before a `clinical_term` weighs it and adds its own part.
        """
        return None

    @property
    def evidence_is_signed(self) -> bool:
        """Whether an image's evidence speaks for or against a class, as opposed to a weight."""
        return self.evidence_bias() is not None

    @property
    def method_name(self) -> str:
        return "Logistic regression" if self.ignores_images else type(self).__name__

    def caveats(self) -> list[str]:
        """What a reader of this model's results should be told. It is printed under every table."""
        return []

    def offline_args(self) -> dict[str, Any]:
        """Plain arguments that rebuild this model's layers with no download and no other file."""
        return {**self.hparams, "encoder": self.encoder.saved_config()}

    def modules_to_trust(self) -> list[str]:
        """What `anomexpert.load` needs as `trust` for this model."""
        method = type(self).__module__
        foreign = set() if is_within(method, OWN_PACKAGES) else {method}
        return sorted(foreign | set(self.encoder.modules_to_trust()))

    def forward(self, batch: CaseBatch) -> Diagnosis:
        features = self.encoder(batch.inputs)
        with torch.autocast(self.device.type, enabled=False):
            bags = Bags.from_flat(features.float(), batch.sizes)
            return self.aggregate_with_variables(bags, batch.variables)

    def input_needs(self) -> InputNeeds:
        encoder = self.encoder
        frozen = encoder if encoder.config.frozen else None
        return InputNeeds(
            self.diagnostic_task,
            encoder.image_size,
            self.device,
            frozen,
            self.reading,
            self.clinical_variables,
        )

    def note_seen(self, cache_keys: Iterable[str]) -> None:
        new = fingerprints(cache_keys)
        earlier = new[:0] if self.seen_images is None else self.seen_images
        self.seen_images = torch.cat([earlier, new]).unique()

    def has_seen(self, cache_keys: Sequence[Sequence[str]]) -> list[Tensor]:
        """For each case's images, whether they are known to have trained or chosen the model."""
        asked = fingerprints(key for own in cache_keys for key in own)
        seen = asked[:0] if self.seen_images is None else self.seen_images
        return list(torch.isin(asked, seen).split([len(own) for own in cache_keys]))

    def forget_calibration(self) -> None:
        """For when the weights change: these describe the old ones."""
        self.calibration, self.prototype_planes = None, {}
        self.operating_point = self.operating_point.unfixed()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Other weights than the present ones end the calibration."""
        if self.calibration and not self._has_weights(state_dict):
            self.forget_calibration()
        return super().load_state_dict(state_dict, strict, assign)

    def _has_weights(self, state_dict: Mapping[str, Any]) -> bool:
        return all(
            name not in state_dict or state_dict[name].cpu().equal(own.cpu())
            for name, own in self.state_dict().items()
            if torch.is_tensor(own)
        )

    def description(self) -> dict[str, Any]:
        """All that `anomexpert.load` needs besides the weights."""
        return {
            "format_version": CHECKPOINT_FORMAT,
            "class_path": f"{type(self).__module__}.{type(self).__qualname__}",
            "init_args": self.offline_args(),
            "trained_on_synthetic": self.trained_on_synthetic,
            "target": asdict(self.diagnostic_task.target),
            "clinical": self.clinical_term and self.clinical_term.description(),
            "reading": asdict(self.reading or ImageReading()),
            "calibration": asdict(self.calibration) if self.calibration else None,
            "referral_accuracy": float(self.referral_accuracy),
            "operating_point": asdict(self.operating_point),
            "prototype_names": self.prototype_names,
            "prototype_planes": self.prototype_planes,
            "seen_images": self.seen_images,
        }

    def restore_clinical_term(self, saved: Mapping[str, Any]) -> None:
        term = saved.get("clinical")
        self.clinical_term = ClinicalTerm.from_description(term).to(self.device) if term else None

    def restore_description(self, saved: Mapping[str, Any]) -> None:
        """Call it once the weights are loaded."""
        self.trained_on_synthetic = saved["trained_on_synthetic"]
        self.use_target(TargetFormat(**saved.get("target", {})))
        self.restore_clinical_term(saved)
        margins = tuple(saved["reading"]["blank_margins"])
        self.reading = ImageReading(**saved["reading"] | {"blank_margins": margins})
        self.calibration = Calibration(**saved["calibration"]) if saved["calibration"] else None
        self.referral_accuracy = saved.get("referral_accuracy", self.referral_accuracy)
        self.operating_point = OperatingPoint(**saved.get("operating_point", {}))
        # JSON has turned the numbers into text.
        self.prototype_names = {int(k): v for k, v in saved.get("prototype_names", {}).items()}
        self.prototype_planes = {int(k): v for k, v in saved.get("prototype_planes", {}).items()}
        self.seen_images = saved.get("seen_images")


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
