"""The model card of an export."""

import json
from typing import Any

import pandas as pd

from anomexpert import CaseClassifier
from anomexpert.encoders.memory import Memory
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import percent
from anomexpert.tasks.task import Scale
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.reports.adaptation import (
    ADAPTATION_METHOD,
    AdaptationReport,
    model_notes,
)
from anomexpert_experiments.reports.development import Development
from anomexpert_experiments.reports.formats import markdown_table, markdown_text
from anomexpert_experiments.reports.numbers import measures
from anomexpert_experiments.reports.protocol import training_protocol
from anomexpert_experiments.reports.study_tables import TITLES

CARD = """# {method} for whole ultrasound exams

**For research only. This is not a medical device, and not for clinical decisions.**

It takes all images of one exam, in any number, and gives {answer}.

```python
import anomexpert

prediction = anomexpert.load("THIS_FOLDER"{trust}).predict("EXAM_FOLDER"{variables})
print({printed}, prediction.refer)
```

## Training

{training} The source of the data is not recorded here.

{results}

## Limits

{notes}
"""
DECIDING = (
    "A diagnosis is made if sigmoid(logit / temperature + intercept) reaches its threshold. "
    "`calibration` in `model.json` lists them."
)
OUT_OF_FOLD = "out-of-fold"
ONE_RUN = "One run with one seed, in %. The calibration was fitted on the validation cases."
FOLDS = (
    "In %. Out-of-fold scores are of single members: each case was scored by one that neither "
    "trained on it nor was chosen by it. Those predictions also set the calibration. The ensemble "
    "itself has seen all those cases, so only others can test it, with `anomexpert test`."
)
SHARING = (
    "Weights can retain something of their training images. Share them as your approval allows."
)
LIMITS = (
    "It knows no other class: any other finding may be missed, or be given one of these.",
    "Its accuracy at another hospital, or with another scanner or protocol, is unknown.",
    "`refer` is `uncertain` when another answer cannot be ruled out, and `unfamiliar` when the "
    "images are unlike those of training. An empty `refer` does not make a prediction right.",
    SHARING,
)
LIMITS_OF_A_NUMBER = (
    "Its estimates are in the unit of its training labels, and seldom leave their range.",
    "Its error at another hospital, or with another scanner or protocol, is unknown.",
    "`refer` is `unfamiliar` when the images are unlike those of training. An empty `refer` does "
    "not make an estimate right.",
    SHARING,
)
ONE_RUN_OF_A_NUMBER = "One run with one seed. The validation cases set the prediction interval."
FOLDS_OF_A_NUMBER = (
    "Out-of-fold scores are of single members: each case was scored by one that did not train on "
    "it. Those errors also set the prediction interval. The ensemble itself has seen all those "
    "cases, so only others can test it, with `anomexpert test`."
)
ONNX_OUTPUTS_OF_A_NUMBER = (
    "It gives the estimate as `predicted` and its interval as `low` and `high`, all in the label's "
    "unit, each image's `evidence`, and `refer` (0 for none, 1 for uncertain, 2 for unfamiliar)."
)
FINGERPRINTS = (
    "`model.safetensors` holds a fingerprint of each of the {count:,} images that it has "
    "seen, of at most 72 bytes, so that `anomexpert test` can warn of a leak. That is too little "
    "for a picture, but whoever has an image can tell whether it was used. Any patient ids are "
    "there only as digests, which say nothing without a key that stays with the model's author."
)
OWN_CODE = (
    "It needs code that is not in this folder: {modules}. Hand that on too. The commands import it "
    "only with `{flags}`."
)
ONNX = (
    "`model.onnx` takes `pixels`, uint8 RGB of shape (images, 3, {side}, {side}), resized with "
    "Pillow's bilinear filter after any cropping and blanking in `model.json`."
)
ONNX_OUTPUTS = (
    "It gives uncalibrated `logits`, each image's `evidence`, and the decision of `predict`: "
    "`calibrated` probabilities, `predicted` ({predicted}), and `refer` (0 for none, 1 for "
    "uncertain, 2 for unfamiliar, 3 for novel)."
)
MEMORY = (
    "Its `novelty` is the distance of a case's most unusual patch from a memory of normal patches, "
    "or its gap to a plane that most normal exams have, if that is more. "
    "That memory holds no image and no single patch: each entry is a mean of many patches of "
    "several patients. A `model.onnx` gives `novelty` and `novelty_maps` too."
)
VARIABLES = (
    "It needs the clinical variables {names}. Give `None` for one that is unknown. `model.json` "
    "holds their training statistics. A `model.onnx` takes them in this order as `variables`, "
    "float32: a number, or a category's index under `variables` in `model.json`, or NaN if missing."
)
BAGS = (
    "It reads no images, but feature bags of width {width} from the encoder that made its training "
    "bags: give `predict` such a file. A `model.onnx` takes them as `features`, float32 of shape "
    "(instances, {width})."
)


