"""Finds resized, recompressed, mirrored and turned copies among thumbnails, in about linear time.

Two images of one plane share their outlines, and two from one scanner share their frame. Only
copies share their fine texture. So coarse appearance proposes pairs, and texture confirms them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache as memoised

import numpy as np
import torch
from scipy import ndimage, sparse

from anomexpert.data.cases import Case, Image
from anomexpert.data.fingerprints import digest
from anomexpert.data.images.cache import THUMBNAIL_SIDE, ImageCache, images_of
from anomexpert.data.images.turned import laid_over, likely_turns, ring_spectra
from anomexpert.evaluation.bootstrap import Array
from anomexpert.linear import product_of_signs

CENTRE = slice(8, 56)  # Of 64 pixels. Scanners write their text around it.
ORDERINGS, NEIGHBOURS, HASH_BITS = 24, 3, 40
COARSE_LIKENESS, TEXTURE_LIKENESS = 0.8, 0.8
TURNED_LIKENESS = 0.7  # Turning a picture blurs its texture.
_SLIDES = ((0, 6), (6, 0), (4, 4), (4, -4))
CHUNK = 4096
SKETCH_BITS = 512
_ASKED_AT_ONCE = 256  # Their agreements with a chunk of sketches fit a processor's cache.
_BLANK_LEVELS = 2
_MOST_VERSIONS, _LARGEST_SHARE_OF_A_LOOP = 4, 0.125


def picture_numbers(cases: Sequence[Case], cache: ImageCache) -> dict[str, int]:
    """A number for each cache key. Copies have the same number.

    An unreadable image has none, and nor has a blank one, which any two exams may hold.
    """
    if cache.reading.feature_bags:
        digests = {key: row.tobytes() for key, row in _bag_digests(images_of(cases), cache).items()}
        number_of = {found: number for number, found in enumerate(sorted(set(digests.values())))}
        return {key: number_of[found] for key, found in digests.items()}
    numbers = _texture_numbers(cases, cache, also_turned=True)
    if patterned := _with_a_common_pattern(cases, cache, numbers):
        thumbnails, first = (
            cache.pixels(images_of(cases), THUMBNAIL_SIDE),
            max(numbers.values()) + 1,
        )
        by_pixels: dict[bytes, int] = {}
        for key in sorted(patterned):
            pixels = _pixel_digest(thumbnails[key]).tobytes()
            numbers[key] = by_pixels.setdefault(pixels, first + len(by_pixels))
    return numbers


def _bag_digests(images: Sequence[Image], cache: ImageCache) -> dict[str, Array]:
    """Of each bag's values, whatever its file's format. Its first row's key stands for it."""
    firsts = [image for image in images if image.frame == 0]
    bags, store = cache.bag_store(), cache.picture_store("bag-digests")
    cache.bag_shapes([image.file for image in firsts])
    keys = [key for key in cache.keys(firsts) if key in bags]
    store.fill(
        {key: key.partition("-")[0] for key in keys},
        lambda names: [_pixel_digest(bags[name]) for name in names],
        "Looking for copies",
    )
    return {key: store[key] for key in keys}


def _with_a_common_pattern(
    cases: Sequence[Case], cache: ImageCache, numbers: dict[str, int]
) -> set[str]:
    """The keys of images whose texture many files of many patients have, such as a drawn grid.

    That is no sign of a copy, so among these only equal pixels count. The frames of one loop may
    be many cases too, but they have one label and are a small part of the cohort.
    """
    patients, labels, keys_of = defaultdict(set), defaultdict(set), defaultdict(set)
    for case, keys in zip(cases, cache.case_keys(cases), strict=True):
        for key in filter(numbers.__contains__, keys):
            patients[numbers[key]].add(case.patient)
            labels[numbers[key]].add(case.label)
            keys_of[numbers[key]].add(key)
    most_of_a_loop = _LARGEST_SHARE_OF_A_LOOP * len({case.patient for case in cases})
    common = [
        n
        for n in keys_of
        if min(len(patients[n]), len(keys_of[n])) > _MOST_VERSIONS
        and (len(labels[n]) > 1 or len(patients[n]) > most_of_a_loop)
    ]
    return {key for number in common for key in keys_of[number]}


