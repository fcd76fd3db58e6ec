"""From a model and batches to each case's logits and evidence."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from anomexpert.bags import CaseBatch, Diagnosis
from anomexpert.errors import require, some
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.precision import full_float32
from anomexpert.progress import progress_bar


@contextmanager
def evaluating(model: TrainedModel) -> Iterator[None]:
    """Evaluation mode, in float32 whatever the precision of training, so that all scores agree."""
    modes = [(module, module.training) for module in model.modules()]
    # `eval` visits every layer of every member, which a server would pay for with each exam.
    if any(was_training for _, was_training in modes):
        model.eval()
    try:
        with torch.no_grad(), full_float32(model.device):
            yield
    finally:
        for module, was_training in modes:
            if module.training != was_training:
                module.training = was_training


def embed(model: TrainedModel, batches: Iterable[CaseBatch]) -> list[CaseBatch]:
    """The batches with backbone features, on the CPU, in place of any pixels."""

    def features(inputs: Tensor) -> Tensor:
        is_pixels = inputs.ndim == 4
        return model.encoder.features_in_chunks(inputs.to(model.device)) if is_pixels else inputs

    with evaluating(model):
        progress = progress_bar("Reading cases", batches, delay=1)
        return [batch._replace(inputs=features(batch.inputs).cpu()) for batch in progress]


def on_device(batch: CaseBatch, device: torch.device) -> CaseBatch:
    """With what `forward` reads there."""
    variables = None if batch.variables is None else batch.variables.to(device)
    return batch._replace(inputs=batch.inputs.to(device), variables=variables)


def diagnose(model: TrainedModel, batches: Iterable[CaseBatch]) -> list[Diagnosis]:
    """Each case's diagnosis and backbone features, on the CPU, with no case axis and no padding."""
    diagnoses = []
    with evaluating(model):
        for batch in embed(model, batches):
            found = model.forward(on_device(batch, model.device))
            if model.ignores_images:
                found = Diagnosis(found.logits, found.evidence)  # Its planes played no part.
            logits, evidence = finite_logits(found, batch), found.evidence.cpu()
            by_image = {
                name: values.cpu()
                for name in ("assignments", "partners", "pair_evidence")
                if (values := getattr(found, name)) is not None
            }
            selection = None if found.selection is None else found.selection.cpu()
            diagnoses += [
                Diagnosis(
                    logits[case],
                    evidence[case, : len(features)],
                    selection=None if selection is None else selection[case],
                    features=features,
                    **{name: values[case, : len(features)] for name, values in by_image.items()},
                    **_of_the_images(model, features),
                )
                for case, features in enumerate(batch.inputs.split(list(batch.sizes)))
            ]
    return diagnoses


def _of_the_images(model: TrainedModel, features: Tensor) -> dict[str, Any]:
    if model.ignores_images:
        return {}
    gaps = model.encoder.plane_gaps(features.to(model.device))
    return {
        "heat_maps": model.encoder.heat_maps(features),
        "novelty_maps": model.encoder.novelty_maps(features),
        "plane_gaps": None if gaps is None else gaps.cpu(),
    }


def finite_logits(diagnosis: Diagnosis, batch: CaseBatch) -> Tensor:
    """The logits in float64 on the CPU. NaN would otherwise be scored as the first class."""
    logits = diagnosis.logits.detach().cpu().double()
    finite = logits.isfinite().all(dim=1).tolist()
    broken = [
        case for case, is_finite in zip(batch.case_ids, finite, strict=False) if not is_finite
    ]
    require(
        all(finite),
        f"The model's output is not finite for cases {some(broken)}: its training has diverged. "
        "Try a lower --model.lr.",
    )
    return logits
