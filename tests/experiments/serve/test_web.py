import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom.uid import SecondaryCaptureImageStorage

from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.serve import limits, worker
from anomexpert_experiments.serve.drift import drift_of
from anomexpert_experiments.serve.worklist import is_abnormal

TOKEN = "0123456789abcdef0123456789"
slow = pytest.mark.slow


@pytest.fixture
def pictures(exams):
    return sorted(exams.parent.glob("secret03/*"))


def assert_agrees(answer, case):
    assert set(case) <= set(answer)
    assert (answer["predicted"], answer["refer"]) == (case["predicted"], case["refer"])
    for name in ("probabilities", "calibrated"):
        assert answer[name] == pytest.approx(case[name], abs=1e-4)


@slow
def test_an_upload_is_answered_as_predict_answers(serve, pictures, predicted, tmp_path):
    folder = tmp_path / "exam"
    folder.mkdir()
    for name, picture in zip(["a.png", "copy.png", "b"], [*pictures[:1], *pictures], strict=False):
        (folder / name).write_bytes(picture.read_bytes())
    mask = np.random.default_rng(0).integers(2, size=(90, 90), dtype=np.uint8) * 255
    Image.fromarray(mask).save(folder / "a_mask.png")
    (folder / "notes.txt").write_text("no picture")
    (folder / "._a.png").write_bytes(pictures[3].read_bytes())
    server = serve()
    answer = server.upload(folder.iterdir(), {"case": "exam 7"}).json()
    assert_agrees(answer, *predicted(folder))
    assert sorted(file["file"] for file in answer["skipped"]) == ["a_mask.png", "notes.txt"]
    page = server.get(answer["page"]).text
    assert "copy.png" in page and str(server.out) not in page
    assert server.upload(folder.iterdir(), {"case": "exam 7"}).json() == answer
    (row,) = server.settled().itertuples()
    assert (row.Index, row.model, row.images) == ("exam 7", answer["model"], "3")
    assert abs(pd.Timestamp(row.time) - pd.Timestamp.now("UTC")) < pd.Timedelta("2min")


@slow
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (("Normal", "cyst; " + "a very long name\\ " * 5), ["--data.target.kind", "multilabel"]),
        (("1", "2"), ["--data.target", "{kind: ordinal, order: [1, 2]}"]),
        (("Normal", "spot"), ["--operating_point", "youden", "--model", "TransMIL"]),
        (("clear", "spot"), ["--folds", 2]),
    ],
)
def test_every_kind_of_label_and_an_ensemble(
    cli, tiny, make_exams, serve, scan, predicted, referring, tmp_path, labels, options
):
    source, run = make_exams(tmp_path / "exams", labels), tmp_path / "run"
    cli("fit", "-c", tiny, "--data.source", source, "--out", run, *options)
    referring("")
    server, files = serve(model=run), scan(3)
    assert_agrees(server.upload(files).json(), *predicted(files[0].parent, model=run))
    assert len(server.objects()) == 2


@slow
def test_a_model_of_normal_cases_alone(cli, exams, serve, scan, predicted, referring, tmp_path):
    run, encoder = tmp_path / "run", "{name: test_vit, weights: random, image_size: 160}"
    options = ["--data.target", "{kind: novelty, normal: clear}", "--model.encoder", encoder]
    cli("fit", "--data.source", exams, *options, "--wandb.mode=disabled", "--out", run)
    referring("")
    server, files = serve(model=run), scan(3)
    answer, (case,) = server.upload(files).json(), predicted(files[0].parent, model=run)
    assert (answer["predicted"], answer["refer"]) == (case["predicted"], case["refer"])
    assert answer["novelty"] == pytest.approx(case["novelty"], abs=1e-4)
    assert b"Probability of" not in server.objects("report")[0].read_bytes()


@slow
def test_a_model_of_feature_bags(cli, bags, serve, predicted, tmp_path):
    run, bag = tmp_path / "run", bags.sheet.with_name("1.npy")
    cli("fit", "-c", "features", *bags.options, "--trainer.max_epochs", 1, "--out", run)
    assert_agrees(serve(model=run).upload([bag]).json(), *predicted(bag, model=run))


