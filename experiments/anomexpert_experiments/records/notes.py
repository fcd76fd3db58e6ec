"""Sentences that must stand beside a run's results, wherever those are shown."""

from collections.abc import Mapping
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
DISCLOSE = "say so wherever you report these figures."
_TRAIN_APART = "keep each patient in one split, and train again without data.allow_leaks."
_TEST_OTHERS = "leave those cases out, and test again."
_CHECK_APART = "make sure from your own records that none of these patients trained the model."
OWN_DATA = "anomexpert fit --data.source exams.csv --folds 5"
"""The command with which a user goes on from the phantom."""

# By their entries in `metrics.json`, whose values fill the braces.
_LEAKS = {
    "images_in_two_splits": (
        "Leak: {} images are in two splits, so these figures are too good.",
        _TRAIN_APART,
    ),
    "patients_in_two_splits": (
        "Leak: {} patients are in two splits, so these figures are too good.",
        _TRAIN_APART,
    ),
    "trained_with_leaks": (TRAINED_WITH_LEAKS, _TRAIN_APART),
    "cases_seen_in_training": (
        "Leak: {} of these cases have images that trained or chose the model, so these figures are "
        "too good.",
        _TEST_OTHERS,
    ),
    "patient_ids_seen_in_training": (
        "Leak: {} of these cases have the id of a patient who trained or chose the model. Unless "
        "the sources give one id to different people, these figures are too good.",
        _TEST_OTHERS,
    ),
}
_WARNINGS = {
    "synthetic": (
        "The data is synthetic, so these figures say nothing about real exams.",
        "train on your own exams, listed in a sheet with the columns case, image and label:",
        OWN_DATA,
    ),
    "training_images_unknown": (
        "This model does not list its training images, and their source is not at hand, so single "
        "images were not checked for a leak.",
        _CHECK_APART,
    ),
    "source_changes": ("The source has changed since training: {}.", DISCLOSE),
    "copies_not_checked": (
        "This model only knows its training files as they were, so resized or recompressed copies "
        "were not checked for a leak.",
        _CHECK_APART,
    ),
    "patients_not_checked": ("Patients were not checked for a leak, since {}.", _CHECK_APART),
    "prototypes_collapsed": (COLLAPSED, "do not report the planes. The diagnoses still count."),
}
_NOTES = {"skipped_files": ("Files left out: {}.", "read why in skipped.csv.")}
_BY_LEVEL: dict[Level, Mapping[str, tuple[str, ...]]] = {
    Level.SERIOUS: _LEAKS,
    Level.WARNING: _WARNINGS,
    Level.NOTE: _NOTES,
}


def data_notes(results: dict[str, Any]) -> list[Caution]:
    """What must be said beside these results, wherever they are shown."""
    cautions = [
        Caution(level, text.format(results[key]), *advice)
        for level, texts in _BY_LEVEL.items()
        for key, (text, *advice) in texts.items()
        if results.get(key)
    ]
    if excluded := results.get("excluded"):
        text = f"Cases excluded: {in_words(excluded)}."
        cautions.append(Caution(Level.NOTE, text, "check the list in excluded.csv."))
    return cautions + _shortcuts(results) + as_warnings(results.get("caveats", ()), DISCLOSE)


def _shortcuts(results: dict[str, Any]) -> list[Caution]:
    clear = [Shortcut(**entry) for entry in results.get("shortcuts", ()) if entry["clear"]]
    variables, cautions = results.get("variables", ()), []
    if harmful := [found for found in clear if found.is_harmful(variables)]:
        text = (
            f"Each of these predicts the label alone, and may be a shortcut: {_listed(harmful)}. A "
            "model that has learned a shortcut scores well here, and can fail at another hospital."
        )
        step = "compare the subgroups in the report, and test on exams from another hospital."
        cautions.append(Caution(Level.WARNING, text, step))
    if unread := [found for found in clear if found.is_unread(variables)]:
        text = f"The label can be predicted from the sheet's {_listed(unread)}. {UNREAD}"
        cautions.append(Caution(Level.NOTE, text, "compare the subgroups in the report."))
    return cautions


def _listed(shortcuts: list[Shortcut]) -> str:
    return ", ".join(f"{found.in_sentence} (AUC {found.best_auc:.2f})" for found in shortcuts)


def never_seen_in_words(results: dict[str, Any]) -> list[str]:
    """From a `metrics.json`."""
    sentences, is_novelty = [], results.get("target", {}).get("kind") == NOVELTY
    verb = "finds or refers" if is_novelty else "refers"
    for label, counts in results.get("never_seen", {}).items():
        reasons = ", ".join(f"{counts[why]:,} as {why}" for why in REFERRAL_REASONS if counts[why])
        text = (
            f"Never seen in training, {label}: the model {verb} {counts['flagged']:,} of "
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
    if sentences and not is_novelty:
        classes = ", ".join(results["classes"])
        sentences.append(f"All other figures leave those cases out. The model knows {classes}.")
    return sentences
