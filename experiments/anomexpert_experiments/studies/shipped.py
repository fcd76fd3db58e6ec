"""The studies that come with the project, and files that start from one. It needs no torch."""

from pathlib import Path
from typing import Any

from anomexpert.errors import require, some
from anomexpert.files.yaml_files import read_yaml
from anomexpert.presets.layers import last_values

# A wheel has them inside this package, and a checkout has them in experiments/studies/.
_IN_A_WHEEL = Path(__file__).with_name("presets")
STUDY_PRESETS = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).parents[2] / "studies"
DEFAULT_STUDY = "strong"


def study_keys(file: Path) -> dict[str, Any]:
    """The keys of a study's file, on top of those of the shipped study that it `extends`."""
    own = read_yaml(file)
    if "extends" not in own:
        return own
    name, names = own.pop("extends"), sorted(f.stem for f in STUDY_PRESETS.glob("*.yaml"))
    require(name in names, f"{file} extends {name!r}. Name a shipped study: {some(names, 20)}.")
    shipped = study_keys(STUDY_PRESETS / f"{name}.yaml")
    # These two sections add to the shipped ones. A value of another type is refused by the caller.
    settings, variants = own.get("settings") or {}, own.get("variants") or {}
    if isinstance(settings, dict):
        own["settings"] = last_values([shipped.get("settings", {}), settings])
    if isinstance(variants, dict):
        own["variants"] = shipped.get("variants", {}) | variants
    return shipped | own
