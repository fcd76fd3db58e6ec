"""Everything that `explain` writes about a model and its test cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from matplotlib.figure import Figure

from anomexpert.bags import features_of
from anomexpert.data.cases import Case, is_synthetic, without_repeats
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.evaluation.metrics import name_prototypes, plane_metrics
from anomexpert.explain import figures, scores
from anomexpert.explain.overview import errors_among, write_overview
from anomexpert.explain.prototypes import mean_selection, prototype_members
from anomexpert.files.storage import write_bytes, write_json, write_text
from anomexpert.inference.decision import Prediction
from anomexpert.inference.predictor import Predictor
from anomexpert.inference.scoring import nearest_prototypes, with_planes
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.module import CaseClassifier
from anomexpert.pages import figure_bytes, figure_style
from anomexpert.saving.export import PROTOTYPE_NAMES

EXPLANATION_FORMAT = 1


@dataclass
class _Findings:
    scores: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)


def explain(
    model: CaseClassifier,
    data: CaseBagDataModule,
    training: Sequence[Case],
    cases: Sequence[Case],
    out: Path,
) -> dict[str, Any]:
    """Write the figures, the pages and `explanation.json`, and return the last."""
    predictions = Predictor(model, data.cache).predict(cases)
    synthetic = is_synthetic(cases) or model.provenance.trained_on_synthetic
    found = _Findings({"format_version": EXPLANATION_FORMAT, "synthetic": synthetic})
    split = cases[0].split or "test"
    found.scores |= {"method": model.method_name, "split": split, "cases": len(cases)}
    if split != "val":  # Validation cases are known to have chosen the model.
        seen = model.has_seen(data.cache.case_keys(cases))
        found.scores["cases_seen_in_training"] = sum(bool(images.any()) for images in seen)
    with figure_style():
        if predictions[0].diagnosis.assignments is not None:
            _add_prototypes(found, model, data, training, predictions, out)
        _add_evidence(found, model, data, predictions)
        _add_uncertainty(found, model, predictions)
        for figure in found.figures.values() if synthetic else ():
            figure.supxlabel("Synthetic data", x=0.995, ha="right", size=8, color="0.4")
        write_overview(
            model, predictions, found.scores, found.figures, data.cache, data.cohort.skipped, out
        )
        for name, figure in found.figures.items():
            for kind in ("png", "pdf"):
                write_bytes(out / f"{name}.{kind}", figure_bytes(figure, kind))
    write_json(out / "explanation.json", found.scores)
    return found.scores


def _add_prototypes(
    found: _Findings,
    model: CaseClassifier,
    data: CaseBagDataModule,
    training: Sequence[Case],
    predictions: Sequence[Prediction],
    out: Path,
) -> None:
    cases, diagnoses = [p.case for p in predictions], [p.diagnosis for p in predictions]
    assert diagnoses[0].assignments is not None
    count, members = diagnoses[0].assignments.shape[1], prototype_members(predictions)
    nearest = [number for number, images in members.items() for _ in images]
    if not data.cache.reading.feature_bags:
        found.figures["gallery"] = figures.gallery(model, members, data.cache)
    found.figures["prototype-use"] = figures.prototype_use(model, nearest, count)
    if diagnoses[0].selection is not None:
        found.figures["selection"] = figures.selection_map(model, mean_selection(predictions))
    names = {number: model.provenance.prototype_names.get(number, "") for number in range(count)}
    hint = "# Name the prototypes that you recognise, and copy this file into the run's folder.\n"
    write_text(out / PROTOTYPE_NAMES, hint + yaml.safe_dump(names, allow_unicode=True))

    scored = with_planes(cases, nearest_prototypes(diagnoses))
    if scored:
        found.figures["planes"] = figures.plane_map(model, scored, count)
    if scored and any(image.plane for case in training for image in case.images):
        training = without_repeats(training)
        trained = Predictor(model, data.cache).diagnose(training)
        planes = name_prototypes(with_planes(training, nearest_prototypes(trained)))
        found.scores["prototypes"] = plane_metrics(planes, scored)
        found.scores["kmeans"] = scores.kmeans_plane_metrics(
            with_planes(training, [features_of(diagnosis) for diagnosis in trained]),
            with_planes(cases, [features_of(diagnosis) for diagnosis in diagnoses]),
            count,
        )


def _add_evidence(
    found: _Findings,
    model: CaseClassifier,
    data: CaseBagDataModule,
    predictions: Sequence[Prediction],
) -> None:
    if areas := scores.evidence_areas(model, predictions):
        found.scores |= {"evidence_auc": float(np.mean(areas)), "evidence_auc_cases": len(areas)}
    found.scores["deletion"] = scores.deletion_curves(model, predictions)
    found.figures["deletion"] = figures.deletion(found.scores["deletion"])
    errors = errors_among(predictions)
    found.scores["errors"] = len(errors)
    if errors and not data.cache.reading.feature_bags:
        found.figures["errors"] = figures.confident_errors(model, errors, data.cache)


def _add_uncertainty(
    found: _Findings, model: CaseClassifier, predictions: Sequence[Prediction]
) -> None:
    task = model.diagnostic_task
    targets = task.targets([p.case.label for p in predictions])
    versions = {"uncalibrated": np.array([list(p.probabilities.values()) for p in predictions])}
    threshold = None
    cutoffs = {"calibrated": model.calibration.thresholds} if model.calibration else {}
    if model.calibration:
        versions["calibrated"] = np.array([list(p.calibrated.values()) for p in predictions])
        threshold = model.calibration.confidence_threshold
        found.scores["referral"] = {
            "temperature": model.calibration.temperature,
            "threshold": threshold,
            **{why: sum(p.refer == why for p in predictions) for why in (UNCERTAIN, UNFAMILIAR)},
        }
    found.scores["calibration"], choices = {}, {}
    for name, values in versions.items():
        probabilities = torch.from_numpy(values)
        found.scores["calibration"][name] = task.calibration_metrics(probabilities, targets)
        options, right = task.as_choices(probabilities, targets, cutoffs.get(name))
        choices[name] = (options.numpy(), right.numpy())
    found.figures["reliability"] = figures.reliability_plot(choices)
    found.figures["risk-coverage"] = figures.risk_plot(*[*choices.values()][-1], threshold)
