import inspect
import json
import pydoc
import re
import shutil
import signal
import sys

import pandas as pd
import pytest
import timm
import yaml

from anomexpert import CaseBagDataModule
from anomexpert_experiments.cli import main
from anomexpert_experiments.studies.benchmark import StudyRequest, plan_study
from anomexpert_experiments.studies.definition import read_study
from anomexpert_experiments.studies.shipped import STUDY_PRESETS
from anomexpert_experiments.studies.variants import expand

pytestmark = pytest.mark.slow

PAIR = {"AnomExpert": {}, "Max": {"model": "MaxNetMIL"}}


@pytest.fixture
def benchmark(tiny, tmp_path):
    """The command for a study with these keys."""

    def command(out="study", **keys):
        study = {"base": str(tiny), "seeds": [0, 1], "variants": PAIR} | keys
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        return ["benchmark", "--config", str(tmp_path / "study.yaml"), "--out", str(tmp_path / out)]

    return command


def test_a_killed_study_gives_the_same_table_and_keeps_finished_runs(
    cli, benchmark, interrupt, tmp_path
):
    longer = {"settings": {"trainer.max_epochs": 15}}
    cli(*benchmark("unbroken", **longer))
    killed = tmp_path / "killed"
    midway = (killed / "runs/AnomExpert/seed-1/last.ckpt").exists
    assert interrupt(benchmark("killed", **longer), midway, signal.SIGKILL) == -9
    finished = {file: file.stat().st_mtime_ns for file in killed.glob("runs/*/*/metrics.json")}
    assert 0 < len(finished) < 4
    assert main(["report", str(killed)]) == 1
    assert "The study is incomplete" in (killed / "table.md").read_text()

    cli(*benchmark("killed", **longer))
    assert all(file.stat().st_mtime_ns == written for file, written in finished.items())
    for name in ("table.csv", "table.md", "runs/AnomExpert/seed-1/predictions.csv"):
        assert (killed / name).read_text() == (tmp_path / "unbroken" / name).read_text()


def test_variants_share_the_reading_of_a_source_only_if_their_data_settings_agree(
    cli, benchmark, exams, tmp_path, monkeypatch
):
    copy = shutil.copytree(exams.parent, tmp_path / "copy") / "exams.csv"
    sources, list_files = [], CaseBagDataModule.list_files

    def noted(data):
        sources.append(str(data.source))
        return list_files(data)

    monkeypatch.setattr(CaseBagDataModule, "list_files", noted)
    variants = PAIR | {"Elsewhere": {"data.source": str(copy)}}
    cli(*benchmark(variants=variants, settings={"max_upscale": 2}), "--dry-run")
    assert sources == [str(exams), str(copy)]


def test_a_study_says_once_that_it_makes_a_validation_split(
    cli, benchmark, exams, tmp_path, caplog
):
    copy = shutil.copytree(exams.parent, tmp_path / "copy") / "exams.csv"
    sheet = pd.read_csv(copy)
    sheet["split"] = sheet["case"].ge("secret20").map({False: "train", True: "test"})
    sheet.to_csv(copy, index=False)
    cli(*benchmark(), "--data.source", copy, "--dry-run")
    assert caplog.text.count("no validation split") == 1


def test_changes_are_never_mixed_with_old_results(cli, refusal, benchmark, exams, tmp_path):
    copy = shutil.copytree(exams.parent, tmp_path / "copy")
    command = [*benchmark(), "--methods", "Max", "--seeds", 3, "--data.source", copy / "exams.csv"]
    cli(*command)
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert runs[["method", "seed"]].to_numpy().tolist() == [["Max", 3]]
    assert "lr was 0.003, and is now 0.1" in refusal(*command, "--model.lr", 0.1)
    (copy / "exams.csv").write_text(exams.read_text().replace("north", "east"))
    assert "data has changed" in refusal(*command)


