"""A DataFrame as the source of a run or a study, which must be able to read it again later."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from anomexpert.data.sources.sheet_rows import frame_as_csv
from anomexpert.errors import InputError
from anomexpert.files.storage import write_bytes
from anomexpert.presets.layers import Settings
from anomexpert_experiments.records.names import INDEX


@contextmanager
def saved_beside(out: Path, frame: pd.DataFrame, given: Settings) -> Iterator[Settings]:
    """Save the frame as a sheet, and yield the settings with which that reads as the frame does.

    The sheet may hold names, so it stays out of the folder `out`, which people pass on. Its name
    has a digest of its content, so a changed frame never replaces the one that a run has used.

    Args:
        out: The folder of the run or the study.
        frame: Its relative paths start at the working directory.
        given: The user's other settings, under their dotted names.
    """
    content = frame_as_csv(frame).encode(given.get("data.sheet.encoding") or "utf-8")
    out, digest = out.resolve(), hashlib.sha256(content).hexdigest()[:8]
    sheet = out.with_name(f"{out.name}-exams-{digest}.csv")
    is_new = not sheet.exists()
    write_bytes(sheet, content, holds_ids=True)
    settings = {"data.source": str(sheet)}
    for name, default in (("data.sheet.image_folder", "."), ("data.sheet.dicom_folder", None)):
        if folder := given.get(name, default):
            settings[name] = str(Path(folder).expanduser().absolute())
    try:
        yield settings
    except InputError as error:
        records = [file for file in (out / "config.yaml", out / INDEX) if file.is_file()]
        if is_new and not any(digest in file.read_text("utf-8") for file in records):
            sheet.unlink()
        raise InputError(_about_the_frame(str(error), sheet)) from None


def _about_the_frame(message: str, sheet: Path) -> str:
    cites_a_row = f"{sheet}, row " in message
    message = message.replace(str(sheet), "The DataFrame")
    message = message.replace("relative to the sheet", "relative to the working directory")
    return message + cites_a_row * " Rows count as in a spreadsheet: row 2 is `.iloc[0]`."
