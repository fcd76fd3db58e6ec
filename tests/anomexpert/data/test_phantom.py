from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from anomexpert.data.phantom import exams, write_phantom
from anomexpert.data.phantom.exams import View, class_counts, plan_exam

# Label: the paper's number of cases, and the planes that show the anomaly.
CLASSES = {
    "Single arterial trunk": (399, {"outflow"}),
    "Single ventricle": (341, {"four-chamber"}),
    "Alobar holoprosencephaly": (478, {"head"}),
    "Anencephaly": (643, {"head", "profile"}),
    "Encephalocele": (180, {"head"}),
    "Bilateral renal agenesis": (335, {"kidneys"}),
    "Open spina bifida": (348, {"spine"}),
    "Thanatophoric dysplasia": (410, {"femur", "four-chamber"}),
    "Normal": (520, set()),
}
PLANES = {"head", "profile", "four-chamber", "outflow", "kidneys", "spine", "femur", "clutter"}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    return write_phantom(tmp_path_factory.mktemp("phantom") / "new", cases=27)


@pytest.fixture(scope="module")
def plans():
    rng = np.random.default_rng(0)
    return [plan_exam(rng) for _ in range(2000)]


def thumbnail(image):
    return np.asarray(image.resize((64, 64)), dtype=float)


@pytest.mark.slow
def test_sheet_describes_the_files(sheet):
    rows = pd.read_csv(sheet)
    assert sheet.name == "phantom.csv"
    assert list(rows) == ["case", "image", "label", "plane", "relevance", "site", "synthetic"]
    assert sorted(sheet.parent / image for image in rows.image) == sorted(
        sheet.parent.glob("images/*/*")
    )
    assert Counter(rows.groupby("case").label.first()) == dict.fromkeys(CLASSES, 3)
    assert (rows.groupby("case")[["label", "site"]].nunique() == 1).all(axis=None)
    assert set(rows.plane) == PLANES
    assert set(rows.synthetic) == {"yes"}
    for row in rows.itertuples():
        assert row.relevance == (row.plane in CLASSES[row.label][1])
    with Image.open(sheet.parent / rows.image[0]) as image:
        assert (image.mode, image.size) == ("L", (224, 224))


@pytest.mark.slow
def test_relabelling_changes_only_the_relevant_images(sheet, tmp_path, monkeypatch):
    monkeypatch.setattr(exams, "class_counts", lambda cases, _: {"Normal": cases})
    rows, all_normal = pd.read_csv(sheet), pd.read_csv(write_phantom(tmp_path, cases=27))
    label_free = ["case", "image", "plane", "site"]
    assert rows[label_free].equals(all_normal[label_free])
    for row in rows.itertuples():
        changed = (sheet.parent / row.image).read_bytes() != (tmp_path / row.image).read_bytes()
        assert changed == row.relevance


def test_the_seed_decides_the_exams_and_their_labels(sheet, tmp_path, monkeypatch):
    monkeypatch.setattr(View, "render", lambda view, label: Image.new("L", (1, 1)))
    assert write_phantom(tmp_path / "same", 27, seed=0).read_text() == sheet.read_text()
    first, other = pd.read_csv(sheet), pd.read_csv(write_phantom(tmp_path / "other", 27, seed=1))
    for column in ("label", "site"):
        assert (
            not first.groupby("case")[column].first().equals(other.groupby("case")[column].first())
        )


@pytest.mark.parametrize("plane", sorted(PLANES))
def test_an_anomaly_shows_in_a_thumbnail_of_its_own_planes_and_nowhere_else(plane):
    view = View(plane, site=3, seed=1)
    normal = view.render("Normal")
    for label, (_, planes) in CLASSES.items():
        image = view.render(label)
        if plane in planes:
            assert (abs(thumbnail(image) - thumbnail(normal)) > 30).mean() > 0.02, label
        else:
            assert image.tobytes() == normal.tobytes(), label


def test_bag_sizes_follow_the_paper(plans):
    sizes = np.array([len(plan) for plan in plans])
    assert sizes.min() == 5
    assert 80 < sizes.max() <= 94
    assert sizes.mean() == pytest.approx(17, abs=1)
    assert sizes.std() == pytest.approx(13, abs=1)


def test_every_exam_could_show_every_anomaly(plans):
    for plan in plans:
        seen = {view.plane for view in plan}
        assert all(seen & planes for _, planes in CLASSES.values() if planes)


def test_position_does_not_give_the_plane_away(plans):
    assert {plan[0].plane for plan in plans} == PLANES


def test_class_counts_at_the_papers_size_are_the_papers():
    assert class_counts(3654) == {label: cases for label, (cases, _) in CLASSES.items()}


@pytest.mark.parametrize("cases", [27, 28, 40, 61, 600])
def test_class_counts_are_rounded_shares_of_at_least_three(cases):
    counts = class_counts(cases)
    assert sum(counts.values()) == cases
    assert min(counts.values()) >= 3
    if cases > 60:
        assert all(abs(counts[label] - cases * n / 3654) < 1 for label, (n, _) in CLASSES.items())


def test_fewer_anomalies_are_the_papers_commonest():
    kept = ("Normal", "Anencephaly", "Alobar holoprosencephaly")
    assert class_counts(1641, anomalies=2) == {label: CLASSES[label][0] for label in kept}
    for anomalies in (0, 9):
        with pytest.raises(ValueError, match="1 to 8 anomalies"):
            class_counts(600, anomalies)


def test_too_few_cases_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"at least 27 cases.*26"):
        write_phantom(tmp_path, cases=26)
    assert not list(tmp_path.iterdir())
