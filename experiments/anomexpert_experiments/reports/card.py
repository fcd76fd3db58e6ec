"""The model card of an export."""

from typing import Any

from anomexpert import CaseClassifier
from anomexpert.evaluation.metrics import METRICS
from anomexpert_experiments.reports.formats import markdown_text
from anomexpert_experiments.reports.protocol import training_protocol
from anomexpert_experiments.reports.tables import TITLES, percent
from anomexpert_experiments.runs.scoring import PREDICTION_FILES, data_notes

CARD = """# {method} for whole ultrasound exams

**For research only. This is not a medical device, and not for clinical decisions.**

It takes all images of one exam, in any number, and gives one of {count} classes.

```python
import anomexpert

prediction = anomexpert.load("THIS_FOLDER").predict("EXAM_FOLDER")
print(prediction.predicted, prediction.calibrated, prediction.refer)
```

## Training

{protocol}. It has {parameters:,} parameters. The source of the data is not recorded here.

| Class | {splits} |
|---|{rules}
{support}

## Results

One run with one seed, in %. The validation cases chose the epoch and the calibration.

| Split | {metrics} |
|---|---:|---:|---:|---:|---:|
{scores}

{notes}
"""
LIMITS = (
    "It knows no other class: any other finding will be given one of these.",
    "Its accuracy at another hospital, or with another scanner or protocol, is unknown.",
    "`refer` is `uncertain` when confidence is low, and `unfamiliar` when the images are unlike "
    "those of training. An empty `refer` does not make a prediction right.",
    "Weights can retain something of their training images. Share them as your approval allows.",
)
ONNX = (
    "`model.onnx` takes `pixels`, uint8 RGB of shape (images, 3, {side}, {side}), resized with "
    "Pillow's bilinear filter after any cropping and blanking in `model.json`. It gives "
    "uncalibrated `logits` and each image's `evidence`, and does no referral."
)


def model_card(
    model: CaseClassifier,
    results: dict[str, Any],
    config: dict[str, Any],
    has_onnx: bool,
    extra_notes: list[str],
) -> str:
    support = results["support"]
    scored = [split for split in PREDICTION_FILES if split in results]
    notes = [*map(markdown_text, data_notes(results) + results["caveats"]), *LIMITS]
    notes += [ONNX.format(side=model.encoder.config.image_size)] * has_onnx + extra_notes
    return CARD.format(
        method=markdown_text(results["method"]),
        count=model.num_classes,
        protocol=markdown_text(training_protocol(config)),
        parameters=results["parameters"],
        splits=" | ".join(f"{split} cases" for split in support),
        rules="---:|" * len(support),
        support="\n".join(
            f"| {markdown_text(name)} | {' | '.join(str(own[name]) for own in support.values())} |"
            for name in model.class_names
        ),
        metrics=" | ".join(TITLES.values()),
        scores="\n".join(
            f"| {split} | {' | '.join(percent(results[split][name]) for name in METRICS)} |"
            for split in scored
        ),
        notes="## Limits\n\n" + "\n".join(f"- {note}" for note in notes),
    )
