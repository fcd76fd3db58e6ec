import pytest

from anomexpert import Recipe

BLANKS = {
    "data.phantom_cases has no value": "data:\n  phantom_cases:",
    "data.split.seed has no value": "data:\n  split:\n    seed:",
    "`data.sheet` needs": "data:\n  sheet:",
    "model.min_lr has no value": "model: {init_args: {min_lr: }}",
    "model.encoder.frozen has no value": "model: {init_args: {encoder: {frozen: }}}",
    "evaluate_test has no value": "evaluate_test:",
    "`trainer` needs": "trainer:",
    "`data` needs": "data: [1]",
}


@pytest.mark.parametrize("message", BLANKS)
def test_a_line_without_a_value_switches_nothing_off(refusal, tmp_path, message):
    (tmp_path / "config.yaml").write_text(BLANKS[message])
    assert message in refusal("fit", "-c", tmp_path / "config.yaml", "--out", tmp_path / "run")


def test_the_other_commands_check_their_data_settings(refusal, exams, tmp_path):
    (tmp_path / "config.yaml").write_text("data: {split: {seed: }}")
    arguments = ("audit", exams, "-c", tmp_path / "config.yaml", "--out", tmp_path / "out")
    assert "data.split.seed has no value" in refusal(*arguments)


def test_an_optional_setting_can_be_left_blank(tmp_path):
    (tmp_path / "config.yaml").write_text("patience:\ndata:\n  max_train_images:")
    resolved = Recipe(tmp_path / "config.yaml").given
    assert resolved["patience"] is None and resolved["data"]["max_train_images"] is None
