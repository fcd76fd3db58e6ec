"""What the DICOM results say, and how they reach a PACS."""

import highdicom
import numpy as np
import pydicom
import pytest
from PIL import Image, ImageOps
from PIL.ImageDraw import ImageDraw

import anomexpert
from anomexpert.explain.evidence import evidence_for
from anomexpert.explain.heat_maps import overlaid
from anomexpert_experiments.serve.key_images import MARGIN, TILE

pytestmark = pytest.mark.slow
OUT_OF_RESOURCES = 0xA700


def items(report, kind):
    return highdicom.sr.utils.find_content_items(report, value_type=kind, recursive=True)


def test_the_report_has_the_decision_the_probabilities_and_the_model(serve, scan, referring):
    referring("")
    server, files = serve(), scan(3)
    answer = server.upload(files).json()
    report = highdicom.sr.srread(server.objects("report")[0])
    (group,) = report.content.get_image_measurement_groups()
    assert group.finding_type.meaning == answer["predicted"]
    assert {m.name.meaning: m.value for m in group.get_measurements()} == pytest.approx(
        {f"Probability of {name}": p for name, p in answer["calibrated"].items()}
    )
    texts = [item.TextValue for item in items(report, "TEXT")]
    assert answer["model"] in texts
    assert any(text.startswith("For research only") for text in texts)
    assert sorted(sop for *_, sop, _ in report.get_evidence()) == sorted(
        pydicom.dcmread(file).SOPInstanceUID for file in files
    )


@pytest.mark.parametrize("reason", ["uncertain", "unfamiliar", "uncalibrated"])
def test_a_referred_case_names_no_class(serve, scan, referring, words_in, monkeypatch, reason):
    drawn, draw = [], ImageDraw.text
    monkeypatch.setattr(ImageDraw, "text", lambda *given: drawn.append(given[2]) or draw(*given))
    referring(reason)
    server = serve()
    server.upload(scan(3))
    report, capture = (pydicom.dcmread(server.objects(kind)[0]) for kind in ("report", "images"))
    assert not items(report, "NUM")
    for text in (words_in(report), words_in(capture), " ".join(drawn), server.get("exams").text):
        assert f"Referred ({reason}): no diagnosis" in text
        assert "spot" not in text and "clear" not in text
    assert "%" not in " ".join(drawn)


def test_the_capture_shows_the_strongest_image_with_its_own_heat_map(
    cli, tiny, serve, scan, referring, tmp_path
):
    run = tmp_path / "run"
    readout = "--model.encoder.readout={stages: null, regions: [whole, learned]}"
    cli("fit", "-c", tiny, readout, "--model.encoder.image_size=64", "--out", run)
    referring("")
    server, files, model = serve(model=run), scan(3), anomexpert.load(run)
    server.upload(files)
    found = model.predict(files[0].parent)
    strongest = evidence_for(model, found.diagnosis, found.predicted).argmax()
    pixels = pydicom.dcmread(files[strongest]).pixel_array
    capture = pydicom.dcmread(server.objects("images")[0]).pixel_array
    for expected in (pixels, overlaid(pixels, found.diagnosis.heat_maps[strongest])):
        tile = np.asarray(ImageOps.pad(Image.fromarray(expected).convert("RGB"), TILE))
        middle_row = tile[TILE[1] // 2, 1:-1]
        assert (capture[:, MARGIN + 1 : MARGIN + TILE[0] - 1] == middle_row).all(axis=(1, 2)).any()


def test_results_are_sent_only_if_asked_and_until_they_are_taken(serve, scan, pacs, until):
    serve().upload(scan(0))
    pacs.status = OUT_OF_RESOURCES
    server = serve(*pacs.options)
    server.upload(scan(1))
    until(lambda: "A700" in server.health()["pacs_trouble"])
    pacs.status = 0
    pacs.caught_up(server)
    assert {each.PatientID for each in pacs.objects} == {"MRN1"}
    assert sorted(each.Modality for each in pacs.objects[-2:]) == ["DOC", "SR"]
