"""The progress bar. It shows on a terminal only, and vanishes when its work is done."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_FORMAT = "{l_bar}{bar}| {elapsed} spent, {remaining} left"


def progress_bar(
    description: str,
    items: Iterable[Any] | None = None,
    total: float | None = None,
    delay: float = 0,
    is_wanted: bool = True,
) -> tqdm:
    """There is one bar at a time: work that is a part of an open bar's work shows none.

    Args:
        description: What is being done.
        items: To iterate over. Without them, `update` moves the bar.
        total: The amount of work, if it is not the number of items.
        delay: The seconds for which the bar stays hidden.
        is_wanted: False hides the bar.
    """
    is_hidden = not is_wanted or bool(tqdm._instances)
    return tqdm(
        items,
        description,
        total,
        disable=is_hidden or None,
        leave=False,
        delay=delay,
        bar_format=_FORMAT,
        dynamic_ncols=True,
        miniters=0,
        smoothing=0,  # The time left follows the mean speed, since the work comes in bursts.
    )


def time_in_words(spent: float, left: float) -> str:
    """For a line that takes the bar's place. Both are in seconds."""
    text = f"{tqdm.format_interval(spent)} spent"
    return f"{text}, about {tqdm.format_interval(left)} left" if left >= 1 else text
