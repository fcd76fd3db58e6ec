"""Fills the manual's reference from the program itself, so that the two cannot disagree."""

import io
import os
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import anomexpert
from anomexpert.presets.layers import PRESETS
from anomexpert.presets.names import packaged_methods
from anomexpert_experiments.cli import COMMANDS, main
from anomexpert_experiments.cli.parsers import parser_of
from anomexpert_experiments.studies.shipped import STUDY_PRESETS

ROOT = Path(__file__).parents[2]


def readme() -> str:
    return _as_page("README.md")


def changelog() -> str:
    return _as_page("CHANGELOG.md")


def _as_page(name: str) -> str:
    text = (ROOT / name).read_text("utf-8")
    return text.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")


def commands() -> str:
    return "".join(_section(command, parser_of(command).format_help()) for command in COMMANDS)


def settings() -> str:
    sections = [_section("Data, training and tracking", _help("--help-all"))]
    return "".join(
        sections + [_section(name, _help(f"--model.help={name}")) for name in packaged_methods()]
    )


def presets() -> str:
    return "".join(
        _section(f"{kind} {file.name}", file.read_text("utf-8"), "yaml")
        for kind, folder in (("Preset", PRESETS), ("Study", STUDY_PRESETS))
        for file in sorted(folder.glob("*.yaml"))
    )


def library() -> str:
    # From the module that defines each, since the package imports its names only on first use.
    public = [getattr(anomexpert, name) for name in anomexpert.__all__]
    return "".join(
        f"::: {item.__module__}.{item.__name__}\n    options:\n      show_root_full_path: false\n\n"
        for item in public
    )


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace `<!-- generated: NAME -->` with what the function of that name gives."""
    os.environ["COLUMNS"] = "90"  # The width to which help is wrapped.
    parts = {
        part.__name__: part for part in (readme, changelog, commands, settings, presets, library)
    }
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: parts[found[1]](), markdown)


def _help(flag: str) -> str:
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        main(["fit", flag])
    # The usage line repeats every setting.
    return output.getvalue().partition("\n\n")[2]


def _section(title: str, text: str, language: str = "text") -> str:
    return f"## {title}\n\n```{language}\n{text.strip()}\n```\n\n"
