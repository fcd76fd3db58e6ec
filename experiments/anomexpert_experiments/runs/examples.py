"""The few scans that a report shows. They can hold burned-in names, so the page only links them."""

import io
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import PIL.Image

from anomexpert import CaseClassifier, Prediction
from anomexpert.data.cases import Image, is_synthetic
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.shown import shown_images
from anomexpert.errors import InputError, first_line
from anomexpert.explain.evidence import weight_in_answer
from anomexpert.explain.heat_maps import overlaid
from anomexpert.explain.prototypes import prototype_members
from anomexpert.files.storage import write_bytes, write_json
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert_experiments.records.names import EXAMPLES, EXAMPLES_FORMAT, EXAMPLES_INDEX

CASES, SIDE = 4, 480
MOST_PLANES, FEWEST_OF_A_PLANE = 8, 5

logger = logging.getLogger(__name__)


def write_examples(
    model: CaseClassifier,
    predictions: Sequence[Prediction],
    of_one_model: Sequence[Prediction],
    cache: ImageCache,
    run: Path,
) -> None:
    """Prototypes do not correspond between folds, so planes are shown `of_one_model` alone."""
    if cache.reading.feature_bags or model.ignores_images:
        return
    entries: dict[str, list[dict[str, Any]]] = {"cases": [], "planes": []}
    pictures = {}
    for number, row in enumerate(_typical_rows(model, predictions), 1):
        prediction, file = predictions[row], f"case-{number}.jpg"
        strongest, maps = (
            int(weight_in_answer(model, prediction).argmax()),
            prediction.diagnosis.heat_maps,
        )
        pictures[file] = (
            prediction.case.images[strongest],
            None if maps is None else maps[strongest],
        )
        entries["cases"].append({"file": file, "row": row, "has_map": maps is not None})
    if is_synthetic(prediction.case for prediction in predictions):
        for number, (plane, images) in enumerate(_planes(of_one_model).items(), 1):
            file, right = f"plane-{number}.jpg", [image for image in images if image.plane == plane]
            pictures[file] = right[0], None
            entries["planes"].append(
                {"file": file, "plane": plane, "right": len(right), "of": len(images)}
            )
    try:
        shown = shown_images([image for image, _ in pictures.values()], cache, SIDE)
    except (InputError, OSError) as error:  # A picture is not worth the run's scores.
        logger.warning(f"The report will show no scans: {first_line(error)}")
        return
    folder = run / EXAMPLES
    folder.mkdir(0o700, exist_ok=True)
    for file, (image, heat_map) in pictures.items():
        pixels, content = shown[image].pixels, io.BytesIO()
        assert pixels is not None
        pixels = pixels if heat_map is None else overlaid(pixels, heat_map)
        PIL.Image.fromarray(pixels).save(content, "JPEG", quality=88)
        write_bytes(folder / file, content.getvalue(), holds_ids=True)
    write_json(folder / EXAMPLES_INDEX, {"format_version": EXAMPLES_FORMAT, **entries}, True)


def _typical_rows(model: CaseClassifier, predictions: Sequence[Prediction]) -> list[int]:
    """Half are right and half wrong, each of another label and of its median confidence.

    The surest cases would flatter the model. For a number, the labels are the two halves, and the
    error stands in for the confidence.
    """
    task = model.diagnostic_task
    middle = 0 if task.has_classes else median(float(p.case.label) for p in predictions)
    groups: dict[tuple[bool, str], dict[int, float]] = defaultdict(dict)
    for row, found in enumerate(predictions):
        label, measure = found.case.label, found.confidence
        if found.estimate:
            label, measure = str(float(label) > middle), abs(found.estimate.value - float(label))
        if found.refer not in (UNFAMILIAR, NOVEL):  # Their maps mean nothing, or something else.
            groups[found.misses_label, label][row] = measure
    turns: dict[bool, list[tuple[int, tuple[bool, int, str], int]]] = defaultdict(list)
    for (is_wrong, label), measures in groups.items():
        typical = median(measures.values())
        rows = sorted(measures, key=lambda row: abs(measures[row] - typical))
        order = task.is_normal(label), -len(rows), label
        turns[is_wrong] += [(turn, order, row) for turn, row in enumerate(rows)]
    right, wrong = ([row for *_, row in sorted(turns[is_wrong])] for is_wrong in (False, True))
    wrong = wrong[: max(CASES // 2, CASES - len(right))]
    return right[: CASES - len(wrong)] + wrong


def _planes(predictions: Sequence[Prediction]) -> dict[str, list[Image]]:
    """For each true plane, the images of the largest prototype of which most images show it."""
    found: dict[str, list[Image]] = {}
    for images in prototype_members(predictions).values():
        ((plane, count),) = Counter(image.plane for image in images).most_common(1)
        if plane and FEWEST_OF_A_PLANE <= len(images) < 2 * count and len(found) < MOST_PLANES:
            found.setdefault(plane, images)
    return found
