"""`study.json`. It holds the whole definition, so a study can go on after its presets change."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anomexpert.errors import require
from anomexpert.files.storage import write_json
from anomexpert.presets.layers import Settings, last_values, listed
from anomexpert.recipe.stack import read_layers
from anomexpert.upgrade import STUDY_FORMAT
from anomexpert.upgrade.folds import has_a_run_for_each_fold
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.studies.definition import FOLD_KEYS, STORED_AS_GIVEN, Study
from anomexpert_experiments.studies.planning import PlannedRun
from anomexpert_experiments.studies.tuning import Search
from anomexpert_experiments.studies.variants import Variant


def require_same_folds(study: Study, out: Path) -> None:
    """Rows that were scored on other folds must not meet in one table."""
    if has_a_run_for_each_fold(study.stored) or any(out.glob("runs/*/*/config.yaml")):
        for key in FOLD_KEYS if study.stored else ():
            before, now = study.stored[key], getattr(study, key)
            require(
                before == now,
                f"{out} was started with other folds: {key} was {before!r}, and is now {now!r}. "
                "Continue it unchanged, or choose another --out.",
            )


def write_index(
    study: Study,
    variants: Sequence[Variant],
    runs: Sequence[PlannedRun],
    searches: Sequence[Search],
    out: Path,
    overrides: Sequence[Settings],
) -> None:
    """Add this call's variants and runs to those that the study holds.

    A stored variant only goes if the study's file no longer has it, which a call that is a
    selection of methods cannot show. A row that `--methods` added was never in that file, and stays
    as long as it has a finished run.
    """
    is_selection = bool(study.selected)
    names = [variant.name for variant in variants]
    added = study.stored.get("added", [])
    rows = names + [name for name in added if _has_finished_run(name, study, out)]
    rows = [*study.stored.get("variants", ()), *names] if is_selection else rows
    kept = [name for name in study.stored.get("variants", ()) if name in rows]

    def stored(key: str) -> dict[str, Any]:
        return {name: value for name, value in study.stored.get(key, {}).items() if name in kept}

    entries = {run["folder"]: run for run in study.stored.get("runs", ()) if run["method"] in kept}
    for run in runs:
        folder = run.folder.relative_to(out).as_posix()
        entries[folder] = {
            "method": run.variant,
            "seed": run.seed,
            "fold": run.fold,
            "folder": folder,
        }
    references = [study.stored.get("reference") if is_selection else None, study.reference, *names]
    folds = [name for v in variants if v.recipe.options.folds for name in v.folds.names]
    swept = stored("variants") | {v.name: v.swept for v in variants}
    write_json(
        out / INDEX,
        {
            "format_version": STUDY_FORMAT,
            "name": study.stored.get("name", study.name),
            "recipe": study.recipe,
            "reference": next(name for name in references if name in (*kept, *names)),
            **{name: getattr(study, name) for name in STORED_AS_GIVEN},
            "fold_names": list(dict.fromkeys(folds)),
            "base": study.default_layers,
            "shared": _shared(study, overrides),
            "recipes": stored("recipes") | {v.name: [v.recipe.settings] for v in variants},
            "searched": stored("searched")
            | {s.runs[0].variant: list(s.space.ranges) for s in searches},
            "variants": {name: swept[name] for name in rows},
            "added": [name for name in swept if name in (*added, *study.added)],
            "runs": list(entries.values()),
        },
    )


def _has_finished_run(variant: str, study: Study, out: Path) -> bool:
    folders = (run["folder"] for run in study.stored["runs"] if run["method"] == variant)
    return any((out / folder / "metrics.json").exists() for folder in folders)


def _shared(study: Study, overrides: Sequence[Settings]) -> dict[str, Any]:
    """What all rows have in common, so that a method which joins later is trained like them."""
    if study.is_as_stored:
        return dict(study.stored.get("shared", {}))
    base, settings = read_layers(listed(study.base)), last_values([study.settings, *overrides])
    # YAML reads some text as a date, which JSON does not have.
    return dict(json.loads(json.dumps({"base": base, "settings": settings}, default=str)))
