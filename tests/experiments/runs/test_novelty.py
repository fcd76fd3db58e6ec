"""The second image of a case may have a bright spot or, as no training case does, stripes."""

import json
import shutil

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import anomexpert
from anomexpert.data.images.cache import stack_pixels
from anomexpert.saving.onnx import REFERRALS, onnx_outputs
from anomexpert_experiments.records.names import TRAINING_PATIENTS
from anomexpert_experiments.reports.accuracy import new_site
from anomexpert_experiments.reports.accuracy.cohort import flow
from anomexpert_experiments.reports.accuracy.stored import Stored

SIDE, PART = 160, 32
ENCODER = {"name": "test_vit", "weights": "random", "image_size": SIDE}
SMALL = [*(f"--model.encoder.{k}={v}" for k, v in ENCODER.items()), "--wandb.mode=disabled"]
NOVELTY = [*SMALL, "--data.target.kind=novelty", "--data.target.normal=well"]


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """`sheet(name, query, **columns)` writes some of the rows."""
    folder, random, rows = tmp_path_factory.mktemp("exams"), np.random.default_rng(0), []
    for case in range(80):
        label, split = ("well", "well", "well", "spot", "stripes")[case % 5], case // 5 % 4
        (folder / str(case)).mkdir()
        for index in range(2):
            pixels, box = random.integers(40, 90, (SIDE, SIDE), dtype=np.uint8), ""
            pixels += random.integers(20, dtype=np.uint8)
            if index and label != "well":
                x, y = 16 * random.integers(1, 8, 2)
                part, box = pixels[y : y + PART, x : x + PART], f"{x},{y},{PART},{PART}"
                if label == "spot":
                    part += 140
                else:
                    part[::2] -= 35
                    part[1::2] += 35
            Image.fromarray(pixels).save(folder / f"{case}/{index}.png")
            name = ("train", "train", "val", "test")[split]
            rows.append((case, f"{case}/{index}.png", label, name, box))
    table = pd.DataFrame(rows, columns=["case", "image", "label", "split", "mask"])

    def write(name="all", query="case >= 0", **columns):
        table.query(query).assign(**columns).to_csv(folder / f"{name}.csv", index=False)
        return folder / f"{name}.csv"

    return write


