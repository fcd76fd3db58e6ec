import os
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from anomexpert import CaseBagDataModule, SheetFormat
from anomexpert.audit import findings
from anomexpert.audit.shortcuts import ShortcutTest, column_features
from anomexpert.data.cases import Case
from anomexpert.data.phantom import write_phantom
from anomexpert_experiments.cli import main


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom"), 30)


@pytest.fixture
def audit(tmp_path, capsys):
    def status_and_text(source):
        return main(["audit", str(source), "--out", str(tmp_path / "out")]), capsys.readouterr().out

    return status_and_text


def with_copy(phantom, tmp_path, splits):
    """The phantom, with a smaller and recompressed copy of its first image in its last case."""
    folder = shutil.copytree(phantom.parent, tmp_path / "data")
    table = pd.read_csv(phantom).assign(label=lambda t: np.where(t["case"].str[-1] < "5", "a", "b"))
    original = PIL.Image.open(folder / table["image"].iloc[0])
    original.resize((150, 150)).convert("RGB").save(folder / table["image"].iloc[-1], quality=60)
    if splits:
        table["split"] = np.where(table["case"] < "case-0020", "train", "test")
    table.to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


@pytest.mark.slow
def test_different_images_of_one_plane_are_no_copies(audit, phantom):
    status, text = audit(phantom)
    assert status == 0 and "Images under" not in text and "exams are synthetic" in text


def test_the_cohort_table_lists_a_kept_test_split(cli, exams, tmp_path):
    plan = ["--data.split.folds=3", "--data.split.keep_test=true"]
    cli("audit", exams, *plan, "--out", tmp_path)
    assert ">kept: " in (tmp_path / "audit.html").read_text()


def test_a_recompressed_copy_in_two_splits_is_a_leak(audit, phantom, tmp_path):
    status, text = audit(with_copy(phantom, tmp_path, splits=True))
    assert status == 1 and text.count("ERROR") == 1
    assert "00.jpg (case 'case-0000', train) and " in text and "(case 'case-0029', test)" in text


def test_without_splits_a_copy_under_two_patients_is_a_warning(audit, phantom, tmp_path):
    status, text = audit(with_copy(phantom, tmp_path, splits=False))
    assert status == 0 and text.count("warning: Images under two patients: 1,") == 1


@pytest.mark.slow
def test_all_problems_are_listed_at_once(audit, make_exams, tmp_path, read_page):
    sheet = make_exams(tmp_path / "data", labels=("<script>", "spot"))
    table = pd.read_csv(sheet).assign(patient=lambda t: t["case"].replace("secret23", "secret02"))
    table["split"] = np.where(table["case"] > "secret22", "test", "train")
    table.loc[table["image"] == "secret01/1.png", "label"] = "other"
    table.to_csv(sheet, index=False)
    (sheet.parent / "secret04/0.png").unlink()
    (sheet.parent / "secret05/0.png").write_bytes(b"not a picture")
    shutil.copy(sheet.parent / "secret06/0.png", sheet.parent / "secret06/unlisted.png")
    status, text = audit(sheet)
    assert status == 1
    for problem in (
        "secret04/0.png does not exist",
        "secret05/0.png of case 'secret05' (row 22)",
        "'secret01' (row 4) has more than one label",
        "Patient 'secret02' is in train (case 'secret02', row 7) and test (case 'secret23', row",
        "The test split has no case of '<script>'",
        "Images without a usable row: 4",
    ):
        assert problem in text
    page = read_page(tmp_path / "out/audit.html")
    assert page.locator("ul.errors li").count() == 4 and page.locator("script").count() == 0
    assert page.locator("td", has_text="train: <script>").count() == 1
    assert page.locator("figure img").count() > 8
    assert page.locator(".answer").inner_text() == "Not ready for training: 4 errors to fix"