@slow
def test_clinical_variables_come_from_the_form_or_a_sheet(
    aged, serve, scan, expected, until, tmp_path, monkeypatch
):
    monkeypatch.setattr(worker, "CHORE_SECONDS", 0.05)
    sheet = tmp_path / "patients.csv"
    sheet.write_text("patient,age\nMRN9,30\n")
    server, files = serve(model=aged), scan(3)
    assert "'age' are missing" in server.upload(files).json()["error"]
    assert "is a number" in server.upload(files, {"age": "3x"}).json()["error"]
    for age in (21, 31):
        assert server.upload(files, {"age": age}).json()["probabilities"]["spot"] == expected(
            files, aged, age=age
        )
    server, files = serve("--clinical-sheet", sheet, model=aged), scan(4)
    assert server.send(files) == [0] * len(files)
    until(lambda: "has no row" in server.get("exams").text)
    sheet.write_text("patient,age\nMRN4,30\n")
    until(lambda: server.health()["results"] == 2)
    assert float(server.settled()["p_spot"]["1.2.3.4"]) == expected(files, aged, age=30)
    # The page sends every field, also an empty one.
    assert server.upload(files, {"age": ""}).json()["probabilities"]["spot"] == expected(
        files, aged, age=30
    )


@slow
def test_a_bad_upload_is_refused_with_its_cause(serve, scan, pictures, monkeypatch):
    server = serve()
    for files, cause in [
        ([], "no files"),
        (scan(0) + scan(1), "2 patients"),
        (scan(0) + scan(1, PatientID="MRN0"), "2 DICOM studies"),
        (scan(0) + scan(0, PatientID="Anonymous"), "2 patients"),
        (scan(0, StudyInstanceUID="") + scan(1, StudyInstanceUID=""), "2 patients"),
        (scan(0) + pictures, "one kind of file"),
        (scan(0, Modality="OT", SOPClassUID=SecondaryCaptureImageStorage), "ultrasound"),
        ([("cut.png", pictures[0].read_bytes()[:200])], "cut.png"),
        ([("exam.zip", b"PK\x03\x04")], "exam.zip"),
    ]:
        answer = server.upload(files)
        assert answer.status_code == 422
        assert cause in answer.json()["error"]
    monkeypatch.setattr(limits, "MAX_EXAM_FILES", 2)
    assert "Too many files" in server.upload(pictures).json()["error"]
    monkeypatch.setattr(limits, "MAX_EXAM_BYTES", 1000)
    assert server.upload(pictures[:1]).status_code == 413
    assert not list(server.out.glob("exams/*")) + list(server.out.glob("incoming/*"))
    monkeypatch.setattr(limits, "MAX_UPLOADS_A_MINUTE", 2)
    server = serve()
    assert [server.upload([]).status_code for _ in range(3)] == [422, 422, 429]


@slow
def test_names_become_neither_paths_nor_markup(serve, scan, pictures, tmp_path):
    server, markup = serve(), "<b>Geheim</b>"
    names = [f"../../{markup}.png", f"{tmp_path}/Geheim.png"]
    named = [(name, file.read_bytes()) for name, file in zip(names, pictures, strict=False)]
    pages = [server.upload(named, {"case": f"={markup}"}).json()["page"]]
    tags = dict.fromkeys(("PatientID", "AccessionNumber"), markup)
    server.send(scan(0, StudyInstanceUID="../Geheim", **tags))
    assert len(server.settled()) == 2
    for text in (server.get(page).text for page in ["", *pages]):
        assert "&lt;b&gt;Geheim" in text and markup not in text
    assert not list(tmp_path.rglob("*Geheim*"))
    assert f"'={markup}" in server.get("predictions.csv").text
    assert server.get("cases/..%2Fserve.html").status_code == 404


