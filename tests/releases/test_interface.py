"""The names, arguments, flags and settings of release 5e52109 are all still there."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import yaml

from anomexpert_experiments.cli import main
from anomexpert_experiments.configs import PRESETS, flattened
from anomexpert_experiments.runs.settings import RunSettings

PINNED = yaml.safe_load(Path(__file__).with_name("5e52109").joinpath("interface.yaml").read_text())
POSITIONAL = "POSITIONAL_OR_KEYWORD"


def test_every_public_call_still_binds_as_it_did():
    for path, pinned in PINNED["api"].items():
        thing = pkgutil.resolve_name(path)
        if pinned is None:
            continue
        now = inspect.signature(thing).parameters
        by_position = [name for name, kind, _ in pinned if kind == POSITIONAL]
        assert list(now)[: len(by_position)] == by_position, path
        for name, kind, default in pinned:
            assert now[name].kind.name == kind, (path, name)
            if default and "_empty" not in default:
                assert repr(now[name].default) == default, (path, name)
        for name in now.keys() - {name for name, _, _ in pinned}:
            is_variadic = now[name].kind.name.startswith("VAR_")
            assert is_variadic or now[name].default is not inspect.Parameter.empty, (path, name)


@pytest.mark.parametrize("command", PINNED["flags"])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(PINNED["flags"][command]) <= set(re.findall(r"-[-\w]+", capsys.readouterr().out))


@pytest.mark.parametrize("method", PINNED["methods"])
def test_every_setting_keeps_its_default_and_its_class_path(method):
    shared = {key: v for key, v in PINNED["defaults"].items() if not key.startswith("model.")}
    pinned = shared | PINNED["methods"][method]
    now = flattened(RunSettings(["--model", pinned["model.class_path"]]).resolved())
    assert {key: now[key] for key in pinned} == pinned


def test_a_preset_keeps_its_recipe():
    for name, recipe in PINNED["presets"].items():
        assert yaml.safe_load((PRESETS / name).read_text()) == recipe, name


def test_the_class_paths_of_checkpoints_resolve():
    files = {"AnomExpert": "anomexpert.model.anomexpert", "AnomExpertPlus": "anomexpert.model.plus"}
    baselines = [
        "aacls",
        "additive",
        "attention",
        "dsmil",
        "mamba2mil",
        "maxnet",
        "meannet",
        "samil",
        "transmil",
    ]
    names = sorted(PINNED["methods"].keys() - files.keys(), key=str.casefold)
    files |= {name: f"anomexpert_baselines.{f}" for name, f in zip(names, baselines, strict=True)}
    for name, module in files.items():
        assert pkgutil.resolve_name(f"{module}.{name}").__module__ == module
