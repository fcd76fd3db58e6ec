"""A study of format 1 lists its runs, and stores no definition. That is rebuilt here."""

from pathlib import Path
from typing import Any

from anomexpert.files.storage import read_json
from anomexpert.presets.layers import Settings, assignments, for_method, named_method
from anomexpert.presets.names import packaged_methods
from anomexpert.upgrade.earlier import EARLIER
from anomexpert.upgrade.runs import read_config

STUDY_FORMAT = 3


def study(index: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The content of `study.json`, in today's format."""
    if index["format_version"] == STUDY_FORMAT:
        return index
    if index["format_version"] == 1:
        index = _with_definition(index, folder)
    unstated = EARLIER["third_config"] | {"methods": EARLIER["third_method_arguments"]}
    return index | {
        "format_version": STUDY_FORMAT,
        "base": [unstated, *index["base"]],
        "recipes": {name: [unstated, *layers] for name, layers in index["recipes"].items()},
    }


def _with_definition(index: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A variant that had not begun gets no recipe if its changes were in the user's own file."""
    packaged = EARLIER["studies"].get(index["name"], {"variants": {}})
    presets = (index.get("recipe") or packaged.get("base", "")).split(" + ")
    base = [EARLIER["defaults"], *(EARLIER["presets"].get(name, {}) for name in presets)]
    changes = {}
    if "base" in packaged:
        changes = {name: swept for name, swept in index["variants"].items() if swept}
        changes |= {name: {"model": name} for name in packaged_methods()} | packaged["variants"]

    configs: dict[str, Settings] = {}
    searches = {}
    for run in index["runs"]:
        if run["method"] not in configs and (config := _started_config(folder, run, index)):
            configs[run["method"]] = config
    for name, place in {run["method"]: Path(run["folder"]).parent for run in index["runs"]}.items():
        for file in folder.glob(f"tuning/{place.name}/*/search.json"):
            searches[name] = read_json(file, 1)

    recipes = {name: [config] for name, config in configs.items()}
    for started in [name for name in configs if name in changes][:1]:
        typed = _typed_settings(configs[started], [*base, changes[started]])
        for name in index["variants"].keys() & changes.keys() - configs.keys():
            method = named_method([*base, changes[name]])
            recipes[name] = [*base, typed, {"model": method} | changes[name]]
    for config in list(configs.values())[:1]:
        # All runs of a study encode alike, whichever release starts them.
        base.append({"model.encoder.pooling": config["model"]["init_args"]["encoder"]["pooling"]})
    return (
        {"recipe": None}
        | index
        | {
            "keep_test": any(config["data"]["split"]["keep_test"] for config in configs.values()),
            "tune": max((search["budget"] for search in searches.values()), default=0),
            "base": base,
            "recipes": recipes,
            "searched": {name: list(search["space"]) for name, search in searches.items()},
        }
    )


def _started_config(folder: Path, run: dict[str, Any], index: dict[str, Any]) -> Settings | None:
    """The variant's recipe, from this run or from the trial that tried the recipe untuned."""
    run_folder = folder / run["folder"]
    tuning = folder / "tuning" / run_folder.parent.name
    file = run_folder / "config.yaml"
    if tuning.exists():
        untuned = f"{run_folder.name if index['folds'] else '*'}/trial-0/config.yaml"
        file = next(tuning.glob(untuned), tuning / "none")
    if not file.exists():
        return None
    config = read_config(file)
    if tuning.exists():
        final = next(folder.glob("runs/*/*/config.yaml"), None)
        config["evaluate_test"] = final is None or read_config(final)["evaluate_test"]
        config["wandb"]["study"] = config["wandb"]["study"].removesuffix("-tuning")
    if index["folds"] and not config["data"]["split"]["keep_test"]:
        config["data"]["split"]["seed"] -= run["seed"]
    return config


def _typed_settings(config: Settings, layers: list[Settings]) -> Settings:
    """What a config has beyond its layers. That came from the command line, for all variants."""
    method = named_method([config])
    expected = dict(pair for layer in layers for pair in for_method(layer, method))
    return {
        name: value
        for name, value in assignments(config)
        if name == "model" or name not in expected or expected[name] != value
    }
