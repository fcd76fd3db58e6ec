"""The error for a mistake that the user can mend, and helpers for its message."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or a bad setting. The command line prints the message alone and exits with 2."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def some(names: Iterable[object], limit: int = 5) -> str:
    """Quote the first few names, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
