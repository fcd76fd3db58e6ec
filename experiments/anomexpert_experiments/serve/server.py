"""Starts the receiver, the worker, the sender and the page, and stops them again."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import uvicorn

from anomexpert import CaseClassifier
from anomexpert.errors import InputError
from anomexpert_experiments.serve import limits, records
from anomexpert_experiments.serve.access import token_of
from anomexpert_experiments.serve.failures import log_failure
from anomexpert_experiments.serve.queue import ExamQueue
from anomexpert_experiments.serve.receiver import Receiver
from anomexpert_experiments.serve.recovery import opened_queue
from anomexpert_experiments.serve.refusals import Refusals
from anomexpert_experiments.serve.results import Publisher
from anomexpert_experiments.serve.sender import Sender
from anomexpert_experiments.serve.settings import Settings
from anomexpert_experiments.serve.web import Site
from anomexpert_experiments.serve.worker import Worker
from anomexpert_experiments.serve.worklist import Worklist

SECONDS_TO_STOP = 3


@dataclass(frozen=True)
class Running:
    url: str
    token: str = field(repr=False)
    dicom_port: int
    queue: ExamQueue
    """It is closed if one of the server's threads dies."""


@contextmanager
def serving(
    model: CaseClassifier, about: Mapping[str, Any], settings: Settings
) -> Iterator[Running]:
    """Serve while the block runs. `about` is stored in a new folder, and has the model's id."""
    # What these libraries log can quote a patient's data.
    for library in ("pynetdicom", "highdicom", "python_multipart"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        with _naming_the_port("--http-port", settings.http_host, settings.http_port):
            family = socket.AF_INET6 if ":" in settings.http_host else socket.AF_INET
            listener = socket.create_server((settings.http_host, settings.http_port), family=family)
        stack.enter_context(listener)
        stack.enter_context(records.serving_in(settings.out, about))
        token, refusals = settings.token or token_of(settings.out), Refusals()
        queue = opened_queue(settings.out, settings.quiet_seconds, refusals)
        worker = Worker(Publisher(model, about["model"], settings.out), queue, refusals, settings)
        receiver = Receiver(queue, refusals, settings)
        sender = Sender(queue, settings.pacs, settings.ae_title) if settings.pacs else None
        site = Site(Worklist(queue, worker, receiver, sender), settings)
        web = uvicorn.Server(
            uvicorn.Config(
                site.app(token),
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error",
                access_log=False,
                server_header=False,
                limit_concurrency=limits.MAX_HTTP_CONNECTIONS,
                timeout_graceful_shutdown=SECONDS_TO_STOP,
                ssl_certfile=settings.tls_cert,
                ssl_keyfile=settings.tls_key,
            )
        )
        with _naming_the_port("--dicom-port", settings.dicom_host, settings.dicom_port):
            dicom = receiver.start()
        threads = [
            _started(worker.run, queue),
            _started(lambda: web.run([listener]), queue),
            *([_started(sender.run, queue)] if sender else []),
        ]
        scheme = "https" if settings.tls_cert else "http"
        host = f"[{settings.http_host}]" if family == socket.AF_INET6 else settings.http_host
        url = f"{scheme}://{host}:{listener.getsockname()[1]}"
        try:
            yield Running(url, token, dicom.server_address[1], queue)
        finally:
            web.should_exit = True
            queue.close()
            dicom.ae.shutdown()
            if sender:
                sender.stop()
            for thread in threads:
                thread.join()


def _started(work: Callable[[], None], queue: ExamQueue) -> threading.Thread:
    """A server that has lost a thread must stop, or it would take exams and never answer."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            log_failure("The server", error)
        finally:
            queue.close()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


@contextmanager
def _naming_the_port(flag: str, host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot listen on {host} with {flag} {port}: {error}") from error
