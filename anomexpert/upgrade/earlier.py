"""The facts of `earlier.yaml`, and how they fill the gaps in stored data."""

import copy
from pathlib import Path
from typing import Any

from anomexpert.files.yaml_files import read_yaml

EARLIER = read_yaml(Path(__file__).with_suffix(".yaml"))


def filled(stored: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """`stored`, with each of `values` that it lacks at any depth."""
    result = copy.deepcopy(values) | stored
    for name in stored.keys() & values.keys():
        if isinstance(stored[name], dict) and isinstance(values[name], dict):
            result[name] = filled(stored[name], values[name])
    return result
