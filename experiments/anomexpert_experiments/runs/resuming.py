"""Whether the settings and the software are still those with which a run was started."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from anomexpert.errors import require
from anomexpert.files.folders import require_unused
from anomexpert_experiments.configs import flattened
from anomexpert_experiments.runs import records
from anomexpert_experiments.runs.settings import RunSettings

# How a run is carried out, as opposed to what it computes. The data is compared by its content.
INCIDENTAL = (
    "data.cache_dir",
    "data.clinical.sheet",
    "data.num_workers",
    "data.predict_on",
    "data.source",
    "model.init_args.encoder.compile",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.enable_progress_bar",
    "wandb.",
)


def require_same_settings(folder: Path, resolved: dict[str, Any]) -> None:
    """A new entry in a setting such as `sheet.rename_labels` shows in `require_same_data`."""
    if not (folder / "config.yaml").is_file():
        require_unused(folder)
        return
    stored = records.config_of(folder)
    if flattened(resolved).keys() - flattened(stored).keys():
        # A setting that is newer than the run had its default there.
        then = RunSettings(stored)
        if records.format_of(folder) == 1:
            then.keep_format_one_pooling()
        stored = then.resolved()
    changes = list(_changes(stored, resolved))
    environment = records.environment_of(folder)
    if environment and environment.get("local_weights") != records.local_weights(resolved):
        changes.append("the encoder's weights file differs")
    require(
        not changes,
        f"{folder} was started with other settings: {'; '.join(changes[:3])}. "
        "Continue it unchanged, delete that folder to start it again, or choose another --out.",
    )


def _changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    before, now = flattened(old), flattened(new)
    for name, value in before.items():
        # What was null or empty may now have entries of its own.
        entries = {key: entry for key, entry in now.items() if key.startswith(f"{name}.")}
        if value != (entries or now.get(name)) and not name.startswith(INCIDENTAL):
            yield f"{name} was {value!r}, and is now {'set' if entries else repr(now.get(name))}"


def software_caveats(folder: Path) -> list[str]:
    """What to say of a run that goes on under other releases than it was started with."""
    before = records.environment_of(folder).get("packages", {})
    changed = [
        f"{name} {before[name]} to {now}"
        for name, now in records.package_versions().items()
        if before.get(name, now) != now
    ]
    if not changed:
        return []
    return [
        f"A run was resumed after a change of release ({', '.join(changed)}), so its numbers may "
        "differ from those of an unbroken run."
    ]
