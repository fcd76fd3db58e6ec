"""The scores and the figures that explain a model on some labelled cases."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from anomexpert.data.cases import Case, is_synthetic, without_repeats
from anomexpert.data.images.cache import ImageCache
from anomexpert.evaluation.metrics import name_prototypes, plane_metrics
from anomexpert.explain import figures, scores
from anomexpert.explain.evidence import worst_first
from anomexpert.explain.prototypes import mean_selection, prototype_members
from anomexpert.inference.leaks import leak_counts, seen_images, seen_patients
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.outcomes import Outcomes
from anomexpert.inference.pointing import pointing_scores
from anomexpert.inference.predictor import Predictor
from anomexpert.inference.scoring import nearest_prototypes, number_scores, with_planes
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.module import CaseClassifier
from anomexpert.pages.charts import mark_as_synthetic

EXPLANATION_FORMAT = 1


class Explanation:
    """`scores` is `explanation.json`, and `figures` are named as their files.

    `model_of` gives each case of a cross-validation, by its id, the model that did not see it.
    Prototypes do not correspond between models, so they are shown for `model` and its cases alone.
    """

    def __init__(
        self,
        model: CaseClassifier,
        cache: ImageCache,
        training: Sequence[Case],
        cases: Sequence[Case],
        model_of: Mapping[str, CaseClassifier] | None = None,
    ) -> None:
        self.model, self.cache, self.model_of = model, cache, model_of or {}
        cases_of: dict[CaseClassifier, list[Case]] = {}
        for case in cases:
            cases_of.setdefault(self.model_of.get(case.id, model), []).append(case)
        self.by_model = {
            m: Predictor(m, cache).predict(part, keep_features=False)
            for m, part in cases_of.items()
        }
        by_id = {p.case.id: p for part in self.by_model.values() for p in part}
        self.predictions = [by_id[case.id] for case in cases]
        self.members = prototype_members(self.by_model[model])
        self.errors = worst_first(self.predictions)
        self.outcomes: Outcomes | None = None
        self.prototype_names: dict[int, str] = {}
        self.figures: dict[str, Figure] = {}
        self.scores: dict[str, Any] = {
            "format_version": EXPLANATION_FORMAT,
            "synthetic": is_synthetic(cases) or model.provenance.trained_on_synthetic,
            "method": model.method_name,
            "split": cases[0].split or "test",
            "cases": len(cases),
        }
        if model_of:
            # Each model's provenance says whether its folds had a leak.
            self.scores |= {"split": "out-of-fold", "folds": len(self.by_model)}
        elif self.scores["split"] != "val":  # Validation cases are known to have chosen the model.
            images, patients = seen_images(model, cases, cache), seen_patients(model, cases)
            self.scores |= leak_counts(model, cases, images, patients)
        if (assignments := self.predictions[0].diagnosis.assignments) is not None:
            self._add_prototypes(assignments.shape[1])
            self._add_planes(assignments.shape[1], training, cases_of[model])
        self._add_evidence()
        if model.diagnostic_task.has_classes:
            self.outcomes = Outcomes.of(model.diagnostic_task, self.predictions)
            self.scores["outcomes"] = asdict(self.outcomes)
            self._add_uncertainty()
        else:
            self.scores |= number_scores(self.predictions)
            self.scores["outside_interval"] = sum(p.misses_label for p in self.predictions)
        for figure in self.figures.values() if self.scores["synthetic"] else ():
            mark_as_synthetic(figure)

    def _add_prototypes(self, count: int) -> None:
        model, named = self.model, self.model.provenance.prototype_names
        self.prototype_names = {number: named.get(number, "") for number in range(count)}
        if not self.cache.reading.feature_bags:
            self.figures["gallery"] = figures.gallery(model, self.members, self.cache)
        uses = [len(self.members.get(number, [])) for number in range(count)]
        self.figures["prototype-use"] = figures.prototype_use(model, uses)
        if self.predictions[0].diagnosis.selection is not None:
            weights = mean_selection(self.by_model[model])
            self.figures["selection"] = figures.selection_map(model, weights)

    def _add_planes(self, count: int, training: Sequence[Case], cases: Sequence[Case]) -> None:
        """Compare the prototypes with the true planes, if the source gives those."""
        diagnoses = [p.diagnosis for p in self.by_model[self.model]]
        scored = with_planes(cases, nearest_prototypes(diagnoses))
        if scored:
            self.figures["planes"] = figures.plane_map(self.model, scored, count)
        if scored and any(image.plane for case in training for image in case.images):
            training, predictor = without_repeats(training), Predictor(self.model, self.cache)
            trained = [found.without_features() for found in predictor.each_diagnosis(training)]
            planes = name_prototypes(with_planes(training, nearest_prototypes(trained)))
            self.scores["prototypes"] = plane_metrics(planes, scored)
            read = predictor.feature_reader([*training, *cases])
            self.scores["kmeans"] = scores.kmeans_plane_metrics(
                training, cases, lambda case: self.model.encoder.whole_views(read(case)), count
            )

    def _add_evidence(self) -> None:
        if areas := scores.evidence_areas(self.model, self.predictions):
            self.scores |= {"evidence_auc": float(np.mean(areas)), "evidence_auc_cases": len(areas)}
        self.scores |= pointing_scores(self.predictions)
        curves = []
        for model, part in self.by_model.items():
            read = Predictor(model, self.cache).feature_reader([p.case for p in part])
            curves.append(scores.deletion_curves(model, part, read))
        sizes = [len(part) for part in self.by_model.values()]
        self.scores["deletion"] = curves[0] | {
            name: np.average([curve[name] for curve in curves], axis=0, weights=sizes).tolist()
            for name in ("strongest_first", "random")
        }
        measure = self.model.diagnostic_task.deletion_measure
        self.figures["deletion"] = figures.deletion(self.scores["deletion"], *measure)
        self.scores["errors"] = len(self.errors)
        if self.errors and not self.cache.reading.feature_bags:
            self.figures["errors"] = figures.confident_errors(self.model, self.errors, self.cache)

    def _add_uncertainty(self) -> None:
        task, calibration = self.model.diagnostic_task, self.model.calibration
        predictions = self.predictions
        targets = task.targets([p.case.label for p in predictions])
        versions = {"uncalibrated": [p.probabilities for p in predictions]}
        if calibration:
            versions["calibrated"] = [p.calibrated for p in predictions]
            referrals = [p.refer for p in predictions]
            self.scores["referral"] = {
                "temperature": None if self.model_of else calibration.temperature,
                "threshold": calibration.confidence_threshold,
                **{why: referrals.count(why) for why in (UNCERTAIN, UNFAMILIAR, NOVEL)},
            }
        predicted = task.targets([p.predicted for p in predictions])
        is_wrong = np.array([p.predicted != p.case.label for p in predictions])
        self.scores["calibration"], answers = {}, {}
        for name, rows in versions.items():
            probabilities = torch.from_numpy(np.array([list(row.values()) for row in rows]))
            self.scores["calibration"][name] = task.calibration_metrics(probabilities, targets)
            # The model's answer is class 0, and a case in which it is wrong has class 1.
            confidences = task.confidences(probabilities, predicted).numpy()
            answers[name] = (confidences[:, None], is_wrong.astype(int))
        self.figures["reliability"] = figures.reliability_plot(answers)
        is_kept = np.array([not p.refer for p in predictions])
        self.figures["risk-coverage"] = figures.risk_plot(*[*answers.values()][-1], is_kept)
