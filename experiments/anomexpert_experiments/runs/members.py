"""The models of a run's folds, each with the cases that it has not seen."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from anomexpert import CaseClassifier, Prediction, Predictor, load
from anomexpert.bags import Diagnosis, features_of
from anomexpert.data.cases import Case
from anomexpert.data.images.cache import ImageCache
from anomexpert.files.storage import safe_name
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.inference.uncertainty import Calibration
from anomexpert_experiments.reports.scored import ScoredCases, held_out_of


@dataclass(frozen=True)
class Member:
    """One fold's model, and its diagnoses of that fold's cases."""

    fold: str
    model: CaseClassifier
    cases: list[Case]
    diagnoses: list[Diagnosis]

    @cached_property
    def distances(self) -> Tensor:
        """Of each case, from the images that trained the model."""
        return _calibration_of(self.model).distances(map(features_of, self.diagnoses))

    @cached_property
    def farthest_image(self) -> float:
        return _calibration_of(self.model).farthest_of(map(features_of, self.diagnoses))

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
    gc.collect()  # The trainers of finished folds still hold their backbones.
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
    diagnoses = [diagnosis for member in members for diagnosis in member.diagnoses]
    cases = [case for member in members for case in member.cases]
    labels, people = [case.label for case in cases], [case.person for case in cases]
    distances = torch.cat([member.distances for member in members])
    held_out = HeldOut.of(diagnoses, labels, people, distances, out_of_fold=True)
    task = model.diagnostic_task
    logits = [
        task.logits_from(member.model.diagnostic_task, diagnosis.logits)
        for member in members
        for diagnosis in member.diagnoses
    ]
    # The model knows only its training images, and those lie unduly near.
    farthest = max(member.farthest_image for member in members)
    known = replace(_calibration_of(model), farthest_image=farthest)
    like = replace(model.decision_rule, calibration=known)
    return fit_decision(task, replace(held_out, logits=torch.stack(logits)), like)


def _calibration_of(model: CaseClassifier) -> Calibration:
    assert model.calibration is not None
    return model.calibration


def fit_on_stored_scores(
    model: CaseClassifier, scores: Sequence[ScoredCases], out_of_fold: bool
) -> None:
    """Fit the model's rule on the mean of these predictions, which are all of the same cases.

    An ensemble's first member alone says which exams are familiar, so its own limit stays right.
    """
    task = model.diagnostic_task
    held_out = held_out_of(task, scores, out_of_fold)
    if not task.has_classes and model.calibration:
        offsets = model.calibration.logits(held_out.logits.new_zeros(1))  # The scores hold them.
        held_out = replace(held_out, logits=held_out.logits - offsets)
    model.decision_rule = fit_decision(task, held_out, model.decision_rule)
