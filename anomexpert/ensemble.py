"""Several models as one, with one decision rule."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from anomexpert.bags import Bags, Diagnosis
from anomexpert.encoders.joint import JointEncoder
from anomexpert.errors import require
from anomexpert.inference.clinical import ClinicalTerm, read_alike
from anomexpert.inference.decision import mean_rule
from anomexpert.inference.leaks import with_cases_of
from anomexpert.module import CaseClassifier
from anomexpert.tasks import TargetFormat


class Ensemble(CaseClassifier):
    """p = mean_m softmax(logits_m), and logits = log p. The evidence is the members' mean.

    With several labels a case, p is the mean of the sigmoids, and logits = log(p / (1 − p)).
    For a number, the estimate is the mean of the members' estimates.

    Prototypes do not correspond between members, so planes are those of the first. The first also
    tells which cases are unfamiliar. Pairs of images are those of the first that compares any.
    """

    members: nn.ModuleList
    encoder: JointEncoder

    @classmethod
    def from_layers(cls, members: Sequence[CaseClassifier], share_backbone: bool) -> Self:
        """Join the members, with no decision rule yet. They no longer work alone after that."""
        encoder = JointEncoder([member.encoder for member in members], share_backbone)
        ensemble = cls(members[0].class_names, encoder)
        ensemble.members = nn.ModuleList(members)
        ensemble.diagnostic_task = members[0].diagnostic_task
        ensemble.use_target(members[0].diagnostic_task.target)
        read_alike(ensemble.clinical_terms())
        return ensemble.to(members[0].device).eval()

    @classmethod
    def of(cls, members: Sequence[CaseClassifier]) -> Self:
        """Join trained models. The decision rule is the mean of theirs, until one is fitted."""
        first, histories = members[0], [member.provenance for member in members]
        require(
            len({(*m.class_names, m.diagnostic_task.target.kind) for m in members}) == 1,
            "The models of an ensemble must have the same classes, and the same kind of target.",
        )
        require(
            len({history.reading for history in histories}) == 1,
            "The models of an ensemble must have the same data.reading.",
        )
        rule = mean_rule(first.diagnostic_task, [member.decision_rule for member in members])
        backbones = {member.encoder.backbone_fingerprint() for member in members}
        ensemble = cls.from_layers(members, len(backbones) == 1)
        ensemble.decision_rule = rule
        ensemble.provenance = replace(
            with_cases_of(first.provenance, histories),
            trained_on_synthetic=any(history.trained_on_synthetic for history in histories),
            caveats=ensemble.caveats(),
        )
        return ensemble

    def use_target(self, target: TargetFormat) -> None:
        super().use_target(target)
        for member in self._models():
            member.use_target(target)

    def aggregate(self, bags: Bags) -> Diagnosis:
        return self._mean(bags, lambda member, part: member.aggregate(part))

    def aggregate_with_variables(self, bags: Bags, variables: Tensor | None) -> Diagnosis:
        return self._mean(bags, lambda model, part: model.aggregate_with_variables(part, variables))

    def clinical_terms(self) -> list[ClinicalTerm]:
        return [term for member in self._models() for term in member.clinical_terms()]

    def variable_parts(self, values: Tensor) -> Tensor:
        unit = self.diagnostic_task.logit_unit
        parts = [
            member.variable_parts(values) * member.diagnostic_task.logit_unit / unit
            for member in self._models()
            if member.clinical_terms()
        ]
        return torch.stack(parts).mean(dim=0)

    def _mean(self, bags: Bags, diagnose: Callable[[CaseClassifier, Bags], Diagnosis]) -> Diagnosis:
        pairs = zip(self._models(), self.encoder.parts(bags.flat()), strict=True)
        found = {model: diagnose(model, bags.with_flat(model.encoder(x))) for model, x in pairs}
        found = {model: self._in_own_scale(model, each) for model, each in found.items()}
        logits = self.diagnostic_task.mean_logits(torch.stack([d.logits for d in found.values()]))
        # Logits and weights cannot be averaged, so the first member's kind of evidence counts.
        alike = [found[m] for m in found if m.evidence_is_signed == self.evidence_is_signed]
        evidence = torch.stack([diagnosis.evidence for diagnosis in alike]).mean(dim=0)
        mean = Diagnosis(logits, evidence, alike[0].assignments, selection=alike[0].selection)
        if not (parts := [d.pair_evidence for d in alike if d.pair_evidence is not None]):
            return mean
        partners = next(d.partners for d in alike if d.partners is not None)
        return replace(
            mean, partners=partners, pair_evidence=torch.stack(parts).sum(0) / len(alike)
        )

    def _in_own_scale(self, member: CaseClassifier, found: Diagnosis) -> Diagnosis:
        """Each member has standardised a number by its own training cases."""
        task, theirs = self.diagnostic_task, member.diagnostic_task
        if theirs.scale == task.scale:
            return found
        factor = theirs.logit_unit / task.logit_unit if member.evidence_is_signed else 1
        return replace(
            found,
            logits=task.logits_from(theirs, found.logits),
            evidence=factor * found.evidence,
            pair_evidence=None if found.pair_evidence is None else factor * found.pair_evidence,
        )

    @property
    def method_name(self) -> str:
        names = dict.fromkeys(member.method_name for member in self._models())
        return f"{', '.join(names)} (ensemble of {len(self.members)})"

    @property
    def evidence_is_signed(self) -> bool:
        return self._models()[0].evidence_is_signed

    @property
    def ignores_images(self) -> bool:
        return all(member.ignores_images for member in self._models())

    def caveats(self) -> list[str]:
        of_members = [text for member in self._models() for text in member.caveats()]
        return list(dict.fromkeys(super().caveats() + of_members))

    def modules_to_trust(self) -> list[str]:
        return sorted({name for member in self._models() for name in member.modules_to_trust()})

    def configure_model(self) -> None:
        require(self.trainer.state.fn != "fit", "An ensemble cannot train. Train its members.")

    def architecture(self) -> dict[str, Any]:
        members = [member.architecture() for member in self._models()]
        shared = self.encoder.share_backbone
        return super().architecture() | {"members": members, "share_backbone": shared}

    def _models(self) -> list[CaseClassifier]:
        return [member for member in self.members if isinstance(member, CaseClassifier)]