def test_a_study_goes_on_from_its_folder_whatever_becomes_of_its_files(cli, benchmark, tmp_path):
    cli(*benchmark(settings={"model.lr": 0.02}, seeds=[3]))
    before = (tmp_path / "study/table.csv").read_text()
    (tmp_path / "study.yaml").unlink()
    shutil.rmtree(tmp_path / "study/runs/Max")
    cli("benchmark", "--out", tmp_path / "study")
    assert (tmp_path / "study/table.csv").read_text() == before
    assert "Adam at 0.02" in before


def test_a_failed_run_is_marked_and_the_rest_go_on(benchmark, tmp_path):
    assert main(benchmark(variants={"wild": {"model.lr": 1e30}} | PAIR, seeds=[0])) == 1
    runs = pd.read_csv(tmp_path / "study/runs.csv")
    assert runs["status"].tolist() == ["failed", "done", "done"]
    assert "0 of 1" in (tmp_path / "study/table.md").read_text()
    assert "The loss is nan" in (tmp_path / "study/runs/wild/seed-0.error").read_text()


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"variants": PAIR | {"last": {"model.top_kk": 1}}}, "'last'"),
        ({"variants": PAIR | {"last": {"model.encoder.name": "resnet81"}}}, "resnet81"),
        ({"variants": PAIR | {"twin": {"model.top_k": 4}}}, "same settings"),
        ({"seed": [1]}, "unknown key 'seed'"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"reference": "Mean"}, "'Mean'"),
        ({"leave_one_out": "hospital"}, "no column 'hospital'"),
        ({"settings": {"folds": 3}}, "Give them as --folds"),
    ],
)
def test_every_config_is_checked_before_the_first_run(refusal, benchmark, tmp_path, keys, named):
    assert named in refusal(*benchmark(**keys))
    assert not (tmp_path / "study").exists()


def test_a_later_call_adds_to_a_study_and_erases_nothing(cli, refusal, benchmark, tmp_path):
    cli(*benchmark(seeds=[0], settings={"trainer.max_epochs": 1}))
    study = tmp_path / "study"
    cli("benchmark", "--out", study, "--methods", "Max", "--seeds", 1)
    runs = pd.read_csv(study / "runs.csv")[["method", "seed"]].to_numpy().tolist()
    assert runs == [["AnomExpert", 0], ["Max", 0], ["Max", 1]]
    index = json.loads((study / "study.json").read_text())
    assert (list(index["recipes"]), index["reference"]) == (list(PAIR), "AnomExpert")
    assert "other folds" in refusal("benchmark", "--out", study, "--methods=Max", "--folds=3")

    planned = plan_study(StudyRequest(out=study, methods=["MeanNetMIL"]))
    assert [run.seed for run in planned.runs] == [0, 1]
    assert planned.runs[0].config["data"] == index["recipes"]["Max"][0]["data"]

    (tmp_path / "study.yaml").unlink()
    own = ["Max", "anomexpert_baselines.DSMIL"]
    stored, joining = plan_study(StudyRequest(out=study, methods=own, keys={"seeds": [0]})).runs
    assert (joining.variant, joining.config["trainer"]["max_epochs"]) == ("DSMIL", 1)
    encoders = [run.config["model"]["init_args"]["encoder"] for run in (stored, joining)]
    assert encoders[0] == encoders[1]


def test_an_added_row_stays_in_a_call_without_it_until_it_is_deleted(cli, benchmark, tmp_path):
    command, study = benchmark(seeds=[0], settings={"trainer.max_epochs": 1}), tmp_path / "study"
    cli(*command, "--methods", "anomexpert_baselines.DSMIL", "--data.split.seed=5")
    cli(*command)
    assert pd.read_csv(study / "table.csv")["method"].tolist() == [*PAIR, "DSMIL"]
    caption = (study / "table.tex").read_text().splitlines()[1]
    assert "other cases than AnomExpert, and not comparable: DSMIL." in caption
    shutil.rmtree(study / "runs/DSMIL")
    cli(*command)
    assert pd.read_csv(study / "table.csv")["method"].tolist() == list(PAIR)
    assert "other cases" not in (study / "table.tex").read_text()


