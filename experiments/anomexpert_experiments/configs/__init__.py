"""The packaged presets and studies, and how a `--config` names one."""

from pathlib import Path
from typing import Any

from anomexpert.errors import InputError, some

PRESETS = Path(__file__).parent


def find_config(name: str, presets: Path = PRESETS, relative_to: Path = Path()) -> Path:
    """The file of that name if there is one, and otherwise the preset."""
    for file in (relative_to / Path(name).expanduser(), presets / f"{name}.yaml"):
        if file.is_file():
            return file.absolute()
    names = sorted(file.stem for file in presets.glob("*.yaml"))
    raise InputError(f"{name!r} is neither a file nor one of the presets {some(names, limit=20)}.")


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict) and value:
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
