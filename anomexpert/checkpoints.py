"""Reading a saved model without running foreign code and without the network."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from anomexpert.data.readers import ImageReading
from anomexpert.encoders import EncoderConfig
from anomexpert.errors import InputError, first_line, require
from anomexpert.module import CHECKPOINT_FORMAT, CaseClassifier
from anomexpert.storage import require_format

OWN_PACKAGES = ("anomexpert", "anomexpert_baselines", "anomexpert_experiments")


def load(path: str | Path, trust: Sequence[str] = ()) -> CaseClassifier:
    """The model of a run folder (its best epoch) or of a checkpoint file, on the CPU, in eval mode.

    Args:
        path: A run folder or a checkpoint file.
        trust: Modules or packages besides ours from which the model's class may be imported.
    """
    file = Path(path) / "best.ckpt" if Path(path).is_dir() else Path(path)
    checkpoint = read_checkpoint(file)
    saved = checkpoint["anomexpert"]
    method = _import_method(saved["class_path"], [trust] if isinstance(trust, str) else trust, file)
    arguments = saved["init_args"] | {"encoder": EncoderConfig(**saved["init_args"]["encoder"])}
    model = method(**arguments)
    model.load_state_dict(checkpoint["state_dict"])
    model.trained_on_synthetic = saved["trained_on_synthetic"]
    model.reading = ImageReading(**saved["reading"])
    return model.eval()


def read_checkpoint(file: Path) -> dict[str, Any]:
    require(file.is_file(), f"There is no checkpoint at {file}. Give the folder of a trained run.")
    try:
        checkpoint: dict[str, Any] = torch.load(file, map_location="cpu", weights_only=True)
    # A damaged archive can fail in the zip reader, the unpickler or anywhere between.
    except Exception as error:
        raise InputError(
            f"{file} is damaged, or holds more than weights and plain values, and was not loaded "
            f"({type(error).__name__})."
        ) from error
    require(
        isinstance(checkpoint, dict) and "anomexpert" in checkpoint,
        f"{file} is not an AnomExpert checkpoint.",
    )
    require_format(checkpoint["anomexpert"], CHECKPOINT_FORMAT, file)
    return checkpoint


def _import_method(class_path: str, trust: Sequence[str], file: Path) -> type[CaseClassifier]:
    module, _, name = class_path.rpartition(".")
    require(
        any(f"{module}.".startswith(f"{package}.") for package in (*OWN_PACKAGES, *trust)),
        f"{file} needs code from {module!r}. If you trust that module, pass --trust {module} "
        f"(in Python, trust=[{module!r}]).",
    )
    try:
        method = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise InputError(f"{file} needs {class_path}: {first_line(error)}") from error
    if not (isinstance(method, type) and issubclass(method, CaseClassifier)):
        raise InputError(f"{file} names {class_path}, which is not a CaseClassifier.")
    return method
