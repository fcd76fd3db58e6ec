"""Fills the manual's reference from the program itself, so that the two cannot disagree."""

import io
import os
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import anomexpert
from anomexpert_experiments.cli import COMMANDS, main, parsers
from anomexpert_experiments.configs import PRESETS
from anomexpert_experiments.runs.arguments import METHODS

README = Path(__file__).parents[2] / "README.md"


def readme() -> str:
    return README.read_text("utf-8").replace("](docs/", "](")


def commands() -> str:
    return "".join(
        _section(command, getattr(parsers, command.replace("-", "_"))().format_help())
        for command in COMMANDS
    )


def settings() -> str:
    sections = [_section("Data, training and tracking", _help("--help-all"))]
    return "".join(sections + [_section(name, _help(f"--model.help={name}")) for name in METHODS])


def presets() -> str:
    files = sorted(PRESETS.glob("*.yaml")) + sorted(PRESETS.glob("studies/*.yaml"))
    return "".join(
        _section(f"Preset {file.relative_to(PRESETS)}", file.read_text("utf-8"), "yaml")
        for file in files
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
    parts = {part.__name__: part for part in (readme, commands, settings, presets, library)}
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: parts[found[1]](), markdown)


def _help(flag: str) -> str:
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        main(["fit", flag])
    # The usage line repeats every setting.
    return output.getvalue().partition("\n\n")[2]


def _section(title: str, text: str, language: str = "text") -> str:
    return f"## {title}\n\n```{language}\n{text.strip()}\n```\n\n"
