"""`anomexpert report` on a served folder."""

import json

import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.slow


@pytest.fixture
def study(serve, scan, copied):
    """Eight exams from a scanner, of which 6 and 7 are one patient's, and a damaged one."""
    server = serve()
    server.send([file for n in range(8) for file in scan(n, PatientID=f"MRN{min(n, 6)}")])
    server.send(copied(scan(8), PixelData=bytes(64)))
    server.settled()
    return server


def test_the_report_scores_the_results_as_they_were_given(
    cli, study, run, exams, tmp_path, read_conclusion
):
    training = pd.read_csv(exams)["case"].unique()[8:12]
    for case in training:  # The model has seen most of these very files.
        study.upload(sorted((exams.parent / case).iterdir()), {"case": case})
    rows = [f";A{n};;{n % 2};north" for n in range(4)]
    rows += [";;MRN4;0;south", "1.2.3.6;;;0;south", ";A7;MRN6;1;south", ";A99;;1;south"]
    rows += [f"{case};;;{n % 2};west" for n, case in enumerate(training)]
    sheet = tmp_path / "labels.csv"
    sheet.write_text("\n".join(["Case;Accession;Patient ID;Outcome;site", *rows]))
    naming = ["--data.sheet.columns.label=Outcome"]
    naming += ["--data.sheet.rename_labels={'0': clear, '1': spot}"]
    cli("report", study.out, "--labels", sheet, "--positive", "spot", *naming)

    given = study.settled().drop("1.2.3.5")
    truth = [int(case[-1]) % 2 for case in given.index]
    metrics = json.loads((study.out / "accuracy/metrics.json").read_text())
    assert metrics["test"]["auc"] == pytest.approx(roc_auc_score(truth, given["p_spot"].map(float)))
    assert metrics["excluded"] == {"no label": 1, "no result": 1}
    page = (study.out / "accuracy/report.html").read_text()
    found = sum(given["predicted"].eq("spot") & pd.Series(truth, given.index).eq(1))
    assert f"found {found} of 5 cases labelled &#39;spot&#39;" in page
    assert "on 11 cases of 10 patients" in read_conclusion(study.out / "accuracy")[0]
    assert "name no exam: 1, such as row 9" in page
    assert "Leak" in page
    # The scanner's files hold the pictures of the shared exams too.
    seen = set(pd.read_csv(run / "splits.csv").query("split != 'test'")["case"])
    assert metrics["cases_seen_in_training"] == len(
        seen & {f"secret{n:02d}" for n in range(12) if n != 5}
    )


def test_an_exam_that_waits_for_a_new_result_is_not_scored(cli, serve, scan, tmp_path):
    server, late = serve("--quiet-seconds", 3600), scan(2)
    for files in (scan(0), scan(1), late[:2]):
        server.upload(files)
    server.send(late[2:])
    (tmp_path / "labels.csv").write_text("accession,label\nA0,clear\nA1,spot\nA2,clear")
    cli("report", server.out, "--labels", tmp_path / "labels.csv")
    metrics = json.loads((server.out / "accuracy/metrics.json").read_text())
    assert (metrics["cases"], metrics["excluded"]) == ({"test": 2}, {"no result": 1})


def test_a_training_image_that_was_saved_again_is_a_leak(cli, serve, run, exams, tmp_path):
    server, splits = serve(), pd.read_csv(run / "splits.csv").query("split == 'train'")
    cases = splits.drop_duplicates("label")[["case", "label"]]
    for case in cases["case"]:
        Image.open(exams.parent / case / "0.png").save(tmp_path / "again.jpg", quality=95)
        server.upload([tmp_path / "again.jpg"], {"case": case})
    cases.to_csv(tmp_path / "labels.csv", index=False)
    cli("report", server.out, "--labels", tmp_path / "labels.csv")
    metrics = json.loads((server.out / "accuracy/metrics.json").read_text())
    assert metrics["cases_seen_in_training"] == 2
    assert "Leak" in (server.out / "accuracy/report.html").read_text()


def test_a_sheet_that_could_give_a_wrong_label_is_refused(study, scan, refusal, run, tmp_path):
    study.send(scan(3, PatientID="corrected"))
    study.settled()
    sheet = tmp_path / "labels.csv"
    for text, cause in [
        ("patient,label\nMRN6,spot\nMRN6,clear", "more than one label"),
        ("accession,patient,label\nA1,MRN2,spot", "row 2: its accession belongs to another"),
        ("case,label\n1.2.3.3,spot", "under two PatientIDs"),
        ("accession,label\nA1,cyst", "Unknown class 'cyst'"),
        ("accession,label\nA01,spot", "leading zeros"),
        ("accession,label\nB1,spot", "No exam"),
        ("name,label\nA1,spot", "case, accession or patient"),
    ]:
        sheet.write_text(text)
        assert cause in refusal("report", study.out, "--labels", sheet)
    assert "--labels" in refusal("report", study.out)
    assert "--labels" in refusal("report", run, "--labels", sheet)
