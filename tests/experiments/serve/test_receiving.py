import os
import shutil
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from anomexpert import Predictor
from anomexpert.encoders import Encoder
from anomexpert_experiments.serve import limits, queue, worker

pytestmark = pytest.mark.slow
OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000


def test_exams_that_arrive_mixed_and_twice_are_told_apart(serve, scan, predicted):
    exams = [scan(number) for number in range(6)]
    server = serve("--quiet-seconds", 2)
    mixed = np.random.default_rng(0).permutation([file for files in exams for file in files] * 2)
    with ThreadPoolExecutor(4) as senders:
        statuses = list(senders.map(server.send, np.array_split(mixed, 4)))
    assert set(np.concatenate(statuses)) == {0}
    table = server.settled().sort_index()
    assert table["patient"].tolist() == [f"MRN{number}" for number in range(6)]
    assert table["images"].tolist() == [str(len(files)) for files in exams]
    expected = [case["probabilities"]["spot"] for case in predicted(*(f[0].parent for f in exams))]
    assert table["p_spot"].astype(float).tolist() == pytest.approx(expected, abs=1e-4)


def test_two_patients_under_one_study_uid_are_two_exams(serve, scan):
    server = serve()
    server.send(scan(0) + scan(1, StudyInstanceUID="1.2.3.0"))
    assert server.settled().set_index("patient")["images"].to_dict() == {"MRN0": "2", "MRN1": "3"}


@pytest.mark.parametrize(("room", "ahead"), [(10**9, 5), (0, 0)])
def test_each_image_is_encoded_once_and_on_arrival_if_there_is_room(
    serve, scan, until, monkeypatch, room, ahead
):
    counts, encode = [], Encoder.backbone_output
    monkeypatch.setattr(limits, "MAX_BYTES_ENCODED_AHEAD", room)
    monkeypatch.setattr(
        Encoder, "backbone_output", lambda self, x: counts.append(len(x)) or encode(self, x)
    )
    server, files = serve("--quiet-seconds", 3600), scan(3)
    counts.clear()
    server.send(files)
    until(lambda: sum(counts) >= ahead)
    time.sleep(0.3)
    assert (sum(counts), server.health()["results"]) == (ahead, 0)
    assert "5 files, decided in" in server.get("exams").text
    assert server.upload(server.out.glob("received/*/*")).ok  # An upload ends the quiet time.
    assert sum(counts) == 5


def test_a_late_image_replaces_the_result_and_says_so(serve, scan, predicted):
    server, files = serve(), scan(3)
    server.send(files[:2])
    first = server.settled()
    server.send(files[:2])
    assert server.settled().equals(first)
    server.send(files[2:])
    (row,) = server.settled().itertuples()
    (case,) = predicted(files[0].parent)
    assert (row.result, row.images) == ("2", "5")
    assert float(row.p_spot) == pytest.approx(case["probabilities"]["spot"], abs=1e-4)
    old, new = map(pydicom.dcmread, server.objects("report"))
    (series,) = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert "replaces 1" in pydicom.dcmread(server.objects("images")[1]).SeriesDescription
    (page,) = server.out.glob("cases/*")
    assert "It replaces result 1" in page.read_text()


def test_an_image_that_arrives_while_its_exam_is_decided_is_in_the_first_result(
    serve, scan, monkeypatch
):
    server, files, predict = serve(), scan(3), Predictor.predict
    late = [files[-1]]

    def interrupted(self, cases, **options):
        if late:
            server.send([late.pop()])
        return predict(self, cases, **options)

    monkeypatch.setattr(Predictor, "predict", interrupted)
    server.send(files[:-1])
    assert server.settled()[["result", "images"]].to_numpy().tolist() == [["1", "5"]]


