"""In words: how a study's numbers came about, and what they cannot show."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from anomexpert.data.clinical import IMAGES, VARIABLES
from anomexpert.data.images.readers import ImageReading
from anomexpert.encoders.config import PRETRAINED, RANDOM
from anomexpert.errors import some
from anomexpert.evaluation.bootstrap import RESAMPLES
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.inference.uncertainty import COLLAPSED
from anomexpert.pages.cautions import Caution, Level, as_warnings
from anomexpert.pages.words import counted, listed
from anomexpert.tasks.target import NOVELTY, REGRESSION
from anomexpert.training.remembering import CENTRES
from anomexpert_experiments.records.notes import DISCLOSE, data_notes
from anomexpert_experiments.records.reading import encoder_name, environment_of
from anomexpert_experiments.reports.cautions import (
    few_patients,
    referral_cautions,
    site_cautions,
    too_few,
)
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.reports.tuning import read_searches

CHOICES = {
    "f1": "the epoch with the best validation macro-F1",
    "auc": "the epoch with the best validation AUC",
    "loss": "the epoch with the lowest validation loss",
    "last": "the last epoch",
    "checkpoint": "the epoch that the ModelCheckpoint of its config chose",
}


def protocols(results: StudyResults) -> dict[str, str]:
    """How each method with a finished run was trained."""
    tuned = bool(read_searches(results))
    return {
        method: training_protocol(runs[0].config, tuned)
        for method in results.variants
        if (runs := results.finished(method))
    }


def training_protocol(config: dict[str, Any], tuned: bool = False) -> str:
    model, data = config["model"]["init_args"], config["data"]
    encoder, clinical = model["encoder"], data["clinical"]
    variables = "" if clinical["use"] == IMAGES else ", ".join(clinical["columns"])
    ridge = "a ridge" if data["target"]["kind"] == REGRESSION else "a ridge logistic"
    if clinical["use"] == VARIABLES:
        return f"{ridge} regression on {variables}, without the images"
    weights = {PRETRAINED: "", RANDOM: " with random weights"}
    if encoder["frozen"]:
        training = "frozen behind a trainable neck" if encoder["neck_width"] else "frozen"
    elif encoder["train_from"]:
        training = f"fine-tuned from {encoder['train_from']} on"
    else:
        training = "trained end to end"
    if epochs := config["frozen_start"]["epochs"]:
        training += f" after {counted(epochs, 'frozen epoch')}"
    origin = weights.get(encoder["weights"], " with weights from a local file")
    backbone = "" if encoder.get("feature_width") else f" at {encoder['image_size']} px{origin}"
    if data["target"]["kind"] == NOVELTY:
        return (
            f"{encoder_name(encoder)}{backbone}, frozen; {_reading(data['reading'])}a memory of "
            f"at most {CENTRES} k-means centres of the whitened patches of normal cases, with no "
            "gradient training; a case's score was its greatest smoothed distance from them"
        )
    return (
        f"{encoder_name(encoder)}{backbone}"
        f"{_features(encoder, data.get('train_masks', 0))}, {training}; {_reading(data['reading'])}"
        f"{'with' if data['augment'] else 'no'} augmentation; {_optimisation(model, tuned)} "
        f"for up to {counted(config['trainer']['max_epochs'], 'epoch')}; "
        f"{CHOICES[config['choose_epoch']]}"
        + (f"; added to {ridge} regression on {variables}" if variables else "")
    )


def _reading(stored: dict[str, Any]) -> str:
    reading = ImageReading(**stored)
    if reading.feature_bags:
        return ""
    steps = []
    if reading.frames_per_clip != ImageReading().frames_per_clip:
        steps.append(f"up to {counted(reading.frames_per_clip, 'frame')} per clip")
    if reading.crop_to_scan:
        steps.append("cropped to the scan region")
    if reading.crop_to_sector:
        steps.append("cropped to the sector")
    if any(reading.blank_margins):
        steps.append("margins blanked")
    return f"{', '.join(steps)}; " if steps else ""


def _features(encoder: dict[str, Any], masks: int | str) -> str:
    text = ""
    if readout := encoder.get("readout"):
        listed = ", ".join(map(str, readout["stages"] or []))
        stages = f"stages {listed}" if listed else "two inner stages"
        text += f", read out at {stages} ({', '.join(readout['regions'])})"
    if readout and "learned" in readout["regions"]:
        taught = f" and the masks of {masks} training images" if masks else ""
        kept = "" if masks else " (and left out if it explained none of them)"
        text += f", with the learned region fitted to the training cases' labels{taught}{kept}"
    return f"{text}, averaged with mirror images" if encoder.get("mirror") else text


def _optimisation(model: dict[str, Any], tuned: bool) -> str:
    def class_of(setting: str) -> str:
        part = model.get(setting)
        return part["class_path"].rpartition(".")[2] if isinstance(part, dict) else ""

    if optimizer := class_of("optimizer"):
        rate = model["optimizer"].get("init_args", {}).get("lr")
    else:
        optimizer, rate = "Adam", model["lr"]
    text = f"{optimizer} at {rate:g}" if rate else optimizer
    if tuned:
        text = f"{optimizer} as tuned"  # The rate can differ from fold to fold.
    if backbone_rate := model.get("backbone_lr"):
        text += f" (backbone {backbone_rate:g})"
    others = " and ".join(filter(None, map(class_of, ("lr_scheduler", "criterion"))))
    return f"{text} with {others}" if others else text


def scored_on(results: StudyResults) -> str:
    if results.site_column:
        return f"each {results.site_column} left out in turn"
    if results.is_out_of_fold:
        within = " without the test split" if results.keep_test else ""
        return (
            f"{results.folds}-fold cross-validation by patient{within}, "
            "pooled over the folds of a seed"
        )
    if results.folds:
        return "the test split, by the ensemble of each seed's folds"
    return "the test split" if results.split == "test" else "the validation split"


def cautions(results: StudyResults) -> list[Caution]:
    finished, found = results.finished(), []
    for status in ("failed", "unfinished"):
        if names := [f"{r.method}, seed {r.seed}" for r in results.runs if r.status == status]:
            text = f"The study is incomplete, with runs {status}: {some(dict.fromkeys(names))}."
            found.append(Caution(Level.SERIOUS, text, "call benchmark again, to finish them."))
    found += _other_cases(results)
    found += [
        note for run in finished for note in data_notes(run.metrics) if note.text != COLLAPSED
    ]
    collapsed = Counter(run.method for run in finished if run.metrics.get("prototypes_collapsed"))
    texts = []
    if runs := [f"{counted(count, 'run')} of {method}" for method, count in collapsed.items()]:
        texts.append(f"{COLLAPSED} This holds for {', '.join(runs)}.")

    environments = [environment_of(run.folder) for run in finished]
    if len(precisions := sorted({entry["precision"] for entry in environments})) > 1:
        texts.append(f"The runs differ in their precision: {some(precisions)}.")
    if len(releases := sorted({entry["packages"]["anomexpert"] for entry in environments})) > 1:
        texts.append(f"The runs differ in their release of anomexpert: {some(releases)}.")
    found += as_warnings(texts, DISCLOSE)
    for method, (repeat, *_) in results.repeats.items():
        found += few_patients(repeat, repeat.of_each_class)
        if method == results.reference:
            found += site_cautions(repeat, repeat.of_each_class)
    return found + _of_referral(results) + _too_few(results)


def _of_referral(results: StudyResults) -> list[Caution]:
    """One caution of each kind, so that eleven methods do not bury the other cautions."""
    by_step: dict[str, dict[str, Caution]] = {}
    for method, (repeat, *_) in results.repeats.items():
        for caution in referral_cautions(repeat, method):
            by_step.setdefault(caution.step, {})[method] = caution
    found = []
    for alike in by_step.values():
        first, *others = alike
        also = f" This warning also holds for {listed(others)}." if others else ""
        found.append(replace(alike[first], text=alike[first].text + also))
    return found


def _other_cases(results: StudyResults) -> list[Caution]:
    """The main table ranks all rows, and so must say if they had different cases."""
    rows = results.over_seeds
    reference = results.reference if results.reference in rows else next(iter(rows), "")
    apart = [name for name, seeds in rows.items() if not seeds.is_paired_with(rows[reference])]
    text = f"Scored on other cases than {reference}, and not comparable: {', '.join(apart)}."
    step = "give all rows the same data and splits."
    return [Caution(Level.SERIOUS, text, step)] if apart else []


def notes(results: StudyResults) -> list[str]:
    """How the figures came about."""
    finished, found = results.finished(), []
    readings = [ImageReading(**run.config["data"]["reading"]) for run in finished]
    frames = {reading.frames_per_clip for reading in readings if not reading.feature_bags}
    if frames == {usual := ImageReading().frames_per_clip}:
        found.append(f"Any video is read at up to {usual} frames per clip.")
    if results.recipe:
        found.append(f"Recipe: {results.recipe}.")
    methods_by_protocol: dict[str, list[str]] = {}
    for method, protocol in protocols(results).items():
        methods_by_protocol.setdefault(protocol, []).append(method)
    for protocol, methods in methods_by_protocol.items():
        whose = f" of {', '.join(methods)}" if len(methods_by_protocol) > 1 else ""
        found.append(f"Protocol{whose}: {protocol}.")

    for method, (repeat, *_) in results.repeats.items():
        source = Path(results.finished(method)[0].config["data"]["source"]).name
        found.append(
            f"Data: {source}, scored on {scored_on(results)}: "
            f"{len(repeat.table)} cases of {repeat.patient_count} patients."
        )
        if absent := [q.name for q in repeat.of_each_class if not q.present.any()]:
            found.append(
                f"No scored case is {some(absent)}; the averages are of the other classes."
            )
        found += repeat.task.notes
        found += filter(None, [_operating_point(repeat)])
    found.append(
        "Precision, recall, F1 and AUC are macro averages. "
        * results.has_classes
        + f"Intervals come from {RESAMPLES:,} resamples of the patients; those of differences "
        "allow for the seeds too."
    )
    if results.scores_validation:
        found.append(
            "These are validation cases, so the figures are optimistic, and no significance "
            "is claimed."
        )
    if results.cases_share_images:
        found.append(
            "Cases share images, so the intervals are optimistic, and no significance is claimed."
        )
    elif any(repeats[0].tied_to for repeats in results.repeats.values()):
        found.append("In the intervals, patients who share an image count as one.")
    return list(dict.fromkeys(found))


def _operating_point(scored: ScoredCases) -> str:
    condition, rule = scored.point.condition(scored.task), scored.point.rule
    if not (condition and rule and scored.question(condition).at_operating_point):
        return ""
    return (
        f"All figures but the AUC are at each run's operating point for {condition.name}, which "
        f"aimed at {ThresholdRule.parse(rule)} on that run's held-out cases."
    )


def _too_few(results: StudyResults) -> list[Caution]:
    """Each run has its own counts, so those of the run with the most cautions stand for all."""
    each = [too_few(run.metrics) for run in results.finished()]
    count = f"{sum(map(bool, each))} of {counted(len(each), 'run')}"
    worst = max(each, key=lambda found: sum(len(caution.text) for caution in found), default=[])
    whose = f"These counts are one run's; {count} had too few."
    return [replace(caution, text=f"{caution.text} {whose}") for caution in worst]
