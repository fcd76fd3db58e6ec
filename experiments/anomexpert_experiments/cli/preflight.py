"""Checks on a command's files that need not wait for torch, whose import takes 10 s and 1 GB."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anomexpert.files.sheet_limits import WORKBOOK_SUFFIXES, require_within_limits
from anomexpert.files.yaml_files import read_yaml
from anomexpert_experiments.configs import flattened

_CONFIGS = (".yaml", ".yml")
_SHEETS = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_USE_A_CONFIGS_SOURCE = ("fit", "benchmark", "test")


def check_files(command: str, arguments: Sequence[str]) -> None:
    """Refuse a config or a sheet that is past a limit. Their readers check them again."""
    values = [word.partition("=")[2] if word.startswith("-") else word for word in arguments]
    sources = []
    for file in _files(values, _CONFIGS):
        config = read_yaml(file)
        bases = [] if "--base" in arguments else _files(config.get("base"), _CONFIGS, file.parent)
        for settings in map(flattened, [*map(read_yaml, bases), config]):
            sources += [settings[key] for key in settings if key.endswith("data.source")]
    is_overridden = any(word.startswith("--data.source") for word in arguments)
    if command in _USE_A_CONFIGS_SOURCE and not is_overridden:
        values += sources[-1:]
    for sheet in _files(values, _SHEETS):
        require_within_limits(sheet)


def _files(names: Any, suffixes: tuple[str, ...], folder: Path = Path()) -> list[Path]:
    """Of one name or a list, those that are files of this kind."""
    texts = map(str, names if isinstance(names, list) else [names])
    paths = [folder / Path(text).expanduser() for text in texts if text.lower().endswith(suffixes)]
    return [path for path in paths if path.is_file()]
