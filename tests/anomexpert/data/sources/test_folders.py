import pytest

from anomexpert import InputError
from anomexpert.data.sources.folders import read_folder


def cases_of(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return [
        (case.id, case.label, case.split, [image.file.name for image in case.images])
        for case in read_folder(root).sound_cases()
    ]


def test_the_layout_with_splits_and_with_clutter(tmp_path):
    clutter = [
        "train/A/x/Thumbs.db",
        "train/A/x/._1.png",
        "train/.DS_Store",
        "__MACOSX/train/1.png",
    ]
    assert cases_of(
        tmp_path, "train/A/x/2.JPG", "train/A/x/more/1.png", "Validation/B/y/1.bmp", *clutter
    ) == [("y", "B", "val", ["1.bmp"]), ("x", "A", "train", ["1.png", "2.JPG"])]


def test_cases_numbered_within_each_class_stay_apart(tmp_path):
    assert cases_of(tmp_path, "A/1/a.png", "B/1/a.png") == [
        ("A/1", "A", "", ["a.png"]),
        ("B/1", "B", "", ["a.png"]),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["A/x/1.png", "A/y/Thumbs.db"], "A/y has no images"),
        (["A/1.png"], "images outside any case"),
        (["train/A/x/1.png", "tst/A/y/1.png"], "'tst'"),
        (["notes.txt"], "no cases"),
    ],
)
def test_a_wrong_layout_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        cases_of(tmp_path, *files)


def test_links_bring_in_no_file_twice_and_no_other_case(tmp_path):
    cases_of(tmp_path / "data", "A/x/day/1.png", "A/y/2.png", "../elsewhere/3.png")
    links = {
        "data/A/x/itself": ".",
        "data/A/x/day/up": "../..",
        "data/A/x/a-day": "day",
        "data/A/x/more": tmp_path / "elsewhere",
        "elsewhere/back": tmp_path / "data/A/x",
        "data/A/top": "..",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    assert [
        [str(image.file.relative_to(tmp_path / "data/A")) for image in case.images]
        for case in read_folder(tmp_path / "data").sound_cases()
    ] == [["x/day/1.png", "x/more/3.png"], ["y/2.png"]]