def _pixel_digest(thumbnail: Array) -> Array:
    """As long as a sketch, and like no other but that of equal pixels."""
    return np.frombuffer(hashlib.shake_256(thumbnail.tobytes()).digest(SKETCH_BITS // 8), np.uint8)


def sketches_to_keep(cases: Sequence[Case], cache: ImageCache) -> Array:
    """One for each image or feature bag, for `copies_among`."""
    images = images_of(cases)
    if cache.reading.feature_bags:
        return np.stack(list(_bag_digests(images, cache).values()))
    kept, thumbnails = image_sketches(images, cache), cache.pixels(images, THUMBNAIL_SIDE)
    numbers = _texture_numbers(cases, cache, also_turned=False)
    patterned = _with_a_common_pattern(cases, cache, numbers)
    for index, key in enumerate(cache.keys(images)):
        if key in patterned:
            kept[index] = _pixel_digest(thumbnails[key])
    return kept


def copies_among(images: Sequence[Image], cache: ImageCache, kept: Array) -> Array:
    """Whether each image is a copy, or a mirrored one, of those whose sketches were kept."""
    known = {row.tobytes() for row in kept}
    if cache.reading.feature_bags:
        copied = {key for key, row in _bag_digests(images, cache).items() if row.tobytes() in known}
        return np.array([key in copied for key in cache.keys(images)])
    store, keys, found = cache.pixels(images, THUMBNAIL_SIDE), cache.keys(images), []
    for start in range(0, len(keys), CHUNK):
        thumbnails = [store[key] for key in keys[start : start + CHUNK]]
        is_copy = np.array([_pixel_digest(pixels).tobytes() in known for pixels in thumbnails])
        # A mirrored image has the mirrored texture.
        textures = _textures(thumbnails).reshape(len(thumbnails), CENTRE.stop - CENTRE.start, -1)
        for axes in ((), (1,), (2,), (1, 2)):
            mirrored = np.flip(textures, axes).reshape(len(thumbnails), -1)
            is_copy |= have_a_copy(_sketches_of(mirrored), kept)
        found.append(is_copy)
    return np.concatenate(found)


def _texture_numbers(cases: Sequence[Case], cache: ImageCache, also_turned: bool) -> dict[str, int]:
    images = images_of(cases)
    thumbnails = cache.pixels(images, THUMBNAIL_SIDE)
    keys = [key for key in sorted(set(cache.keys(images))) if key in thumbnails]
    if not keys:
        return {}

    def numbered(_: object) -> list[Array]:
        groups = copy_groups(len(keys), lambda index: thumbnails[keys[index]], also_turned)
        return [np.where([is_blank(thumbnails[key]) for key in keys], -1, groups)]

    store, name = cache.picture_store("turned-copies" if also_turned else "copies"), digest(keys)
    store.fill({name: None}, numbered, "Looking for copies")
    return {key: n for key, n in zip(keys, store[name].tolist(), strict=True) if n >= 0}


def has_content(images: Sequence[Image], cache: ImageCache) -> Array:
    """Whether each image can be read, and is not blank."""
    store = cache.pixels(images, THUMBNAIL_SIDE)
    return np.array([key in store and not is_blank(store[key]) for key in cache.keys(images)])


def image_sketches(images: Sequence[Image], cache: ImageCache) -> Array:
    """The `sketches` of readable images."""
    store, keys = cache.picture_store("sketches"), cache.keys(images)

    def sketched(part: list[Image]) -> list[Array]:
        thumbnails = cache.pixels(part, THUMBNAIL_SIDE)
        return list(sketches([thumbnails[key] for key in cache.keys(part)]))

    store.fill(dict(zip(keys, images, strict=True)), sketched, "Sketching images")
    return store.stacked(keys)


def is_blank(thumbnail: Array) -> bool:
    return bool(np.ptp(thumbnail, axis=(0, 1)).max() <= _BLANK_LEVELS)


def copy_groups(count: int, thumbnail: Callable[[int], Array], also_turned: bool = True) -> Array:
    """A group number for each of `count` 64 × 64 thumbnails. Copies have the same number."""
    outlines = np.concatenate([_outlines(greys) for greys in _greys(range(count), thumbnail)])
    links = [np.empty((0, 2), int)]
    proposed = _proposals(outlines)
    for start in range(0, len(proposed), CHUNK):
        pairs = proposed[start : start + CHUNK]
        one, other = (_textures(list(map(thumbnail, side))) for side in pairs.T.tolist())
        links.append(pairs[np.einsum("ij,ij->i", one, other) >= TEXTURE_LIKENESS])
    if also_turned:
        # One image stands for its plain copies, which would otherwise be its only neighbours.
        distinct = np.unique(_groups(count, links), return_index=True)[1].tolist()
        links += _turned_copies(distinct, thumbnail)
    return _groups(count, links)


def _turned_copies(indices: Sequence[int], thumbnail: Callable[[int], Array]) -> Iterator[Array]:
    """Each pair, as (1, 2), that has one texture once one image is laid over the other."""
    spectra = np.concatenate([ring_spectra(greys) for greys in _greys(indices, thumbnail)])
    for turn in likely_turns(spectra):
        pair = indices[turn.first], indices[turn.second]
        first, second = (_grey(thumbnail(index)) for index in pair)
        aligned = laid_over(first, second, turn)
        one, other = _textures([first, aligned])
        if (likeness := one @ other) >= TURNED_LIKENESS:
            # Drawn lines and edges still match when they slide along themselves. Speckle does not.
            slid = _textures([np.roll(aligned, step, (0, 1)) for step in _SLIDES]) @ one
            if likeness >= (1 + slid.max()) / 2:
                yield np.array([pair])


def _greys(indices: Sequence[int], thumbnail: Callable[[int], Array]) -> Iterator[Array]:
    for start in range(0, len(indices), CHUNK):
        yield np.stack([_grey(thumbnail(index)) for index in indices[start : start + CHUNK]])


def _groups(count: int, links: list[Array]) -> Array:
    first, second = np.concatenate(links).T
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def sketches(thumbnails: Sequence[Array]) -> Array:
    """(images, 64) bytes, by which a copy can be recognised where the original is not at hand.

    Each bit is the sign of a random projection of the texture. The share of bits in which two
    sketches differ estimates the angle between the textures, as a share of 180°. An image with no
    texture gets zeros.
    """
    return _sketches_of(_textures(thumbnails))


def _sketches_of(textures: Array) -> Array:
    has_texture = np.linalg.norm(textures, axis=1, keepdims=True) > 0.99
    return np.packbits((textures @ _projections(textures.shape[1]) > 0) & has_texture, axis=1)


def have_a_copy(asked: Array, known: Array) -> Array:
    """For each sketch of `asked`, whether `known` has that of a copy.

    All pairs are compared. A copy may differ in a fifth of its bits, so an index would miss some.
    """

    def signs(packed: Array) -> torch.Tensor:
        bits = np.unpackbits(packed, axis=1).astype(np.int8)
        return torch.from_numpy((2 * bits - 1) * packed.any(axis=1, keepdims=True))

    agreement = SKETCH_BITS * (1 - 2 * np.arccos(TEXTURE_LIKENESS) / np.pi)
    found, parts = np.zeros(len(asked), bool), signs(asked).split(_ASKED_AT_ONCE)
    for start in range(0, len(known), CHUNK):
        others = signs(known[start : start + CHUNK]).T
        closest = [product_of_signs(part, others).numpy().max(axis=1) for part in parts]
        found |= np.concatenate(closest) >= agreement
    return found


@memoised
def _projections(width: int) -> Array:
    """Models store sketches, so these come from a hash. NumPy's generators may change."""
    stream = hashlib.shake_256(b"texture sketch").digest(width * SKETCH_BITS // 8)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(width, SKETCH_BITS)
    return 2 * bits.astype(np.float32) - 1


def _textures(thumbnails: Sequence[Array]) -> Array:
    """Fine detail, clipped so that no caliper or lettering dominates it."""
    greys = np.stack([_grey(pixels) for pixels in thumbnails])
    detail = (greys - ndimage.gaussian_filter(greys, (0, 1, 1)))[:, CENTRE, CENTRE]
    return _unit(np.clip(detail, -4, 4).reshape(len(greys), -1))


def _grey(pixels: Array) -> Array:
    return np.asarray(np.atleast_3d(pixels).mean(axis=2, dtype=np.float32))


def _outlines(greys: Array) -> Array:
    """The centre at 16 × 16, without its large-scale brightness."""
    small = greys[:, CENTRE, CENTRE].reshape(-1, 16, 3, 16, 3).mean(axis=(2, 4))
    detail = small - ndimage.gaussian_filter(small, (0, 1, 1))
    return _unit(np.clip(detail, -12, 12).reshape(len(greys), -1))


def _proposals(outlines: Array) -> Array:
    """(pairs, 2). Sorting by a random-projection hash puts similar images side by side.

    Each is compared with a fixed number of neighbours. Hash buckets could grow quadratically.
    """
    random, found = np.random.default_rng(0), []
    centre = outlines.mean(axis=0)
    for _ in range(ORDERINGS):
        directions = random.standard_normal((outlines.shape[1], HASH_BITS), np.float32)
        bits = outlines @ directions > centre @ directions
        # The default sort orders equal hashes by the kind of processor, and splits follow copies.
        order = (bits @ 2 ** np.arange(HASH_BITS)).argsort(kind="stable")
        ordered = outlines[order]
        for step in range(1, NEIGHBOURS + 1):
            likeness = np.einsum("ij,ij->i", ordered[:-step], ordered[step:])
            found.append(np.stack([order[:-step], order[step:]], 1)[likeness >= COARSE_LIKENESS])
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _unit(rows: Array) -> Array:
    """A blank image stays near zero, and so resembles nothing."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1))