@pytest.fixture(scope="module")
def detector(cli, sheet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    cli("fit", "--data.source", sheet(), *NOVELTY, "--out", folder)
    return folder


@pytest.fixture(scope="module")
def supervised(cli, sheet, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("supervised"), sheet("known", "label != 'stripes'")
    options = ("--data.target.normal=well", "--trainer.max_epochs=6", "--folds=2")
    cli("fit", "--data.source", source, *SMALL, *options, "--out", folder)
    return folder


def results_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def onnx_for(export, exam):
    pixels = stack_pixels([np.asarray(Image.open(file)) for file in sorted(exam.iterdir())])
    return onnx_outputs(export / "model.onnx")(pixels)


def test_normal_cases_alone_find_both_anomalies_and_their_place(detector):
    table, results = pd.read_csv(detector / "predictions.csv"), results_of(detector)
    assert roc_auc_score(table["anomaly"] != "well", table["novelty"]) == 1
    assert (results["test"]["auc"], results["test"]["pointing"]) == (1, 1)
    assert set(table.query("anomaly != 'well'")["predicted"]) == {"abnormal"}
    assert {name: c["flagged"] for name, c in results["never_seen"].items()} == {
        "spot": 4,
        "stripes": 4,
    }
    point = results["operating_point"]
    assert (point["rule"], point["cases_with"], point["cases_without"]) == (
        "specificity=0.9",
        0,
        12,
    )
    report = (detector / "report.html").read_text()
    assert "Too few cases for the operating point" in report
    assert "trained on the normal ones among 40 cases" in report
    assert "Adam at" not in report


def test_abnormal_cases_change_nothing_of_the_model(cli, detector, sheet, tmp_path):
    cli("fit", "--data.source", sheet("normal", "label == 'well'"), *NOVELTY, "--out", tmp_path)
    mixed, alone = anomexpert.load(detector), anomexpert.load(tmp_path)
    torch.testing.assert_close(mixed.state_dict(), alone.state_dict())
    torch.testing.assert_close(mixed.calibration.centre, alone.calibration.centre)
    assert mixed.provenance.seen_images.equal(alone.provenance.seen_images)
    for part, name in [
        ("calibration", "distance_threshold"),
        ("calibration", "temperature"),
        ("operating_point", "threshold"),
    ]:
        first, second = (getattr(getattr(m.decision_rule, part), name) for m in (mixed, alone))
        assert first == pytest.approx(second, rel=1e-3)


def test_folds_export_and_pages_of_a_novelty_model(cli, sheet, tmp_path, capsys):
    run, export, source = tmp_path / "run", tmp_path / "export", sheet("unsplit", split="")
    cli("fit", "--data.source", source, *NOVELTY, "--folds=3", "--out", run)
    results = results_of(run)
    assert (results["cases"]["test"], results["test"]["auc"]) == (80, 1)
    assert results["operating_point"]["confidence"] == 0.8
    assert (
        pd.read_csv(run / "predictions.csv").query("label == 'well'")["predicted"] == "well"
    ).mean() >= 0.9
    cli("export", run, "--out", export)
    exam = source.with_name("4")
    cli("predict", export, exam, "--out", tmp_path / "predicted")
    assert "4: abnormal (novelty " in capsys.readouterr().out
    (row,) = pd.read_csv(tmp_path / "predicted/predictions.csv").itertuples()
    found = onnx_for(export, exam)
    assert (found["novelty"], found["predicted"]) == (pytest.approx(row.novelty, rel=0.01), 0)
    page = next(tmp_path.glob("predicted/cases/*.html")).read_text()
    assert "Unlike the normal cases" in page
    assert "Probabilities" not in page
    assert "The colour shows where each image is least like the normal" in page
    cli("explain", run, "--out", tmp_path / "pages")
    assert not any("most closely" in f.read_text() for f in tmp_path.glob("pages/**/*.html"))


def test_a_supervised_model_refers_a_class_that_it_never_saw(cli, supervised, sheet, tmp_path):
    cli("test", supervised, "--data.source", sheet(), "--out", tmp_path)
    table, results = pd.read_csv(tmp_path / "predictions.csv"), results_of(tmp_path)
    new = table.query("label == 'stripes'")
    assert new[["predicted", "refer"]].to_numpy().tolist() == [["well", "novel"]] * 4
    assert "novel" not in set(table.query("label == 'spot'")["refer"])
    counts = results["never_seen"]["stripes"]
    assert [counts[name] for name in ("cases", "flagged", "novel", "novelty_auc")] == [4, 4, 4, 1]
    assert (results["cases"]["test"], len(table)) == (16, 20)
    page, normal = (tmp_path / "report.html").read_text(), table.query("label == 'well'")
    assert "stripes: the model refers 4 of 4" in page
    assert f"it refers {normal['refer'].notna().sum()} of {len(normal)} normal cases" in page


def test_a_source_may_hold_new_classes_alone(cli, supervised, sheet, tmp_path, capsys):
    source = sheet("new", "label == 'stripes'", split="")
    cli("test", supervised, "--data.source", source, "--out", tmp_path)
    assert "of 16 cases" in capsys.readouterr().out
    assert "test" not in results_of(tmp_path)


def test_a_novel_case_shows_its_place_and_another_scanner_stays_unfamiliar(
    cli, supervised, sheet, tmp_path
):
    source, export, other = sheet(), tmp_path / "export", tmp_path / "other"
    cli("export", supervised, "--out", export)
    exam = shutil.copytree(source.with_name("19"), tmp_path / "striped")
    other.mkdir()
    pixels = np.random.default_rng(0).integers(256, size=(SIDE, SIDE), dtype=np.uint8)
    Image.fromarray(pixels).save(other / "0.png")
    cli("predict", export, exam, other, "--out", tmp_path / "out")
    refer = pd.read_csv(tmp_path / "out/predictions.csv").set_index("case")["refer"]
    assert refer.to_dict() == {"striped": "novel", "other": "unfamiliar"}
    assert [REFERRALS[onnx_for(export, e)["refer"]] for e in (exam, other)] == [
        *refer[["striped", "other"]]
    ]
    x, y, _, _ = map(int, pd.read_csv(source).set_index("image")["mask"]["19/1.png"].split(","))
    peak = pd.read_csv(tmp_path / "out/evidence.csv").query("case == 'striped'").iloc[1]
    assert 0 <= peak["peak_x"] - x < PART
    assert 0 <= peak["peak_y"] - y < PART
    page = next(tmp_path.glob("out/cases/*striped.html")).read_text()
    assert 'popovertarget="image-2"' in page.partition('id="novel"')[2].partition("</figure>")[0]


@pytest.mark.parametrize("columns", [{}, {"label": ""}])
def test_adapting_sets_the_limit_anew(cli, supervised, sheet, tmp_path, columns):
    source = sheet("site", "label != 'stripes'", split="", **columns)
    for file in source.parent.glob("*/*.png"):
        copy = tmp_path / file.relative_to(source.parent)
        copy.parent.mkdir(exist_ok=True)
        pixels = np.asarray(Image.open(file)).T
        Image.fromarray((1.3 * pixels).clip(max=255).astype(np.uint8)).save(copy)
    source, out = shutil.copy(source, tmp_path), tmp_path / "adapted"
    cli("adapt", supervised, "--data.source", source, "--same-organ", "--no-onnx", "--out", out)
    old, new = (anomexpert.load(model) for model in (supervised, out))
    normal = [new.predict(tmp_path / str(case)).novelty for case in range(0, 80, 5)]
    assert np.mean(np.array(normal) > old.decision_rule.novelty_limit.threshold) > 0.5
    assert np.mean(np.array(normal) > new.decision_rule.novelty_limit.threshold) < 0.15
    assert bool(new.decision_rule.novelty_limit.patients) == (not columns)


@pytest.fixture(scope="module")
def exams_of_planes(tmp_path_factory):
    """Eight planes, each of its own colour. An ill exam has a second of one in place of another."""
    folder, random, rows = tmp_path_factory.mktemp("planes"), np.random.default_rng(0), []
    colours = 60 + 100 * np.indices((2, 2, 2)).reshape(3, 8).T
    for case in range(44):
        planes, label = list(range(8)), "well" if case < 40 else "ill"
        planes[3] += label == "ill"
        (folder / str(case)).mkdir()
        for index, colour in enumerate(colours[planes]):
            pixels = colour + random.integers(-8, 8, 3) + random.integers(30, size=(64, 64, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{case}/{index}.png")
        rows.append((case, case, label, "train" if case < 24 else "val" if case < 34 else "test"))
    pd.DataFrame(rows, columns=["case", "image", "label", "split"]).to_csv(
        folder / "exams.csv", index=False
    )
    return folder


@pytest.mark.parametrize("folds", [[], ["--folds=2"]])
def test_an_exam_that_lacks_a_usual_plane_is_novel(cli, exams_of_planes, tmp_path, folds):
    run, export, exam = tmp_path / "run", tmp_path / "export", exams_of_planes / "43"
    source = ("--data.source", exams_of_planes / "exams.csv", "--model.encoder.image_size=64")
    cli("fit", *NOVELTY, *source, *folds, "--out", run)
    table = pd.read_csv(run / "predictions.csv").set_index("case")
    assert roc_auc_score(table["anomaly"] == "ill", table["novelty"]) == 1
    assert table["predicted"][43] == "abnormal"
    cli("export", run, "--out", export)
    found = onnx_for(export, exam)
    assert found["novelty"] == pytest.approx(table["novelty"][43], rel=0.02)
    assert found["novelty"] > 2 * found["novelty_maps"].max()
    cli("predict", export, exam, "--out", tmp_path / "out")
    page = next(tmp_path.glob("out/cases/*.html")).read_text()
    assert "The nearest image to a plane that normal exams have" in page


def test_a_users_own_loaders_teach_a_detector(sheet):
    recipe = anomexpert.Recipe(
        {"model.encoder": ENCODER, "data.target": {"kind": "novelty", "normal": "well"}},
        {"data.source": str(sheet())},
    )
    data = recipe.make_data()
    model = recipe.make_model(data)

    def batches(split):
        return [
            anomexpert.CaseBatch(
                stack_pixels([np.asarray(Image.open(image.file)) for image in case.images]),
                (2,),
                model.diagnostic_task.targets([case.label]),
            )
            for case in data.cases_in(split)
        ]

    training, validation = (
        torch.utils.data.DataLoader(batches(split), batch_size=None) for split in ("train", "val")
    )
    trainer = lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(model, training, validation)
    assert model.decision_rule.operating_point.cases_without == 12
    assert model.predict(sheet().with_name("19")).predicted == "abnormal"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--data.target.normal=healthy", "No case is 'healthy', and the labels are"),
        ("--operating_point=sensitivity=0.9", "comes from normal cases alone"),
        ("--model=MaxNetMIL", "need each other"),
        ("--model.encoder.frozen=false", "patches of a frozen backbone"),
        ("--data.train_masks=3", "remove data.train_masks"),
    ],
)
def test_settings_that_contradict_novelty_are_refused(refusal, sheet, tmp_path, option, message):
    assert message in refusal("fit", "--data.source", sheet(), *NOVELTY, option, "--out", tmp_path)


def test_a_novelty_model_is_not_adapted(refusal, detector, sheet, tmp_path):
    error = refusal("adapt", detector, "--data.source", sheet(), "--out", tmp_path)
    assert "train one on this site's normal exams" in error


def test_two_normal_patients_are_too_few(refusal, sheet, tmp_path):
    source = sheet("few", "case < 2 or split != 'train'")
    assert "and there are 2" in refusal("fit", "--data.source", source, *NOVELTY, "--out", tmp_path)


def test_a_novelty_models_reports_count_its_normal_cases_alone(cli, detector, sheet, tmp_path):
    uses = " ".join(use for step in flow(Stored(detector)) for use in step.leaving)
    assert "24 trained the model 12 validated and calibrated it 24 were set aside" in uses
    cli(
        "fit", "--data.source", sheet("unsplit", split=""), *NOVELTY, "--folds=2", "--out", tmp_path
    )
    assert results_of(tmp_path)[TRAINING_PATIENTS] == 24


def test_normal_cases_that_are_referred_as_novel_fail_the_verdict(supervised, tmp_path):
    run = shutil.copytree(supervised, tmp_path / "run")
    table = pd.read_csv(run / "predictions.csv")
    table.assign(refer="novel").to_csv(run / "predictions.csv", index=False)
    state, reason = new_site._thresholds(Stored(run), {})
    assert state == "does not hold" and "not referred as novel is 0.0%" in reason


def test_adapting_refuses_labels_that_lack_a_class(cli, refusal, sheet, tmp_path):
    run, first = tmp_path / "run", sheet("first", "case < 40", split="")
    cli("fit", "--data.source", first, *SMALL, "--trainer.max_epochs=1", "--out", run)
    site = sheet("site", "case >= 40 and label != 'stripes'", split="")
    message = refusal("adapt", run, "--data.source", site, "--out", tmp_path / "new")
    assert "No labelled case is of the class 'stripes'" in message
