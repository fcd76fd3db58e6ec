"""Parsers take any number of tiny parts, such as the zeros that a failed copy leaves."""

from collections.abc import Callable
from typing import Any, BinaryIO

from anomexpert.data.images import limits
from anomexpert.errors import require


class Rationed:
    """A stream that stops its parser with `refusal` after so many reads, or unless `may_go_on`."""

    def __init__(
        self,
        stream: BinaryIO,
        reads: float = limits.MAX_HEADER_READS,
        refusal: str = "its header is damaged, or has more elements than the limit",
    ) -> None:
        self._stream, self.reads_left, self.refusal = stream, reads, refusal
        self.may_go_on: Callable[[], bool] = lambda: True

    def read(self, size: int = -1) -> bytes:
        self.reads_left -= 1
        require(self.reads_left >= 0 and self.may_go_on(), self.refusal)
        return self._stream.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
