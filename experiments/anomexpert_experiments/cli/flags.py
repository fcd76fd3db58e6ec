"""From what a user typed to a command's options, and the settings among them."""

from argparse import Namespace
from collections.abc import Sequence

from anomexpert.presets.flags import accept_settings, read_flags
from anomexpert_experiments.cli.parsers import parser_of


def parse(command: str, arguments: Sequence[str]) -> Namespace:
    """Any flag that begins with the parser's `settings_prefix` and is not its own is a setting.

    `fit` leaves all but its own few flags to `AnomExpertCLI`, as `recipe_arguments`.
    """
    parser = parser_of(command)
    if command == "fit":
        given, rest = parser.parse_known_args(arguments)
        given.recipe_arguments = [*(f"--config={name}" for name in given.config), *rest]
        given.recipe_arguments += ["--wandb.mode=online"] if given.online else []
        _, given.settings, _ = read_flags(given.recipe_arguments)
        return given
    prefix = parser.get_default("settings_prefix")
    accept_settings(parser, arguments, lambda name: bool(prefix) and f"--{name}".startswith(prefix))
    given = parser.parse_intermixed_args(arguments)
    if getattr(given, "online", False):
        given.settings.append({"wandb.mode": "online"})
    return given
