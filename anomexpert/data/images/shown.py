"""Images as a page shows them: large enough to read, under names that tell them apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from anomexpert.data.cases import Case, Image, with_short_uids
from anomexpert.data.images.burned_in import has_burned_in_text, without_text
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.readers import is_one_frame, read_pictures
from anomexpert.files.storage import printable


@dataclass(frozen=True)
class ShownImage:
    file: Path
    name: str
    pixels: NDArray[Any] | None
    """None for a row of a feature bag."""
    heat: PIL.Image.Image | None = None
    """A see-through layer of the same shape, for a model that has heat maps."""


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
        pictures = read_pictures(file, sorted(wanted), cache.reading)
        if not cache.shows_burned_in and has_burned_in_text(file):
            pictures = (without_text(picture, file, cache.reading) for picture in pictures)
            names[file] += " (blurred to hide burned-in text)"
        for frame, picture in zip(sorted(wanted), pictures, strict=True):
            name = f"{names[file]}, frame {frame + 1} of {count}" if count > 1 else names[file]
            shown[Image(file, frame)] = ShownImage(file, name, _reduced(picture, side, square))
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


def _reduced(picture: PIL.Image.Image, side: int, square: bool) -> NDArray[Any]:
    scale = min(1.0, side / max(picture.size))
    width, height = (max(1, round(scale * length)) for length in picture.size)
    size = (max(width, height),) * 2 if square else (width, height)
    return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))
