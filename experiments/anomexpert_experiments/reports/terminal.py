"""A conclusion as a command prints it: in a few lines, which end with the page to open."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from anomexpert.pages.cautions import Caution, Level
from anomexpert.pages.words import counted, listed

MOST_LINES, WIDTH = 12, 100


def for_terminal(
    sentences: Sequence[str], details: Sequence[str], cautions: Sequence[Caution], page: Path
) -> str:
    """The sentences and every serious caution are printed, whatever room they take.

    Warnings and then details fill the lines that are left. All other cautions are counted. A
    warning with a command to type comes first, and has that on a line of its own.
    """
    answer = _wrapped([" ".join(sentences)])
    room = MOST_LINES - len(answer) - 2  # One line has the count, and one has the page.
    serious = [caution for caution in cautions if caution.level == Level.SERIOUS]
    alerts = _wrapped(map(str, serious))
    if len(alerts) > room:
        alerts = _wrapped(caution.statement for caution in serious)
    unsaid: Counter[str] = Counter()
    others = (caution for caution in cautions if caution not in serious)
    for caution in sorted(others, key=lambda caution: not caution.command):
        lines = _wrapped([caution.statement])
        whole = [*_wrapped([str(replace(caution, command=""))]), f"  {caution.command}"]
        if caution.command and len(alerts + whole) <= room:
            lines = whole
        if caution.level == Level.WARNING and len(alerts + lines) <= room:
            alerts += lines
        else:
            unsaid[caution.level.name.lower()] += 1
    room -= len(alerts) - (not unsaid)
    for lines in (_wrapped([detail]) for detail in details):
        if len(lines) <= room:
            answer, room = answer + lines, room - len(lines)
    if unsaid:
        counts = [counted(count, level) for level, count in unsaid.items()]
        alerts.append(f"The page also has {listed(counts)}.")
    return "\n".join([*answer, *alerts, f"Open {page}"])


def _wrapped(texts: Iterable[str]) -> list[str]:
    """A flag or a path stays in one piece."""
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line for text in texts for line in wrapper.wrap(text)]
