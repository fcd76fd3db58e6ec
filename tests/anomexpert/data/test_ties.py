"""Cases that share an image or a name stay in one split, or training stops."""

from collections import Counter

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from scipy import ndimage

from anomexpert import CaseBagDataModule, InputError, SplitPlan, linear
from anomexpert.data.images.cache import ImageReading
from anomexpert.data.images.copies import copies_among, have_a_copy, sketches, sketches_to_keep
from anomexpert.data.ties import count_leaks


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
    # Stored runs have this setting, and were dealt by patient alone.
    assert not are_always_together(source({}, patients=patients, allow_leaks=True), "c0", "c29")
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
    sizes = {"train": 10, "test": 2}
    folders = [f"{s}/{label}/{n}" for s in sizes for label in "ab" for n in range(sizes[s])]
    data = write_folders(tmp_path, folders)
    assert len({case.patient for case in data.cases}) == 24
    assert are_always_together(CaseBagDataModule(tmp_path / "train"), "a/3", "b/3")


def test_a_sketch_finds_copies_and_nothing_else():
    def sketched(pictures):
        return sketches([np.asarray(picture.resize((64, 64))) for picture in pictures])

    blank = PIL.Image.new("L", (9, 9))
    known = sketched([*map(scan, range(100)), blank])
    asked = sketched([*(scan(seed).resize((80, 80)) for seed in range(50, 150)), blank])
    assert have_a_copy(asked, known).tolist() == [True] * 50 + [False] * 51


@pytest.mark.parametrize("in_int8", {False, linear.MULTIPLIES_INT8})
def test_a_copys_sketch_differs_in_at_most_104_bits(monkeypatch, in_int8):
    """That is arccos(0.8) / π of 512."""
    monkeypatch.setattr(linear, "MULTIPLIES_INT8", in_int8)
    known = np.random.default_rng(0).integers(256, size=(4097, 64), dtype=np.uint8)
    differing = np.arange(257) % 8 + 100
    asked = known[::16] ^ np.packbits(np.arange(512) < differing[:, None], axis=1)
    assert (have_a_copy(asked, known) == (differing <= 104)).all()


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


def test_a_record_number_in_two_given_splits_stops_or_is_counted(source):
    sheet = source({}, GIVEN, [f"exam{n}" for n in range(30)]).source
    table = pd.read_csv(sheet)
    table.assign(MRN=["0070123", *range(4100007, 6900000, 100003), "70123"]).to_csv(
        sheet, index=False
    )
    with pytest.raises(InputError, match=r"'exam0' in train .* 'exam29' in test .* same 'MRN'"):
        CaseBagDataModule(sheet).cases_in("train")
    allowed = CaseBagDataModule(sheet, allow_leaks=True)
    assert count_leaks(allowed.cases, allowed.cache)["patients_in_two_splits"] == 1


def test_folders_dealt_by_exam_are_not_taken_for_numbered_separately(tmp_path):
    folders = [f"train/{'ab'[n // 10]}/P{n + 1:03d}" for n in range(20)]
    folders += [f"test/{'ab'[n // 10]}/P{n + 1:03d}" for n in (2, 5, 8, 13, 16)]
    with pytest.raises(InputError, match=r"Patient 'P006' is in train .* and test"):
        write_folders(tmp_path, folders).cases_in("train")


def test_the_frames_of_a_loop_stay_together_and_count_once_however_many_they_are(tmp_path):
    random = np.random.default_rng(0)
    for loop, frame in np.ndindex(10, 6):
        folder = tmp_path / f"{'ab'[loop % 2]}/exam{100 + 6 * loop + frame}"
        folder.mkdir(parents=True)
        noisy = np.asarray(scan(loop)) // 2 + random.integers(0, 3, (128, 128), np.uint8)
        PIL.Image.fromarray(noisy).save(folder / "1.png")
    data = CaseBagDataModule(tmp_path)
    assert are_always_together(data, *(f"exam{n}" for n in range(100, 106)))
    assert sorted(Counter(case.person for case in data.cases).values()) == [6] * 10


def test_a_feature_bag_is_known_by_its_values(tmp_path):
    bags = torch.randn(3, 4, 8)
    for number, bag in enumerate(bags):
        np.save(tmp_path / f"{number}.npy", bag.numpy())
    torch.save(bags[0].clone(), tmp_path / "again.pt")
    rows = ["case,image,label", "0,0.npy,a", "1,1.npy,b", "2,2.npy,b", "3,again.pt,a"]
    (tmp_path / "bags.csv").write_text("\n".join(rows))
    data = CaseBagDataModule(tmp_path / "bags.csv", reading=ImageReading(feature_bags=True))
    cases = data.source_cases
    assert [case.id for case in cases if case.copies] == ["0", "3"]
    kept = sketches_to_keep(cases[:2], data.cache)
    assert [copies_among(case.images, data.cache, kept).any() for case in cases[2:]] == [0, 1]
