"""From a run, a checkpoint or an export to a model, with no network and no unnamed import."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from pydantic import ValidationError

from anomexpert import upgrade
from anomexpert.bags import Bags
from anomexpert.encoders import EncoderConfig
from anomexpert.errors import InputError, require
from anomexpert.files.yaml_files import read_yaml
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.saving.checkpoints import read_checkpoint
from anomexpert.saving.export import DESCRIPTION, PROTOTYPE_NAMES, read_export
from anomexpert.trust import import_trusted

Model = TypeVar("Model", bound=TrainedModel)
_CRITERION = "_criterion."
LIGHTNING_CLI_KEYS = ("_class_path", "_instantiator")
"""LightningCLI adds these to a model's hyperparameters, although they are no arguments."""


def load_model(
    kind: type[Model],
    path: Path,
    trust: Sequence[str],
    arguments: Mapping[str, Any],
    strict: bool = True,
) -> Model:
    """The model at `path`, which must be a `kind`. `arguments` replace those that it saved."""
    if (path / DESCRIPTION).is_file():
        saved, weights = read_export(path)
    else:
        checkpoint = read_checkpoint(path / "best.ckpt" if path.is_dir() else path)
        saved, weights = checkpoint["anomexpert"], checkpoint["state_dict"]
    model = _rebuild(kind, saved, trust, path, arguments)
    model.strict_loading = strict
    # A criterion can have tensors of its own, and is not rebuilt.
    criterion = {name: t for name, t in model.state_dict().items() if name.startswith(_CRITERION)}
    weights = {name: t for name, t in weights.items() if not name.startswith(_CRITERION)}
    try:
        model.restore(weights | criterion, saved)
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path} is damaged: {error}. Restore it from a copy.") from error
    if (names := (path if path.is_dir() else path.parent) / PROTOTYPE_NAMES).is_file():
        model.provenance.prototype_names = _prototype_names(names, model)
    model.strict_loading = True
    return model.eval()


def device_of(map_location: Any) -> torch.device:
    """Where a `map_location`, in any of the forms that `torch.load` takes, puts a CPU tensor."""
    if isinstance(map_location, Mapping):
        return torch.device(map_location.get("cpu", "cpu"))
    if callable(map_location):
        moved = map_location(torch.UntypedStorage(0), "cpu")
        return torch.device("cpu" if moved is None else moved.device)
    return torch.device("cpu" if map_location is None else map_location)


def _rebuild(
    kind: type[Model],
    saved: Mapping[str, Any],
    trust: Sequence[str],
    path: Path,
    arguments: Mapping[str, Any],
) -> Model:
    """The layers that a description names, for its weights to fill."""
    method = import_trusted(saved["class_path"], trust, path)
    if not (isinstance(method, type) and issubclass(method, kind)):
        raise InputError(f"{path} names {saved['class_path']}, which is not a {kind.__name__}.")
    if "members" in saved:
        members: list[Model] = []
        for member in saved["members"]:
            members.append(_rebuild(kind, member, trust, path, {}))
            if saved["share_backbone"] and len(members) > 1:  # Or all would be in memory at once.
                members[-1].encoder.backbone = torch.nn.Identity()
        return method.from_layers(members, saved["share_backbone"])  # type: ignore[attr-defined, no-any-return]
    encoder = EncoderConfig.from_saved(saved["init_args"]["encoder"], trust, path)
    stored = upgrade.arguments(method, saved["init_args"])
    stored = {name: value for name, value in stored.items() if name not in LIGHTNING_CLI_KEYS}
    model = method(**{**stored, "encoder": encoder, **arguments})
    model.restore_statistics(saved)
    return model


def _prototype_names(file: Path, model: TrainedModel) -> dict[int, str]:
    with torch.no_grad():
        bag = Bags.from_flat(torch.ones(1, model.encoder.width), [1])
        assignments = model.eval().aggregate(bag).assignments
    count = 0 if assignments is None else assignments.shape[2]
    names = {}
    for key, name in read_yaml(file, numbered=True).items():
        number = str(key).upper().removeprefix("P")
        require(
            number.isdecimal() and int(number) < count,
            f"{file} names prototype {key!r}, and the model has {count}, counted from 0.",
        )
        require(name is None or isinstance(name, str), f"{file}: put the name of {key} in quotes.")
        if name:
            names[int(number)] = name
    return names
