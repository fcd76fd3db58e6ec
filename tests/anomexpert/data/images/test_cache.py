import hashlib
import os
import pickle
import resource
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

from anomexpert import AnomExpert, CaseBagDataModule, EncoderConfig, ImageReading, InputError
from anomexpert.data.batches import EpochSampler
from anomexpert.data.cases import Image
from anomexpert.data.images import cache, store
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.encoding import cached_features
from anomexpert.data.images.store import ArrayStore
from anomexpert.encoders import Encoder

KEYS = {str(number): number for number in range(6)}


def grey_file(file, level, size=(30, 20)):
    PIL.Image.new("L", size, level).save(file)
    return [Image(file)]


def first_pixels(folder, images, *arguments):
    fresh = ImageCache(folder, ImageReading())
    return fresh.pixels(images, *arguments)[fresh.keys(images)[0]]


def test_a_changed_file_is_noticed_even_with_its_old_size_and_date(tmp_path):
    images = grey_file(tmp_path / "a.bmp", 10)
    before = images[0].file.stat()
    assert (first_pixels(tmp_path, images, 8) == 10).all()
    time.sleep(0.02)
    grey_file(tmp_path / "a.bmp", 200)
    os.utime(images[0].file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (first_pixels(tmp_path, images, 8) == 200).all()


def test_pixels_for_cropping_keep_their_shape_and_are_not_enlarged(tmp_path):
    large, small = grey_file(tmp_path / "a.png", 9, (1600, 400)), grey_file(tmp_path / "b.png", 9)
    assert first_pixels(tmp_path, large, 354, True).shape == (177, 708)
    assert first_pixels(tmp_path, small, 354, True).shape == (20, 30)


def test_features_are_computed_once_for_each_set_of_weights(tmp_path, monkeypatch):
    images = grey_file(tmp_path / "a.png", 90)
    first, second = (Encoder(EncoderConfig("test_resnet", "random", 32, True)) for _ in range(2))
    (key,) = ImageCache(tmp_path, ImageReading()).keys(images)
    expected = [e.backbone_features(torch.full((1, 1, 32, 32), 90))[0] for e in (first, second)]
    found = cached_features(ImageCache(tmp_path, ImageReading()), images, first)[key]
    assert found == pytest.approx(expected[0], abs=1e-6)
    monkeypatch.setattr(cache, "read_views", None)
    monkeypatch.setattr(first, "backbone_output", None)
    for encoder, features in zip((first, second), expected, strict=True):
        found = cached_features(ImageCache(tmp_path, ImageReading()), images, encoder)[key]
        assert found == pytest.approx(features, abs=1e-6)


def test_two_fillers_at_once_compute_each_array_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(store, "SILENT_WAIT_SECONDS", 0)
    caplog.set_level("INFO", store.logger.name)
    computed = []

    def compute(numbers):
        computed.extend(numbers)
        time.sleep(0.2)
        return [np.array([number]) for number in numbers]

    stores = [ArrayStore(tmp_path), ArrayStore(tmp_path)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: each.fill(KEYS, compute, ""), stores))
    assert computed == list(range(6))
    assert caplog.text.count("Waiting for another run") == 1
    assert [each["5"][0] for each in (*stores, pickle.loads(pickle.dumps(stores[0])))] == [5] * 3


def test_an_interrupted_fill_keeps_its_whole_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHARD_SIZE", 2)
    computed = []

    def compute(numbers):
        if computed == [0, 1]:
            computed.append("killed")
            raise KeyboardInterrupt
        computed.extend(numbers)
        return [np.array([number]) for number in numbers]

    with pytest.raises(KeyboardInterrupt):
        ArrayStore(tmp_path).fill(KEYS, compute, "")
    (tmp_path / "half.safetensors.partial").write_bytes(b"half")
    (tmp_path / "cut.safetensors").write_bytes(b"cut")
    ArrayStore(tmp_path).fill(KEYS, compute, "")
    assert computed == [0, 1, "killed", 2, 3, 4, 5]
    assert not list(tmp_path.glob("*.partial"))


def test_training_samples_images_and_evaluation_takes_all_in_order(exams):
    data = CaseBagDataModule(str(exams), batch_size=24, max_train_images=3, augment=False)
    model = AnomExpert(
        class_names=data.class_names, encoder=EncoderConfig("test_resnet", "random", 32)
    )
    (whole,) = data.loader(data.cases, model)
    assert whole.sizes == tuple(2 + number % 5 for number in range(24))
    assert whole.planes[:5] == ("heart", "femur", "heart", "femur", "heart")
    (first,), (again,), (later,) = (
        data.loader(data.cases, model, EpochSampler(24, 0, epoch)) for epoch in (0, 0, 1)
    )
    assert max(first.sizes) == 3
    assert first.inputs.equal(again.inputs) and first.case_ids != later.case_ids
    # A plane must follow its image through the shuffle; the femur images are bright on the left.
    assert [plane == "femur" for plane in first.planes] == (first.inputs[:, 0, 9, 2] > 100).tolist()


def counting(computed):
    def compute(numbers):
        computed.extend(numbers)
        return [np.full(2000, 1 + number) for number in numbers]

    return compute


