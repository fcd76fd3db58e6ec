"""Paths as people type them into a sheet."""

from collections import defaultdict
from pathlib import Path

from anomexpert.data.identity import folded
from anomexpert.data.images.readers import IMAGE_SUFFIXES
from anomexpert.data.sources.folders import visible_entries
from anomexpert.errors import InputError, require, some


class FileFinder:
    """Finds a file whose path has backslashes, another letter case or no extension."""

    def __init__(self, root: Path, start: str = "the sheet") -> None:
        self.root, self._start = root, start
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, typed: str) -> Path:
        path = self.root / typed.replace("\\", "/")
        # Some people write a slash for "none". As a path, that would be the whole disk.
        require(typed.strip("/\\"), f"{typed!r} is not the path of an image or a case's folder.")
        try:
            found = self._existing(path)
        except RecursionError:
            found = None
        except OSError as error:
            raise InputError(f"{str(path)[:300]} cannot be opened: {error.strerror}.") from error
        if found is None:
            raise InputError(f"{path} does not exist. Paths are relative to {self._start}.")
        return found

    def _existing(self, path: Path) -> Path | None:
        if path.exists():
            return path
        folder = self._existing(path.parent)
        if folder is None or not folder.is_dir():
            return None
        if folder not in self._listings:
            listing = self._listings.setdefault(folder, defaultdict(list))
            for entry in visible_entries(folder):
                listing[folded(entry.name)].append(entry)
                if entry.suffix.lower() in IMAGE_SUFFIXES:
                    listing[folded(entry.stem)].append(entry)
        matches = self._listings[folder].get(folded(path.name), [])
        if len(matches) > 1:
            raise InputError(f"{path} could be {some(m.name for m in matches)}. Name it in full.")
        return matches[0] if matches else None