def model_card(
    model: CaseClassifier,
    results: dict[str, Any],
    config: dict[str, Any],
    has_onnx: bool,
    extra_notes: list[str],
    in_words: list[str],
) -> str:
    """`in_words` is the counts behind the scores."""
    if folded := results.get("out_of_fold"):
        renamed = {OUT_OF_FOLD if s == folded else s: n for s, n in results["support"].items()}
        results = results | {OUT_OF_FOLD: results[folded], "support": renamed}
    scored = [s for s in (OUT_OF_FOLD, *PREDICTION_FILES) if s in results and s != folded]
    notes = [markdown_text(caution.statement) for caution in data_notes(results)]
    for split in (split for split in scored if "kappa" in results[split]):
        kappa, error = results[split]["kappa"], results[split]["mae"]
        agreement = "undefined" if pd.isna(kappa) else f"{kappa:.3f}"
        notes.append(
            f"On {split} cases: quadratic kappa {agreement}, mean error {error:.3f} grades."
        )
    has_folds = OUT_OF_FOLD in results
    if model.diagnostic_task.has_classes:
        parts = _results_of_classes(model, results, scored, has_folds)
    else:
        parts = _results_of_a_number(model, results, scored, has_folds)
    parts.append(markdown_text(" ".join(in_words)))
    training = f"{training_protocol(config)}."
    if not model.diagnostic_task.learns_from_normal_alone:
        training += f" It has {results['parameters']:,} parameters."
    return _card(model, training, parts, [*notes, *_limits(model, has_onnx), *extra_notes])


def _results_of_classes(
    model: CaseClassifier, results: dict[str, Any], scored: list[str], has_folds: bool
) -> list[str]:
    support = results["support"]
    counts = [[name, *(cases[name] for cases in support.values())] for name in model.class_names]
    splits = [f"{split} cases" for split in support]
    scores = [[split, *(percent(results[split][name]) for name in TITLES)] for split in scored]
    return [
        markdown_table(TextTable("", ["Class", *splits], counts)),
        "## Results",
        FOLDS if has_folds else ONE_RUN,
        markdown_table(TextTable("", ["Split", *TITLES.values()], scores)),
    ]


def _results_of_a_number(
    model: CaseClassifier, results: dict[str, Any], scored: list[str], has_folds: bool
) -> list[str]:
    task = model.diagnostic_task
    names, scale = task.metric_names, task.scale or Scale()
    scores = [
        [split, *(measures.written(task, name, results[split][name]) for name in names)]
        for split in scored
    ]
    return [
        f"Its training labels had a mean of about {task.amount(scale.mean)} and a standard "
        f"deviation of about {task.amount(scale.spread)}.",
        "## Results",
        FOLDS_OF_A_NUMBER if has_folds else ONE_RUN_OF_A_NUMBER,
        markdown_table(TextTable("", ["Split", *(measures.TITLES[n] for n in names)], scores)),
    ]


def adapted_card(report: AdaptationReport, first: Development, has_onnx: bool) -> str:
    """`first` is how the model came about before this adaptation."""
    model = report.model
    parts = [
        "## Adaptation",
        markdown_text(" ".join(report.answer())),
        markdown_table(report.table()),
        f"{ADAPTATION_METHOD} The model has seen these cases, so only others can test it.",
    ]
    notes = [markdown_text(caution.statement) for caution in model_notes(model)]
    return _card(model, " ".join(filter(None, first)), parts, notes + _limits(model, has_onnx))


def _card(model: CaseClassifier, training: str, parts: list[str], notes: list[str]) -> str:
    names, modules = [v.name for v in model.clinical_variables], model.modules_to_trust()
    printed = "prediction.predicted, prediction.calibrated"
    return CARD.format(
        printed=printed if model.diagnostic_task.has_classes else "prediction.estimate",
        variables=f", {dict.fromkeys(names)}" if names else "",
        trust=f", trust={json.dumps(modules)}" if modules else "",
        method=markdown_text(model.method_name),
        answer=model.diagnostic_task.answer.format(model.num_classes),
        training=markdown_text(training),
        results="\n\n".join(filter(None, parts)),
        notes="\n".join(f"- {note}" for note in notes),
    )


def _limits(model: CaseClassifier, has_onnx: bool) -> list[str]:
    """What holds for the model itself, however it was scored."""
    task, rule = model.diagnostic_task, model.decision_rule
    notes = list(LIMITS[1:] if task.learns_from_normal_alone else LIMITS)
    notes = notes if task.has_classes else list(LIMITS_OF_A_NUMBER)
    notes += map(markdown_text, rule.promises(task) + rule.cautions(task))
    notes += task.notes
    if model.calibration and not task.has_one_class_a_case:
        notes.append(DECIDING)
    if model.provenance.seen_images is not None:
        notes.append(FINGERPRINTS.format(count=len(model.provenance.seen_images)))
    if any(isinstance(part, Memory) and part.is_filled for part in model.modules()):
        notes.append(MEMORY)
    if modules := model.modules_to_trust():
        flags = " ".join(f"--trust {module}" for module in modules)
        notes.append(OWN_CODE.format(modules=", ".join(f"`{m}`" for m in modules), flags=flags))
    if width := model.encoder.feature_width:
        notes.append(BAGS.format(width=width))
    elif has_onnx:
        notes.append(ONNX.format(side=model.encoder.config.image_size))
    if has_onnx and not task.has_classes:
        notes[-1] += f" {ONNX_OUTPUTS_OF_A_NUMBER}"
    elif has_onnx:
        one_class = task.has_one_class_a_case
        predicted = (
            "an index into the `classes`" if one_class else "0 or 1 for each of the `classes`"
        )
        notes[-1] += " " + ONNX_OUTPUTS.format(predicted=f"{predicted} of `model.json`")
    if names := [variable.name for variable in model.clinical_variables]:
        notes.append(VARIABLES.format(names=markdown_text(", ".join(names))))
    return notes
