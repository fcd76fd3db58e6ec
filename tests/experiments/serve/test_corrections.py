"""Whatever changes an exam, its result follows: on the page, in the table and in the PACS."""

import json
import os
import time

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit

from anomexpert.files.storage import read_table
from anomexpert_experiments.serve import queue, worker

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quick_chores(monkeypatch):
    monkeypatch.setattr(worker, "CHORE_SECONDS", 0.05)


@pytest.fixture
def remove_files(until):
    def as_after_a_year(server):
        for home in server.out.glob("received/*"):
            os.utime(home, (time.time() - 365 * queue.SECONDS_A_DAY,) * 2)
        until(lambda: not list(server.out.glob("received/*")))

    return as_after_a_year


def test_a_damaged_resend_leaves_the_good_file_and_a_good_one_mends_a_damaged(serve, scan, copied):
    server, files = serve(), scan(1)
    cut = copied(files, PixelData=bytes(100))
    server.send([cut[0], *files[1:]])
    assert server.settled()[["images", "files_left_out"]].to_numpy().tolist() == [["2", "1"]]
    server.send(files[:1])
    whole = server.settled()
    assert whole[["result", "images", "files_left_out"]].to_numpy().tolist() == [["2", "3", "0"]]
    assert server.send(copied(cut, PatientName="Other")) == [0] * 3
    assert server.settled().equals(whole)
    kept = [pydicom.dcmread(file).PixelData for file in sorted(server.out.glob("received/*/*"))]
    assert kept == [pydicom.dcmread(file).PixelData for file in files]
    assert "The earlier copy is kept. (3 times)" in server.get("exams").text


@pytest.mark.parametrize("numbers", [{}, {"InstanceNumber": 1}])
def test_pictures_that_share_a_uid_all_count_once(serve, scan, copied, expected, numbers):
    server, files = serve(), copied(scan(1), SOPInstanceUID="1.2.9", **numbers)
    server.send(files + copied(files, InstitutionName="sent again"))
    (row,) = server.settled().itertuples()
    assert (row.images, float(row.p_spot)) == ("3", expected(files))


def test_uploaded_pictures_that_share_a_name_all_count(serve, exams, expected):
    server, files = serve(), sorted(exams.parent.glob("secret03/*"))
    named = [("image.png", file.read_bytes()) for file in files]
    answer = server.upload([*named[:3], ("image.png", b"cut off")], {"case": "7"}).json()
    assert (answer["probabilities"]["spot"], len(answer["skipped"])) == (expected(files[:3]), 1)
    assert server.upload(named[3:], {"case": "7"}).json()["probabilities"]["spot"] == expected(
        files
    )


def test_a_lossy_copy_neither_counts_twice_nor_replaces_its_original(serve, scan, copied, tmp_path):
    def as_jpeg(file, frames=1):
        (file,) = copied([file], NumberOfFrames=frames)
        dataset = pydicom.dcmread(file)
        dataset.PixelData *= frames
        Image.fromarray(pydicom.pixels.pixel_array(dataset, index=0)).save(tmp_path / "frame.jpg")
        dataset.PixelData = encapsulate([(tmp_path / "frame.jpg").read_bytes()] * frames)
        dataset.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
        dataset.save_as(file)
        return file

    server, files = serve(), scan(0)
    server.send(files)
    first = server.settled()
    assert server.send(map(as_jpeg, files)) == [0, 0]
    assert server.settled().equals(first)
    server.send([as_jpeg(files[0], frames=2)])  # A loop is no copy of a still image.
    assert len(list(server.out.glob("received/*/*"))) == 3


@pytest.mark.parametrize(
    "right", [{"PatientName": "Right^Name"}, {"PatientBirthDate": "19800102"}, {"StudyID": "9"}]
)
def test_a_corrected_identity_gives_a_new_result(serve, scan, copied, pacs, right):
    server, files = serve(*pacs.options), scan(0)
    for version in (files, copied(files, **right)):
        server.send(version)
        table = server.settled()
        pacs.caught_up(server)
    assert table[["result", "images"]].to_numpy().tolist() == [["2", "2"]]
    ((name, value),) = right.items()
    assert [d.get(name) == value for d in pacs.objects] == [False, False, True, True]


