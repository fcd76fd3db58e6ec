"""Checkpoints and exports."""

import inspect
from typing import Any

from torch import Tensor

from anomexpert.upgrade.earlier import EARLIER, filled

MODEL_FORMAT = 4


def description(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 lists no training images, and its exports have no checksum.

    Formats 1 and 2 keep their temperature and thresholds, which promise nothing.
    """
    if saved["format_version"] == MODEL_FORMAT:
        return saved
    saved = filled(_with_third_encoder(saved), EARLIER["third_description"])
    if saved["format_version"] == 3:
        return saved | {"format_version": MODEL_FORMAT}
    config = EARLIER["config"]
    lacking = EARLIER["description"] | {
        "init_args": {"encoder": config["model"]["init_args"]["encoder"]},
        "reading": config["data"]["reading"],
        "target": config["data"]["target"],
        "calibration": EARLIER["calibration"],
    }
    saved = filled(saved, lacking) if saved["format_version"] == 1 else saved
    saved = filled(saved, EARLIER["second_description"])
    if calibration := saved["calibration"]:
        # It was one validation case's own confidence, which another machine may round below it.
        least = calibration["confidence_threshold"] - 1e-6
        saved["calibration"] = calibration | {"confidence_threshold": least}
    return saved | {"format_version": MODEL_FORMAT}


def _with_third_encoder(saved: dict[str, Any]) -> dict[str, Any]:
    """The encoders of formats 1 to 3 compute in float32, and have no plane coordinates."""
    saved = filled(saved, EARLIER["third_config"]["model"])
    if "members" in saved:
        saved["members"] = list(map(_with_third_encoder, saved["members"]))
    return saved


def arguments(method: type, stored: dict[str, Any]) -> dict[str, Any]:
    """With the arguments that the method, or one that it derives from, has gained since."""
    for ancestor in method.__mro__:
        if ancestor.__module__.startswith("anomexpert") and _takes_keywords(method):
            for gained in (EARLIER["method_arguments"], EARLIER["third_method_arguments"]):
                stored = gained.get(ancestor.__name__, {}) | stored
    return stored


def _takes_keywords(method: type) -> bool:
    return inspect.getfullargspec(method).varkw is not None


def exported_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 names the calibration's tensors without the leading slash."""
    return {f"/{n}" if n.startswith("calibration/") else n: t for n, t in tensors.items()}
