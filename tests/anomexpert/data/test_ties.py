"""Cases that share an image or a name stay in one split, or training stops."""

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

from anomexpert import CaseBagDataModule, InputError, SplitPlan
from anomexpert.data.images.copies import copies_among, have_a_copy, sketches, sketches_to_keep


def scan(seed):
    speckle = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 1.5)
    return PIL.Image.fromarray(np.clip(120 + 200 * speckle, 0, 255).astype(np.uint8))


@pytest.fixture
def source(tmp_path):
    """Writes 30 cases with an image each, and further images for some of them."""

    def write(extra, splits=(), patients=(), **settings):
        rows = ["case,image,label,split,patient"]
        for case in range(30):
            (tmp_path / str(case)).mkdir(exist_ok=True)
            scan(case).save(tmp_path / f"{case}/scan.png")
            if case in extra:
                extra[case].save(tmp_path / f"{case}/extra.jpg", quality=70)
            split, patient = (cells[case] if cells else "" for cells in (splits, patients))
            rows.append(f"c{case},{case},{'ab'[case % 2]},{split},{patient}")
        (tmp_path / "sheet.csv").write_text("\n".join(rows))
        return CaseBagDataModule(tmp_path / "sheet.csv", scans_only=False, **settings)

    return write


GIVEN = ["train"] * 20 + ["val"] * 4 + ["test"] * 6
PLANS = [SplitPlan(seed, *folds) for seed in range(10) for folds in ((), (5, 1))]


def are_always_together(data, *ids):
    return all(len({c.split for c in data.split(plan) if c.id in ids}) == 1 for plan in PLANS)


def test_a_chain_of_resized_copies_is_dealt_together(source):
    copies = {1: scan(0).resize((90, 90)), 2: scan(1)}
    assert are_always_together(source(copies), "c0", "c1", "c2")
    assert not are_always_together(source(copies, allow_leaks=True), "c0", "c1", "c2")


def test_a_copy_in_two_given_splits_stops_unless_it_is_allowed(source):
    message = (
        r"0/scan.png \(case 'c0', train\) and .*29/extra.jpg \(case 'c29', test\).*allow_leaks"
    )
    with pytest.raises(InputError, match=message):
        source({29: scan(0)}, GIVEN).cases_in("train")
    assert source({29: scan(0)}, GIVEN, allow_leaks=True).has_leaks()


def test_copies_inside_a_split_and_blank_images_are_no_leak(source):
    black = PIL.Image.new("L", (64, 64))
    extra = dict.fromkeys(range(1, 20), scan(0)) | {0: black, 29: black}
    assert [case.split for case in source(extra, GIVEN).split(SplitPlan())].count("test") == 6
    assert not source(extra, GIVEN, allow_leaks=True).has_leaks()


def test_cases_that_cannot_be_dealt_apart_are_refused(source):
    with pytest.raises(InputError, match="tie 30 of the 30 cases together"):
        source(dict.fromkeys(range(30), scan(99))).cases_in("train")


def test_a_patient_who_lost_their_leading_zeros_is_not_split(source):
    patients = ["007", *map(str, range(101, 129)), "7"]
    assert are_always_together(source({}, patients=patients), "c0", "c29")
    with pytest.raises(InputError, match=r"'007' in train .* '7' in test .* may be one person"):
        source({}, GIVEN, patients).cases_in("train")


def write_folders(root, folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        scan(number).save(root / folder / "1.png")
    return CaseBagDataModule(root)


def test_a_folders_name_in_two_splits_is_one_patient(tmp_path):
    folders = [f"{split}/{'ab'[n % 2]}/P{n}" for n, split in enumerate(GIVEN)] + ["test/a/P2"]
    with pytest.raises(InputError, match=r"Patient 'P2' is in train .* and test"):
        write_folders(tmp_path, folders).cases_in("train")


def test_folders_that_are_numbered_separately_are_different_patients(tmp_path):
    sizes = {"train": 8, "test": 2}
    folders = [f"{s}/{label}/{n}" for s in sizes for label in "ab" for n in range(sizes[s])]
    data = write_folders(tmp_path, folders)
    assert len({case.patient for case in data.cases}) == 20
    assert are_always_together(CaseBagDataModule(tmp_path / "train"), "a/3", "b/3")


def test_a_sketch_finds_copies_and_nothing_else():
    def sketched(pictures):
        return sketches([np.asarray(picture.resize((64, 64))) for picture in pictures])

    blank = PIL.Image.new("L", (9, 9))
    known = sketched([*map(scan, range(100)), blank])
    asked = sketched([*(scan(seed).resize((80, 80)) for seed in range(50, 150)), blank])
    assert have_a_copy(asked, known).tolist() == [True] * 50 + [False] * 51


def test_a_pattern_that_many_patients_have_makes_no_copies(source):
    stripes, random = np.tile(np.uint8([0] * 4 + [150] * 4), (32, 4)), np.random.default_rng(0)
    extra = {
        n: PIL.Image.fromarray(stripes + random.integers(0, 60, (32, 32), np.uint8))
        for n in range(30)
    }
    assert not any(case.copies for case in source(extra, GIVEN).cases)

    data = source(extra | {29: extra[0]})
    # The same pixels, in a file with other bytes.
    file = data.cohort.cases[0].images[0].file.parent.with_name("29") / "extra.jpg"
    PIL.Image.open(file).convert("L").copy().save(file, "PNG")
    data = CaseBagDataModule(data.source, scans_only=False)
    assert [case.id for case in data.source_cases if case.copies] == ["c0", "c29"]
    first, others = data.source_cases[:10], data.source_cases[10:]
    images = [image for case in others for image in case.images]
    found = copies_among(images, data.cache, sketches_to_keep(first, data.cache))
    assert [image.file for image, is_copy in zip(images, found, strict=True) if is_copy] == [file]
