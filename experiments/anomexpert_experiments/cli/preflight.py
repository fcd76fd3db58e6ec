"""Checks on a command's flags and files that need not wait for torch, whose import takes 10 s."""

from argparse import Namespace
from pathlib import Path

from anomexpert.errors import InputError, require
from anomexpert.files.sheet_limits import WORKBOOK_SUFFIXES, require_within_limits
from anomexpert.files.yaml_files import read_yaml
from anomexpert.presets import layers
from anomexpert.presets.layers import Settings, find_config, listed
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.serve.settings import Settings as ServeSettings
from anomexpert_experiments.studies.shipped import DEFAULT_STUDY, STUDY_PRESETS, study_keys

_INPUTS = ("run", "folder", "sheet", "labels")
_SHEETS = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def check(command: str, given: Namespace) -> None:
    """Refuse a missing file, or a file that is past a limit."""
    if command == "serve":
        ServeSettings.of(given)
    if command == "benchmark":
        stack = _study_layers(given)
    else:
        stack = [*_read(getattr(given, "config", [])), *given.settings]

    source = getattr(given, "source", None) or layers.last_values(stack).get("data.source")
    files = [path for name in _INPUTS for path in listed(getattr(given, name, None))]
    if command == "predict":
        # One missing exam must not keep the others from being diagnosed.
        files += [exam for exam in given.exams if exam.exists()] or given.exams
    elif source and source != "phantom":
        files.append(Path(str(source)))
    for file in map(Path.expanduser, files):
        require(file.exists(), f"{file} does not exist.")
        if file.is_file() and file.suffix.lower() in _SHEETS:
            require_within_limits(file)
    # These may also lie beside the source, where the reader finds and measures them.
    for name in ("data.sheet.labels", "data.clinical.sheet"):
        if (file := Path(str(layers.last_values(stack).get(name))).expanduser()).is_file():
            require_within_limits(file)


def _read(configs: list[str | Path], folder: Path = Path()) -> list[Settings]:
    files = [find_config(name, relative_to=folder) for name in configs]
    return [layer for file in files for layer in layers.with_base(read_yaml(file))]


def _study_layers(given: Namespace) -> list[Settings]:
    """What all variants share."""
    is_stored = bool(given.out) and (given.out / INDEX).is_file()
    try:
        file = find_config(given.config or DEFAULT_STUDY, STUDY_PRESETS)
        study = study_keys(file)
        bases = _read(
            given.base or [str(name) for name in listed(study.get("base"))],
            Path() if given.base else file.parent,
        )
    except InputError as error:
        hint = f" To continue {given.out} as it was defined, give neither --config nor --base."
        raise InputError(f"{error}{hint if is_stored else ''}") from error
    shared = study.get("settings")
    return [*bases, shared if isinstance(shared, dict) else {}, *given.settings]
