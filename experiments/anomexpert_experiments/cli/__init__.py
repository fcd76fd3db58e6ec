"""The `anomexpert` command. Each subcommand is a module, imported only when it is called."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from difflib import get_close_matches
from importlib import import_module

from anomexpert.errors import InputError
from anomexpert_experiments.cli import flags, preflight
from anomexpert_experiments.messages import set_up_messages
from anomexpert_experiments.processor import lasting_objects, spin_briefly

COMMANDS = {
    "audit": "find broken files, leaks and shortcuts in a source",
    "fit": "train a method, and test it",
    "validate": "score a run, or one of its checkpoints, on its validation split",
    "test": "score a trained run on its test split or on another source",
    "predict": "diagnose exams that have no label",
    "serve": "receive exams by DICOM or from a page, and send the results to a PACS",
    "explain": "draw and score what a run has learned",
    "export": "write a model as a folder to hand on",
    "adapt": "fit a trained model to a new site, with or without labels",
    "benchmark": "run a study over methods and seeds, and write its tables",
    "paper": "make the paper's two tables and two figures, on its protocol",
    "report": "write the tables and the page of a study or a run again",
    "dashboard": "create the W&B dashboards",
    "speed": "measure speed and memory against the plain recipe",
    "missing-plane": "build the missing-plane exams from FETAL_PLANES_DB",
    "biliary-atresia": "write the sheet of the public biliary atresia images",
}
HELP = """usage: anomexpert COMMAND [options]

Diagnose whole ultrasound exams from case-level labels. Research software, not a medical device.

{commands}

Start with:  anomexpert fit --config first-look --out runs/first-look
Options:     anomexpert COMMAND --help"""


def main(argv: Sequence[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print(HELP.format(commands="\n".join(f"  {c:17}{what}" for c, what in COMMANDS.items())))
        return 0
    if command == "--version":
        print(import_module("importlib.metadata").version("anomexpert"))
        return 0
    try:
        if command not in COMMANDS:
            close = get_close_matches(command, COMMANDS, n=1) or ["--help"]
            raise InputError(f"There is no command {command!r}. Try `anomexpert {close[0]}`.")
        given = flags.parse(command, arguments)
        preflight.check(command, given)
        spin_briefly()
        with lasting_objects() if argv is None else nullcontext():
            module = import_module(f"{__name__}.{command.replace('-', '_')}")
        set_up_messages()
        return int(module.main(given) or 0)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
