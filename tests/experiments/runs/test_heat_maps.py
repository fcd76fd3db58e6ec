"""A spot lies anywhere in the ill cases' first image, and no setting says where."""

import base64
import io
import json
import shutil
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import anomexpert
from anomexpert.data.images.cache import stack_pixels
from anomexpert.inference.pointing import pointing_scores
from anomexpert.saving.onnx import onnx_outputs

WIDTH, HEIGHT, SPOT = 120, 90, 24
SMALL = [
    *("--model.encoder.name=test_vit", "--model.encoder.weights=random"),
    *("--model.encoder.image_size=160", "--trainer.max_epochs=6", "--wandb.mode=disabled"),
]


def write_spots(folder, margins=(0, 0)):
    """With `margins`, the scan lies that far right and down in a black frame."""
    random, rows = np.random.default_rng(0), []
    folder.mkdir(exist_ok=True)
    for case in range(48):
        for index in range(2):
            pixels, box = random.integers(40, 90, (HEIGHT, WIDTH), dtype=np.uint8), ""
            if case % 2 and not index:
                x, y = (random.integers(12, side - SPOT - 12) for side in (WIDTH, HEIGHT))
                pixels[y : y + SPOT, x : x + SPOT] += 150
                box = f"{x + margins[0]},{y + margins[1]},{SPOT},{SPOT}"
            framed = np.pad(pixels, ((margins[1], 0), (margins[0], 0)))
            Image.fromarray(framed).save(folder / f"{case}-{index}.png")
            split = ("train", "train", "val", "test")[case // 2 % 4]
            rows.append((case, f"{case}-{index}.png", ("well", "ill")[case % 2], split, box))
    table = pd.DataFrame(rows, columns=["case", "image", "label", "split", "mask"])
    table.to_csv(folder / "spots.csv", index=False)
    return folder / "spots.csv"


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    return write_spots(tmp_path_factory.mktemp("spots"))


@pytest.fixture(scope="module")
def fitted(cli, spots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    cli("fit", "--data.source", spots, *SMALL, "--out", folder)
    return folder


def edited(sheet, change, name="edited.csv"):
    table = pd.read_csv(sheet, dtype=str, keep_default_na=False)
    change(table)
    table.to_csv(sheet.with_name(name), index=False)
    return sheet.with_name(name)


def hits(run, sheet):
    """Whether each scored spot holds its image's peak, from the files alone."""
    boxes = pd.read_csv(sheet).dropna().set_index("image")["mask"]
    found = []
    for row in pd.read_csv(run / "evidence.csv").itertuples():
        if (name := row.file.rpartition("/")[2]) in boxes:
            x, y, width, height = map(int, boxes[name].split(","))
            found.append(x <= row.peak_x < x + width and y <= row.peak_y < y + height)
    return found


def scores_of(run):
    return json.loads((run / "metrics.json").read_text())["test"]


def test_case_labels_alone_teach_where_to_look(fitted, spots):
    assert hits(fitted, spots) == [True] * 6
    scores = scores_of(fitted)
    assert (scores["pointing"], scores["pointing_images"], scores["auc"]) == (1, 6, 1)
    covered = np.zeros((HEIGHT, WIDTH))
    for box in pd.read_csv(spots).query("split == 'test'")["mask"].dropna():
        x, y, _, _ = map(int, box.split(","))
        covered[y : y + SPOT, x : x + SPOT] += 1
    assert scores["pointing_fixed_point"] == pytest.approx(covered.max() / 6)


def test_peaks_are_in_the_files_own_pixels_after_a_crop_and_a_turn(cli, tmp_path):
    sheet = write_spots(tmp_path / "data", margins=(150, 70))
    for file in sheet.parent.glob("*.png"):
        exif = Image.Exif()
        exif[0x0112] = 6  # A viewer turns it a quarter clockwise, and so upright.
        Image.open(file).transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)
    crop = "--data.reading.crop_to_sector=true"
    cli("fit", "--data.source", sheet, *SMALL, crop, "--out", tmp_path / "run")
    assert hits(tmp_path / "run", sheet) == [True] * 6


def test_mask_files_score_as_their_boxes_do(cli, fitted, spots, tmp_path):
    def to_files(table):
        for number, row in enumerate(table.query("mask != '' and split == 'test'").itertuples()):
            x, y, _, _ = map(int, row.mask.split(","))
            inside = np.zeros((HEIGHT, WIDTH), np.uint8)
            inside[y : y + SPOT, x : x + SPOT] = 1
            # As labels, as a JPEG, and, for a miss, beside the spot.
            beside = np.roll(inside, WIDTH // 2, axis=1)
            kinds = [("png", inside), ("jpg", 255 * inside), ("png", 255 * beside)]
            suffix, pixels = kinds[number % 3]
            Image.fromarray(pixels).save(tmp_path / f"{number}.{suffix}")
            table.loc[row.Index, "mask"] = str(tmp_path / f"{number}.{suffix}")

    cli("test", fitted, "--data.source", edited(spots, to_files), "--out", tmp_path / "out")
    assert scores_of(tmp_path / "out")["pointing"] == pytest.approx(4 / 6)


def test_only_training_masks_teach_and_only_when_asked(cli, fitted, spots, tmp_path):
    def outliner(splits, *options):
        def misplace(table):
            table.loc[table["split"].isin(splits) & (table["mask"] != ""), "mask"] = "0,0,30,30"

        out = tmp_path / str(len(list(tmp_path.iterdir())))
        cli("fit", "--data.source", edited(spots, misplace), *SMALL, *options, "--out", out)
        return anomexpert.load(out).encoder.localiser.outliner, out

    taught, run = outliner([], "--data.train_masks=5")
    assert hits(run, spots) == [True] * 6
    assert outliner(["val", "test"], "--data.train_masks=5")[0].equal(taught)
    assert not outliner(["train"], "--data.train_masks=all")[0].equal(taught)
    untaught = anomexpert.load(fitted).encoder.localiser.outliner
    assert outliner(["train"])[0].equal(untaught)
    assert not untaught.equal(taught)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("gone.png", "gone.png, does not exist"),
        ("small.png", "has 60 × 45 pixels, and the image has 120 × 90 pixels"),
        ("spots.csv", "spots.csv, cannot be read"),
        ("100,10,30,30", "is the box 100,10,30,30, and the image has 120 × 90"),
        ("10,10,0,30", "is the box 10,10,0,30"),
    ],
)
def test_a_bad_mask_stops_the_run_before_it_starts(refusal, spots, tmp_path, mask, message):
    Image.new("L", (60, 45), 255).save(spots.with_name("small.png"))

    def spoil(table):
        table.loc[14, "mask"] = mask

    error = refusal("fit", "--data.source", edited(spots, spoil), *SMALL, "--out", tmp_path / "run")
    assert "Row 16: the mask of 7-0.png" in error
    assert message in error
    assert not (tmp_path / "run").exists()


