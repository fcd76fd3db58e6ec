"""From a model and cases to the predictions table."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.module import CaseClassifier, finite_logits

PROBABILITY_PREFIX = "p_"
_OWN_COLUMNS = ("case", "patient", "label", "predicted")


@torch.no_grad()
def diagnose(model: CaseClassifier, batches: Iterable[CaseBatch]) -> Iterator[Diagnosis]:
    """Each case's diagnosis, on the CPU, with no case axis and no padding.

    It runs in float32 whatever the precision of training, so that all commands agree.
    """
    model.eval()
    for batch in tqdm(batches, desc="Diagnosing", disable=None, leave=False):
        diagnosis = model.forward(batch._replace(inputs=batch.inputs.to(model.device)))
        logits, assignments = finite_logits(diagnosis, batch), diagnosis.assignments
        for index, size in enumerate(batch.sizes):
            yield Diagnosis(
                logits[index],
                diagnosis.evidence[index, :size].cpu(),
                None if assignments is None else assignments[index, :size].cpu(),
            )


def predictions_table(
    cases: Sequence[Case], diagnoses: Sequence[Diagnosis], class_names: Sequence[str]
) -> pd.DataFrame:
    """One row per case: who, the label if known, the prediction, probabilities and metadata."""
    probabilities = np.stack([diagnosis.logits.softmax(dim=0).numpy() for diagnosis in diagnoses])
    table = pd.DataFrame({"case": [c.id for c in cases], "patient": [c.patient for c in cases]})
    if any(case.label for case in cases):
        table["label"] = [case.label for case in cases]
    table["predicted"] = [class_names[index] for index in probabilities.argmax(axis=1)]
    table[[PROBABILITY_PREFIX + name for name in class_names]] = probabilities
    metadata = pd.DataFrame([case.metadata for case in cases]).fillna("")
    taken = [n for n in metadata.columns if n in _OWN_COLUMNS or n.startswith(PROBABILITY_PREFIX)]
    return table.join(metadata.rename(columns={name: f"sheet_{name}" for name in taken}))


def evidence_table(
    cases: Sequence[Case], diagnoses: Sequence[Diagnosis], class_names: Sequence[str]
) -> pd.DataFrame:
    """One row per image: its file and frame, its evidence for each class, and its prototype."""
    table = pd.DataFrame(
        [(case.id, str(image.file), image.frame) for case in cases for image in case.images],
        columns=["case", "file", "frame"],
    )
    evidence = torch.cat([diagnosis.evidence for diagnosis in diagnoses])
    table[[f"evidence_{name}" for name in class_names]] = evidence.numpy()
    if assignments := [d.assignments for d in diagnoses if d.assignments is not None]:
        table["prototype"] = torch.cat(assignments).argmax(dim=1).numpy()
    return table
