"""From models and cases to predictions, and their tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.inference.uncertainty import assess
from anomexpert.module import CaseClassifier, finite_logits

PROBABILITY_PREFIX, CALIBRATED_PREFIX = "p_", "calibrated_"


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
    """Empty, "uncertain" or "unfamiliar"."""
    diagnosis: Diagnosis
    """That of the first model, with its evidence as (images, classes)."""


@torch.no_grad()
def embed(model: CaseClassifier, batches: Iterable[CaseBatch]) -> list[CaseBatch]:
    """The batches with backbone features, on the CPU, in place of any pixels."""
    model.eval()
    return [
        batch._replace(inputs=model.encoder.features_in_chunks(batch.inputs.to(model.device)).cpu())
        if batch.inputs.ndim == 4
        else batch
        for batch in tqdm(batches, desc="Reading cases", disable=None, leave=False)
    ]


@torch.no_grad()
def diagnose(model: CaseClassifier, batches: Iterable[CaseBatch]) -> Iterator[Diagnosis]:
    """Each case's diagnosis, on the CPU, with no case axis and no padding.

    It runs in float32 whatever the precision of training, so that all commands agree. The extras
    are the backbone `features` and, where the method selects planes, its `selection`.
    """
    for batch in embed(model, batches):
        diagnosis = model.forward(batch._replace(inputs=batch.inputs.to(model.device)))
        logits, assignments = finite_logits(diagnosis, batch), diagnosis.assignments
        for index, features in enumerate(batch.inputs.split(list(batch.sizes))):
            extras = {"features": features}
            if "selection" in diagnosis.extras:
                extras["selection"] = diagnosis.extras["selection"][index].cpu()
            yield Diagnosis(
                logits[index],
                diagnosis.evidence[index, : len(features)].cpu(),
                None if assignments is None else assignments[index, : len(features)].cpu(),
                extras,
            )


def conclude(
    models: Sequence[CaseClassifier], case: Case, diagnoses: Sequence[Diagnosis]
) -> Prediction:
    """From each model's diagnosis of one case."""

    def by_class(values: Tensor) -> dict[str, float]:
        return dict(zip(models[0].class_names, values.tolist(), strict=True))

    plain = by_class(torch.stack([found.logits.softmax(dim=0) for found in diagnoses]).mean(dim=0))
    members = [(m.calibration, d) for m, d in zip(models, diagnoses, strict=True) if m.calibration]
    calibrated: dict[str, float] = {}
    refer = ""
    if len(members) == len(models):
        probabilities, refer = assess(members)
        calibrated = by_class(probabilities)
    deciding = calibrated or plain
    predicted = max(deciding, key=deciding.__getitem__)
    return Prediction(case, predicted, plain, calibrated, refer, diagnoses[0])


def evidence_for(model: CaseClassifier, diagnosis: Diagnosis, class_name: str) -> Tensor:
    """(images,). Evidence that adds up counts by how much it favours this class over the rest."""
    evidence, classes = diagnosis.evidence, model.num_classes
    own = evidence[:, model.class_names.index(class_name)]
    if model.evidence_bias() is None:
        return own
    return own - (evidence.sum(dim=1) - own) / (classes - 1)


def is_own_column(name: str) -> bool:
    """Whether a column of the predictions table is ours, as opposed to metadata."""
    named = name in ("case", "patient", "label", "predicted", "refer")
    return named or name.startswith((PROBABILITY_PREFIX, CALIBRATED_PREFIX))


def predictions_table(predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per case: who, the label if known, the prediction, probabilities and metadata."""
    labelled = any(prediction.case.label for prediction in predictions)
    return pd.DataFrame(
        {"case": p.case.id, "patient": p.case.patient}
        | ({"label": p.case.label} if labelled else {})
        | {"predicted": p.predicted}
        | {PROBABILITY_PREFIX + name: value for name, value in p.probabilities.items()}
        | {CALIBRATED_PREFIX + name: value for name, value in p.calibrated.items()}
        | ({"refer": p.refer} if p.calibrated else {})
        | {"sheet_" * is_own_column(name) + name: text for name, text in p.case.metadata.items()}
        for p in predictions
    )


def evidence_table(model: CaseClassifier, predictions: Sequence[Prediction]) -> pd.DataFrame:
    """One row per image: its file and frame, its evidence for each class, and its prototype."""
    table = pd.DataFrame(
        [(p.case.id, str(image.file), image.frame) for p in predictions for image in p.case.images],
        columns=["case", "file", "frame"],
    )
    diagnoses = [prediction.diagnosis for prediction in predictions]
    evidence = torch.cat([diagnosis.evidence for diagnosis in diagnoses])
    table[[f"evidence_{name}" for name in model.class_names]] = evidence.numpy()
    if assignments := [d.assignments for d in diagnoses if d.assignments is not None]:
        table["prototype"] = torch.cat(assignments).argmax(dim=1).numpy()
        if model.prototype_names:
            table["prototype_name"] = table["prototype"].map(model.prototype_names)
    return table
