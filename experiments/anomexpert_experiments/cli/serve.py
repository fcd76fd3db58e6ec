"""`anomexpert serve`."""

import os
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from anomexpert_experiments.serve.records import open_model
from anomexpert_experiments.serve.server import serving
from anomexpert_experiments.serve.settings import Settings, is_loopback


def main(given: Namespace) -> int:
    settings = Settings.of(given)
    model, about = open_model(given.run, given.trust, given.device)
    with suppress(KeyboardInterrupt):
        with _private_files(), serving(model, about, settings) as running:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            # A token that the user chose is known to them, and is kept out of the log.
            link = running.url if settings.token else f"{running.url}/?token={running.token}"
            lines = [
                f"Serving the model {about['model']}, for research only. Ctrl+C stops it.",
                f"Page:    {link}",
                f"DICOM:   {settings.ae_title}@{settings.dicom_host}:{running.dicom_port}",
                f"Results: {settings.out}" + (f", and {settings.pacs}" if settings.pacs else ""),
            ]
            if not (is_loopback(settings.http_host) or settings.tls_cert):
                lines.append("Without --tls-cert, images and the token cross the network openly.")
            print("\n".join(lines), flush=True)
            while not running.queue.is_closed:
                time.sleep(0.5)
        return 1  # One of its threads has died.
    return 0


@contextmanager
def _private_files() -> Iterator[None]:
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)
