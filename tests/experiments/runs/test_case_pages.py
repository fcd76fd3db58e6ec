"""What a clinician reads on a case's page, for each kind of task."""

import io
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import anomexpert
from anomexpert import Diagnosis, Predictor, SheetFormat
from anomexpert.data.cases import Case, Cohort, Image
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.images.shown import short_names
from anomexpert.explain.case_pages import write_case_pages
from anomexpert.explain.verdict import exam_cautions, verdict
from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.operating_point import Decision, OperatingPoint
from anomexpert.inference.referral import Referral
from anomexpert.tasks import TargetFormat

pytestmark = pytest.mark.slow

UID = "1.2.826.0.1.3680043.8.498." + "7" * 38


@pytest.fixture
def model(recalibrate, run):
    """It finds no exam unfamiliar, and refers one below 80%."""
    model = anomexpert.load(run)
    model.decision_rule = DecisionRule(model.calibration)
    recalibrate(model, temperature=1.0, intercepts=None, thresholds=None)
    recalibrate(model, confidence_threshold=0.8, distance_threshold=np.inf)
    return model


@pytest.fixture(scope="module")
def exam(write_dicom, tmp_path_factory):
    """A clip and a still of one name, in a folder that is named by its study's UID."""
    folder, random = tmp_path_factory.mktemp("exam") / UID, np.random.default_rng(0)
    for series, shape in (("SE1", (20, 600, 800)), ("SE2", (600, 800))):
        pixels = np.full(shape, random.integers(255), np.uint8)
        write_dicom(folder / series / "IM0001", pixels, StudyInstanceUID=UID, AccessionNumber="A7")
    (folder / "notes.txt").write_text("no picture")
    return folder


def with_logits(model, case, logits):
    features = torch.zeros(len(case.images), len(model.calibration.centre))
    evidence = torch.zeros(len(case.images), len(logits))
    diagnosis = Diagnosis(torch.tensor(logits), evidence, features=features)
    return model.decision_rule.decide(model.diagnostic_task, case, diagnosis)


def test_a_referral_comes_first_and_states_its_threshold(recalibrate, model):
    def said(probability):
        logits = np.log([probability, 1 - probability]).tolist()
        found = verdict(model, with_logits(model, Case("c", (Image(Path("a")),), "c"), logits))
        return " ".join([f"{found.answer}:", *found.reasons])

    assert re.match(r"Refer: .* leans to clear, .* of 70.0%.* below 80.0%", said(0.7))
    assert re.match(r"Refer: .* of 79.99%.* below 80.00%", said(0.7999))
    assert re.match(r"spot: .* of over 99.9%.* promises nothing", said(1e-5))
    recalibrate(model, confidence_threshold=2.0)
    assert re.match(r"Refer: .* refers every case", said(0.99))


def test_a_referral_for_too_few_patients_says_why_and_what_to_do(model):
    referral = Referral(cutoffs=[0.5, 0.0], patients=[30, 18])
    model.decision_rule = replace(model.decision_rule, referral=referral)
    found = verdict(model, with_logits(model, Case("c", (Image(Path("a")),), "c"), [9.0, 0.0]))
    assert found.answer.startswith("Refer")
    assert found.reasons[-1] == "It cannot rule out: spot."
    assert re.search(r"takes 19 .* 18 labelled 'spot'.*--folds", found.about_the_model)


def test_the_index_counts_a_positive_case_as_its_page_does(model, exams, tmp_path):
    case = Case("c", (Image(exams.parent / "secret00/0.png"),), "c")
    found = replace(
        with_logits(model, case, [np.log(9), 0.0]), decision=Decision("spot", 0.1, 0.05)
    )
    cache = Predictor(model).cache
    write_case_pages(model, [found], Cohort(), cache, tmp_path)
    assert found.predicted == "clear"
    assert "predictions: Positive for spot (1)." in (tmp_path / "index.html").read_text()


