"""How a model came about, in the sentences of a methods section. They name no case and no path."""

from typing import Any, NamedTuple

from anomexpert.data.clinical import VARIABLES
from anomexpert.data.ties import has_leaks
from anomexpert.pages.words import counted
from anomexpert.tasks.target import NOVELTY, REGRESSION
from anomexpert_experiments.reports.protocol import training_protocol


class Development(NamedTuple):
    """A test and an export keep it, since they have no config. What is not known is empty."""

    partitions: str = ""
    inputs: str = ""
    training: str = ""
    selection: str = ""


class _Words(NamedTuple):
    outputs: str
    strata: str
    fitted: str
    rule: str


def _words_for(config: dict[str, Any]) -> _Words:
    if config["data"]["target"]["kind"] == REGRESSION:
        return _Words("estimates", "the label", "given its interval", "prediction interval")
    return _Words("probabilities", "class", "calibrated", "calibration and thresholds")


def development_of(config: dict[str, Any], results: dict[str, Any]) -> Development:
    """Of a run, or of the ensemble of a study's folds, whose `config` is that of one member."""
    data = config["data"]
    training = f"Training: {training_protocol(config)}."
    has_images = data["clinical"]["use"] != VARIABLES
    inputs = _inputs(data) if has_images else "The model read no images."
    if has_images and config["model"]["init_args"].get("class_weighted"):
        training += " Cases were weighted by the inverse share of their class."
    is_novelty = data["target"]["kind"] == NOVELTY
    if is_novelty:
        training += " Abnormal cases were only scored, and set no weight and no threshold."
    words = _words_for(config)
    if folds := results.get("folds"):
        return Development(
            _folds(config, results),
            inputs,
            training,
            f"One model was trained for each fold, with seed {config['seed_everything']}. The "
            f"final model averages the {words.outputs} of these {len(folds)}.",
        )
    if "best_epoch" not in results:
        return Development(
            "The development cases were divided into folds by patient.",
            inputs,
            training,
            f"The final model averages the {words.outputs} of the models of all folds and seeds.",
        )
    epoch = f", and epoch {results['best_epoch']} was kept" if has_images and not is_novelty else ""
    sizes = results["cases"]
    # After a frozen start, the validation cases can overrule even the last epoch.
    is_chosen = config["choose_epoch"] != "last" or config["frozen_start"]["epochs"]
    role = f"chosen and {words.fitted}" if is_chosen else words.fitted
    part = "the normal ones among " if is_novelty else ""
    return Development(
        f"The model was trained on {part}{counted(sizes['train'], 'case')} and {role} on "
        f"{part}{counted(sizes['val'], 'validation case')}. "
        f"{_split(data['split'], results.get('source_splits'), sizes, words.strata)} "
        f"{_apart(results, 'split')}",
        inputs,
        training,
        f"One model was trained, with seed {config['seed_everything']}{epoch}.",
    )


def _folds(config: dict[str, Any], results: dict[str, Any]) -> str:
    """Of `fit --folds`."""
    folds, split, plan = results["folds"], results["out_of_fold"], config["data"]["split"]
    words = _words_for(config)
    how = f"by the source's column {config['folds']}"
    if isinstance(config["folds"], int):
        how = f"at random, stratified by {words.strata} (split seed {plan['seed']})"
    sentences = [
        f"We divided {counted(results['cases'][split], 'case')} into {len(folds)} folds {how}. "
        f"{_apart(results, 'fold')} Each fold was scored by a model that was trained on the "
        f"other folds, and whose {words.rule} came from the other folds' out-of-fold "
        "predictions."
    ]
    if folds[0]["cases"]["val"]:
        sentences.append("An eighth of each model's training cases were kept for validation.")
    if split == "val":
        whose = f" (the cases of one {next(iter(plan['hold_out']))})" if plan["hold_out"] else ""
        use = "scored by the final model" if "test" in results else "not scored"
        sentences.append(f"The test set{whose} was in no fold, and was {use}.")
    return " ".join(sentences)


def _apart(results: dict[str, Any], part: str) -> str:
    """No more is claimed than was checked."""
    if has_leaks(results):
        return f"Some patients or images were in more than one {part}, which was allowed."
    if "names_patients" not in results:
        return f"No patient id was in two {part}s."
    if results["names_patients"]:
        return f"Each patient was in one {part}."
    return "The source named no patients, so each case counted as another patient."


def _split(
    plan: dict[str, Any], source_splits: list[str] | None, sizes: dict[str, int], strata: str
) -> str:
    dealt = f"at random by patient, stratified by {strata} (split seed {plan['seed']})"
    if plan["folds"]:
        within = ", leaving out the test split" if plan["keep_test"] else ""
        return (
            f"Cases were dealt into {plan['folds']} folds {dealt}{within}, and fold "
            f"{plan['fold']} (counted from 0) served as the test set."
        )
    eighth = f"An eighth of the training cases were drawn for validation {dealt}."
    if plan["hold_out"]:
        return f"The cases of one {next(iter(plan['hold_out']))} were held out. {eighth}"
    if source_splits is None:
        return f"Splits were those of the source if it had any, and otherwise drawn {dealt}."
    if not source_splits:
        parts = {"train": "training", "val": "validation", "test": "test"}
        found = ", ".join(f"{sizes[name]:,} for {parts[name]}" for name in parts if name in sizes)
        return f"Cases were split {dealt}, aiming at 70:10:20: {found}."
    return "The source gave the splits." + ("" if "val" in source_splits else f" {eighth}")


def _inputs(data: dict[str, Any]) -> str:
    reading, most = data["reading"], data["max_train_images"]
    if reading["feature_bags"]:
        unit, sentences = "instances", ["A case was a bag of precomputed features."]
    else:
        unit = "images"
        sentences = [f"Any cine loop gave up to {reading['frames_per_clip']} evenly spaced frames."]
    if reading["crop_to_scan"]:
        sentences.append("DICOM images were cropped to the scan region where they named one.")
    if any(reading["blank_margins"]):
        shares = ", ".join(f"{100 * share:g}%" for share in reading["blank_margins"])
        sentences.append(f"Margins were blanked (top, right, bottom, left: {shares}).")
    sampled = f"A training step drew up to {most} {unit} of a case, and scoring" if most else "It"
    if data["target"]["kind"] == NOVELTY:
        sampled = "Scoring"
    sentences.append(f"{sampled} used all {unit} of a case.")
    return " ".join(sentences)