def test_a_corrected_patient_id_leaves_nothing_under_the_wrong_one(serve, scan, copied, pacs):
    server, files = serve(*pacs.options, "--quiet-seconds", 2), scan(1, PatientID="WRONG")
    for patient in ("WRONG", "RIGHT", "WRONG"):
        server.send(copied(files, PatientID=patient))
        table = server.settled()
        pacs.caught_up(server)
        assert table[["patient", "images"]].to_records().tolist() == [("1.2.3.1", patient, "3")]
        assert len(list(server.out.glob("received/*/*"))) == 3
        assert len(list(server.out.glob("cases/*"))) == 1
    assert pacs.reports() == [
        ("WRONG", "result 1"),
        ("WRONG", "result 1 withdrawn"),
        ("RIGHT", "result 2, replaces 1"),
        ("RIGHT", "result 2 withdrawn"),
        ("WRONG", "result 3, replaces 2"),
    ]


def test_images_that_were_another_patients_leave_the_exam(serve, scan, copied, expected):
    server, files = serve(), scan(3)
    server.send(files)
    server.settled()
    server.send(copied(files[3:], PatientID="NEXT"))
    found = server.settled().set_index("patient")["p_spot"].astype(float).to_dict()
    assert found == {"MRN3": expected(files[:3]), "NEXT": expected(files[3:])}


@pytest.mark.parametrize("is_sent_again", [False, True])
def test_the_real_patient_of_a_mistaken_entry_gets_an_exam_of_their_own(
    serve, scan, copied, expected, is_sent_again
):
    entry = {"StudyInstanceUID": "1.2.3", "PatientID": "BOOKED"}
    server, mistaken, real = serve(), scan(1, **entry), scan(2, **entry)
    server.act(server.upload(mistaken[:2]).json()["page"], "correct", PatientID="SCANNED")
    server.send(mistaken[2:])
    if is_sent_again:
        server.send(copied(mistaken, PatientID="SCANNED"))
    server.send(real)
    found = server.settled().set_index("patient")["p_spot"].astype(float).to_dict()
    assert found == {"SCANNED": expected(mistaken), "BOOKED": expected(real)}


def test_an_uploaded_scan_without_a_patient_id_joins_its_study(serve, scan, copied):
    server, files = serve(), scan(1)
    server.upload([*files[:2], *copied(files[2:], PatientID="")])
    assert server.settled()[["patient", "images"]].to_numpy().tolist() == [["MRN1", "3"]]


def test_an_upload_is_completed_under_its_name(serve, exams, expected):
    server, files = serve(), sorted(exams.parent.glob("secret03/*"))
    server.upload([*files[:2], (files[2].name, files[2].read_bytes()[:200])], {"case": "7"})
    answer = server.upload(files[2:], {"case": "7"}).json()
    assert (answer["result"], answer["skipped"]) == (2, [])
    assert server.settled()["p_spot"].astype(float).to_dict() == {"7": expected(files)}


def test_a_folder_of_exams_becomes_several(serve, scan, exams, expected):
    server = serve()
    folders = {f"e{n}": sorted(exams.parent.glob(f"secret0{n}/*")) for n in (1, 2)}
    folders |= {"dicom/all": scan(4) + scan(5)}
    files = [
        (f"export/{name}/{number}{file.suffix}", file.read_bytes())
        for name, files in folders.items()
        for number, file in enumerate(files)
    ]
    files += [("export/notes.txt", b"Tuesday"), ("export/e3/0.png", b"no picture")]
    assert "2 folders" in server.upload(files[:7], {"case": "export"}).json()["error"]
    assert "one exam alone" in server.upload(files, {"case": "x"}, to="exams").json()["error"]
    answer = server.upload(files, to="exams").json()
    assert [exam["name"] for exam in answer["exams"] if "error" in exam] == ["export/e3"]
    assert answer["left_out"] == ["export/notes.txt"]
    assert server.settled()["p_spot"].astype(float).to_dict() == {
        "e1": expected(folders["e1"]),
        "e2": expected(folders["e2"]),
        "1.2.3.4": expected(scan(4)),
        "1.2.3.5": expected(scan(5)),
    }
    assert server.health()["failed"] == 0


