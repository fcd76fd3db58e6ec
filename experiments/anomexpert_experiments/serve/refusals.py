"""What the server did not take, for its log and its page.

It is kept in memory alone, since the cause may be a full disk.
"""

import logging
import threading
from collections import deque
from datetime import datetime
from typing import NamedTuple

from anomexpert_experiments.serve import limits

logger = logging.getLogger(__name__)


class Refusal(NamedTuple):
    time: datetime
    """When it last happened."""
    times: int
    sender: str
    what: str


class Refusals:
    """Any thread may call any method."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[tuple[str, str], Refusal] = {}
        self._scans = deque[tuple[str, str, str]](maxlen=limits.MAX_REFUSALS_REMEMBERED)

    def note(self, sender: str, what: str) -> None:
        """`what` goes into the log, so it must not quote a patient's data."""
        logger.warning(f"{sender}: {what}")
        with self._lock:
            earlier = self._latest.pop((sender, what), None)
            times = earlier.times + 1 if earlier else 1
            self._latest[sender, what] = Refusal(datetime.now(), times, sender, what)
            if len(self._latest) > limits.MAX_REFUSALS_SHOWN:
                del self._latest[next(iter(self._latest))]

    def latest(self) -> list[Refusal]:
        with self._lock:
            return list(reversed(self._latest.values()))

    def note_scan(self, key: str, instance: str, name: str) -> None:
        """An image of this exam was refused, so its result must say that one is missing."""
        with self._lock:
            self._scans.append((key, instance, name))

    def scans_of(self, key: str) -> dict[str, str]:
        """The names of the exam's refused images, by their instances."""
        with self._lock:
            return {instance: name for exam, instance, name in self._scans if exam == key}