def test_a_part_of_an_exam_gets_a_caution(recalibrate, model, run):
    def cautions(files, frames):
        images = tuple(Image(Path(str(n)), k) for n in range(files) for k in range(frames))
        return " ".join(exam_cautions(model, Case("c", images, "c")))

    sizes = [line.split(",")[0] for line in (run / "val-evidence.csv").read_text().split()[1:]]
    assert model.calibration.exam_sizes[0] == min(map(sizes.count, sizes))
    recalibrate(model, exam_sizes=[10, 48])
    assert cautions(6, 8) == cautions(3, 8) == ""
    assert "typically 48; this one has 16" in cautions(2, 8)
    recalibrate(model, exam_sizes=None)
    assert "a single clip" in cautions(1, 8) and not cautions(2, 8)


def test_files_are_told_apart_by_as_few_folders_as_it_takes():
    files = ["/d/a/s/1", "/d/b/s/1", "/d/b/t/1", f"/d/{UID}/1", "/e/f"]
    names = short_names(map(Path, files)).values()
    assert list(names) == ["a/s/1", "b/s/1", "t/1", "…7777777777/1", "e/f"]


def test_a_clip_has_a_total_and_every_image_enlarges(model, exam, tmp_path, read_page):
    predictor = Predictor(model)
    kept = predictor.read([exam], SheetFormat(keep_columns=["accession"]))
    assert kept.cases[0].name == "accession A7"
    cohort = predictor.read([exam])
    (found,) = predictor.predict(cohort.cases)
    pages = write_case_pages(model, [found], cohort, predictor.cache, tmp_path)
    page = read_page(tmp_path / pages[UID])
    assert page.title() == "Case …7777777777" and "accession" not in page.content()
    assert "notes.txt" in page.locator(".caution").last.inner_text()
    names = page.locator(".evidence .file").all_inner_texts()
    assert (names[0], names[-1]) == ("SE1/IM0001, frame 2 of 20", "SE2/IM0001")
    clear, spot = found.diagnosis.evidence[:8].sum(dim=0).tolist()
    total = page.locator("h3.clip").inner_text()
    assert f"SE1/IM0001: {abs(clear - spot):.2f}" in total and "of 8 frames" in total
    assert {"Logit", "Prototype, P0, P1…"} <= set(page.locator("dt").all_inner_texts())

    page.locator(".plane img").first.click()
    large = page.locator(":popover-open img")
    assert large.bounding_box()["height"] > 550 and large.evaluate("i => i.naturalWidth") == 720
    assert str(exam.parent) not in page.content()
    read_page(tmp_path / "index.html")


def test_an_enlarged_image_gives_each_figure_with_its_class(model, exams, tmp_path, open_page):
    images = tuple(Image(exams.parent / f"secret00/{number}.png") for number in range(2))
    found = with_logits(model, Case("c", images, "c", label="spot"), [3.0, 0.0])
    found.diagnosis.evidence[0, 0] = 1.25
    write_case_pages(model, [found], Cohort(), Predictor(model).cache, tmp_path)
    page = open_page(tmp_path / "cases/1-c.html")
    for section, caption in enumerate(["1.25 for", "1.25 against"]):
        small = page.locator(".evidence").nth(section).locator("figure", has_text="0.png")
        assert small.inner_text().strip().startswith(caption)
        small.locator("img").click()
        enlarged = page.locator(":popover-open figcaption").inner_text().splitlines()
        assert enlarged[:2] == ["clear: 1.25 for", "spot: 1.25 against"]
        page.keyboard.press("Escape")


