"""The exams of a served folder.

Format 1 did not list an exam's files, and kept only the PatientID and the accession of its
identity. Both are read from the folder here.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from anomexpert.data.images.filing import Tags, tags_in, texts_of, with_texts

SERVE_FORMAT = 2
_SCAN = re.compile(r"\d+-\d+-([0-9a-f]+)\w*\.dcm")
_NOT_CAUTIONS = ("This is result ", "Made on ", "For research only.")


def served_exam(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    if stored["format_version"] > 1:
        return stored
    key, result, given = stored["key"], stored["result"], stored["given_names"]
    received = sorted((folder / "received" / key).glob("*"))
    # The files of its result may have been removed, or sent again under other numbers.
    present = {_instance(file.name) for file in received}
    gone = [name for name in (result["files"] if result else ()) if _instance(name) not in present]
    names = sorted([*(file.name for file in received), *gone])
    scans = [file for file in received if _SCAN.fullmatch(file.name)]
    reports = [folder / f"dicom/{key}-{result['number']}-report.dcm"] if result else []
    tags = _tags([*scans, *reports])
    # The record has the latest accession, and a PatientID that the first file may lack.
    known = {"PatientID": stored["patient"], "AccessionNumber": stored["accession"]}
    read = texts_of(tags)
    tags = with_texts(tags, {n: text for n, text in known.items() if text not in ("", read.get(n))})
    typed = stored["variables"]
    is_named = not (tags or stored["case"].startswith("upload-"))
    exam = stored | {
        "title": stored["case"] if is_named else "",
        "sent": tags,
        "files": {n: {"instance": _instance(n), "name": given.get(n, "")} for n in names},
        "typed": typed and {name: text for name, text in typed.items() if text.strip()},
    }
    if result is None:
        return exam
    images = sorted(map(_instance, result["files"]))
    inputs = {"images": images, "case": stored["case"], "tags": tags, "values": result["variables"]}
    upgraded = {
        "inputs": inputs,
        "cautions": [n for n in result["entry"]["notes"] if not n.startswith(_NOT_CAUTIONS)],
        # Only unchanged files were looked for, so finding none proves nothing.
        "has_training_image": result["has_training_image"] or None,
    }
    # What was not typed came from the sheet. The typed values would hide the sheet's.
    from_sheet = {
        n: text for n, text in result["variables"].items() if n not in (exam["typed"] or ())
    }
    return exam | {"result": result | upgraded, "from_sheet": from_sheet or None}


def _instance(name: str) -> str:
    scan = _SCAN.fullmatch(name)
    return scan[1] if scan else name


def _tags(files: list[Path]) -> Tags:
    """Those of the first file that can be read."""
    for file in files:
        with suppress(Exception):  # The parser raises errors of every kind on a damaged file.
            return tags_in(file)
    return {}
