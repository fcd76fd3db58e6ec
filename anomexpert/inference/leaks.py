"""What a model keeps of the cases that trained or chose it, and how it recognises them again."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from anomexpert.data.cases import Case
from anomexpert.data.fingerprints import fingerprints
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.copies import copies_among, has_content, sketches_to_keep
from anomexpert.data.patient_digests import PatientKey
from anomexpert.inference.trained_model import Provenance, TrainedModel

TRAINED_WITH_LEAKS = (
    "Leak: this model was developed with a patient or an image in two splits, so its figures and "
    "its thresholds are too optimistic."
)
_SEEN = ("seen_images", "seen_textures", "seen_patients")


def note_cases(model: TrainedModel, cases: Sequence[Case], cache: ImageCache) -> None:
    """Remember that these cases trained or chose the model."""
    known, new = model.provenance, _having_seen(cases, cache)
    assert new.seen_images is not None
    is_all = known.seen_images is None or bool(torch.isin(known.seen_images, new.seen_images).all())
    model.provenance = with_cases_of(known, [new] if is_all else [known, new])


def note_further_cases(model: TrainedModel, cases: Sequence[Case], cache: ImageCache) -> None:
    """Remember these cases too, even if the earlier ones cannot be recognised on this machine."""
    known, new = model.provenance, _having_seen(cases, cache)
    joined = with_cases_of(known, [known, new])
    partly = {name for name in _SEEN if getattr(joined, name) is None}
    for name in partly:
        setattr(joined, name, getattr(new, name))
    if "seen_patients" in partly:
        # Cases that name no patient have nothing to put in the place of the earlier ones.
        with_ids = known if new.seen_patients is None else new
        joined.seen_patients, joined.patient_key = with_ids.seen_patients, with_ids.patient_key
    model.provenance = replace(joined, partly_listed=sorted({*partly, *joined.partly_listed}))


def _having_seen(cases: Sequence[Case], cache: ImageCache) -> Provenance:
    new = Provenance(seen_images=fingerprints(cache.keys(images_of(cases))).unique())
    new.seen_textures = torch.from_numpy(sketches_to_keep(cases, cache)).unique(dim=0)
    _note_ids(new, {text for case in cases for text in case.patient_ids})
    return new


def note_patients(model: TrainedModel, patient_ids: Collection[str]) -> None:
    """Give these ids to a model whose patients cannot be recognised on this machine."""
    if _key_of(model.provenance) is None:
        _note_ids(model.provenance, patient_ids)


def _note_ids(provenance: Provenance, patient_ids: Collection[str]) -> None:
    if patient_ids and (key := PatientKey.stored_or_new()):
        # Sorting hides the order of the ids.
        provenance.seen_patients = key.digests(patient_ids).unique()
        provenance.patient_key = key.name


def with_cases_of(provenance: Provenance, parts: Sequence[Provenance]) -> Provenance:
    """It has seen what any of the parts has. What one of them does not know is unknown."""

    def union(tensors: list[Tensor | None]) -> Tensor | None:
        known = [tensor.cpu() for tensor in tensors if tensor is not None]
        if len(known) < len(tensors):
            return None
        distinct: Tensor = torch.cat(known).unique(dim=0 if known[0].ndim > 1 else None)
        return distinct

    has_one_key = len({part.patient_key for part in parts}) == 1
    return replace(
        provenance,
        seen_images=union([part.seen_images for part in parts]),
        seen_textures=union([part.seen_textures for part in parts]),
        seen_patients=union([part.seen_patients for part in parts]) if has_one_key else None,
        patient_key=parts[0].patient_key if has_one_key else None,
        partly_listed=sorted({name for part in parts for name in part.partly_listed}),
        had_leaks=provenance.had_leaks or any(part.had_leaks for part in parts),
    )


def seen_images(model: TrainedModel, cases: Sequence[Case], cache: ImageCache) -> list[bool]:
    """Whether each case has an image that the model has seen, also resized or saved again."""
    seen = torch.cat(model.has_seen(cache.case_keys(cases))).numpy()
    images = images_of(cases)
    if not cache.reading.feature_bags:
        seen &= has_content(images, cache)
    if (textures := model.provenance.seen_textures) is not None:
        seen |= copies_among(images, cache, textures.cpu().numpy())
    ends = np.cumsum([len(case.images) for case in cases])
    return [bool(of_case.any()) for of_case in np.split(seen, ends[:-1])]


def seen_patients(model: TrainedModel, cases: Sequence[Case]) -> list[bool] | None:
    """Whether the model has seen each case's patient. None if it cannot tell."""
    key, known = _key_of(model.provenance), model.provenance.seen_patients
    if key is None or known is None:
        return None
    digests = set(known.tolist())
    return [not digests.isdisjoint(key.digests(case.patient_ids).tolist()) for case in cases]


def _key_of(provenance: Provenance) -> PatientKey | None:
    key = PatientKey.stored()
    return key if key and key.name == provenance.patient_key else None


def leak_counts(
    model: TrainedModel,
    cases: Sequence[Case],
    images: Sequence[bool],
    patients: Sequence[bool] | None,
    is_own_source: bool = False,
) -> dict[str, Any]:
    """The entries of `metrics.json`. A count is None where finding nothing would prove nothing.

    Args:
        model: The model that is tested.
        cases: Those on which it is.
        images: Whether each has an image that the model has seen.
        patients: Whether each has such a patient, if that is known.
        is_own_source: In the source of training, even a case's id says who its patient is.
    """
    known, partly = model.provenance, model.provenance.partly_listed
    lacks_copies = known.seen_textures is None or "seen_textures" in partly
    is_unknown = known.seen_images is None or "seen_images" in partly
    nameless = 0 if is_own_source else sum(not case.patient_ids for case in cases)
    if patients is None and known.patient_key:
        unchecked = "the key with which the model stored them is not on this machine"
    elif patients is None:
        unchecked = "the model keeps no patient ids"
    elif "seen_patients" in partly:
        unchecked = "the model keeps the patient ids of only one of its sites"
    else:
        why = f"{nameless} of these cases name no patient, or only number them from 1"
        unchecked = why if nameless else ""
    others = sum(p and not i for p, i in zip(patients or (), images, strict=False))
    return {
        "cases_seen_in_training": sum(images) or (None if is_unknown or lacks_copies else 0),
        "patient_ids_seen_in_training": others or (None if unchecked else 0),
        "training_images_unknown": is_unknown,
        "copies_not_checked": lacks_copies and not is_unknown,
        "patients_not_checked": unchecked,
    }