def test_next_follows_the_index_and_every_page_leads_back(model, exams, tmp_path, open_page):
    images = (Image(exams.parent / "secret00/0.png"),)
    leads = {"sure": 9.0, "no page": 9.0, "a #1?": 0.1, "last": 9.0}
    found = [with_logits(model, Case(id, images, id), [lead, 0.0]) for id, lead in leads.items()]
    cache, wanted = Predictor(model).cache, set(leads) - {"no page"}
    (tmp_path / "explain.html").write_text("<title>Overview</title>")
    write_case_pages(model, found, Cohort(), cache, tmp_path, wanted, "explain.html")
    page = open_page(tmp_path / "index.html")

    def follow(name):
        page.get_by_role("link", name=name, exact=True).first.click()
        page.wait_for_load_state()
        return page.title()

    assert follow("a #1?") == "Case a #1?" and not page.locator("[rel=prev]").count()
    assert [follow("Next case"), follow("Next case")] == ["Case sure", "Case last"]
    assert not page.locator("[rel=next]").count()
    assert follow("Previous case") == "Case sure" and follow("How the model decides") == "Overview"
    page.go_back()
    assert [follow("All cases"), follow("How the model decides")] == ["All cases", "Overview"]


def test_next_goes_to_the_next_error_by_keyboard(model, exams, tmp_path, open_page):
    images = (Image(exams.parent / "secret00/0.png"),)
    leads = {"right": -9.0, "third": 0.1, "first": 9.0, "right too": -5.0, "second": 5.0}
    found = [
        with_logits(model, Case(id, images, id, label="spot"), [lead, 0.0])
        for id, lead in leads.items()
    ]
    write_case_pages(model, found, Cohort(), Predictor(model).cache, tmp_path)
    page = open_page(tmp_path / "index.html")

    def follow(link):
        with page.expect_navigation():
            page.locator(link).first.press("Enter")
        return page.title().removeprefix("Case ")

    assert follow("a:text('Go through the 3 errors')") == "first"
    assert [follow("[rel=next]"), follow("a:text('Next error')")] == ["second", "third"]
    assert "3 of 3" in page.locator(".walks").first.inner_text()
    assert not page.locator("[rel=next]").count()
    walked = [follow("a:text('Next case')") for _ in range(3)]
    assert walked == ["right", "first", "right too"]
    assert follow("a:text('First error')") == "first"


def test_an_answer_that_is_not_the_most_probable_says_why(recalibrate, model):
    def said(*probabilities):
        case = Case("c", (Image(Path("a")),), "c")
        return " ".join(verdict(model, with_logits(model, case, np.log(probabilities))).reasons)

    recalibrate(model, thresholds=[0.45, 0.55])
    assert "more probable" not in said(0.6, 0.4) + said(0.4, 0.6)
    assert re.search(r"to clear, .* 48.3%.* 'spot' .*51.7%.* 'clear' is 45.0%", said(0.483, 0.517))
    plain = model.decision_rule
    point = OperatingPoint("spot", "sensitivity=0.9", 0.2)
    model.decision_rule = replace(plain, operating_point=point)
    assert re.search(r"to spot.* 'clear' .*70.0%.* operating point.* 20.0%", said(0.7, 0.3))

    model.decision_rule, model.class_names = plain, ["a", "b", "c"]
    model.use_target(TargetFormat())
    recalibrate(model, thresholds=[0.2, 0.6, 0.2])
    assert "'a' has 1.50 times its 20.0%, and 'b' 1.00 times its 60.0%" in said(0.3, 0.6, 0.1)
    model.use_target(TargetFormat("multilabel"))
    recalibrate(model, thresholds=[0.3, 0.7, 0.5])
    reasons = said(2 / 3, 3 / 2, 1 / 9)
    assert "'b' is not found at 60.0% (threshold: 70.0%); 'a' is found at 40.0%" in reasons


def test_an_image_of_a_referred_case_says_so_enlarged_and_on_paper(
    model, exams, tmp_path, open_page
):
    images = (Image(exams.parent / "secret00/0.png"),)
    leads = {"unsure": 0.1, "sure": 9.0}
    found = [with_logits(model, Case(id, images, id), [lead, 0.0]) for id, lead in leads.items()]
    pages = write_case_pages(model, found, Cohort(), Predictor(model).cache, tmp_path)
    for id, file in pages.items():
        page = open_page(tmp_path / file)
        caption = page.locator("#image-1 figcaption")
        assert "Refer" not in caption.inner_text()
        page.emulate_media(media="print")
        printed = caption.inner_text()
        page.emulate_media(media="screen")
        page.locator("#image-1 img").click()
        for text in (printed, caption.inner_text()):
            assert text.startswith("Refer: the model is uncertain") == (id == "unsure")