def test_a_study_that_is_killed_while_it_encodes_knows_its_definition(
    benchmark, tmp_path, monkeypatch
):
    monkeypatch.setattr(CaseBagDataModule, "prepare", lambda *_: sys.exit(137))
    with pytest.raises(SystemExit):
        main(benchmark(seeds=[4]))
    runs = plan_study(StudyRequest(out=tmp_path / "study")).runs
    assert list(map(str, runs)) == ["AnomExpert, seed 4", "Max, seed 4"]


def test_a_dry_run_lists_a_grid_and_writes_nothing(cli, benchmark, tmp_path, capsys):
    cli(*benchmark(grid={"model.lr": [1e-5, 0.1]}, seeds=[7]), "--dry-run")
    assert capsys.readouterr().out.splitlines() == [
        f"to do {name}, lr={lr}, seed 7" for name in PAIR for lr in ("1e-05", "0.1")
    ]
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("name", "rows"),
    [("strong", 11), ("ablation", 5), ("ablation-plus", 13), ("sensitivity", 13)],
)
def test_the_packaged_studies(exams, name, rows):
    study = read_study(name)
    configs = [variant.recipe.given for variant in expand(study, [{"data.source": exams}], [])]
    assert (len(configs), len(study.seeds)) == (rows, 5)
    assert {config["evaluate_test"] for config in configs} == {name != "sensitivity"}
    shared = [
        (c["data"], c["trainer"], c["model"]["init_args"]["encoder"]["frozen"]) for c in configs
    ]
    assert all(settings == shared[0] for settings in shared) and shared[0][2]
    method = {"ablation": "AnomExpert", "sensitivity": "AnomExpert"}.get(name, "AnomExpertPlus")
    assert configs[-1]["model"]["class_path"] == f"anomexpert.{method}"


def test_the_papers_protocol_at_toy_size(cli, exams, text_encoder, tmp_path):
    file = STUDY_PRESETS / "paper-comparison.yaml"
    study = file.read_text().replace("google-bert/bert-base-uncased", text_encoder)
    assert set(re.findall(r"encoder\.name: ([\w.]+)", study)) <= set(timm.list_pretrained())
    # One ResNet and the ViTs keep their size. test_reference.py builds the others at theirs.
    (tmp_path / "paper.yaml").write_text(re.sub(r"resnet(18|50)\.a1_in1k", "test_resnet", study))
    toy = "--model.encoder.weights=random --model.encoder.image_size=32 --trainer.max_epochs=1"
    toy += " --trainer.limit_train_batches=1 --wandb.mode=disabled --data.num_workers=0 --seeds 0"
    out = tmp_path / "study"
    cli(
        "benchmark",
        "-c",
        tmp_path / "paper.yaml",
        "--data.source",
        exams,
        "--out",
        out,
        *toy.split(),
    )
    table = pd.read_csv(out / "table.csv", index_col="method")
    assert len(table) == 11
    assert table["protocol"].str.contains("random weights, trained end to end; with aug").all()
    assert table.loc["MaxNetMIL", "parameters"] == 21_284_672 + 513 * 2
    assert json.loads((out / "study.json").read_text())["reference"] == "AnomExpert ViT-small"
    shutil.rmtree(out)  # The checkpoints are large.


def test_no_method_inherits_a_default_from_another(exams):
    for variant in expand(read_study("strong"), [{"data.source": exams}], []):
        model = variant.recipe.given["model"]
        parameters = inspect.signature(pydoc.locate(model["class_path"])).parameters
        names = parameters.keys() & model["init_args"].keys()
        saved_defaults = json.loads(json.dumps({n: parameters[n].default for n in names}))
        assert {n: model["init_args"][n] for n in names} == saved_defaults
