"""Fitting a trained model's calibration. Test cases play no part."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch, features_of
from anomexpert.evaluation.metrics import name_prototypes
from anomexpert.inference.diagnosing import diagnose, embed
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.inference.scoring import nearest_prototypes
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.inference.uncertainty import Calibration
from anomexpert.progress import progress_bar


def calibrate(
    model: TrainedModel,
    training: Iterable[CaseBatch],
    validation: Iterable[CaseBatch],
    leaked: Tensor | None = None,
    patients: Mapping[str, str] | None = None,
) -> None:
    """Fit the model's decision rule, and name the planes of its prototypes.

    `leaked` says, for each training image, whether validation has it too. `patients` gives
    each validation case's patient by its id. Without it, each case is a patient of its own.
    """
    familiar, planes = _read_training(model, training)
    validation = embed(model, validation)
    _weigh_images(model, validation)
    diagnoses = diagnose(model, validation)
    task, targets = model.diagnostic_task, torch.cat([batch.labels.cpu() for batch in validation])
    # Images lie unduly near a distribution that was fitted on them. A limit set by their
    # distances would make every new exam unfamiliar.
    if leaked is not None and leaked.any() and not leaked.all():
        familiar = familiar[~leaked]
    people = [str(number) for number in range(len(targets))]
    if patients is not None:
        people = [patients[case] for batch in validation for case in batch.case_ids]
    images = Calibration.of_images(familiar, diagnoses)
    distances = images.distances(map(features_of, diagnoses))
    held_out = HeldOut.of(diagnoses, task.labels(targets), people, distances)
    aims = replace(model.decision_rule.unfitted(), calibration=images)
    model.decision_rule = fit_decision(task, held_out, aims)
    if diagnoses[0].assignments is not None:
        model.provenance.prototype_planes = dict(sorted(name_prototypes(planes).items()))


def _weigh_images(model: TrainedModel, validation: Sequence[CaseBatch]) -> None:
    term = model.clinical_term
    # Variables that were found to say nothing leave the images' logits as they are.
    if term is None or term.alone or not term.weight.any():
        return
    term.image_weight = 1.0
    term.weigh_images(
        model.diagnostic_task,
        torch.stack([diagnosis.logits for diagnosis in diagnose(model, validation)]),
        torch.cat([batch.variables for batch in validation if batch.variables is not None]),
        torch.cat([batch.labels.cpu() for batch in validation]),
    )


def _read_training(
    model: TrainedModel, batches: Iterable[CaseBatch]
) -> tuple[Tensor, list[tuple[int, str]]]:
    """Each image's whole views, and the nearest prototype and the plane of those with a plane.

    No more is kept of a batch, since all features of a large cohort would take gigabytes.
    """
    views, planes = [], list[tuple[int, str]]()
    for given in progress_bar("Reading cases", batches, delay=1):
        (batch,) = embed(model, [given])
        views.append(model.encoder.whole_views(batch.inputs).clone())
        diagnoses = diagnose(model, [batch]) if any(batch.planes) else []
        if diagnoses and diagnoses[0].assignments is not None:
            nearest = chain.from_iterable(nearest_prototypes(diagnoses))
            planes += [pair for pair in zip(nearest, batch.planes, strict=True) if pair[1]]
    return torch.cat(views), planes
