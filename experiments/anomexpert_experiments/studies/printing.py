"""`benchmark --print_config`: a study as one YAML file, which a user can edit and run."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import yaml

from anomexpert.presets.layers import PRESETS, Settings, last_values, listed
from anomexpert_experiments.studies.definition import Study, StudyFile


def as_yaml(study: Study, overrides: Sequence[Settings]) -> str:
    """The file gives the same runs as the study with these overrides. No data is read."""
    typed, variants = last_values(overrides), {}
    # The rows of a grid or a sweep are made from the variants, so none of those can be left out.
    keeps_all = not study.selected or study.grid or study.sweep
    for name, changes in study.variants.items():
        if keeps_all or name in study.selected:
            stored = (
                [*study.layers_under(name), study.settings_for(name)] if study.is_as_stored else []
            )
            own = last_values([*stored, changes or {}])
            # In a file, a variant would win over the settings. On the command line it does not.
            variants[name] = {key: value for key, value in own.items() if key not in typed}
    content = {key.name: getattr(study, key.name) for key in fields(StudyFile)} | {
        "base": [Path(b).stem if Path(b).parent == PRESETS else b for b in listed(study.base)],
        "settings": last_values([study.settings]) | typed,
        "variants": variants,
        "reference": study.reference if keeps_all or study.reference in variants else None,
    }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
