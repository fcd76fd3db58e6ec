"""GDCM aborts its process on some files, so it decodes in separate worker processes.

A worker runs this file as a script. It takes a second to start, so it is kept for the next frame.
`multiprocessing` would either fork a threaded process or run the user's script again.
"""

import atexit
import faulthandler
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray
from pydicom import pixels, uid

SECONDS_FOR_A_FRAME = 60
_idle: list["subprocess.Popen[bytes]"] = []


def decode(syntax: str, data: bytes, options: dict[str, Any]) -> NDArray[Any]:
    """pydicom's `as_array`, with whichever plugin it finds."""
    try:
        worker = _idle.pop()
    except IndexError:
        pipe, command = subprocess.PIPE, [sys.executable, "-P", __file__]
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((syntax, data, options), worker.stdin)
        worker.stdin.flush()
        answer: NDArray[Any] | str = pickle.load(worker.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        _stop(worker)
        answer = "the decoder crashed"
    else:
        _idle.append(worker)
    if isinstance(answer, str):
        name = uid.UID(syntax).name
        raise ValueError(
            f"its data is damaged, or is not {name} ({answer}); export it uncompressed"
        )
    return answer


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), worker:  # Leaving closes its pipes and waits for it.
        worker.kill()


@atexit.register
def _stop_all() -> None:
    while _idle:
        _stop(_idle.pop())


def _serve() -> None:
    # Whatever a decoder prints must not be mixed into the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while True:
        syntax, data, options = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(SECONDS_FOR_A_FRAME, exit=True)
        answer: NDArray[Any] | str
        try:
            answer = pixels.get_decoder(syntax).as_array(data, **options)[0]
        except Exception:  # Their messages, such as "'NoneType' object has no", would not help.
            answer = "the decoder refused it"
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    # A forked process must not talk to its parent's workers.
    os.register_at_fork(after_in_child=_idle.clear)
