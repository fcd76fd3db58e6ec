"""Turn a map of echo strengths into a B-mode image: a fan, shadows, speckle and gain."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, sparse

from anomexpert.data.phantom.sketch import BONE, SIZE

SAMPLES, BEAMS = 160, 128


class Scanner:
    """One site's machine, with its own probe, resolution, speckle and contrast."""

    def __init__(self, rng: np.random.Generator) -> None:
        apex = rng.uniform(1.9, 2.5)  # how far above the centre the beams meet
        half_angle = np.arctan(rng.uniform(1.05, 1.25) / apex)
        near, far = apex - 0.88, apex + 0.98
        self._grain = rng.uniform(0.5, 0.9) * np.array([1.0, 1.5])
        self._speckle = rng.uniform(0.55, 0.9)
        self._gamma = rng.uniform(0.85, 1.4)

        radius = np.linspace(near, far, SAMPLES)[:, None]
        angle = np.linspace(-half_angle, half_angle, BEAMS)
        samples = np.stack([radius * np.cos(angle) - apex, radius * np.sin(angle)])
        rows, columns = np.clip((samples + 1) * SIZE / 2, 0, SIZE - 1).astype(int)
        self._pixel_of_sample = rows * SIZE + columns

        y, x = np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2, indexing="ij")
        sample = (np.hypot(x, y + apex) - near) / (far - near) * (SAMPLES - 1)
        beam = (np.arctan2(x, y + apex) / half_angle + 1) / 2 * (BEAMS - 1)
        self._to_fan = _bilinear_weights(sample.ravel(), beam.ravel())

    def scan(self, anatomy: Image.Image, rng: np.random.Generator) -> Image.Image:
        # Along the beams (axis 0) a shadow is a running sum, and speckle widens with depth.
        echo = np.asarray(anatomy).take(self._pixel_of_sample)
        bone_above = np.cumsum(echo == BONE, axis=0, dtype=np.float32)
        shadow = 0.35 + 0.65 * np.exp(-rng.uniform(0.05, 0.14) * bone_above)
        shadow[echo == BONE] **= 0.3  # bone stays bright even in the shadow of bone
        signal = ndimage.gaussian_filter(echo * shadow / 255, self._grain, truncate=2.5)
        signal = (signal + rng.uniform(0.01, 0.14)) * self._speckle_field(rng) * _gain_field(rng)
        grey = 255 * np.minimum(signal, 1) ** self._gamma
        fan = self._to_fan @ grey.ravel()
        return Image.fromarray(fan.reshape(SIZE, SIZE).astype(np.uint8))

    def _speckle_field(self, rng: np.random.Generator) -> NDArray[np.float32]:
        """The Rayleigh envelope of random scatterers, compressed as a scanner's display does."""
        scatterers = rng.random((2, SAMPLES, BEAMS), dtype=np.float32) - 0.5
        wave = ndimage.gaussian_filter(scatterers, (0, *self._grain), truncate=2.5)
        envelope = (wave**2).sum(axis=0) ** (self._speckle / 2)
        return np.asarray(envelope / envelope.mean())


def _bilinear_weights(sample: NDArray[np.float64], beam: NDArray[np.float64]) -> sparse.csr_array:
    """Scan conversion as a matrix, far faster than interpolating afresh for each image."""
    inside = (sample >= 0) & (sample < SAMPLES - 1) & (beam >= 0) & (beam < BEAMS - 1)
    sample, beam = sample[inside], beam[inside]
    rows = sample.astype(int) + np.array([[0], [0], [1], [1]])
    columns = beam.astype(int) + np.array([[0], [1], [0], [1]])
    weights = (1 - abs(sample - rows)) * (1 - abs(beam - columns))
    entries = np.tile(np.flatnonzero(inside), 4), (rows * BEAMS + columns).ravel()
    shape = (SIZE**2, SAMPLES * BEAMS)
    return sparse.csr_array((weights.ravel(), entries), shape, dtype=np.float32)


def _gain_field(rng: np.random.Generator) -> NDArray[np.float32]:
    """Overall gain, fading with depth, uneven tissue, and a shadow from poor probe contact."""
    fading = np.linspace(1.05, rng.uniform(0.75, 1.05), SAMPLES)[:, None]
    offset = (np.linspace(0, 1, BEAMS) - rng.random()) / rng.uniform(0.03, 0.1)
    contact = 1 - rng.uniform(0, 0.8) * np.exp(-(offset**2))
    patches = Image.fromarray(rng.uniform(0.65, 1.35, (24, 14)).astype(np.float32))
    uneven = np.asarray(patches.resize((BEAMS, SAMPLES), Image.Resampling.BILINEAR))
    return np.asarray(rng.uniform(0.75, 1.3) * fading * contact * uneven, dtype=np.float32)
