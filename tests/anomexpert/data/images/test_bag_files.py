import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from anomexpert import CaseBagDataModule, EncoderConfig, ImageReading, InputError
from anomexpert_baselines import MeanNetMIL

BAG = np.arange(12.0).reshape(4, 3)


def write(file, values, name="features"):
    if file.suffix == ".h5":
        with h5py.File(file, "w") as content:
            content["coords"], content[name] = np.ones((4, 2)), values
    elif file.suffix == ".pt":
        torch.save(torch.tensor(values) if isinstance(values, np.ndarray) else values, file)
    else:
        np.save(file, values)
    return file


def data_with(file, **settings):
    """That file's case comes first, before two sound ones."""
    others = [write(file.with_name(f"{n}.npy"), BAG + n) for n in (1, 2)]
    sheet = pd.DataFrame({"case": list("abc"), "image": map(str, [file, *others]), "label": "x"})
    reading = ImageReading(feature_bags=True)
    return CaseBagDataModule(sheet, reading=reading, cache_dir=file.parent / "cache", **settings)


def model_of(**encoder):
    return MeanNetMIL(class_names=["x", "y"], encoder=EncoderConfig(frozen=True, **encoder))


@pytest.mark.parametrize(
    ("file", "values", "name"),
    [
        ("bag.npy", np.asfortranarray(BAG.astype(">f2")), None),
        ("bag.pt", torch.tensor(BAG, dtype=torch.bfloat16, requires_grad=True), None),
        ("bag.h5", BAG, "features"),
        ("bag.h5", BAG.astype(np.float16), "feats"),
    ],
)
def test_a_batch_holds_the_files_numbers(file, values, name, tmp_path):
    data = data_with(write(tmp_path / file, values, name))
    (batch,) = data.loader(data.source_cases, model_of(feature_width=3))
    assert batch.sizes == (4, 4, 4)
    assert batch.inputs.tolist() == np.concatenate([BAG, BAG + 1, BAG + 2]).tolist()


@pytest.mark.parametrize("suffix", [".npy", ".pt", ".h5"])
@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.ones((4, 5)), "width of 5, and other bags have 3"),
        (np.where(BAG == 7, np.nan, BAG), "NaN or infinite"),
        (BAG * 1e300, "NaN or infinite"),
        (np.ones((0, 3)), "empty bag"),
        (np.ones(3), "instances, width"),
        (BAG * 1j, "not real"),
    ],
)
def test_a_bad_bag_is_named(suffix, values, reason, tmp_path):
    with pytest.raises(InputError, match=f"bad{suffix}.*{reason}"):
        data_with(write(tmp_path / f"bad{suffix}", values)).cohort.sound_cases()


def test_a_pt_file_runs_no_code(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(InputError, match=r"bad\.pt.*could run code"):
        data_with(write(tmp_path / "bad.pt", MakesAFile())).cohort.sound_cases()
    assert not (tmp_path / "ran").exists()


def test_an_h5_file_must_hold_its_features_within_the_limits(tmp_path):
    link = h5py.ExternalLink(write(tmp_path / "other.h5", BAG), "features")
    with h5py.File(tmp_path / "huge.h5", "w") as content:
        content.create_dataset("feats", (10**9, 3), "f4", chunks=True)
    for file, reason in [
        (write(tmp_path / "link.h5", link), "the file itself holds"),
        (write(tmp_path / "named.h5", BAG, "embedding"), "'features' or 'feats'"),
        (tmp_path / "huge.h5", "the limits are"),
    ]:
        assert reason in data_with(file).cohort.problems[0]


def test_a_damaged_bag_can_be_skipped(tmp_path):
    (tmp_path / "cut.npy").write_bytes(write(tmp_path / "cut.npy", BAG).read_bytes()[:-9])
    cohort = data_with(tmp_path / "cut.npy", skip_unreadable=True).cohort
    assert [case.id for case in cohort.sound_cases()] == ["b", "c"]
    assert [skipped.file.name for skipped in cohort.skipped] == ["cut.npy"]


def test_the_model_must_fit_the_bags(tmp_path):
    data = data_with(write(tmp_path / "bag.npy", BAG))
    with pytest.raises(InputError, match=r"bag\.npy has a width of 3, and the model takes 4"):
        data.loader(data.source_cases, model_of(feature_width=4))
    with pytest.raises(InputError, match="feature_width"):
        data.loader(data.source_cases, model_of(name="test_resnet", weights="random"))
    with pytest.raises(InputError, match=r"no backbone.*mirror"):
        model_of(feature_width=3, mirror=True)