def test_folders_of_one_name_are_one_exam_only_if_one_completes_the_other(serve, exams):
    server = serve()
    for number, count in ((3, 2), (3, 5), (4, 3)):
        files = sorted(exams.parent.glob(f"secret0{number}/*"))[:count]
        server.upload([(f"images/{f.name}", f.read_bytes()) for f in files], to="exams")
    assert server.settled()[["result", "images"]].to_numpy().tolist() == [["2", "5"], ["1", "3"]]


def test_a_folder_that_is_dropped_again_with_a_mended_file_is_the_same_exam(serve, exams, expected):
    server, files = serve(), sorted(exams.parent.glob("secret01/*"))
    whole = [(f"bed-4/{file.name}", file.read_bytes()) for file in files]
    for version in ([(whole[0][0], whole[0][1][:200]), *whole[1:]], whole):
        server.upload(version, to="exams")
    assert server.settled()["p_spot"].astype(float).to_dict() == {"bed-4": expected(files)}


def test_a_file_that_returns_while_it_is_missed_is_used(serve, scan, remove_files, monkeypatch):
    server, files = serve(), scan(1)
    server.send(files[:2])
    server.settled()
    remove_files(server)
    without_files = worker.Worker._outcome_without_files

    def meanwhile(self, exam):
        server.send(files)
        return without_files(self, exam)

    monkeypatch.setattr(worker.Worker, "_outcome_without_files", meanwhile)
    server.send(files[2:])
    assert server.settled()["images"].tolist() == ["3"]


def test_the_latest_change_of_a_clinical_value_counts(serve, scan, aged, expected, until, tmp_path):
    sheet, files = tmp_path / "patients.csv", scan(3)

    def start(text):
        sheet.write_text(f"patient,age\n{text}")
        return serve("--clinical-sheet", sheet, model=aged)

    def assert_result(number, age):
        until(lambda: server.settled()["result"].tolist() == [str(number)])
        assert float(server.settled()["p_spot"].item()) == expected(files, aged, age=age)

    server = start("MRN3,21")
    server.send(files)
    assert_result(1, 21)
    sheet.write_text("patient,age\nMRN3,31")
    assert_result(2, 31)
    page = server.page_of("MRN3")
    assert server.act(page, "correct", **{"variable:age": "2o"}).status_code == 422
    server.act(page, "correct", **{"variable:age": "25"})
    assert_result(3, 25)
    serve(model=aged)  # This stops the server before the sheet changes.
    server = start("MRN3,33")
    assert_result(4, 33)
    server = start("MRN9,50")  # Its row has gone, as from a list of today's patients.
    sheet.write_text("patient,age\nMRN3,3 3")
    until(lambda: server.health()["failed"])
    assert server.settled().empty
    sheet.write_text("patient,age\nMRN3,33")
    assert_result(5, 33)


def test_an_exam_waits_for_a_sheet_that_is_away(serve, scan, aged, until, tmp_path):
    sheet, away = tmp_path / "patients.csv", tmp_path / "away.csv"
    sheet.write_text("patient,age\nMRN0,21")
    server = serve("--clinical-sheet", sheet, model=aged)
    sheet.rename(away)
    server.send(scan(0))
    until(lambda: server.health()["failed"])
    assert "The clinical sheet cannot be read" in server.get("exams").text
    away.rename(sheet)
    until(lambda: server.health()["results"])


