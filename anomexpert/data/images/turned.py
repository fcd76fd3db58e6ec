"""Finds the thumbnails that may be mirrored or turned copies, and lays one over the other.

A thumbnail is read along rings around its centre. Turning it shifts all rings alike, and mirroring
reverses them. Neither changes Re(F_rk · conj F_sk), where F_rk is harmonic k of ring r. So those
products propose pairs, and the rings' cross-correlation then gives the angle.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from anomexpert.evaluation.bootstrap import Array

SIDE, MARGIN = 64, 8
_MIDDLE = (SIDE - 1) / 2
_RADII, _ANGLES, _HARMONICS = np.linspace(5, 23, 8), 64, 12
# A tool that keeps the corners of a turned picture enlarges the frame, and so shrinks the scan.
_ZOOMS = (1.0, 0.86)
# Each image is compared with all others of its block, in each of several ways to cut the blocks.
_BLOCK, _WAYS, _NEIGHBOURS = 4096, 4, 4
RING_LIKENESS = 0.62
_ALIGNMENT_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)


class Turn(NamedTuple):
    """Image `second` looks like `first` once it is mirrored, if need be, turned and zoomed."""

    first: int
    second: int
    is_mirrored: bool
    angle: float
    zoom: float


def ring_spectra(greys: Array) -> Array:
    """(images, 64, 64) → (images, zooms, rings, harmonics), with a norm of 1 at each zoom."""
    smooth = ndimage.gaussian_filter(greys, (0, 1, 1))
    detail = np.tanh((smooth - ndimage.gaussian_filter(smooth, (0, 2.5, 2.5))) / 6)
    rings = np.stack([cv2.remap(image, *_ring_points(), cv2.INTER_LINEAR) for image in detail])
    rings = rings.reshape(len(greys), len(_ZOOMS), len(_RADII), _ANGLES)
    spectra = np.fft.rfft(rings)[..., 1 : _HARMONICS + 1] * np.sqrt(_RADII)[:, None]
    norms = np.linalg.norm(spectra, axis=(2, 3), keepdims=True)
    return np.asarray(spectra / np.maximum(norms, 1), np.complex64)


def likely_turns(spectra: Array) -> Iterator[Turn]:
    """At most a fixed number for each image."""
    spectra = spectra.reshape(-1, *spectra.shape[2:])
    pairs = _neighbours(_invariants(spectra))
    images, zooms = np.divmod(pairs, len(_ZOOMS))
    pairs = pairs[(images[:, 0] != images[:, 1]) & (zooms.min(axis=1) == 0)]
    for start in range(0, len(pairs), _BLOCK):
        first, second = pairs[start : start + _BLOCK].T
        one, other = spectra[first].conj(), spectra[second]
        products = np.stack([(one * other).sum(axis=1), (one * other.conj()).sum(axis=1)], axis=1)
        padded = np.pad(products, ((0, 0), (0, 0), (1, 0)))
        likeness = (np.fft.irfft(padded, 2 * _ANGLES) * _ANGLES).reshape(len(first), -1)
        for index in np.flatnonzero(likeness.max(axis=1) >= RING_LIKENESS):
            mirrored, step = divmod(int(likeness[index].argmax()), 2 * _ANGLES)
            image, zoom = divmod(first[index], len(_ZOOMS))
            copy, its_zoom = divmod(second[index], len(_ZOOMS))
            angle = np.pi * step / _ANGLES
            yield Turn(image, copy, bool(mirrored), angle, _ZOOMS[its_zoom] / _ZOOMS[zoom])


def laid_over(first: Array, second: Array, turn: Turn) -> Array:
    """`second`, moved to where it best covers the centre of `first`.

    A thumbnail is squeezed to a square, which makes a turn of its picture an affine map.
    """
    source = np.ascontiguousarray(second[::-1] if turn.is_mirrored else second)
    cos, sin = np.cos(turn.angle), np.sin(turn.angle)
    linear = turn.zoom * np.array([[cos, -sin], [sin, cos]])
    warp = np.c_[linear, _MIDDLE - linear @ np.full(2, _MIDDLE - MARGIN)].astype(np.float32)
    centre = np.ascontiguousarray(first[MARGIN:-MARGIN, MARGIN:-MARGIN])
    try:
        warp = cv2.findTransformECC(centre, source, warp, cv2.MOTION_AFFINE, _ALIGNMENT_STEPS)[1]
    except cv2.error:  # The two are too unlike to be aligned.
        return np.zeros_like(first)
    warp[:, 2] = warp @ (-MARGIN, -MARGIN, 1)  # From the centre's corner to the thumbnail's.
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(source, warp, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_REFLECT)


@cache
def _ring_points() -> tuple[Array, Array]:
    """The x and the y of each ring's points."""
    points = np.outer(_ZOOMS, _RADII).reshape(-1, 1) * np.exp(
        2j * np.pi * np.arange(_ANGLES) / _ANGLES
    )
    return (_MIDDLE + points.real).astype(np.float32), (_MIDDLE + points.imag).astype(np.float32)


def _invariants(spectra: Array) -> Array:
    """(images, width), of norm 1. What all images have in common is taken out."""
    rings = spectra.shape[1]
    products = [(spectra[:, gap:] * spectra[:, : rings - gap].conj()).real for gap in range(3)]
    values = np.concatenate(products, axis=1).reshape(len(spectra), -1)
    values = np.sign(values) * np.sqrt(np.abs(values))
    values -= values.mean(axis=0)
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-6))


def _neighbours(vectors: Array) -> Array:
    """(pairs, 2): each image with the nearest others of its blocks."""
    random, found = np.random.default_rng(0), [np.empty((0, 2), int)]
    for _ in range(_WAYS if len(vectors) > _BLOCK else 1):
        for block in _blocks(np.arange(len(vectors)), vectors, random):
            likeness = vectors[block] @ vectors[block].T
            np.fill_diagonal(likeness, -np.inf)
            for _ in range(min(_NEIGHBOURS, len(block) - 1)):
                nearest = likeness.argmax(axis=1)
                likeness[np.arange(len(block)), nearest] = -np.inf
                found.append(np.stack([block, block[nearest]], axis=1))
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def _blocks(members: Array, vectors: Array, random: np.random.Generator) -> Iterator[Array]:
    """Halve the images along the line between two of them, which seldom parts similar ones."""
    if len(members) <= _BLOCK:
        yield members
        return
    one, other = vectors[random.choice(members, 2, replace=False)]
    for half in np.array_split(members[(vectors[members] @ (one - other)).argsort()], 2):
        yield from _blocks(half, vectors, random)
