"""DCMTK is the scanner, Orthanc the PACS, and dciodvfy the judge of what we write."""

import signal
import subprocess

import pydicom
import pytest
from pydicom.data import get_testdata_file

pytestmark = pytest.mark.slow


@pytest.fixture
def storescu(debian):
    executable = debian("storescu")

    def send(port, files, *options, title="ANOMEXPERT"):
        command = [executable, *options, "-aec", title, "127.0.0.1", str(port), *files]
        subprocess.run(command, check=True)

    return send


@pytest.fixture
def errors_in(debian):
    executable = debian("dciodvfy")

    def lines(file):
        said = subprocess.run([executable, file], capture_output=True, errors="replace").stderr
        assert {"ComprehensiveSR", "SCImage"} & set(said.splitlines())
        return [line for line in said.splitlines() if "Error" in line]

    return lines


def filed(orthanc):
    """The modalities of each patient's series, by the patient and the study."""
    return {
        (*map(s["PatientMainDicomTags"].get, ("PatientID", "PatientName")), uid): sorted(
            series["MainDicomTags"]["Modality"]
            for series in orthanc.get(f"studies/{s['ID']}/series")
        )
        for s in orthanc.get("studies?expand")
        for uid in [s["MainDicomTags"]["StudyInstanceUID"]]
    }


def test_from_the_scanner_to_the_pacs_across_a_kill(
    serve_command, orthanc, storescu, errors_in, debian, scan, predicted, until, tmp_path
):
    names = {2: "Müller^Geheim", 3: "Geheim", 4: "Geheim^Åsa"}
    exams = {number: scan(number, PatientName=name) for number, name in names.items()}
    to_pacs = ["--send-to", orthanc.address]
    with serve_command(*to_pacs, "--quiet-seconds", 3) as (server, process):
        subprocess.run([debian("echoscu"), "127.0.0.1", str(server.dicom_port)], check=True)
        storescu(server.dicom_port, exams[2])
        until(lambda: server.health()["pacs_trouble"] == "it cannot be reached")
        assert "1 result still to send" in server.get("").text
        storescu(server.dicom_port, sorted(exams[3] + exams[4], key=lambda file: file.name))
        process.kill()

    orthanc.start()
    storescu(orthanc.port, [file for files in exams.values() for file in files], title="PACS")
    with serve_command(*to_pacs) as (server, process):
        table = server.settled()
        until(lambda: not server.health()["unsent"])
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0

    assert table["result"].to_dict() == {f"1.2.3.{number}": "1" for number in exams}
    for number, case in zip(exams, predicted(*(f[0].parent for f in exams.values())), strict=True):
        row = table.loc[f"1.2.3.{number}"]
        assert float(row["p_spot"]) == pytest.approx(case["probabilities"]["spot"], abs=1e-4)
        assert (row["predicted"], row["refer"]) == (case["predicted"], case["refer"])
    assert filed(orthanc) == {
        (f"MRN{number}", names[number], f"1.2.3.{number}"): ["DOC", "SR", "US"] for number in exams
    }
    assert [errors_in(file) for file in server.objects()] == [[]] * 6
    assert not [path for path in [server.out, *server.out.rglob("*")] if path.stat().st_mode & 0o77]
    log = (tmp_path / "log").read_text()
    assert "result 1" in log
    assert not any(secret in log for secret in ("Geheim", "MRN", "1.2.3."))


@pytest.mark.parametrize("refer", ["", "uncertain", "unfamiliar"])
def test_a_first_and_a_replacing_result_are_valid(serve, scan, errors_in, debian, referring, refer):
    referring(refer)
    server, files = serve(), scan(3, PatientSex="unknown", PatientBirthDate="00000000")
    for part in (files[:-1], files[-1:]):
        assert server.upload(part).ok
    assert [errors_in(file) for file in server.objects()] == [[]] * 4
    tree = subprocess.check_output([debian("dsrdump"), "+Pt", "+Pl", server.objects("2-report")[0]])
    assert b"TID 1500" in tree
    assert b"It replaces result 1" in tree


def test_real_scanners_files_arrive_in_their_own_transfer_syntaxes(
    serve, storescu, errors_in, predicted, tmp_path
):
    options = {
        "examples_ybr_color.dcm": "--propose-jpeg8",
        "examples_jpeg2k.dcm": "--propose-j2k-lossless",
        "examples_palette.dcm": "--propose-little",
        "ExplVR_BigEnd.dcm": "--propose-big",
    }
    server = serve()
    for name, option in options.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / name).symlink_to(get_testdata_file(name, download=False))
        storescu(server.dicom_port, [tmp_path / name / name], option)
    table, sent = server.settled(), [pydicom.dcmread(tmp_path / name / name) for name in options]
    for header, case in zip(sent, predicted(*(tmp_path / name for name in options)), strict=True):
        found = float(table["p_spot"][header.StudyInstanceUID])
        assert found == pytest.approx(case["probabilities"]["spot"], abs=1e-4)
    stored = map(pydicom.dcmread, server.out.glob("received/*/*"))
    syntaxes = [sorted(d.file_meta.TransferSyntaxUID for d in each) for each in (stored, sent)]
    assert syntaxes[0] == syntaxes[1]
    assert [errors_in(file) for file in server.objects()] == [[]] * 8


@pytest.mark.parametrize(
    ("converter", "option"),
    [
        (["dcmcrle"], "--propose-rle"),
        (["dcmcjpeg"], "--propose-lossless"),
        (["dcmcjpls"], "--propose-jls-lossless"),
        (["dcmconv", "+td"], "--propose-deflated"),
        (["dcmconv", "+ti"], "--propose-implicit"),
    ],
)
def test_the_same_images_in_a_lossless_syntax_give_no_second_result(
    serve, storescu, debian, scan, converter, option
):
    server, files = serve(), scan(0)
    storescu(server.dicom_port, files)
    first = server.settled()
    for file in files:
        subprocess.run([debian(converter[0]), *converter[1:], file, file], check=True)
    storescu(server.dicom_port, files, option)
    assert server.settled().equals(first)
    stored = [pydicom.dcmread(file).file_meta for file in server.out.glob("received/*/*")]
    syntax = pydicom.dcmread(files[0]).file_meta.TransferSyntaxUID
    assert [meta.TransferSyntaxUID for meta in stored] == [syntax] * 2
    assert server.health()["failed"] == 0