def test_masks_that_cannot_teach_are_refused(refusal, spots, tmp_path):
    fit = ("fit", "--data.source", spots, *SMALL, "--out", tmp_path)
    assert "and 12 training images have a mask" in refusal(*fit, "--data.train_masks=13")
    plain = ("--data.train_masks=3", "--model.encoder.readout.regions=[whole]")
    assert "needs a model with heat maps" in refusal(*fit, *plain)
    assert "Without fold" in refusal(*fit, "--data.train_masks=12", "--folds=2")


def test_two_masks_of_one_image_are_refused(refusal, spots, tmp_path):
    table, sheet = pd.read_csv(spots), spots.with_name("two-masks.csv")
    pd.concat([table, table.dropna(subset="mask")[:1].assign(mask="1,1,2,2")]).to_csv(sheet)
    assert "has two masks" in refusal("fit", "--data.source", sheet, *SMALL, "--out", tmp_path)


def test_the_masks_of_cases_without_a_map_count_as_misses(fitted, spots):
    data, model = anomexpert.CaseBagDataModule(spots), anomexpert.load(fitted)
    cases = [case for case in data.cases if any(image.mask for image in case.images)][:4]
    found = anomexpert.Predictor(model).predict(cases)
    assert pointing_scores(found)["pointing"] == 1
    found[0] = replace(found[0], diagnosis=replace(found[0].diagnosis, heat_maps=None))
    assert pointing_scores(found)["pointing"] == 0.75


def test_a_full_disk_is_found_before_any_image_is_encoded(refusal, spots, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(100_000))
    cache = ("--data.cache_dir", tmp_path / "cache")
    error = refusal("fit", "--data.source", spots, *SMALL, *cache, "--out", tmp_path / "run")
    assert "kB an image" in error
    assert not list(tmp_path.glob("cache/*/patches-*/*.safetensors"))


def test_folds_share_one_backbone_and_the_export_gives_their_mean_map(cli, spots, tmp_path):
    run, export = tmp_path / "run", tmp_path / "export"
    cache = ("--data.cache_dir", tmp_path / "cache")
    cli("fit", "--data.source", spots, *SMALL, *cache, "--folds", 2, "--out", run)
    assert hits(run, spots) == [True] * 6
    assert len(list(tmp_path.glob("cache/*/patches-*"))) == 1
    cli("export", run, "--out", export)
    (tmp_path / "exam").mkdir()
    shutil.copy(spots.with_name("7-0.png"), tmp_path / "exam")

    def maps(model):
        return anomexpert.load(model).predict(tmp_path / "exam").diagnosis.heat_maps

    first, second = map(maps, sorted(run.glob("folds/*")))
    assert not first.equal(second)
    torch.testing.assert_close(maps(export), (first + second) / 2)
    picture = Image.open(spots.with_name("7-0.png")).resize((160, 160), Image.Resampling.BILINEAR)
    given = onnx_outputs(export / "model.onnx")(stack_pixels([np.asarray(picture)]))
    torch.testing.assert_close(given["heat_maps"], maps(export), atol=2e-3, rtol=0)


