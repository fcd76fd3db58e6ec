"""The scans on a report's first screen, and the way from them to the explanation."""

import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from anomexpert.explain.heat_maps import meaning_of_colour
from anomexpert.files.storage import read_json, write_text
from anomexpert.pages import render
from anomexpert_experiments.records.names import EXAMPLES, EXAMPLES_FORMAT, EXAMPLES_INDEX
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.scored import ScoredCases


class Scan(NamedTuple):
    address: str
    heading: str
    text: str
    is_wrong: bool = False


class Examples(NamedTuple):
    cases: list[Scan]
    planes: list[Scan]
    plane_accuracy: float | None
    """Of all images. The planes that are shown would flatter the model without it."""
    colour: str
    """What it means. Empty without heat maps."""
    explanation: str
    """Its address, or else empty."""
    command: str
    """The one that writes the explanation. Empty if none can."""


def examples_of(stored: Stored) -> Examples:
    """A run of an earlier release has no scans, and neither has one whose owner removed them."""
    folder = stored.out / EXAMPLES
    listed: dict[str, Any] = {"cases": [], "planes": []}
    if (folder / EXAMPLES_INDEX).is_file():
        listed = read_json(folder / EXAMPLES_INDEX, EXAMPLES_FORMAT, list(listed))
    cases, planes = (
        [entry for entry in listed[kind] if (folder / entry["file"]).is_file()]
        for kind in ("cases", "planes")
    )
    has_maps = any(entry["has_map"] for entry in cases)
    return Examples(
        [_case(stored.scored, entry) for entry in cases],
        [Scan(_address(p), p["plane"], f"{p['right']:,} of {p['of']:,}") for p in planes],
        stored.results[stored.split].get("plane_accuracy"),
        meaning_of_colour(stored.task.learns_from_normal_alone) if has_maps else "",
        _explanation_in(stored.out),
        _command(stored),
    )


def _address(entry: dict[str, Any]) -> str:
    return f"{EXAMPLES}/{quote(entry['file'])}"


def _case(scored: ScoredCases, entry: dict[str, Any]) -> Scan:
    """The words come from the report's own table, so they also hold at another threshold."""
    row, task = entry["row"], scored.task
    label, answer = scored.table["label"][row], scored.table["predicted"][row]
    if task.has_classes:
        is_wrong = not scored.is_right[row]
        heading, text = "Correct:", task.label_in_words(label)
        if is_wrong:
            heading, text = "Wrong:", f"{text}, called {task.label_in_words(answer)}"
    else:
        is_wrong = not scored.is_covered[row]
        heading = "Outside its interval:" if is_wrong else "Within its interval:"
        text = f"label {task.amount(float(label))}, estimated at {task.amount(float(answer))}"
    return Scan(
        _address(entry), heading, text + " (referred)" * bool(scored.is_referred[row]), is_wrong
    )


def _command(stored: Stored) -> str:
    """`explain` does not show the cases of `validate` or `serve`, nor an old study's folds."""
    has_run_elsewhere = "development" in stored.results
    if stored.is_fit:
        return "" if has_run_elsewhere or stored.out != stored.folder else "anomexpert explain RUN"
    if "new_site" in stored.results:
        return "anomexpert explain EXPORT --data.source SOURCE --out THIS_FOLDER/explain"
    return "anomexpert explain RUN --out THIS_FOLDER/explain" if has_run_elsewhere else ""


def _explanation_in(folder: Path) -> str:
    """The address of the newest."""
    pages = sorted(folder.glob("*/explain.html"), key=lambda page: page.stat().st_mtime)
    return quote(pages[-1].relative_to(folder).as_posix()) if pages else ""


def link_explanation(folder: Path) -> None:
    """Let the report in this folder, if there is one, lead to a new explanation.

    Only the links change. Writing the report anew would lose the flags that it was made with.
    """
    file, address = folder / "report.html", _explanation_in(folder)
    if not (address and file.is_file()):
        return
    link = render("anomexpert_experiments.reports", "explanation.html", address=address)
    page = old = file.read_text("utf-8")
    page = re.sub('<p id="explanation">.*?</p>', lambda _: link, page)
    page = re.sub('(?<=class="scan" href=")[^"]*', address, page)
    if page != old:
        write_text(file, page)
