"""A trained model: its layers, its one decision rule, and what it keeps of its training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from lightning import LightningModule
from pydantic import ConfigDict, TypeAdapter, with_config
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.data.fingerprints import fingerprints
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.needs import InputNeeds
from anomexpert.data.variables import Variable
from anomexpert.encoders import Encoder
from anomexpert.inference.clinical import ClinicalTerm
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.uncertainty import Calibration
from anomexpert.tasks import TargetFormat, task_for
from anomexpert.tasks.task import Scale
from anomexpert.trust import OWN_PACKAGES, is_within
from anomexpert.upgrade import MODEL_FORMAT


@with_config(ConfigDict(arbitrary_types_allowed=True))
@dataclass
class Provenance:
    """What a model knows of its training data. Every field is stored with the model."""

    trained_on_synthetic: bool = False
    reading: ImageReading | None = None
    """How the training files were read."""
    seen_images: Tensor | None = None
    """The fingerprints of the images that trained or chose the model, if they are known."""
    seen_textures: Tensor | None = None
    """Their sketches, by which a resized or recompressed copy is recognised."""
    seen_patients: Tensor | None = None
    """The digests of those cases' patient ids, if their source gave any."""
    patient_key: str | None = None
    """The name of the secret key that made the digests."""
    partly_listed: list[str] = field(default_factory=list)
    """Those of the `seen_` fields that lack a site of an adapted model."""
    had_leaks: bool = False
    """Whether the user allowed a patient or an image in two splits, and there was one."""
    prototype_planes: dict[int, str] = field(default_factory=dict)
    """The commonest plane of each prototype's training images."""
    prototype_names: dict[int, str] = field(default_factory=dict)
    """The names that the user gave to prototypes."""
    caveats: list[str] = field(default_factory=list)
    """Those that the weights do not show: noted while a method is built, or a model is adapted."""


class TrainedModel(LightningModule, ABC):
    """All that predicting and saving need. `CaseClassifier` adds Lightning's steps to it."""

    order_invariant = True
    """Whether the order of a case's images leaves its result unchanged."""

    def __init__(self, class_names: Sequence[str], encoder: Encoder) -> None:
        super().__init__()
        self.class_names = [str(name) for name in class_names]
        self.num_classes = len(class_names)
        self.diagnostic_task = task_for(TargetFormat(), self.class_names)
        self.encoder = encoder
        self.decision_rule = DecisionRule()
        self.provenance = Provenance()
        self.clinical_term: ClinicalTerm | None = None

    @abstractmethod
    def aggregate(self, bags: Bags) -> Diagnosis:
        """Diagnose each case from its float32 features, of width `self.encoder.width`."""

    def aggregate_with_variables(self, bags: Bags, variables: Tensor | None) -> Diagnosis:
        diagnosis = self.aggregate(bags)
        if self.clinical_term is not None:
            diagnosis = self.clinical_term(diagnosis, variables, self.evidence_is_signed)
        return diagnosis

    @property
    def calibration(self) -> Calibration | None:
        return self.decision_rule.calibration

    def clinical_terms(self) -> list[ClinicalTerm]:
        """A model has at most one. An ensemble has those of its members."""
        return [] if self.clinical_term is None else [self.clinical_term]

    def variable_parts(self, values: Tensor) -> Tensor:
        """(variables, classes): what each of one case's (1, variables) values adds."""
        assert self.clinical_term is not None
        return self.clinical_term.parts(values)[0]

    @property
    def clinical_variables(self) -> list[Variable]:
        """The columns of `CaseBatch.variables`."""
        return [variable for term in self.clinical_terms()[:1] for variable in term.read_as]

    @property
    def ignores_images(self) -> bool:
        return self.clinical_term is not None and self.clinical_term.alone

    def use_target(self, target: TargetFormat) -> None:
        """Say what the logits stand for. Training on a `CaseBagDataModule` takes it from there."""
        self.diagnostic_task = task_for(target, self.class_names, self.diagnostic_task.scale)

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
        return self.diagnostic_task.linear_model if self.ignores_images else type(self).__name__

    def caveats(self) -> list[str]:
        """What a reader of this model's results should be told. It is printed under every table."""
        return list(self.provenance.caveats)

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
            self.provenance.reading,
            self.clinical_variables,
            encoder.patch_shape is not None,
        )

    def has_seen(self, case_keys: Sequence[Sequence[str]]) -> list[Tensor]:
        """For each case's images, whether they are known to have trained or chosen the model."""
        asked = fingerprints(key for keys in case_keys for key in keys)
        return list(torch.isin(asked, self._seen()).split([len(keys) for keys in case_keys]))

    def _seen(self) -> Tensor:
        seen = self.provenance.seen_images
        return fingerprints([]) if seen is None else seen

    def forget_calibration(self) -> None:
        """Call it when the weights change, since the calibration describes the old ones."""
        self.decision_rule, self.provenance.prototype_planes = self.decision_rule.unfitted(), {}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Loading weights that differ from the present ones drops the calibration."""
        if self.calibration and not self._has_weights(state_dict):
            self.forget_calibration()
        return super().load_state_dict(state_dict, strict, assign)

    def _has_weights(self, state_dict: Mapping[str, Any]) -> bool:
        return all(
            name not in state_dict or state_dict[name].cpu().equal(tensor.cpu())
            for name, tensor in self.state_dict().items()
            if torch.is_tensor(tensor)
        )

    def description(self) -> dict[str, Any]:
        """All that `anomexpert.load` needs besides the weights."""
        rule = asdict(self.decision_rule)
        if self.calibration is not None:
            rule["calibration"]["whitening"] = self.calibration.compact_whitening()
        return {
            "format_version": MODEL_FORMAT,
            **self.architecture(),
            "target": asdict(self.diagnostic_task.target),
            **asdict(replace(self.provenance, reading=self.provenance.reading or ImageReading())),
            **rule,
        }

    def architecture(self) -> dict[str, Any]:
        """The part of the description that rebuilds the layers."""
        scale = self.diagnostic_task.scale
        return {
            "class_path": f"{type(self).__module__}.{type(self).__qualname__}",
            "init_args": self.offline_args(),
            "clinical": self.clinical_term and self.clinical_term.description(),
            **({"label_scale": asdict(scale)} if scale else {}),
        }

    def restore_statistics(self, saved: Mapping[str, Any]) -> None:
        """What was fitted on the training cases, and is stored beside the weights."""
        scale = Scale(**saved["label_scale"]) if "label_scale" in saved else None
        self.diagnostic_task = replace(self.diagnostic_task, scale=scale)
        term = saved["clinical"]
        self.clinical_term = ClinicalTerm.from_description(term).to(self.device) if term else None

    def restore(self, weights: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
        """Become the model with these weights and this description."""
        self.load_state_dict(weights, self.strict_loading)
        self.use_target(TargetFormat(**saved["target"]))
        self.restore_statistics(saved)
        self.provenance = TypeAdapter(Provenance).validate_python(saved)
        self.decision_rule = TypeAdapter(DecisionRule).validate_python(saved)
