"""Sentences that must stand beside a run's results, wherever those are shown."""

from typing import Any

from anomexpert.audit.shortcuts import UNREAD, Shortcut
from anomexpert.data.selection import in_words
from anomexpert.inference.leaks import TRAINED_WITH_LEAKS
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.uncertainty import COLLAPSED, UNCERTAIN, UNFAMILIAR
from anomexpert.pages.cautions import Caution, Level, as_warnings
from anomexpert.pages.words import counted
from anomexpert.tasks.target import NOVELTY

REFERRAL_REASONS = (NOVEL, UNFAMILIAR, UNCERTAIN)
_LEAKS = {
    "images_in_two_splits": "LEAK: {} images are in two splits, so these figures are too good.",
    "patients_in_two_splits": "LEAK: {} patients are in two splits, so these figures are too good.",
    "trained_with_leaks": TRAINED_WITH_LEAKS,
    "cases_seen_in_training": "LEAK: {} of these cases have images that trained or chose the "
    "model, so these figures are too good.",
    "patient_ids_seen_in_training": "LEAK: {} of these cases have the id of a patient who trained "
    "or chose the model. Unless the sources give one id to different people, these figures are "
    "too good.",
}
_WARNINGS = {
    "synthetic": "SYNTHETIC data: these figures say nothing about real exams.",
    "training_images_unknown": "This model does not list its training images, and their source is "
    "not at hand, so single images were not checked for a leak.",
    "source_changes": "CHANGED: the source is not as it was in training; {}.",
    "copies_not_checked": "This model only knows its training files as they were, so resized or "
    "recompressed copies were not checked for a leak.",
    "patients_not_checked": "Patients were not checked for a leak, since {}.",
    "prototypes_collapsed": COLLAPSED,
}
_NOTES = {"skipped_files": "Files left out: {}, which skipped.csv lists."}
_BY_LEVEL = {Level.SERIOUS: _LEAKS, Level.WARNING: _WARNINGS, Level.NOTE: _NOTES}


def data_notes(results: dict[str, Any]) -> list[Caution]:
    """What must be said beside these results, wherever they are shown."""
    cautions = [
        Caution(level, text.format(results[key]))
        for level, texts in _BY_LEVEL.items()
        for key, text in texts.items()
        if results.get(key)
    ]
    if excluded := results.get("excluded"):
        cautions.append(Caution(Level.NOTE, f"Cases excluded: {in_words(excluded)}."))
    return cautions + _shortcuts(results) + as_warnings(results.get("caveats", ()))


def _shortcuts(results: dict[str, Any]) -> list[Caution]:
    clear = [Shortcut(**entry) for entry in results.get("shortcuts", ()) if entry["clear"]]
    variables, cautions = results.get("variables", ()), []
    if harmful := [found for found in clear if found.is_harmful(variables)]:
        text = (
            f"Each of these predicts the label alone, and may be a shortcut: {_listed(harmful)}. A "
            "model that has learned a shortcut scores well here, and can fail at another hospital."
        )
        cautions.append(Caution(Level.WARNING, text))
    if unread := [found for found in clear if found.is_unread(variables)]:
        text = f"The label can be predicted from the sheet's {_listed(unread)}. {UNREAD}"
        cautions.append(Caution(Level.NOTE, text))
    return cautions


def _listed(shortcuts: list[Shortcut]) -> str:
    return ", ".join(f"{found.in_sentence} (AUC {found.best_auc:.2f})" for found in shortcuts)


def never_seen_in_words(results: dict[str, Any]) -> list[str]:
    """From a `metrics.json`."""
    sentences = []
    for label, counts in results.get("never_seen", {}).items():
        reasons = ", ".join(f"{counts[why]:,} as {why}" for why in REFERRAL_REASONS if counts[why])
        text = (
            f"Never seen in training, {label}: the model flags {counts['flagged']:,} of "
            f"{counted(counts['cases'], 'case')}{f' (referring {reasons})' if reasons else ''}."
        )
        if counts["called_normal"]:
            text += f" It calls {counts['called_normal']:,} normal."
        if counts["called_another_class"]:
            text += f" It gives {counts['called_another_class']:,} one of its own classes."
        if reasons and counts["normal_cases"]:
            normal = counted(counts["normal_cases"], "normal case")
            text += f" For comparison, it refers {counts['normal_referred']:,} of {normal}."
        if counts["novelty_auc"] is not None:
            text += f" AUC of novelty against the normal cases: {counts['novelty_auc']:.3f}."
        sentences.append(text)
    if sentences and results["target"]["kind"] != NOVELTY:
        classes = ", ".join(results["classes"])
        sentences.append(f"All other figures leave those cases out. The model knows {classes}.")
    return sentences