@pytest.mark.parametrize("crop", [False, True])
def test_a_mask_is_drawn_around_its_finding(model, write_dicom, tmp_path, open_page, crop):
    """The scan lies off the centre of its file, and its pixels are twice as high as wide."""
    pixels = np.zeros((300, 900), np.uint8)
    pixels[100:280, 300:860] = np.random.default_rng(0).integers(40, 90, (180, 560))
    pixels[130:170, 600:760] = 255
    file = write_dicom(tmp_path / "a.dcm", pixels, PixelAspectRatio=[2, 1])
    PIL.Image.fromarray(pixels == 255).save(tmp_path / "mask.png")
    masks = {"file": tmp_path / "mask.png", "box": (600, 130, 160, 40)}
    masks |= {"outside": (0, 0, 20, 20), "lost": tmp_path / "lost.png"}
    cases = [Case(id, (Image(file, mask=mask),), id) for id, mask in masks.items()]
    found = [with_logits(model, case, [9.0, 0.0]) for case in cases]
    cache = MemoryCache(ImageReading(crop_to_sector=crop))
    pages = write_case_pages(model, found, Cohort(), cache, tmp_path)

    def box_of(is_inside):
        rows, columns = np.nonzero(is_inside)
        return [columns.min(), rows.min(), columns.max(), rows.max()]

    for id, width in (("file", 390), ("box", 1366)):
        page = open_page(tmp_path / pages[id])
        page.set_viewport_size({"width": width, "height": 768})
        picture = page.locator("#image-1 .open")
        for _ in ("small", "enlarged"):
            seen = np.asarray(PIL.Image.open(io.BytesIO(picture.screenshot())))[2:-2, 2:-2, :3]
            line = box_of(seen[..., 0] > seen[..., 1].astype(int) + 80)
            assert line == pytest.approx(box_of(seen.min(axis=2) > 200), abs=4)
            picture.press("Enter")
    outside, lost = ((tmp_path / pages[id]).read_text() for id in ("outside", "lost"))
    assert ("outside what the model sees" in outside) == crop
    assert "lost.png, does not exist" in lost and str(tmp_path) not in lost


@pytest.mark.parametrize(
    ("target", "logits", "answer", "cells"),
    [
        (
            TargetFormat("ordinal", order=[0, 1]),
            [0.0, np.log(9)],
            "Grade 1",
            ["0", "10.0%", "100.0%", "1", "90.0%", "90.0%"],
        ),
        (
            TargetFormat("multilabel"),
            [np.log(2 / 3), np.log(3 / 2)],
            "Refer: the model is uncertain",
            ["1", "60.0%", "70.0%", "no", "0", "40.0%", "30.0%", "yes"],
        ),
    ],
)
def test_grades_and_diagnoses(
    recalibrate, model, exams, tmp_path, open_page, target, logits, answer, cells
):
    model.class_names = ["0", "1"]
    model.use_target(target)
    recalibrate(model, thresholds=[0.3, 0.7])
    case = Case("c", (Image(exams.parent / "secret00/0.png"),), "c")
    cache = Predictor(model).cache
    write_case_pages(model, [with_logits(model, case, logits)], Cohort(), cache, tmp_path)
    page = open_page(tmp_path / "cases/1-c.html")
    assert page.locator(".answer").inner_text() == answer
    assert page.locator(".classes td").all_inner_texts() == cells


def test_no_page_names_the_folder_of_the_sheet(cli, run, exams, tmp_path):
    home = tmp_path / "Jane_Smith"
    home.mkdir()
    shutil.copy(exams.parent / "secret00/0.png", home / "a.png")
    (home / "one.csv").write_text("case,image\n1,a.png")
    cli("predict", run, home / "one.csv", "--out", tmp_path / "out")
    page = next(tmp_path.glob("out/cases/*.html")).read_text()
    assert "a.png" in page and "Jane_Smith" not in page