@pytest.fixture(scope="module")
def predicted(cli, fitted, spots, tmp_path_factory):
    """The pages of four cases, two of which have a mask."""
    sheet, out = spots.with_name("four.csv"), tmp_path_factory.mktemp("pages")
    pd.read_csv(spots).query("case in (6, 7, 14, 15)").to_csv(sheet, index=False)
    cli("predict", fitted, sheet, "--out", out)
    return out


def test_a_mask_is_drawn_and_changes_no_prediction(cli, fitted, predicted, spots, tmp_path):
    sheet = spots.with_name("unmasked.csv")
    pd.read_csv(spots.with_name("four.csv")).drop(columns="mask").to_csv(sheet, index=False)
    cli("predict", fitted, sheet, "--out", tmp_path)
    for name in ("predictions.csv", "evidence.csv"):
        assert (predicted / name).read_text() == (tmp_path / name).read_text()
    pages = (next(out.glob("cases/*-7.html")).read_text() for out in (predicted, tmp_path))
    assert ['<svg class="outline"' in page for page in pages] == [True, False]


@pytest.mark.parametrize("has_storage", [True, False])
def test_a_map_is_hidden_while_enlarged_and_stays_hidden(predicted, open_page, has_storage):
    page = open_page(predicted / "index.html")
    if not has_storage:
        page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")

    def shows_maps_after(link):
        with page.expect_navigation():
            page.locator(link).first.press("Enter")
        return page.locator(".heat").first.is_visible()

    assert shows_maps_after("td a")
    page.locator("#image-1 .open").press("Enter")
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    assert page.locator(":popover-open img:visible").count() == 1
    page.keyboard.press("Escape")
    assert not page.get_by_label("Show heat maps").is_checked()
    assert not shows_maps_after("a:text('Next case')")
    shows_maps_after("a:text('All cases')")
    assert not shows_maps_after("td a")

    page.locator("#image-1 .open").click()
    page.locator(":popover-open").get_by_label("Heat map").check()
    assert page.locator(":popover-open img:visible").count() == 2
    page.reload()
    assert page.locator(".heat").first.is_visible()
    if has_storage:
        page.get_by_label("Show heat maps").uncheck()
        page.goto(next(predicted.glob("cases/*-15.html")).as_uri())
        assert not page.locator(".heat").first.is_visible()


def test_a_case_page_lays_the_map_on_the_spot_and_can_hide_it(predicted, spots, read_page):
    page = read_page(next(predicted.glob("cases/*-7.html")))
    figure = page.locator("#image-1")
    scan, heat = figure.locator("img").all()
    assert scan.bounding_box() == heat.bounding_box()
    layer = Image.open(io.BytesIO(base64.b64decode(heat.get_attribute("src").partition(",")[2])))
    green = np.asarray(layer.convert("RGBA").resize((WIDTH, HEIGHT)))[..., 1]
    y, x = np.unravel_index(green.argmax(), green.shape)
    assert np.asarray(Image.open(spots.with_name("7-0.png")))[y, x] >= 190
    page.get_by_label("Show heat maps").uncheck()
    assert scan.is_visible()
    assert not heat.is_visible()


def test_labels_that_no_place_explains_give_no_map(cli, tmp_path):
    random, rows = np.random.default_rng(0), []
    for case in range(160):
        Image.fromarray(random.integers(256, size=(32, 32), dtype=np.uint8)).save(
            tmp_path / f"{case}.png"
        )
        rows.append(f"{case},{case}.png,{'ab'[case % 2]}")
    (tmp_path / "noise.csv").write_text("\n".join(["case,image,label", *rows]))
    fit = ("fit", "--data.source", tmp_path / "noise.csv", *SMALL, "--trainer.max_epochs=1")
    cli(*fit, "--model.encoder.image_size=32", "--out", tmp_path / "run")
    assert "peak_x" not in pd.read_csv(tmp_path / "run/evidence.csv")


def test_a_model_without_maps_says_so(cli, run, tmp_path):
    cli("explain", run, "--out", tmp_path / "pages")
    pages = [file.read_text() for file in tmp_path.glob("pages/cases/*.html")]
    assert any("This model has no heat maps" in page for page in pages)
    assert "peak_x" not in pd.read_csv(run / "evidence.csv")
