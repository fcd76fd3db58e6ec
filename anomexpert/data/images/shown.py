"""Images as a page shows them: large enough to read, under names that tell them apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pydicom
import torch
from numpy.typing import NDArray

from anomexpert.data.cases import Case, Image, with_short_uids
from anomexpert.data.images import dicom
from anomexpert.data.images.burned_in import blurred_outside, safe_region
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.readers import View, is_one_frame, read_views
from anomexpert.files.storage import printable


@dataclass(frozen=True)
class ShownImage:
    file: Path
    name: str
    pixels: NDArray[Any] | None
    """None for a row of a feature bag."""
    heat: PIL.Image.Image | None = None
    """A see-through layer of the same shape, for a model that has heat maps."""
    view: View | None = None
    """The part of its file that it shows."""
    outline: str = ""
    """The edge of its mask as an SVG path, in the units of `pixels`."""


def shown_images(
    images: Sequence[Image],
    cache: ImageCache,
    side: int,
    square: bool = False,
    cases: Iterable[Case] = (),
) -> dict[Image, ShownImage]:
    """At most `side` pixels long. They are not cached, since they are large and used once."""
    names = short_names((image.file for image in images), cases)
    if cache.reading.feature_bags:
        return {i: ShownImage(i.file, f"{names[i.file]}, row {i.frame}", None) for i in images}
    frames = defaultdict(set)
    for image in images:
        frames[image.file].add(image.frame)
    contents = cache.contents([file for file in frames if not is_one_frame(file)])

    def frames_shown(file: Path) -> dict[Image, ShownImage]:
        shown, wanted = {}, frames[file]
        count = contents[file].frames if file in contents else 1
        is_dicom = not is_one_frame(file) and dicom.looks_like_dicom(file)
        header = dicom.read_header(file) if is_dicom else pydicom.Dataset()
        region = None if cache.shows_burned_in else safe_region(header)
        if region:
            names[file] += " (blurred to hide any burned-in text)"
        views = read_views(file, sorted(wanted), cache.reading)
        for frame, (picture, view) in zip(sorted(wanted), views, strict=True):
            name = f"{names[file]}, frame {frame + 1} of {count}" if count > 1 else names[file]
            safe = blurred_outside(picture, view, region) if region else picture
            pixels = _reduced(safe, dicom.pixel_aspect(header), side, square)
            shown[Image(file, frame)] = ShownImage(file, name, pixels, view=view)
        return shown

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return dict(item for shown in pool.map(frames_shown, frames) for item in shown.items())


def short_names(files: Iterable[Path], cases: Iterable[Case] = ()) -> dict[Path, str]:
    """Each file's name with its folder, and with more folders where that is needed to be unique.

    It never names the home folder, nor one from the `root` of these cases up.
    """
    roots = [*sorted({case.root for case in cases if case.root}), Path.home()]
    parts = {f: f.relative_to(next(filter(f.is_relative_to, roots), f.anchor)).parts for f in files}
    names = {file: printable("/".join(parts[file])) for file in parts}
    waiting = list(names)
    for depth in range(2, 1 + max(map(len, parts.values()), default=0)):
        ends = {file: with_short_uids(printable("/".join(parts[file][-depth:]))) for file in names}
        uses = Counter(ends.values())
        names |= {file: ends[file] for file in waiting if uses[ends[file]] == 1}
        if not (waiting := [file for file in waiting if uses[ends[file]] > 1]):
            break
    return names


def _reduced(picture: PIL.Image.Image, aspect: float, side: int, square: bool) -> NDArray[Any]:
    """With square pixels. `aspect` is the height of the picture's pixels divided by their width."""
    true_size = picture.width * max(1, 1 / aspect), picture.height * max(1, aspect)
    scale = min(1.0, side / max(true_size))
    width, height = (max(1, round(scale * length)) for length in true_size)
    size = (max(width, height),) * 2 if square else (width, height)
    return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))