def test_corrections_after_the_files_were_removed(serve, scan, aged, pacs, remove_files, until):
    server, files = serve(*pacs.options, model=aged), scan(3)
    page = server.upload(files, {"age": 21}).json()["page"]
    first = server.settled()
    pacs.caught_up(server)
    remove_files(server)
    until(lambda: not server.objects())

    server.act(page, "correct", PatientName="Åberg^Åsa", AccessionNumber="B7")
    (row,) = server.settled().itertuples()
    assert (row.result, row.accession, row.p_spot) == ("2", "B7", first["p_spot"].item())
    assert "Åberg, Åsa" in (server.out / page).read_text()
    pacs.caught_up(server)
    assert pacs.objects[-1].PatientName == "Åberg^Åsa"

    shown = server.act(page, "correct", **{"variable:age": "31"}).text
    assert "Send the whole exam again" in shown and "Probabilit" not in shown
    assert server.settled().empty
    pacs.caught_up(server)
    assert pacs.reports()[-1] == ("MRN3", "result 2 withdrawn")
    server.send(files)
    (row,) = server.settled().itertuples()
    assert (row.result, row.accession, row.age) == ("3", "B7", "31")


def test_a_withdrawn_exam_leaves_every_output_until_it_is_restored(
    serve, scan, exams, pacs, cli, tmp_path
):
    server = serve(*pacs.options)
    pages = [server.upload(scan(number)).json()["page"] for number in range(3)]
    pacs.caught_up(server)
    assert "Withdrawn on" in server.act(pages[2], "withdraw").text
    server = serve(*pacs.options)
    server.send(scan(2))
    assert server.settled().index.tolist() == ["1.2.3.0", "1.2.3.1"]
    assert "An image came for the withdrawn exam" in server.get("exams").text
    assert "no longer holds" in (server.out / pages[2]).read_text()
    (row,) = read_table(server.out / "withdrawn.csv").itertuples()
    assert (row.case, row.patient, row.time[:4]) == ("1.2.3.2", "MRN2", time.strftime("%Y"))
    (tmp_path / "labels.csv").write_text("accession,label\nA0,clear\nA1,spot\nA2,clear")
    cli("report", server.out, "--labels", tmp_path / "labels.csv")
    metrics = json.loads((server.out / "accuracy/metrics.json").read_text())
    assert (metrics["cases"], metrics["excluded"]) == ({"test": 2}, {"withdrawn": 1})
    pacs.caught_up(server)
    server.act(pages[2], "restore")
    assert server.settled().loc["1.2.3.2", "images"] == "8"
    pacs.caught_up(server)
    said = [text for patient, text in pacs.reports() if patient == "MRN2"]
    assert said == ["result 1", "result 1 withdrawn", "result 2, replaces 1"]

    # The name of a withdrawn upload is free again, without its pictures.
    wrong, right = (sorted(exams.parent.glob(f"secret0{number}/*")) for number in (0, 1))
    server.act(server.upload(wrong, {"case": "7"}).json()["page"], "withdraw")
    server.upload(right, {"case": "7"})
    assert server.settled().loc["7", "images"] == "3"


def test_a_new_result_is_unread(serve, scan):
    server, files = serve(), scan(1)
    page = server.upload(files[:2]).json()["page"]
    assert "Read: 1 exam" in server.act(page, "read", result=1).text
    server.upload(files)
    assert "Read: 1 exam" not in server.get("").text
    assert "new result" in server.act(page, "read", result=1).text


def test_a_damaged_record_stops_nothing_and_its_exam_is_made_anew(serve, scan, caplog):
    server = serve()
    server.send(scan(0) + scan(1))
    before = server.settled().sort_index()
    record = next(server.out.glob("exams/*"))
    record.write_text(record.read_text()[:50])
    server = serve()
    after = server.settled().sort_index()
    assert after[["patient", "images"]].equals(before[["patient", "images"]])
    assert np.allclose(after["p_spot"].astype(float), before["p_spot"].astype(float))
    for text in (server.get("exams").text, caplog.text):
        assert f"{record.stem}.damaged: This record is damaged" in text