@slow
def test_another_site_can_neither_read_nor_post(serve, pictures):
    server = serve()
    for headers in (
        {"Origin": "http://other.invalid"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert server.upload(pictures, headers=headers).status_code == 403
        assert server.get("exams", headers=headers).status_code == 403
    # A site that points its own name at this machine has no cookie there.
    for path in ("exams", "health"):
        assert server.get(path, headers={"Host": "other.invalid"}, auth=None).status_code == 401
    assert server.health()["results"] == 0
    link = server.get("", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.ok and "frame-ancestors 'none'" in link.headers["Content-Security-Policy"]
    assert server.upload(pictures, headers={"Origin": server.url}).ok


@slow
def test_the_page_is_private_by_default(serve, pictures):
    server = serve()
    assert (server.out / "token").stat().st_mode & 0o777 == 0o600
    assert server.get("health", auth=None).ok
    assert server.upload(pictures, auth=None).status_code == 401
    for path in ("", "?token=wrong", "exams", "predictions.csv"):
        assert server.get(path, auth=None).status_code == 401
    assert serve().token == server.token == (server.out / "token").read_text().strip()


@pytest.mark.parametrize(
    ("classes", "target", "positive", "abnormal"),
    [
        (["benign", "malignant"], {}, None, ["malignant"]),
        (["cyst", "Normal", "solid"], {}, "solid", ["cyst", "solid"]),
        (["0", "1"], {}, "0", ["0"]),
        (["ill", "not ill"], {}, None, ["ill"]),
        (["F0", "F1", "F2"], {"kind": "ordinal", "order": ["F0", "F1", "F2"]}, None, ["F1", "F2"]),
        (["femur", "heart"], {}, None, []),
    ],
)
def test_which_answers_stand_out(classes, target, positive, abnormal):
    task = task_for(TargetFormat(**target), classes)
    assert [c for c in classes if is_abnormal(task, OperatingPoint(positive), c)] == abnormal


@slow
def test_a_token_guards_every_address_over_tls(serve, pictures, program, tmp_path):
    token, cert, key = (tmp_path / name for name in ("token", "cert.pem", "key.pem"))
    token.write_text(f"{TOKEN}\n")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True)
    server = serve("--token-file", token, "--tls-cert", cert, "--tls-key", key)
    assert server.url.startswith("https://127.0.0.1")
    assert server.upload(pictures, verify=cert, auth=None).status_code == 401
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    answer = server.upload(pictures, verify=cert, headers=bearer, auth=None)
    for path in ("", "exams", "predictions.csv", answer.json()["page"]):
        logins = (None, ("me", TOKEN[:-1]), ("me", TOKEN))
        assert [server.get(path, verify=cert, auth=a).status_code for a in logins] == [
            401,
            401,
            200,
        ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--http-host 0.0.0.0", "--token-file"),
        ("--dicom-host 0.0.0.0", "--allow"),
        ("--allow US1", "TITLE@ADDRESS"),
        ("--send-to 127.0.0.1:104", "TITLE@HOST:PORT"),
        ("--quiet-seconds nan", "--quiet-seconds"),
        ("--token-file short", "at least 20"),
        ("--tls-cert short", "PEM"),
    ],
)
def test_unsafe_settings_are_refused_before_the_model_is_read(
    refusal, tmp_path, monkeypatch, options, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short").write_text("secret")
    assert cause in refusal("serve", "no-model", *options.split())


@slow
def test_a_folder_keeps_to_one_model_and_a_port_to_one_server(serve, run, exported, refusal):
    server = serve()
    options = ["--out", server.out, "--dicom-port", 0, "--http-port"]
    assert "must not mix two models" in refusal("serve", run, *options, 0)
    assert "--http-port" in refusal("serve", exported, *options, server.url.split(":")[-1])


def test_drift_is_told_from_chance():
    usual = [False] * 49 + [True]
    assert not drift_of(usual * 4).warning
    assert not drift_of([True]).warning
    risen = drift_of(usual * 4 + [True] * 7)
    assert risen.counts == "Unfamiliar exams: 8 of the latest 30, and 3 of the 177 before them."
    assert "has risen" in risen.warning
    assert "may not suit" in drift_of([True, False] * 50).warning
