"""Whether the settings and the software are still those with which a run was started."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anomexpert.errors import require, some
from anomexpert.files.folders import require_unused
from anomexpert.files.storage import write_json
from anomexpert.presets.layers import Settings, flattened, last_values
from anomexpert.recipe.stack import Config
from anomexpert_experiments.records.reading import config_of, environment_of
from anomexpert_experiments.runs import recording
from anomexpert_experiments.runs.own_code import own_code

# How a run is carried out, as opposed to what it computes. The data is compared by its content.
INCIDENTAL = (
    "data.cache_dir",
    "data.clinical.sheet",
    "data.num_workers",
    "data.predict_on",
    "data.sheet.labels",
    "data.show_burned_in",
    "data.source",
    "model.init_args.encoder.compile",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.enable_progress_bar",
    "wandb.",
)


def stored_base(
    run: Path, configs: Sequence[Config], flags: Sequence[Settings]
) -> list[Settings] | None:
    """What takes the place of the default recipe when a run is resumed, if anything does.

    Without a config, the run's own settings do. So they do under another release, whose defaults
    may differ. Otherwise the config must give the run's settings by itself.
    """
    if not (run / "config.yaml").is_file():
        # A run that was stopped while it still read its source has stored nothing, and starts anew.
        require(
            configs or "data.source" in last_values(flags),
            f"There is no run to resume in {run}. If it was stopped before it had read its "
            "source, give its whole command again.",
        )
        return None
    release = environment_of(run).get("packages", {}).get("anomexpert")
    return None if configs and release == version("anomexpert") else [config_of(run)]


def require_same_settings(folder: Path, resolved: dict[str, Any]) -> None:
    """A new entry in a setting such as `sheet.rename_labels` shows in `require_same_data`."""
    if not (folder / "config.yaml").is_file():
        require_unused(folder)
        return
    changes = list(_changes(config_of(folder), resolved))
    environment = environment_of(folder)
    if environment and environment.get("local_weights") != recording.local_weights(resolved):
        changes.append("the encoder's weights file differs")
    require(
        not changes,
        f"{folder} was started with other settings: {'; '.join(changes[:3])}. "
        "Continue it unchanged, delete that folder to start it again, or choose another --out.",
    )


def require_same_code(runs: Iterable[Path], now: dict[str, str], to_delete: str) -> None:
    """`now`, from `own_code`, must be what trained these runs. Code that failed may be mended."""
    for folder in filter(_has_kept_work, runs if now else ()):
        environment = environment_of(folder)
        # Bytecode differs between versions of Python.
        if environment.get("python", "").startswith("{}.{}.".format(*sys.version_info)):
            before = environment.get("own_code", {})
            edited = [path for path in now if before.get(path, now[path]) != now[path]]
            require(
                not edited,
                f"The code of {some(edited)} is not that which trained {folder}. To train it "
                f"again, delete {to_delete}. Or undo the edit, or choose another --out.",
            )


def record_mended_code(folder: Path, resolved: dict[str, Any]) -> None:
    """The code that counts is that with which a run gets as far as its first checkpoint."""
    environment, now = environment_of(folder), own_code(resolved)
    require_same_code([folder], now, "that folder")
    if environment.get("own_code", now) != now and not _has_kept_work(folder):
        write_json(folder / "environment.json", environment | {"own_code": now})


def _has_kept_work(folder: Path) -> bool:
    return (folder / "metrics.json").exists() or any(folder.rglob("*.ckpt"))


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    before, now = flattened(old), flattened(new)
    for name, value in before.items():
        # What was null or empty may now have entries of its own.
        entries = {key: entry for key, entry in now.items() if key.startswith(f"{name}.")}
        if value != (entries or now.get(name)) and not name.startswith(INCIDENTAL):
            yield f"{name} was {value!r}, and is now {'set' if entries else repr(now.get(name))}"


def software_caveats(folder: Path) -> list[str]:
    """What to say of a run that goes on under other releases than it was started with."""
    before = environment_of(folder).get("packages", {})
    changed = [
        f"{name} {before[name]} to {now}"
        for name, now in recording.package_versions().items()
        if before.get(name, now) != now
    ]
    if not changed:
        return []
    return [
        f"A run was resumed after a change of release ({', '.join(changed)}), so its numbers may "
        "differ from those of an unbroken run."
    ]