def test_a_study_is_named_by_accession_patient_and_row(write_dicom, tmp_path):
    for number in range(3):
        tags = {"StudyInstanceUID": f"1.2.826.0.1.3680043.8.498.{number + 1}{'7' * 37}"}
        tags |= {"PatientID": f"P{number}", "AccessionNumber": f"A{number}"}
        write_dicom(tmp_path / f"pacs/{number}/IM0001", np.eye(8, dtype=np.uint8), **tags)
    rows = ["patient,label,split", "P0,VSD,train", "P0,Normal,train", "P1,VSD,train", "P2,Rare,val"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))

    def errors(**layout):
        sheet = SheetFormat(dicom_folder="pacs", **layout)
        return " ".join(
            findings.audit(CaseBagDataModule(tmp_path / "labels.csv", sheet=sheet)).errors
        )

    text = errors()
    assert "case 'accession A0' (patient 'P0', row 2) has more than one label" in text
    assert "keep both" in text and "twins" in text and "1.2.826" not in text
    assert "Unknown class 'Rare': case 'accession A2' (patient 'P2', row 5)" in text
    assert "case '…7777777777' (patient 'P2', row 5)" in errors(keep_columns=[])


def test_a_spoiled_cell_is_an_error_and_a_name_is_shown_nowhere(audit, exams, tmp_path):
    table = pd.read_csv(exams).assign(patient=lambda t: t["case"].replace("secret00", "#REF!"))
    table["image"] = f"{exams.parent}/" + table["image"]
    table["Mother name"] = "Ada Quill " + table["case"].str[-2:]
    table.to_csv(tmp_path / "sheet.csv", index=False)
    status, text = audit(tmp_path / "sheet.csv")
    assert status == 1 and "row 2: the patient is '#REF!'" in text
    assert re.search("'Mother name'.* hold rare texts", text)
    shown = text + (tmp_path / "out/audit.html").read_text()
    assert "north" in shown and "Quill" not in shown and "2.024e+08" not in shown


def test_a_dataframe_is_audited_like_its_sheet(exams, monkeypatch):
    monkeypatch.chdir(exams.parent)
    found = findings.audit(CaseBagDataModule(pd.read_csv(exams).iloc[1:]))
    assert len(found.cases) == 24 and not found.errors
    assert any("without a usable row: 1 " in text for text in found.warnings)


def test_a_mark_in_the_margin_is_a_shortcut(audit, make_exams, tmp_path):
    sheet = make_exams(tmp_path / "data")
    for file in sheet.parent.glob("secret?[13579]/*.png"):
        pixels = np.array(PIL.Image.open(file))
        pixels[:3, 30:] = 255
        PIL.Image.fromarray(pixels).save(file)
    status, text = audit(sheet)
    assert status == 0 and text.count("Shortcut: ") == 1
    assert "image margins alone can predict the label (AUC 1.00" in text


def find_shortcuts(cases, features):
    test = ShortcutTest([case.classes for case in cases], [case.patient for case in cases])
    return [found for name, matrix in features.items() for found in test.shortcut(name, matrix)]


@pytest.fixture
def copied(tmp_path):
    """Thirty exams of speckle. `copy(a, b, n)` saves the first n images of a again, in b."""
    random, rows = np.random.default_rng(0), []

    def add(case, picture):
        name = f"{len(rows)}.png"
        picture.save(tmp_path / name)
        split = "train" if case < 20 else "val" if case < 24 else "test"
        rows.append({"case": f"c{case}", "image": name, "label": "ab"[case % 2], "split": split})

    def copy(source, target, count):
        for row in [row for row in rows if row["case"] == f"c{source}"][:count]:
            add(target, PIL.Image.open(tmp_path / row["image"]).resize((100, 100)))

    def sheet():
        pd.DataFrame(rows).to_csv(tmp_path / "sheet.csv", index=False)
        return tmp_path / "sheet.csv"

    for case in range(30):
        for _ in range(20 if case < 2 else 2):
            noise = PIL.Image.fromarray(random.integers(256, size=(40, 40), dtype=np.uint8))
            add(case, noise.resize((128, 128), PIL.Image.Resampling.BICUBIC))
    return SimpleNamespace(add=add, copy=copy, sheet=sheet)