def test_other_objects_and_our_own_results_are_never_diagnosed(serve, scan, predicted):
    server, files = serve(), scan(3)
    server.send(files)
    first = server.settled()
    others = [
        *scan(3, Modality="MR", SOPClassUID=uid.MRImageStorage),
        *scan(4, Modality="OT", SOPClassUID=uid.SecondaryCaptureImageStorage),
        *server.objects(),
    ]
    assert set(server.send(others)) == {0}
    assert server.settled().equals(first)
    assert server.health()["files_ignored"] == len(others)
    assert server.upload(server.objects()).status_code == 422
    assert (
        server.upload([*files, *files, *server.objects(), ("README", b"?")]).json()["result"] == 1
    )
    for file in server.objects():  # As in a later export from the PACS.
        shutil.copy(file, files[0].parent)
    (case,) = predicted(files[0].parent)
    assert case["probabilities"]["spot"] == pytest.approx(float(first["p_spot"].item()), abs=1e-6)


def test_a_bad_file_or_exam_stops_no_other(serve, scan, predicted, words_in, monkeypatch, caplog):
    def damaged(file):
        dataset = pydicom.dcmread(file)
        dataset.PixelData = dataset.PixelData[:100]
        dataset.save_as(file)
        return file

    def failing(self, cases, **options):
        if len(cases[0].images) == 6:
            raise RuntimeError("Geheim")
        return predict(self, cases, **options)

    predict, server, files = Predictor.predict, serve(), scan(3)
    monkeypatch.setattr(Predictor, "predict", failing)
    assert server.send(scan(1, StudyInstanceUID="")[:1]) == [CANNOT_UNDERSTAND]
    server.send([*scan(4), *map(damaged, scan(0)), damaged(files[0]), *files[1:]])
    (row,) = server.settled().itertuples()
    files[0].unlink()
    (case,) = predicted(files[0].parent)
    assert (row.Index, row.files_left_out) == ("1.2.3.3", "1")
    assert float(row.p_spot) == pytest.approx(case["probabilities"]["spot"], abs=1e-4)
    assert "did not see 1 file" in words_in(pydicom.dcmread(server.objects("report")[0]))
    listed = server.get("exams").text
    assert "Not diagnosed: 2 exams" in listed
    assert "no ultrasound image that can be read (series 1, image 1" in listed
    assert "RuntimeError" in caplog.text and "RuntimeError: Geheim" not in caplog.text


def test_an_exam_that_keeps_killing_the_server_is_given_up(serve, scan, until, monkeypatch):
    monkeypatch.setattr(worker, "MOST_CRASHES", 1)
    monkeypatch.setattr(limits, "MAX_BYTES_ENCODED_AHEAD", 0)
    server = serve("--quiet-seconds", 3600)
    server.send(files := scan(0))
    (record,) = server.out.glob("exams/*")
    server.send(scan(1))
    time.sleep(0.3)
    (server.out / "incoming" / "at-work").write_text(record.stem)
    server = serve()
    assert server.settled().index.tolist() == ["1.2.3.1"]
    assert "The server died" in server.get("exams").text
    server.send(files)
    assert len(server.settled()) == 2


def test_a_full_disk_is_refused_and_the_exam_can_be_sent_again(
    serve, scan, write_dicom, full_disk, monkeypatch, tmp_path
):
    server, files = serve(), scan(0)
    large = write_dicom(tmp_path / "large.dcm", np.zeros((600, 600), np.uint8))
    with full_disk():
        assert server.send([large]) == [OUT_OF_RESOURCES]
        assert server.upload([large]).status_code == 507
    with monkeypatch.context() as patch:
        patch.setattr(
            shutil, "disk_usage", lambda _: SimpleNamespace(free=limits.RESERVED_BYTES - 1)
        )
        assert server.send(files) == [OUT_OF_RESOURCES] * 2
        assert server.get("health").status_code == 503
    assert not list(server.out.glob("incoming/*")) + list(server.out.glob("received/*"))
    assert server.send(files) == [0, 0]
    assert len(server.settled()) == 1


def test_a_result_that_cannot_be_written_waits_for_room(serve, scan, full_disk, monkeypatch):
    monkeypatch.setattr(worker, "RETRY_SECONDS", 0.2)
    server, files = serve(), scan(0)
    with full_disk():  # The secondary capture is larger than this allows.
        assert server.upload(files).status_code == 503
        assert "cannot store" in server.get("exams").text
    assert server.settled()["result"].tolist() == ["1"]
    assert server.health()["ready"]


