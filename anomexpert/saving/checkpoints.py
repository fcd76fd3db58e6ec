"""Reading a saved model without running foreign code and without the network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from anomexpert.bags import Bags
from anomexpert.data.images.readers import ImageReading
from anomexpert.encoders import EncoderConfig
from anomexpert.errors import InputError, require
from anomexpert.files.storage import require_format
from anomexpert.files.yaml_files import read_yaml
from anomexpert.inference.uncertainty import Calibration
from anomexpert.module import CHECKPOINT_FORMAT, CaseClassifier
from anomexpert.saving.export import DESCRIPTION, PROTOTYPE_NAMES, read_export
from anomexpert.trust import import_trusted


def load(path: str | Path, trust: Sequence[str] = ()) -> CaseClassifier:
    """A saved model, on the CPU and in eval mode.

    Args:
        path: A run's folder (for its best epoch), a checkpoint file, or an export's folder.
        trust: Modules or packages besides ours from which the model's class may be imported.
    """
    path = Path(path)
    if (path / DESCRIPTION).is_file():
        saved, weights = read_export(path)
    else:
        checkpoint = read_checkpoint(path / "best.ckpt" if path.is_dir() else path)
        saved, weights = checkpoint["anomexpert"], checkpoint["state_dict"]
    trust = [trust] if isinstance(trust, str) else trust
    method = _import_method(saved["class_path"], trust, path)
    encoder = EncoderConfig.from_saved(saved["init_args"]["encoder"], trust, path)
    arguments = saved["init_args"] | {"encoder": encoder}
    model = method(**arguments)
    model.load_state_dict(weights)
    model.trained_on_synthetic = saved["trained_on_synthetic"]
    margins = tuple(saved["reading"]["blank_margins"])
    model.reading = ImageReading(**saved["reading"] | {"blank_margins": margins})
    if saved.get("calibration"):
        model.calibration = Calibration(**saved["calibration"])
    if (names := (path if path.is_dir() else path.parent) / PROTOTYPE_NAMES).is_file():
        model.prototype_names = _prototype_names(names, model)
    return model.eval()


def is_model(path: Path) -> bool:
    return path.suffix == ".ckpt" or any(
        (path / name).is_file() for name in ("best.ckpt", DESCRIPTION)
    )


def _prototype_names(file: Path, model: CaseClassifier) -> dict[int, str]:
    with torch.no_grad():
        bag = Bags.from_flat(torch.ones(1, model.encoder.width), [1])
        assignments = model.eval().aggregate(bag).assignments
    count = 0 if assignments is None else assignments.shape[2]
    names = {}
    for key, name in read_yaml(file).items():
        number = str(key).upper().removeprefix("P")
        require(
            number.isdecimal() and int(number) < count,
            f"{file} names prototype {key!r}, and the model has {count}, counted from 0.",
        )
        require(name is None or isinstance(name, str), f"{file}: put the name of {key} in quotes.")
        if name:
            names[int(number)] = name
    return names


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
    method = import_trusted(class_path, trust, file)
    if not (isinstance(method, type) and issubclass(method, CaseClassifier)):
        raise InputError(f"{file} names {class_path}, which is not a CaseClassifier.")
    return method
