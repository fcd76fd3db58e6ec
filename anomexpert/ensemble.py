"""The models of a cross-validation's folds, as one model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from anomexpert.bags import Bags, Diagnosis
from anomexpert.encoders.joint import JointEncoder
from anomexpert.errors import InputError, require
from anomexpert.inference.clinical import ClinicalTerm, read_alike
from anomexpert.inference.uncertainty import fit_confidence
from anomexpert.module import CaseClassifier
from anomexpert.tasks import TargetFormat


class Ensemble(CaseClassifier):
    """p = mean_m softmax(logits_m), and logits = log p. The evidence is the members' mean.

    With several labels a case, p is the mean of the sigmoids, and logits = log(p / (1 − p)).

    Prototypes do not correspond between members, so planes are those of the first. The first also
    tells which cases are unfamiliar.
    """

    members: nn.ModuleList

    @classmethod
    def of(cls, members: Sequence[CaseClassifier], share_backbone: bool) -> Self:
        """The layers alone. The members become its parts, and no longer work by themselves."""
        encoder = JointEncoder([member.encoder for member in members], share_backbone)
        ensemble = cls(members[0].class_names, encoder)
        ensemble.members = nn.ModuleList(members)
        ensemble.use_target(members[0].diagnostic_task.target)
        read_alike(ensemble.clinical_terms())
        return ensemble.eval()

    def use_target(self, target: TargetFormat) -> None:
        super().use_target(target)
        for member in self._models():
            member.use_target(target)

    @classmethod
    def of_folds(
        cls, members: Sequence[CaseClassifier], logits: Tensor, targets: Tensor, repeats: int = 1
    ) -> Self:
        """Calibrated on each case's logits from a member that neither trained on nor chose it.

        The operating point is fixed on them too. `repeats` says how often each case is among them.
        """
        first = members[0]
        require(
            len({(repr(m.diagnostic_task), m.reading, m.encoder.image_size) for m in members}) == 1,
            "The models of an ensemble must have the same classes, and read images alike.",
        )
        kinds = [[(v.name, v.categories is None) for v in m.clinical_variables] for m in members]
        require(
            kinds.count(kinds[0]) == len(kinds),
            "The models of an ensemble must have the same clinical variables.",
        )
        if first.calibration is None:
            raise InputError("The models of an ensemble must be calibrated.")
        is_one_backbone = len({member.encoder.fingerprint() for member in members}) == 1
        ensemble = cls.of(members, is_one_backbone)
        confidence = fit_confidence(
            ensemble.diagnostic_task, logits, targets, first.referral_accuracy
        )
        ensemble.calibration = replace(first.calibration, **confidence._asdict())
        task = ensemble.diagnostic_task
        calibrated = ensemble.calibration.probabilities(task, logits)
        point = first.operating_point.fixed(task, calibrated, targets, repeats)
        ensemble.operating_point = replace(point, out_of_fold=True)
        ensemble.reading, ensemble.referral_accuracy = first.reading, first.referral_accuracy
        ensemble.prototype_names = first.prototype_names
        ensemble.prototype_planes = first.prototype_planes
        ensemble.trained_on_synthetic = any(member.trained_on_synthetic for member in members)
        seen = [member.seen_images for member in members if member.seen_images is not None]
        if len(seen) == len(members):
            ensemble.seen_images = torch.cat(seen).unique()
        return ensemble

    def aggregate(self, bags: Bags) -> Diagnosis:
        return self._mean(bags, lambda member, own: member.aggregate(own))

    def aggregate_with_variables(self, bags: Bags, variables: Tensor | None) -> Diagnosis:
        return self._mean(bags, lambda member, own: member.aggregate_with_variables(own, variables))

    def clinical_terms(self) -> list[ClinicalTerm]:
        return [term for member in self._models() for term in member.clinical_terms()]

    def _mean(self, bags: Bags, diagnose: Callable[[CaseClassifier, Bags], Diagnosis]) -> Diagnosis:
        found = [
            diagnose(member, bags.with_flat(member.encoder(features)))
            for member, features in zip(
                self._models(), self._joint().parts(bags.flat()), strict=True
            )
        ]
        logits = self.diagnostic_task.mean_logits(torch.stack([own.logits for own in found]))
        evidence = torch.stack([own.evidence for own in found]).mean(dim=0)
        return Diagnosis(logits, evidence, found[0].assignments, selection=found[0].selection)

    @property
    def method_name(self) -> str:
        return f"{self._models()[0].method_name} (ensemble of {len(self.members)})"

    @property
    def evidence_is_signed(self) -> bool:
        return self._models()[0].evidence_is_signed

    def caveats(self) -> list[str]:
        return self._models()[0].caveats()

    def modules_to_trust(self) -> list[str]:
        return self._models()[0].modules_to_trust()

    def configure_model(self) -> None:
        require(self.trainer.state.fn != "fit", "An ensemble cannot train. Train its members.")

    def description(self) -> dict[str, Any]:
        members = [
            {name: member.description()[name] for name in ("class_path", "init_args", "clinical")}
            for member in self._models()
        ]
        return super().description() | {
            "members": members,
            "share_backbone": self._joint().share_backbone,
        }

    def _models(self) -> list[CaseClassifier]:
        return [member for member in self.members if isinstance(member, CaseClassifier)]

    def _joint(self) -> JointEncoder:
        assert isinstance(self.encoder, JointEncoder)
        return self.encoder
