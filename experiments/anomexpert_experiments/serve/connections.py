"""Adjusts how pynetdicom reads from a sender: within limits, and with large objects on the disk."""

import io
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.events import EVT_DIMSE_SENT

from anomexpert_experiments.serve import limits

_MAX_REQUEST_BYTES = 1_000_000
_MAX_PIECE_BYTES = 64_000_000
_HEAD_BYTES = 2**16
# A connection begins with the type and the length of its request. The two AE titles follow there.
_START_BYTES, _TITLES = 6, slice(4, 36)


class Spool(io.BytesIO):
    """Takes the place of pynetdicom's buffer for an object. Only the object's head stays in memory.

    pynetdicom can write to a file too, but then a full disk aborts the association with no status,
    and a broken transfer leaves its file behind.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._rest: IO[bytes] | None = None
        self._error: OSError | None = None

    def write(self, piece: Any) -> int:
        kept = super().write(piece[: _HEAD_BYTES - self.tell()])
        try:
            if piece[kept:] and not self._error:
                self._rest = self._rest or tempfile.TemporaryFile(dir=self.folder)  # noqa: SIM115
                self._rest.write(piece[kept:])
                self._rest.flush()
        except OSError as error:
            self._error = error
        return len(piece)

    def empty_into(self, stream: IO[bytes]) -> None:
        if self._error:
            raise self._error
        stream.write(self.getvalue())
        if self._rest:
            with self._rest as rest:
                rest.seek(0)
                stream.writelines(iter(lambda: rest.read(2**20), b""))


def adjust(association: Association, folder: Path, on_too_large: Callable[[], None]) -> None:
    """pynetdicom would hold a message of any size in memory, and wait for its end for ever."""
    connection, messages = association.dul.socket, association.dimse
    assert connection is not None and connection.socket is not None
    connection.socket.settimeout(limits.IDLE_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    receive, take_piece, used = connection.recv, messages.receive_primitive, 0

    def within_limit(nr_bytes: int) -> bytearray:
        nonlocal used
        is_known = association.is_established or association.accepted_contexts
        is_request = not is_known and used == _START_BYTES
        used += nr_bytes
        most = limits.MAX_FILE_BYTES if is_known else _MAX_REQUEST_BYTES
        if used > most or nr_bytes > _MAX_PIECE_BYTES:
            on_too_large()
            return bytearray()  # As from a closed connection.
        received = receive(nr_bytes)
        if is_request:  # Some scanners pad a title with NUL, where the standard has spaces.
            received[_TITLES] = received[_TITLES].replace(b"\0", b" ")
        return received

    def start_again(_: object) -> None:
        nonlocal used
        used = 0

    def into_spool(primitive: Any) -> None:
        if messages.message is None:
            messages.message = DIMSEMessage()
            messages.message.data_set = Spool(folder)
        take_piece(primitive)

    connection.recv = within_limit  # type: ignore[method-assign]
    messages.receive_primitive = into_spool  # type: ignore[method-assign]
    association.bind(EVT_DIMSE_SENT, start_again)