@pytest.mark.parametrize("where", [0, 10, 11, 60, 5000, -1])
def test_a_damaged_shard_is_computed_again(tmp_path, monkeypatch, where):
    monkeypatch.setattr(store, "SHARD_SIZE", 3)
    ArrayStore(tmp_path).fill(KEYS, counting([]), "")
    shard = next(file for file in tmp_path.glob("*.safetensors") if b'"0"' in file.read_bytes())
    content = bytearray(shard.read_bytes())
    content[where] ^= 4
    shard.write_bytes(content)
    computed, again = [], ArrayStore(tmp_path)
    again.fill(KEYS, counting(computed), "")
    assert computed == [0, 1, 2] and not shard.exists()
    assert all((again[key] == 1 + number).all() for key, number in KEYS.items())


def test_every_store_notices_damage(tmp_path):
    images, folder = grey_file(tmp_path / "a.tif", 90), tmp_path / "c\udce4che"
    encoder = Encoder(EncoderConfig("test_resnet", "random", 32, True))

    def everything():
        fresh = ImageCache(folder, ImageReading())
        (key,) = fresh.keys(images)
        arrays = fresh.pixels(images, 32)[key], cached_features(fresh, images, encoder)[key]
        return key, fresh.contents([images[0].file]), [array.tolist() for array in arrays]

    before, shards = everything(), list(folder.glob("*/*/*.safetensors"))
    assert before[0] == hashlib.sha256(images[0].file.read_bytes()).hexdigest()[:32] + "-0"
    for shard in shards:
        shard.write_bytes(shard.read_bytes()[:-8] + b"\x01" * 8)
    assert len(shards) == 4 and everything() == before


@pytest.mark.parametrize(
    ("root_mode", "expected"), [(0o755, 0o700), (0o775, 0o700), (0o1777, 0o700), (0o2775, 0o770)]
)
@pytest.mark.parametrize("source", ["phantom", "files"])
def test_other_users_cannot_open_the_cache(tmp_path, root_mode, expected, source):
    tmp_path.chmod(root_mode)
    data = CaseBagDataModule(cache_dir=str(tmp_path), phantom_cases=30)
    umask = os.umask(0)
    try:
        data.list_files() if source == "phantom" else data.cache.keys([Image(Path(__file__))])
    finally:
        os.umask(umask)
    assert [folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir()] == [expected]


def test_a_group_can_share_the_cache(tmp_path):
    umask = os.umask(0o002)
    try:
        ArrayStore(tmp_path).fill(KEYS, counting([]), "")
    finally:
        os.umask(umask)
    assert {file.stat().st_mode & 0o770 for file in tmp_path.iterdir()} == {0o660}


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
def test_a_shard_that_cannot_be_read_is_computed_again_and_left_alone(tmp_path):
    ArrayStore(tmp_path).fill(KEYS, counting([]), "")
    (shard,) = tmp_path.glob("*.safetensors")
    shard.chmod(0)
    again = ArrayStore(tmp_path)
    again.fill(KEYS, counting([]), "")
    assert again["5"][0] == 6 and shard.exists()

    (tmp_path / "lock").touch()
    (tmp_path / "lock").chmod(0o444)
    with pytest.raises(InputError, match=r"lock: Permission denied.*cache_dir"):
        again.fill({"new": 7}, counting([]), "")


def test_a_full_disk_is_named(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(InputError, match=f"Cannot write {tmp_path}.*File too large"):
            ArrayStore(tmp_path).fill(KEYS, counting([]), "")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("*.safetensors*"))


def test_a_store_keeps_no_shard_open(tmp_path):
    random = np.random.default_rng(0)
    kinds = [np.uint8, np.float16, np.float32, np.int64, bool]
    shapes = [(3, 5), (0,), (7,), (2, 1, 3)]
    arrays = {str(n): (9 * random.random(shapes[n % 4])).astype(kinds[n % 5]) for n in range(300)}
    open_files = len(list(Path("/dev/fd").iterdir()))
    writer = ArrayStore(tmp_path)
    writer.shard_size = 3
    writer.fill(arrays, list, "")
    for found in (writer, ArrayStore(tmp_path)):
        for key, array in arrays.items():
            np.testing.assert_array_equal(found[key], array, strict=True)
    assert len(list(Path("/dev/fd").iterdir())) <= open_files


@pytest.mark.parametrize("shape", [(2**16,), (2**8, 2**8)])
def test_stacked_arrays_follow_their_keys_and_are_held_once(tmp_path, shape):
    store, order = ArrayStore(tmp_path), [*reversed(range(40)), 3]
    items = {str(number): np.full(shape, number, np.float32) for number in order}
    store.fill(items, list, "")
    tracemalloc.start()
    stacked = store.stacked(list(map(str, order)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stacked.dtype == np.float32 and stacked.shape == (41, *shape)
    assert (stacked.reshape(41, -1) == np.array(order)[:, None]).all()
    assert peak < 1.2 * stacked.nbytes


@pytest.mark.parametrize("other", [np.ones(1, np.float16), np.ones(3, np.float32)])
def test_arrays_of_another_shape_or_type_are_not_stacked(tmp_path, other):
    store = ArrayStore(tmp_path)
    store.fill({"first": np.ones(3, np.float16), "other": other}, list, "")
    with pytest.raises(AssertionError):
        store.stacked(["first", "other"])
