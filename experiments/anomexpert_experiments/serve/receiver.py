"""The DICOM receiver: C-ECHO, and C-STORE from the scanners that may send."""

import os
from contextlib import suppress
from pathlib import Path

from pydicom import Dataset, pixels, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import register_uid, uid_to_service_class
from pynetdicom.transport import ThreadedAssociationServer

from anomexpert.errors import InputError
from anomexpert_experiments.serve import arrivals, connections, limits
from anomexpert_experiments.serve.exams import DAMAGED, digest
from anomexpert_experiments.serve.queue import BusyError, ExamQueue
from anomexpert_experiments.serve.records import INCOMING
from anomexpert_experiments.serve.refusals import Refusals
from anomexpert_experiments.serve.settings import Settings

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
# Permanent, by the service user, because the calling AE title is not recognised.
_NOT_ALLOWED = (1, 1, 3)
_VERIFICATION = "1.2.840.10008.1.1"
_PREAMBLE = bytes(128) + b"DICM"


def readable_syntaxes() -> set[str]:
    found = {*uid.UncompressedTransferSyntaxes, *uid.MPEGTransferSyntaxes}
    for syntax in uid.AllTransferSyntaxes:
        with suppress(NotImplementedError):
            if pixels.get_decoder(syntax).is_available:
                found.add(syntax)
    return set(found)


class Receiver:
    def __init__(self, queue: ExamQueue, refusals: Refusals, settings: Settings) -> None:
        self.queue, self.refusals, self.settings = queue, refusals, settings
        self.ignored = self.refused = 0
        """How many objects were no ultrasound scans, and how many were refused, since the start."""
        self._syntaxes = readable_syntaxes()

    def start(self) -> ThreadedAssociationServer:
        entity = AE(self.settings.ae_title)
        entity.add_supported_context(_VERIFICATION)
        entity.maximum_associations = limits.MAX_ASSOCIATIONS
        entity.network_timeout = self.settings.quiet_seconds + limits.PAUSE_SECONDS
        entity.maximum_pdu_size = 2**17  # The most that DCMTK sends.
        too_many = f"Refused an association, since {limits.MAX_ASSOCIATIONS} are open already."
        broken = "An association broke off, or was no valid DICOM."
        server = entity.start_server(
            (self.settings.dicom_host, self.settings.dicom_port),
            block=False,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, self._adjust),
                (evt.EVT_REQUESTED, self._negotiate),
                (evt.EVT_REJECTED, lambda event: self._note(event.assoc, too_many)),
                (evt.EVT_ABORTED, lambda event: self._note(event.assoc, broken)),
                (evt.EVT_C_STORE, self._store),
            ],
        )
        assert server is not None
        return server

    def _adjust(self, event: evt.Event) -> None:
        def on_too_large() -> None:
            self._note(event.assoc, "Closed the connection, since a message was past the limit.")

        connections.adjust(event.assoc, self.queue.folder / INCOMING, on_too_large)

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
            self._note(association, "Refused the association, since no --allow names this sender.")
            association.acse.send_reject(*_NOT_ALLOWED)
            association.kill()
            return
        proposed: dict[uid.UID, list[uid.UID]] = {}
        for context in request.presentation_context_definition_list:
            kind = context.abstract_syntax or uid.UID("")
            if kind != _VERIFICATION and not _is_stored(kind):
                self._note(association, f"Refused the service {kind.name}. Turn it off there.")
                continue
            proposed.setdefault(kind, []).extend(context.transfer_syntax)
            if self._syntaxes.isdisjoint(context.transfer_syntax):
                names = " or ".join(syntax.name for syntax in context.transfer_syntax)
                self._note(association, f"Cannot decode {kind.name} as {names}.")
        # An image that can come in no readable syntax is taken too, so that its exam can name it.
        association.acceptor.supported_contexts = [
            build_context(kind, [s for s in syntaxes if s in self._syntaxes] or list(syntaxes))
            for kind, syntaxes in proposed.items()
        ]

    def _store(self, event: evt.Event) -> Dataset:
        try:
            with arrivals.staged(self.queue.folder) as file:
                self._write(event, file)
                self._take(event, file)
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
            if arrivals.is_scan(header := event.dataset):
                instance = arrivals.instance_of(header)
                name = arrivals.stored_name(header, instance)
                self.refusals.note_scan(arrivals.key_of(header), instance, name)
        self._note(event.assoc, f"Refused a file. {reason}")
        return _status(status, reason)

    def _write(self, event: evt.Event, file: Path) -> None:
        spool = getattr(event.request, "DataSet", None)
        assert isinstance(spool, connections.Spool)
        with file.open("wb") as stream:
            stream.write(_PREAMBLE + encode_file_meta(event.file_meta))
            spool.empty_into(stream)
            arrivals.close_safely(stream)
        arrivals.require_room(self.queue.folder, 0)

    def _take(self, event: evt.Event, file: Path) -> None:
        arrival = arrivals.from_scanner(file)
        if arrival is None:
            self.ignored += 1
            kind = event.context.abstract_syntax.name
            self._note(event.assoc, f"Dropped an object that is no ultrasound image ({kind}).")
            return
        exam = self.queue.add(arrival)
        ((name, received),) = arrival.exam.files.items()
        if exam.withdrawn:
            advice = "Find it by this code, and restore it to get a result."
            self._note(event.assoc, f"An image came for the withdrawn exam {exam.key}. {advice}")
        elif received.picture == DAMAGED:
            end = "Its exam names it." if name in exam.files else "The earlier copy is kept."
            self._note(event.assoc, f"An image cannot be decoded. {end}")

    def _note(self, association: Association, what: str) -> None:
        request, address = association.requestor.primitive, association.requestor.address
        self.refusals.note(f"{request.calling_ae_title}@{address}" if request else address, what)


def _is_stored(kind: uid.UID) -> bool:
    """Whether it is a class of objects. pynetdicom has to be told of retired and private ones."""
    is_unknown = uid_to_service_class(kind) is ServiceClass
    if is_unknown and (kind.is_private or kind.keyword.removesuffix("Retired").endswith("Storage")):
        register_uid(kind, f"Storage{digest(kind)}", StorageServiceClass)
    return uid_to_service_class(kind) is StorageServiceClass


def _status(code: int, reason: str = "") -> Dataset:
    status = Dataset()
    status.Status = code
    if reason:
        status.ErrorComment = reason.encode("ascii", "replace").decode()[:64]
    return status
