"""Reads an upload as it arrives. Each file goes straight to the disk, and is closed at its end.

Starlette's own reader keeps small files in memory and large ones open, which a folder of many
exams would exhaust.
"""

import asyncio
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from anomexpert.errors import require
from anomexpert_experiments.serve import arrivals, limits

_MOST_FIELDS, _LONGEST_HEADERS = 1000, 10_000


class FormData:
    """The files lie in the served `folder` until `stack` is closed."""

    def __init__(self, folder: Path, stack: ExitStack, most_files: int) -> None:
        self.files: list[tuple[str, Path]] = []
        """With the names that the uploader gave them."""
        self.fields: dict[str, str] = {}
        self._folder, self._stack, self._most_files = folder, stack, most_files
        self._headers = self._text = b""
        self._field = ""
        self._stream: BinaryIO | None = None
        self._is_whole = False

    async def read(self, request: Request) -> None:
        size = int(request.headers.get("content-length", 0))
        _require_size(size)
        arrivals.require_room(self._folder, size)
        boundary = parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")
        if not boundary:
            return
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": lambda: self._on_header(b"\n", 0, 1),
                "on_headers_finished": self._on_part_start,
                "on_part_data": self._on_data,
                "on_part_end": self._on_part_end,
                "on_end": lambda: setattr(self, "_is_whole", True),
            },
        )
        received, pieces = 0, request.stream()
        try:
            while piece := await asyncio.wait_for(anext(pieces), limits.IDLE_SECONDS):
                received += len(piece)
                _require_size(received)
                await run_in_threadpool(parser.write, piece)
        except FormParserError as error:
            raise HTTPException(400, "The upload is no valid multipart form.") from error
        _require(self._is_whole, "The upload broke off.")

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]
        _require(len(self._headers) <= _LONGEST_HEADERS, "A file's name is too long.")

    def _on_part_start(self) -> None:
        lines, self._headers, self._text = self._headers.split(b"\n"), b"", b""
        disposition = next((x for x in lines if x.lower().startswith(b"content-disposition")), b"")
        options = parse_options_header(disposition)[1]
        self._field = options.get(b"name", b"").decode(errors="replace")
        if b"filename" in options:
            most = self._most_files
            _require(len(self.files) < most, f"Too many files. The limit is {most:,}.")
            file = self._stack.enter_context(arrivals.staged(self._folder))
            self._stream = self._stack.enter_context(file.open("wb"))
            self.files.append((options[b"filename"].decode(errors="replace"), file))

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self._stream:
            self._stream.write(data[start:end])
            most = limits.MAX_FILE_BYTES
            require(self._stream.tell() <= most, f"A file may have {most:,} bytes.")
        else:
            self._text += data[start:end]
            most = limits.MAX_FIELD_BYTES
            _require(len(self._text) <= most, f"A field may have {most} bytes.")

    def _on_part_end(self) -> None:
        if self._stream:
            arrivals.close_safely(self._stream)
            require(self._field == "files", "Send the files as the multipart field `files`.")
            self._stream = None
        else:
            _require(len(self.fields) < _MOST_FIELDS, "The form has too many fields.")
            self.fields[self._field] = self._text.decode(errors="replace").strip()


def _require_size(size: int) -> None:
    if size > limits.MAX_EXAM_BYTES:
        raise HTTPException(413, f"An upload may have {limits.MAX_EXAM_BYTES:,} bytes.")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise HTTPException(400, message)