def test_old_images_are_removed_and_a_later_one_does_not_become_the_exam(
    serve, scan, until, monkeypatch, referring
):
    referring("uncertain")
    monkeypatch.setattr(worker, "CHORE_SECONDS", 0.05)
    server, files = serve("--keep-days", 2), scan(3)
    server.send(files[:-1] + scan(0))
    first = server.settled()
    homes = sorted(server.out.glob("received/*"), key=lambda home: len(list(home.iterdir())))
    for home, days in zip(homes, (1.9, 2.1), strict=True):
        os.utime(home, (time.time() - days * queue.SECONDS_A_DAY,) * 2)
    until(lambda: not homes[1].exists())
    assert homes[0].exists()
    server.send(files[-1:])
    assert server.settled().equals(first)
    listed = server.get("exams").text
    assert "Send the whole exam again" in listed and "To refer: 2 exams" in listed
    server.send(files)
    assert server.settled().loc["1.2.3.3", ["result", "images"]].tolist() == ["2", "5"]


def test_only_a_listed_title_from_its_address_may_send(serve, scan):
    server = serve("--allow", "US1@127.0.0.1", "--allow", "US2@127.0.0.2")
    statuses = {title: server.send(scan(0), title) for title in ("US1", "US2", "US3")}
    assert statuses == {"US1": [0, 0], "US2": None, "US3": None}


def test_the_limits_hold(serve, scan, write_dicom, monkeypatch, tmp_path):
    for name, limit in {"FILE_BYTES": 9000, "EXAM_FILES": 5, "WAITING_EXAMS": 1}.items():
        monkeypatch.setattr(limits, f"MAX_{name}", limit)
    server = serve("--quiet-seconds", 3600)
    assert server.send(scan(4) + scan(0)[:1]) == [0] * 5 + [CANNOT_UNDERSTAND, OUT_OF_RESOURCES]
    large = write_dicom(tmp_path / "large.dcm", np.zeros((100, 100), np.uint8))
    assert server.send([large]) == [None]
    with socket.create_connection(("127.0.0.1", server.dicom_port), 10) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 2**31))  # The start of a request of 2 GB.
        assert connection.recv(10) == b""


def test_patients_with_an_anonymisers_id_are_told_apart_by_the_rest(serve, scan):
    nobody = {"StudyInstanceUID": "1.2.3", "PatientID": "Anonymous"}
    server, first, second = serve(), scan(0, **nobody), scan(1, **nobody)
    assert "2 patients" in server.upload(first + second).json()["error"]
    server.send(first + second)
    assert server.settled().set_index("accession")["images"].to_dict() == {"A0": "2", "A1": "3"}


def test_a_corrected_exam_replaces_its_images_and_its_accession(serve, scan):
    server, files = serve(), scan(1, PatientName="Geheim\\B")
    server.send(files)
    server.settled()
    for file in files:
        dataset = pydicom.dcmread(file)
        dataset.SeriesNumber, dataset.AccessionNumber = 7, "RIGHT"
        dataset.save_as(file)
    server.send(files)
    (row,) = server.settled().itertuples()
    assert (row.result, row.images, row.accession) == ("2", "3", "RIGHT")


def test_a_refused_or_damaged_image_counts_as_left_out(serve, scan, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXAM_FILES", 4)
    server, files = serve("--quiet-seconds", 2), scan(3)
    damaged = pydicom.dcmread(files[0])
    del damaged.Rows
    damaged.save_as(files[0])
    assert server.send(files) == [0] * 4 + [CANNOT_UNDERSTAND]
    (row,) = server.settled().itertuples()
    assert (row.images, row.files_left_out) == ("3", "2")


def test_an_exam_keeps_its_files_until_it_has_a_result(serve, scan, until, monkeypatch):
    monkeypatch.setattr(worker, "CHORE_SECONDS", 0.05)
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "predict", None)
        server = serve("--keep-days", 0)
        assert server.upload(scan(0)).status_code == 422
        (home,) = server.out.glob("received/*")
        os.utime(home, (time.time() - 365 * queue.SECONDS_A_DAY,) * 2)
        time.sleep(0.5)
    server = serve("--keep-days", 0)
    until(lambda: not home.exists())
    assert server.settled()["images"].tolist() == ["2"]