@pytest.mark.slow
def test_copies_are_summed_up_by_patient_and_listed_in_pairs(audit, copied, tmp_path, read_page):
    for source, target, count in ((0, 26, 20), (1, 27, 17), (2, 4, 2), (3, 6, 1)):
        copied.copy(source, target, count)
    status, text = audit(copied.sheet())
    assert status == 1 and text.count("ERROR") == 1
    assert "share 37 images, of the patients 'c0' and 'c26' (20); 'c1' and 'c27' (17)." in text
    assert "two patients: 3, of the patients 'c2' and 'c4' (2); 'c3' and 'c6' (1)." in text
    assert "Images under different labels: 1," in text

    pairs = pd.read_csv(tmp_path / "out/copies.csv")
    assert pairs.value_counts(["case", "copy_case", "across", "copy_label"]).to_dict() == {
        ("c0", "c26", "two splits", "a"): 20,
        ("c1", "c27", "two splits", "b"): 17,
        ("c2", "c4", "two patients", "a"): 2,
        ("c3", "c6", "two patients", "a"): 1,
    }
    for pair in pairs.itertuples():
        original, copy = (PIL.Image.open(tmp_path / name) for name in (pair.file, pair.copy_file))
        assert original.resize(copy.size).tobytes() == copy.tobytes()
    assert (tmp_path / "out/copies.csv").stat().st_mode & 0o077 == 0

    rows = read_page(tmp_path / "out/audit.html").locator(".whole tbody tr")
    assert [row.locator("td").all_inner_texts() for row in rows.all()] == [
        ["'c0', 'c26'", "20", "two splits", "train / test", "a"],
        ["'c1', 'c27'", "17", "two splits", "train / test", "b"],
        ["'c3', 'c6'", "1", "two patients", "train", "b / a"],
        ["'c2', 'c4'", "2", "two patients", "train", "a"],
    ]


def test_blank_images_and_the_same_images_under_another_label_are_found(audit, copied):
    copied.copy(24, 31, 2)
    for case in (5, 32, 32):
        copied.add(case, PIL.Image.new("L", (128, 128)))
    status, text = audit(copied.sheet())
    assert status == 1
    assert re.search(r"ERROR: .* same images .* 'c24' \(row \d+\) is 'a' and 'c31' .* is 'b'", text)
    assert re.search(r"Blank images: 2 of 100, in 1 case.* no other image: 'c32' \(row", text)
    assert "Files skipped: 1, since it is a mask or a blank picture" in text


def test_shortcut_auc_is_near_the_direct_one_and_noise_is_rarely_flagged():
    random = np.random.default_rng(0)
    ill = random.random(300) < 0.4
    cases = [Case(f"c{n}", (), f"p{n}", str(label)) for n, label in enumerate(ill)]
    weeks = random.normal(size=300) - ill
    columns = {
        "weeks": weeks.round(2),
        "site": np.where(ill | (random.random(300) < 0.5), "a", "b"),
    }
    columns |= {f"noise {n}": random.integers(20, size=300) for n in range(60)}
    features = {name: column_features(list(map(str, values))) for name, values in columns.items()}
    by_weeks, by_site, *by_noise = find_shortcuts(cases, features)
    assert by_weeks.auc == pytest.approx(roc_auc_score(ill, -weeks), abs=0.015) and by_weeks.clear
    assert by_site.auc == pytest.approx(roc_auc_score(ill, columns["site"] == "a"), abs=0.015)
    assert sum(shortcut.clear for shortcut in by_noise) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patients", "prevalence", "most_cases"), [(40, 0.5, 1), (100, 0.1, 5), (300, 0.05, 1)]
)
def test_noise_is_called_a_shortcut_once_in_a_hundred_times(patients, prevalence, most_cases):
    """ANOMEXPERT_DRAWS=4000 gives the manual's rates."""
    random, draws = np.random.default_rng(0), int(os.environ.get("ANOMEXPERT_DRAWS", "200"))
    alarms = 0
    for _ in range(draws // 4):
        owners = np.repeat(np.arange(patients), random.integers(1, most_cases + 1, patients))
        ill = random.permutation(patients) < prevalence * patients
        cases = [Case(str(n), (), str(owner), str(ill[owner])) for n, owner in enumerate(owners)]
        noise = {
            "a number": column_features(list(map(str, random.normal(size=patients)[owners]))),
            "a site": column_features(list(map(str, random.integers(3, size=patients)[owners]))),
            "a size": random.normal(size=(len(cases), 1)),
            "margins": random.normal(size=(patients, 20))[owners],
        }
        alarms += sum(shortcut.clear for shortcut in find_shortcuts(cases, noise))
    print(f"False alarms: {alarms} of {draws}")
    assert stats.binomtest(alarms, draws, 0.01, alternative="greater").pvalue > 0.05
