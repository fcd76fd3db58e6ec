import pytest

from anomexpert_experiments.runs.settings import RunSettings

BLANKS = {
    "data.augment has no value": "data:\n  augment:",
    "data.split.seed has no value": "data:\n  split:\n    seed:",
    "data.sheet has no value": "data:\n  sheet:",
    "model.lr has no value": "model: {init_args: {lr: }}",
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
    resolved = RunSettings([f"--config={tmp_path / 'config.yaml'}"]).resolved()
    assert resolved["patience"] is None and resolved["data"]["max_train_images"] is None
