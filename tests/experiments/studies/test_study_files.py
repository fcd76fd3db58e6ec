"""Mistakes and excesses in the YAML of a study."""

import pytest

from anomexpert_experiments.studies.benchmark import StudyRequest, plan_study
from anomexpert_experiments.studies.definition import read_study, with_selection

TEN = list(range(10))
MISTAKES = {
    "no value for 'base'": "base:\nseeds: [0]",
    "no value for 'seeds'": "seeds:",
    "'' is neither a file nor": "base: ['']",
    "no values for 'model.lr'": "grid: {model.lr: []}",
    "quotes around the name '1'": "variants: {1: {}}",
    "quotes around the name '2'": "grid: {2: [1]}",
    "model.class_weighted has no value": "settings: {model.class_weighted: }",
    "over 1,000 variants": f"grid: { ({f'setting{n}': TEN for n in range(20)}) }",
    "Name a shipped study": "extends: ../strong",
    "50,000 runs": "folds: 10000",
    "changes over 1,000 settings": f"settings: { ({f'setting{n}': n for n in range(1001)}) }",
    "repeated through aliases": "settings:\n  a0: &a0 x\n"
    + "".join(f"  a{n + 1}: &a{n + 1} {{b: *a{n}, c: *a{n}}}\n" for n in range(40)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_or_a_limit_is_named(refusal, tmp_path, message):
    (tmp_path / "study.yaml").write_text(MISTAKES[message])
    command = ("benchmark", "-c", tmp_path / "study.yaml", "--out", tmp_path / "out", "--dry-run")
    assert message in refusal(*command)
    assert not (tmp_path / "out").exists()


def test_a_section_that_is_commented_out_is_empty(tmp_path):
    (tmp_path / "study.yaml").write_text("settings:\n  # model.lr: 0.1\ngrid:\nseeds: [3]")
    study = read_study(str(tmp_path / "study.yaml"))
    assert (study.settings, study.grid, study.seeds) == ({}, {}, [3])


def test_a_study_adds_to_the_shipped_one_that_it_extends(tmp_path):
    own = "extends: sensitivity\nsettings: {model: {lr: 0.1}}\nvariants: {More: {}}\nseeds: [7]"
    (tmp_path / "study.yaml").write_text(own)
    study = read_study(str(tmp_path / "study.yaml"))
    assert study.settings == {"model": "AnomExpert", "evaluate_test": False, "model.lr": 0.1}
    assert (list(study.variants), study.seeds, len(study.sweep)) == (["AnomExpert", "More"], [7], 3)


def test_a_printed_study_gives_the_same_runs(cli, exams, tmp_path, capsys):
    methods = ["no bias", "anomexpert_baselines.DSMIL"]
    flags = {"data.source": str(exams), "trainer.max_epochs": "3", "model.lr": "1e-2"}
    own = tmp_path / "own.yaml"
    own.write_text("extends: paper-ablation\nvariants: {no bias: {trainer.max_epochs: 9}}")
    typed = [f"--{name}={value}" for name, value in flags.items()]
    cli("benchmark", "-c", own, *typed, "--methods", *methods, "--seeds", 4, "--print_config")
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)

    asked = StudyRequest(str(own), tmp_path / "out", methods, [flags], {"seeds": [4]})
    printed = StudyRequest(str(tmp_path / "printed.yaml"), tmp_path / "out")
    runs = plan_study(printed).runs
    assert runs == plan_study(asked).runs
    assert list(map(str, runs)) == ["no bias, seed 4", "DSMIL, seed 4"]
    assert [run.config["trainer"]["max_epochs"] for run in runs] == [3, 3]


def test_a_users_class_never_takes_the_row_of_another_class():
    methods = ["lab.DSMIL", "anomexpert_baselines.SAMIL", "lab.Mine"]
    study = with_selection(read_study("strong"), methods)
    assert study.selected == ["lab.DSMIL", "SAMIL", "Mine"]
    assert [study.variants[name]["model"] for name in ("DSMIL", "Mine")] == ["DSMIL", "lab.Mine"]
