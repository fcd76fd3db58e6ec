"""The `anomexpert` command. Each subcommand is a module, imported only when it is called."""

import logging
import sys
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module

from anomexpert.errors import InputError

COMMANDS = {
    "fit": "train a method, and test its best epoch",
    "test": "score a trained run on its test split or on another source",
    "predict": "diagnose exams that have no label",
}
HELP = """usage: anomexpert COMMAND [options]

Diagnose whole ultrasound exams from case-level labels. Research software, not a medical device.

{commands}

Start with:  anomexpert fit --config demo --out runs/demo
Options:     anomexpert COMMAND --help"""
# Advice that does not fit here, and notes from one library to another.
_NOISE = (
    ".*does not have many workers",
    r"Found \d+ module\(s\) in eval mode",
    ".*LeafSpec",
    "Sparse invariant checks",
)


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print(HELP.format(commands="\n".join(f"  {c:11}{what}" for c, what in COMMANDS.items())))
        return 0
    if command == "--version":
        print(import_module("importlib.metadata").version("anomexpert"))
        return 0
    try:
        if command not in COMMANDS:
            close = get_close_matches(command, COMMANDS, n=1) or ["--help"]
            raise InputError(f"There is no command {command!r}. Try `anomexpert {close[0]}`.")
        module = import_module(f"{__name__}.{command}")
        set_up_messages()
        return int(module.main(arguments) or 0)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def set_up_messages() -> None:
    """Call it after importing Lightning, which sets its own log levels."""
    logging.basicConfig(format="%(message)s")
    for package in ("anomexpert", "anomexpert_baselines", "anomexpert_experiments"):
        logging.getLogger(package).setLevel(logging.INFO)
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
