"""From models and batches to each case's prediction."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.data.variables import values_of
from anomexpert.inference.diagnoser import Diagnoser, finite_logits
from anomexpert.inference.operating_point import Decision, decide
from anomexpert.inference.uncertainty import UNCALIBRATED, assess, mean_thresholds
from anomexpert.precision import full_float32
from anomexpert.tasks import MultiLabel


@dataclass(frozen=True)
class Prediction:
    """One case's result. Of an ensemble, the probabilities are means."""

    case: Case
    predicted: str
    probabilities: dict[str, float]
    """As the model gives them."""
    calibrated: dict[str, float]
    """After its temperature. Empty if the model has no calibration."""
    refer: str
    """Empty, "uncertain" or "unfamiliar"; "uncalibrated" from a model that cannot tell."""
    diagnosis: Diagnosis
    """That of the first model, with its evidence as (images, classes)."""
    confidence: float = math.nan
    """The probability that `predicted` is right; calibrated if the model is."""
    decision: Decision | None = None
    """At the model's operating point, if it has one."""


@contextmanager
def evaluating(model: Diagnoser) -> Iterator[None]:
    """Evaluation mode, in float32 whatever the precision of training, so that all scores agree."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad(), full_float32(model.device):
            yield
    finally:
        for module, was_training in modes:
            module.training = was_training


def embed(model: Diagnoser, batches: Iterable[CaseBatch]) -> list[CaseBatch]:
    """The batches with backbone features, on the CPU, in place of any pixels."""

    def features(inputs: Tensor) -> Tensor:
        is_pixels = inputs.ndim == 4
        return model.encoder.features_in_chunks(inputs.to(model.device)) if is_pixels else inputs

    with evaluating(model):
        progress = tqdm(batches, desc="Reading cases", disable=None, leave=False, delay=1)
        return [batch._replace(inputs=features(batch.inputs).cpu()) for batch in progress]


def on_device(batch: CaseBatch, device: torch.device) -> CaseBatch:
    """With what `forward` reads there."""
    variables = None if batch.variables is None else batch.variables.to(device)
    return batch._replace(inputs=batch.inputs.to(device)).with_variables(variables)


def diagnose(model: Diagnoser, batches: Iterable[CaseBatch]) -> list[Diagnosis]:
    """Each case's diagnosis and backbone features, on the CPU, with no case axis and no padding."""
    diagnoses = []
    with evaluating(model):
        for batch in embed(model, batches):
            found = model.forward(on_device(batch, model.device))
            if model.ignores_images:
                found = Diagnosis(found.logits, found.evidence)  # Its planes played no part.
            logits, evidence = finite_logits(found, batch), found.evidence.cpu()
            assignments = None if found.assignments is None else found.assignments.cpu()
            selection = None if found.selection is None else found.selection.cpu()
            diagnoses += [
                Diagnosis(
                    logits[case],
                    evidence[case, : len(features)],
                    None if assignments is None else assignments[case, : len(features)],
                    selection=None if selection is None else selection[case],
                    features=features,
                )
                for case, features in enumerate(batch.inputs.split(list(batch.sizes)))
            ]
    return diagnoses


def predict_cases(
    model: Diagnoser, cases: Sequence[Case], batches: Iterable[CaseBatch]
) -> list[Prediction]:
    """`batches` hold these cases, in this order."""
    diagnoses = diagnose(model, batches)
    return [conclude([model], case, [own]) for case, own in zip(cases, diagnoses, strict=True)]


def conclude(models: Sequence[Diagnoser], case: Case, diagnoses: Sequence[Diagnosis]) -> Prediction:
    """From each model's diagnosis of one case."""
    task = models[0].diagnostic_task

    def by_class(values: Tensor) -> dict[str, float]:
        return dict(zip(task.class_names, values.tolist(), strict=True))

    plain = task.probabilities(torch.stack([found.logits for found in diagnoses])).mean(dim=0)
    members = [(m.calibration, d) for m, d in zip(models, diagnoses, strict=True) if m.calibration]
    if len(members) < len(models):
        label, confidence = task.decide(plain)
        return Prediction(case, label, by_class(plain), {}, UNCALIBRATED, diagnoses[0], confidence)
    calibrated, refer = assess(task, members)
    label, confidence = task.decide(calibrated, mean_thresholds(members))
    decision = decide(task, [model.operating_point for model in models], calibrated)
    return Prediction(
        case,
        label,
        by_class(plain),
        by_class(calibrated),
        refer,
        diagnoses[0],
        confidence,
        decision,
    )


def leading_classes(model: Diagnoser, prediction: Prediction) -> list[str]:
    """The predicted classes, likeliest first. With no diagnosis, the one that came nearest."""
    probabilities = prediction.calibrated or prediction.probabilities
    ranked = sorted(probabilities, key=lambda name: -probabilities[name])
    predicted = model.diagnostic_task.classes_in(prediction.predicted)
    return [name for name in ranked if name in predicted] or ranked[:1]


def evidence_for(model: Diagnoser, diagnosis: Diagnosis, class_name: str) -> Tensor:
    """(images,). Evidence that adds up counts by how much it favours this class over the rest."""
    if not model.evidence_is_signed:
        return diagnosis.evidence[:, model.class_names.index(class_name)]
    return _in_favour(model, diagnosis.evidence, class_name)


def variable_evidence(model: Diagnoser, case: Case, class_name: str) -> dict[str, float]:
    """How much each clinical variable favours this class. Of an ensemble, the members' mean."""
    values = values_of(model.clinical_variables, [case])
    if values is None:
        return {}
    parts = torch.cat([term.parts(values) for term in model.clinical_terms()]).mean(dim=0)
    names = [variable.name for variable in model.clinical_variables]
    return dict(zip(names, _in_favour(model, parts, class_name).tolist(), strict=True))


def _in_favour(model: Diagnoser, logits: Tensor, class_name: str) -> Tensor:
    own = logits[:, model.class_names.index(class_name)]
    # Diagnoses that can occur together do not compete.
    if isinstance(model.diagnostic_task, MultiLabel):
        return own
    return own - (logits.sum(dim=1) - own) / (model.num_classes - 1)
