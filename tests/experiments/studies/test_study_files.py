"""Mistakes and excesses in the YAML of a study."""

import pytest

from anomexpert_experiments.studies.definition import read_study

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
