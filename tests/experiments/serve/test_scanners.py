"""What real scanners send, though the standard frowns on it."""

import base64
import io
import re
import socket
import time
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, _config
from pynetdicom.sop_class import StorageCommitmentPushModel
from pynetdicom.transport import AssociationSocket

from anomexpert_experiments.serve import limits, result_objects

pytestmark = pytest.mark.slow
RETIRED, PRIVATE = "1.2.840.10008.5.1.4.1.1.6", "1.3.46.670589.2.5.1.1"


@pytest.mark.parametrize("kind", [RETIRED, PRIVATE])
def test_a_retired_or_private_class_gets_its_result_objects(serve, scan, copied, expected, kind):
    server, files = serve(), scan(0, SOPClassUID=kind)
    (no_image,) = copied(files[:1], SOPClassUID="1.2.392.200036.9116.7.8.1.1.1", Rows=None)
    assert server.send([no_image, *files]) == [0] * 3
    assert float(server.settled()["p_spot"].item()) == expected(files)
    (study,) = pydicom.dcmread(
        server.objects("report")[0]
    ).CurrentRequestedProcedureEvidenceSequence
    listed = study.ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert [item.ReferencedSOPClassUID for item in listed] == [kind] * 2


def test_a_failure_to_build_an_object_costs_no_result(serve, scan, monkeypatch):
    monkeypatch.setattr(result_objects, "structured_report", None)
    server = serve()
    assert server.upload(scan(0)).json()["result"] == 1
    assert "a DICOM object could not be built" in server.get("exams").text


@pytest.mark.parametrize(
    ("declared", "name", "shown"),
    [
        (None, "测试^病例".encode("gbk"), "Patient"),
        (None, "Müller^Jörg".encode("latin-1"), "Müller, Jörg"),
        ("ISO_IR 144", "Иванова^Анна".encode("iso8859-5"), "Иванова, Анна"),
        (["", "ISO 2022 IR 87"], "Yamada^Hana=山田^花".encode("iso2022_jp"), "山田, 花"),
    ],
)
def test_results_keep_the_scanners_bytes_and_time_zone(serve, scan, pacs, declared, name, shown):
    server, files = serve(*pacs.options), scan(0, PatientName="", TimezoneOffsetFromUTC="+0900")
    for file in files:
        dataset = pydicom.dcmread(file)
        del dataset.SpecificCharacterSet
        dataset.update({"SpecificCharacterSet": declared} if declared else {})
        dataset.save_as(file)
        dataset = pydicom.dcmread(file)
        dataset.PatientName, dataset.PatientID = name, name.split(b"^")[0]
        dataset.save_as(file)
    server.send(files)
    server.settled()
    pacs.caught_up(server)
    assert shown in server.get("exams").text
    assert len(pacs.objects) == 2
    for result in pacs.objects:
        assert result.get_item("PatientName").value.rstrip() == name
        assert result.get_item("PatientID").value.rstrip() == name.split(b"^")[0]
        assert result.get("SpecificCharacterSet") == declared
        made = result.InstanceCreationDate + result.InstanceCreationTime
        made = datetime.strptime(made + result.TimezoneOffsetFromUTC, "%Y%m%d%H%M%S%z")
        assert abs(datetime.now(UTC) - made) < timedelta(minutes=5)


def test_pixels_that_are_not_square_are_shown_in_their_true_shape(serve, scan):
    server = serve()
    page = server.get(server.upload(scan(0, PixelAspectRatio=[2, 1])).json()["page"]).text
    picture = base64.b64decode(re.search('data:image/jpeg;base64,([^"]+)', page)[1])
    width, height = Image.open(io.BytesIO(picture)).size
    assert height / width == pytest.approx(2 * 40 / 48, abs=0.05)


def test_titles_may_be_padded_with_nul(serve, scan, monkeypatch):
    send = AssociationSocket.send

    def padded(self, message):
        if message[0] == 1:  # The request for an association.
            message = message[:10] + message[10:42].replace(b" ", b"\0") + message[42:]
        send(self, message)

    monkeypatch.setattr(AssociationSocket, "send", padded)
    assert serve("--allow", "US1@127.0.0.1").send(scan(0), "US1") == [0, 0]


def test_an_association_outlasts_a_pause(serve, scan, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(limits, "PAUSE_SECONDS", 0)
    server, scanner = serve("--quiet-seconds", 3600), AE()
    scanner.add_requested_context(uid.UltrasoundImageStorage, uid.ExplicitVRLittleEndian)
    association = scanner.associate("127.0.0.1", server.dicom_port)
    time.sleep(1)
    assert association.send_c_store(scan(0)[0]).Status == 0
    association.release()


def test_a_duplicate_counts_as_taken(serve, scan, pacs):
    pacs.status = 0x0111
    server = serve(*pacs.options)
    server.upload(scan(0))
    pacs.caught_up(server)
    assert len(pacs.objects) == 2


def test_whatever_is_not_taken_is_logged_and_shown(serve, scan, until, caplog):
    server, files, scanner = serve(), scan(1), AE("US1")
    loop = pydicom.dcmread(files[0])
    loop.PixelData, loop.file_meta.TransferSyntaxUID = encapsulate([bytes(99)]), uid.HTJ2K
    loop.save_as(files[0])
    assert server.send(files[:1]) + server.send(files[1:]) == [0] * 3
    scanner.add_requested_context(StorageCommitmentPushModel)
    scanner.associate("127.0.0.1", server.dicom_port)
    assert server.settled()["files_left_out"].tolist() == ["1"]
    for text in (server.get("exams").text, caplog.text):
        assert "Cannot decode Ultrasound Image Storage as High-Throughput JPEG 2000" in text
        assert "US1@127.0.0.1: Refused the service Storage Commitment" in text
    with socket.create_connection(("127.0.0.1", server.dicom_port), 10) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        until(lambda: "no valid DICOM" in server.get("exams").text)


def test_a_large_file_is_not_held_in_memory(serve, write_dicom, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_BYTES_ENCODED_AHEAD", 0)
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)
    frames = np.random.default_rng(0).integers(255, size=(600, 200, 200), dtype=np.uint8)
    file = write_dicom(tmp_path / "loop.dcm", frames, StudyInstanceUID="1.2.3")
    server, scanner = serve("--quiet-seconds", 3600), AE()
    scanner.add_requested_context(uid.UltrasoundImageStorage, uid.ExplicitVRLittleEndian)
    association = scanner.associate("127.0.0.1", server.dicom_port)
    send = association.dul.send_pdu

    def in_step(piece):  # This process is the sender too, whose queue must stay short.
        while association.dul.to_provider_queue.qsize() > 4:
            time.sleep(0.001)
        send(piece)

    monkeypatch.setattr(association.dul, "send_pdu", in_step)
    tracemalloc.start()
    try:
        assert association.send_c_store(file).Status == 0
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    association.release()
    assert peak < frames.nbytes / 4
    (stored,) = server.out.glob("received/*/*")
    assert np.array_equal(pydicom.dcmread(stored).pixel_array, frames)
