"""Writes files whole or not at all, and reads the project's own files back."""

import hashlib
import json
import math
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anomexpert.errors import InputError, first_line, require, some

if TYPE_CHECKING:
    import pandas as pd

PARTIAL_SUFFIX = ".partial"
# A spreadsheet would run such a cell. Leading apostrophes match too, so the escape can be undone.
_FORMULA = re.compile(r"'*(?![-+]?\d*\.?\d+\Z)[-+=@\t\r]")


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path beside `target`, which takes its place once the block has written it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        # The error of a full disk names no file.
        raise OSError(error.errno, f"Cannot write {target}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def printable(name: object) -> str:
    """A file name's bytes that are not UTF-8 become escapes, such as `M\\xfcller.png`."""
    return str(name).encode(errors="surrogateescape").decode(errors="backslashreplace")


def safe_name(name: str) -> str:
    """A file name for any text. A name that had to change ends in a digest, to stay distinct."""
    safe = re.sub(r"[^A-Za-z0-9_=-]+", "-", name)[:60]
    digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:4]
    return safe if safe == name else f"{safe}-{digest}"


def write_bytes(target: Path, content: bytes | memoryview, holds_ids: bool = False) -> None:
    """A file that holds ids of cases or patients, or names of files, is for its owner alone."""
    with replacing(target) as partial:
        partial.touch(0o600 if holds_ids else 0o666)
        partial.write_bytes(content)


def write_text(target: Path, text: str, holds_ids: bool = False) -> None:
    write_bytes(target, printable(text).encode(), holds_ids)


def write_json(target: Path, content: Mapping[str, Any], holds_ids: bool = False) -> None:
    text = json.dumps(_nan_to_null(content), indent=2, ensure_ascii=False) + "\n"
    # The bytes of a file name that is not UTF-8 become JSON's \u escapes.
    write_bytes(target, text.encode(errors="backslashreplace"), holds_ids)


def read_json(file: Path, format_version: int, keys: Sequence[str] = ()) -> dict[str, Any]:
    """Read a file that this project wrote. It must have these `keys`."""
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}") from error
    require_entries(content if isinstance(content, dict) else (), ["format_version"], file)
    require_format(content, format_version, file)
    require_entries(content, keys, file)
    return content


def require_entries(found: Container[str], needed: Sequence[str], file: Path) -> None:
    missing = [name for name in needed if name not in found]
    require(not missing, f"{file} is damaged: it lacks {some(missing)}. Restore it from a copy.")


def require_format(content: Mapping[str, Any], newest: int, file: Path) -> None:
    version = content.get("format_version")
    require(
        version in range(1, newest + 1),
        f"{file} has format {version}, and this release reads up to {newest}. Upgrade anomexpert.",
    )


def write_table(target: Path, table: "pd.DataFrame", for_excel: bool = False) -> None:
    """Write CSV in which text that looks like a formula has an apostrophe in front.

    `for_excel` adds a byte order mark. Excel needs it for UTF-8, but it confuses other programs.
    """

    def escape(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = table.map(escape).rename(columns=escape).to_csv(index=False)
    holds_ids = any(str(name).casefold() in ("case", "patient", "file") for name in table.columns)
    write_text(target, f"\ufeff{text}" if for_excel else text, holds_ids)


def read_table(file: Path, columns: Sequence[str] = ()) -> "pd.DataFrame":
    """What `write_table` wrote, all as text, so that `007` and `NA` stay what they are."""
    import pandas as pd  # It is slow to import, and the command line's first checks need none.

    def unescape(cell: Any) -> Any:
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

    try:
        table = pd.read_csv(file, dtype=str, keep_default_na=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {first_line(error)}") from error
    require_entries(table.columns if len(table) else (), columns, file)
    return table.map(unescape).rename(columns=unescape)


def _nan_to_null(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _nan_to_null(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
