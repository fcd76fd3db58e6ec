"""`--data.source`: the phantom, a folder or a sheet."""

from pathlib import Path

from filelock import FileLock

from anomexpert.data.cases import Cohort
from anomexpert.data.phantom import PHANTOM_VERSION, write_phantom
from anomexpert.data.sources.folders import read_folder
from anomexpert.data.sources.sheets import SheetFormat, read_sheet
from anomexpert.errors import InputError, require

PHANTOM = "phantom"


def read_source(source: str | Path, sheet: SheetFormat) -> Cohort:
    path = Path(source).expanduser().absolute()
    require(path.exists(), f"The source {path} does not exist. Give a sheet, a folder or phantom.")
    return read_folder(path) if path.is_dir() else read_sheet(path, sheet)


def phantom_sheet(cache: Path, cases: int, seed: int) -> Path:
    """The sheet of a phantom, which is drawn on first use."""
    folder = cache / f"phantom-v{PHANTOM_VERSION}-{cases}-cases-seed-{seed}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            try:
                drawn = write_phantom(folder.with_suffix(".partial"), cases, seed)
            except ValueError as error:
                raise InputError(str(error)) from error
            drawn.parent.rename(folder)
    return folder / "phantom.csv"
