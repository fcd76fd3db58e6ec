"""The DICOM receiver: C-ECHO, and C-STORE from the scanners that may send."""

import io
import logging
import os
import socket
from contextlib import suppress

from pydicom import Dataset, pixels, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import register_uid, uid_to_service_class
from pynetdicom.transport import ThreadedAssociationServer

from anomexpert.errors import InputError
from anomexpert_experiments.serve import arrivals, limits
from anomexpert_experiments.serve.queue import BusyError, ExamQueue
from anomexpert_experiments.serve.settings import Settings

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# Permanent, by the service user, because the calling AE title is not recognised.
_NOT_ALLOWED = (1, 1, 3)
_VERIFICATION = "1.2.840.10008.1.1"
_MAX_REQUEST_BYTES = 1_000_000
# Older scanners still use these, and pynetdicom does not know them.
_RETIRED = {
    "1.2.840.10008.5.1.4.1.1.3": "UltrasoundMultiFrameImageStorageRetired",
    "1.2.840.10008.5.1.4.1.1.6": "UltrasoundImageStorageRetired",
}
for _uid, _keyword in _RETIRED.items():
    register_uid(_uid, _keyword, StorageServiceClass)

logger = logging.getLogger(__name__)


def readable_syntaxes() -> set[str]:
    found = {*uid.UncompressedTransferSyntaxes, *uid.MPEGTransferSyntaxes}
    for syntax in uid.AllTransferSyntaxes:
        with suppress(NotImplementedError):
            if pixels.get_decoder(syntax).is_available:
                found.add(syntax)
    return set(found)


class Receiver:
    def __init__(self, queue: ExamQueue, settings: Settings) -> None:
        self.queue, self.settings = queue, settings
        self.ignored = self.refused = 0
        """How many objects were no ultrasound scans, and how many were refused, since the start."""
        self._syntaxes = readable_syntaxes()

    def start(self) -> ThreadedAssociationServer:
        entity = AE(self.settings.ae_title)
        entity.add_supported_context(_VERIFICATION)
        entity.maximum_associations = limits.MAX_ASSOCIATIONS
        entity.network_timeout = limits.IDLE_SECONDS
        entity.maximum_pdu_size = 2**17  # The most that DCMTK sends.
        server = entity.start_server(
            (self.settings.dicom_host, self.settings.dicom_port),
            block=False,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, _limit_messages),
                (evt.EVT_REQUESTED, self._negotiate),
                (evt.EVT_C_STORE, self._store),
            ],
        )
        assert server is not None
        return server

    def _negotiate(self, event: evt.Event) -> None:
        """Offer the sender's own transfer syntaxes in its own order, so that it converts nothing.

        Any kind of object is taken. A scanner or a PACS that could not deliver a report along with
        the images would count the whole exam as failed, and send it again and again.
        """
        association, allowed = event.assoc, self.settings.allowed
        request = association.requestor.primitive
        assert request is not None
        title, address = request.calling_ae_title, association.requestor.address
        if allowed and not any(sender.matches(title, address) for sender in allowed):
            logger.warning(f"Refused {title!r} at {address}, which no --allow names.")
            association.acse.send_reject(*_NOT_ALLOWED)
            association.kill()
            return
        offered: dict[uid.UID, list[uid.UID]] = {}
        for context in request.presentation_context_definition_list:
            kind = context.abstract_syntax
            if kind and (
                kind == _VERIFICATION or uid_to_service_class(kind) is StorageServiceClass
            ):
                readable = filter(self._syntaxes.__contains__, context.transfer_syntax)
                offered.setdefault(kind, []).extend(readable)
        association.acceptor.supported_contexts = [
            build_context(kind, list(syntaxes)) for kind, syntaxes in offered.items() if syntaxes
        ]

    def _store(self, event: evt.Event) -> Dataset:
        try:
            with arrivals.staged(self.queue.folder, io.BytesIO(event.encoded_dataset())) as file:
                if arrival := arrivals.from_scanner(file):
                    self.queue.add(arrival)
                else:
                    self.ignored += 1
            return _status(SUCCESS)
        except BusyError as error:
            status, reason = OUT_OF_RESOURCES, str(error)
        except InputError as error:
            status, reason = CANNOT_UNDERSTAND, str(error)
        except Exception as error:  # The parser raises errors of every kind on a damaged file.
            if isinstance(error, OSError) and error.errno:
                status, reason = OUT_OF_RESOURCES, os.strerror(error.errno)
            else:
                status, reason = CANNOT_UNDERSTAND, "Its header is damaged."
        self.refused += 1
        with suppress(Exception):  # Its header may be too damaged to name an exam.
            if place := arrivals.place_of_scan(event.dataset):
                self.queue.note_refused(*place)
        logger.warning(f"Refused a file from {event.assoc.requestor.address}: {reason}")
        return _status(status, reason)


def _status(code: int, reason: str = "") -> Dataset:
    status = Dataset()
    status.Status = code
    if reason:
        status.ErrorComment = reason.encode("ascii", "replace").decode()[:64]
    return status


def _limit_messages(event: evt.Event) -> None:
    """pynetdicom would hold a message of any size in memory, and wait for its end for ever."""
    association, connection = event.assoc, event.assoc.dul.socket
    assert connection is not None and connection.socket is not None
    connection.socket.settimeout(limits.IDLE_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    receive, used = connection.recv, 0

    def within_limit(nr_bytes: int) -> bytearray:
        nonlocal used
        used += nr_bytes
        is_known = association.is_established or association.accepted_contexts
        if used <= (limits.MAX_FILE_BYTES if is_known else _MAX_REQUEST_BYTES):
            return receive(nr_bytes)
        logger.warning(f"Dropped {association.requestor.address}: its message is past the limit.")
        return bytearray()  # As from a closed connection.

    def start_again(_: evt.Event) -> None:
        nonlocal used
        used = 0

    connection.recv = within_limit  # type: ignore[method-assign]
    association.bind(evt.EVT_DIMSE_SENT, start_again)
