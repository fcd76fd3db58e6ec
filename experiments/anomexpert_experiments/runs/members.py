"""The models of a run's folds, each with the cases that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from anomexpert import CaseClassifier, Prediction, Predictor, load
from anomexpert.bags import Diagnosis, features_of
from anomexpert.data.cases import Case
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.ties import independent_patients
from anomexpert.files.storage import safe_name
from anomexpert.inference.decision import DecisionRule, fit_decision_on_logits
from anomexpert.inference.novelty import NoveltyLimit
from anomexpert.inference.uncertainty import UNFAMILIAR_DEVIATIONS


@dataclass(frozen=True)
class Member:
    """One fold's model, and its diagnoses of that fold's cases."""

    fold: str
    model: CaseClassifier
    cases: list[Case]
    diagnoses: list[Diagnosis]

    def predictions(self) -> list[Prediction]:
        task, rule = self.model.diagnostic_task, self.model.decision_rule
        return [rule.decide(task, *pair) for pair in zip(self.cases, self.diagnoses, strict=True)]


def folder_of(run: Path, fold: str) -> Path:
    return run / "folds" / f"fold-{safe_name(fold)}"


def load_models(
    run: Path, folds: Sequence[str], trust: Sequence[str], device: torch.device
) -> dict[str, CaseClassifier]:
    """By fold. Equal backbones are held once, so memory does not grow with the folds."""
    models: dict[str, CaseClassifier] = {}
    backbones: dict[str, torch.nn.Module] = {}
    for fold in folds:
        model = load(folder_of(run, fold), trust)
        encoder = model.encoder
        encoder.backbone = backbones.setdefault(encoder.backbone_fingerprint(), encoder.backbone)
        models[fold] = model.to(device)
    return models


def member(fold: str, model: CaseClassifier, cases: list[Case], cache: ImageCache) -> Member:
    return Member(fold, model, cases, Predictor(model, cache).diagnose(cases))


def rule_from(members: Sequence[Member], model: CaseClassifier) -> DecisionRule:
    """A decision rule for `model`, from the out-of-fold scores of these members."""
    task, rule = model.diagnostic_task, model.decision_rule
    assert rule.calibration is not None
    diagnoses = [diagnosis for member in members for diagnosis in member.diagnoses]
    logits = torch.stack([diagnosis.logits for diagnosis in diagnoses])
    cases = [case for member in members for case in member.cases]
    distances = torch.cat([_distances(member) for member in members])
    distances = distances[[task.learns_from(case.label) for case in cases]]
    limit = distances.mean() + UNFAMILIAR_DEVIATIONS * distances.std(correction=0)
    familiar = replace(rule.calibration, distance_threshold=limit.item())
    labels, patients = [case.label for case in cases], independent_patients(cases)
    novelty = NoveltyLimit.fitted(task, diagnoses, labels, patients)
    aims = replace(rule, calibration=familiar, novelty_limit=novelty)
    return fit_decision_on_logits(task, logits, labels, patients, aims, out_of_fold=True)


def _distances(member: Member) -> Tensor:
    calibration = member.model.calibration
    assert calibration is not None
    return torch.stack([calibration.distance(features_of(found)) for found in member.diagnoses])
