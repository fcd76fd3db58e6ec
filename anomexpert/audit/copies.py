"""Finds identical, resized and recompressed copies among thumbnails, in about linear time.

Two images of one plane share their outlines, and two from one scanner share their frame. Only
copies share their fine texture. So coarse appearance proposes pairs, and texture confirms them.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage, sparse

from anomexpert.evaluation.bootstrap import Array

CENTRE = slice(8, 56)  # Of 64 pixels. Scanners write their text around it.
ORDERINGS, NEIGHBOURS, HASH_BITS = 24, 3, 40
COARSE_LIKENESS, TEXTURE_LIKENESS = 0.8, 0.8
CHUNK = 4096


def copy_groups(count: int, thumbnail: Callable[[int], Array]) -> Array:
    """A group number for each of `count` 64 × 64 thumbnails. Copies have the same number."""
    chunks = (range(count)[start : start + CHUNK] for start in range(0, count, CHUNK))
    greys = (np.stack([_grey(thumbnail(index)) for index in chunk]) for chunk in chunks)
    outlines = np.concatenate(list(map(_outlines, greys)))
    confirmed = [
        pair
        for pair in _proposals(outlines).tolist()
        if texture_likeness(*map(thumbnail, pair)) >= TEXTURE_LIKENESS
    ]
    first, second = np.array(confirmed, int).reshape(-1, 2).T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1])


def texture_likeness(first: Array, second: Array) -> float:
    """The correlation of fine detail, clipped so that no caliper or lettering dominates it."""
    greys = np.stack([_grey(first), _grey(second)])
    detail = (greys - ndimage.gaussian_filter(greys, (0, 1, 1)))[:, CENTRE, CENTRE]
    one, other = _unit(np.clip(detail, -4, 4).reshape(2, -1))
    return float(one @ other)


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
        order = (bits @ 2 ** np.arange(HASH_BITS)).argsort()
        ordered = outlines[order]
        for step in range(1, NEIGHBOURS + 1):
            likeness = np.einsum("ij,ij->i", ordered[:-step], ordered[step:])
            found.append(np.stack([order[:-step], order[step:]], 1)[likeness >= COARSE_LIKENESS])
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _unit(rows: Array) -> Array:
    """A blank image stays near zero, and so resembles nothing."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1))
