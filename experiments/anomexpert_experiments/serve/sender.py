"""Sends the result objects to the PACS, again and again until it has taken each."""

import logging
import socket
from contextlib import suppress
from functools import partial

from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from anomexpert_experiments.serve import changes, limits
from anomexpert_experiments.serve.queue import ExamQueue
from anomexpert_experiments.serve.settings import Pacs

FIRST_PAUSE, LONGEST_PAUSE, CONNECTION_SECONDS = 1, 60, 10
# The PACS has this object already: its answer to an earlier attempt was lost.
DUPLICATE = 0x0111

logger = logging.getLogger(__name__)


class Sender:
    def __init__(self, queue: ExamQueue, pacs: Pacs, own_title: str) -> None:
        self.queue, self.pacs = queue, pacs
        self.trouble = ""
        """Why the last attempt left something unsent."""
        self._entity = AE(own_title)
        self._entity.connection_timeout = CONNECTION_SECONDS
        self._entity.dimse_timeout = self._entity.network_timeout = limits.IDLE_SECONDS
        for kind in (uid.ComprehensiveSRStorage, uid.SecondaryCaptureImageStorage):
            syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            self._entity.add_requested_context(kind, list(syntaxes))

    def unsent(self) -> list[tuple[str, str]]:
        """The key of the exam and the name of the file."""
        return [(exam.key, name) for exam in self.queue.exams() for name in exam.unsent]

    def run(self) -> None:
        pause = FIRST_PAUSE
        while True:
            self.queue.wait_until(self.unsent)
            if self.queue.is_closed:
                return
            tried = self.unsent()
            trouble = self._send(tried)
            if trouble and trouble != self.trouble:
                logger.warning(f"Results wait for {self.pacs}: {trouble}.")
            self.trouble = trouble
            if trouble:
                self._pause(pause, set(tried))
            pause = min(2 * pause, LONGEST_PAUSE) if trouble else FIRST_PAUSE

    def stop(self) -> None:
        self._entity.shutdown()

    def _pause(self, seconds: float, tried: set[tuple[str, str]]) -> None:
        """A new result need not wait for one that the PACS refuses."""
        self.queue.wait_until(lambda: not tried.issuperset(self.unsent()), seconds)

    def _send(self, objects: list[tuple[str, str]]) -> str:
        """Returns what went wrong, or empty text."""
        try:
            association = self._entity.associate(
                self.pacs.host, self.pacs.port, ae_title=self.pacs.title
            )
        except OSError:
            return "its name is not found"
        if not association.is_established:
            is_refusal = association.is_rejected or association.rejected_contexts
            return "it refuses the association" if is_refusal else "it cannot be reached"
        with suppress(AttributeError, OSError):  # The PACS may have closed the connection.
            connection = association.dul.socket.socket  # type: ignore[union-attr]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
        try:
            troubles = [self._send_one(association, key, name) for key, name in objects]
        finally:
            association.release()
        return next(filter(None, troubles), "")

    def _send_one(self, association: Association, key: str, name: str) -> str:
        exam = self.queue.exam(key)
        if self.queue.is_closed or exam is None or name not in exam.unsent:
            return ""
        try:
            status = association.send_c_store(dcmread(self.queue.folder / name)).get("Status")
            if status is None:
                return "it did not answer"
            if status != DUPLICATE and code_to_category(status) not in (
                STATUS_SUCCESS,
                STATUS_WARNING,
            ):
                return f"it answered with the status {status:04X}"
            self.queue.change(key, partial(changes.taken_by_pacs, name=name))
        except RuntimeError:
            return "it ended the association"
        except ValueError:
            return "it does not take both structured reports and secondary captures"
        except Exception as error:  # One lost or damaged file must not hold up the others.
            return f"{name} cannot be read or marked as sent ({type(error).__name__})"
        return ""
