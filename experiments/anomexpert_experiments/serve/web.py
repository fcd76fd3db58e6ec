"""The page, and `POST /predict`."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from anomexpert import CaseClassifier
from anomexpert.data.variables import column_named
from anomexpert.errors import InputError, require, some
from anomexpert.pages import render
from anomexpert_experiments.serve import arrivals, limits
from anomexpert_experiments.serve.access import Guard, error
from anomexpert_experiments.serve.overview import Overview
from anomexpert_experiments.serve.queue import BusyError
from anomexpert_experiments.serve.records import TABLE
from anomexpert_experiments.serve.settings import Settings
from anomexpert_experiments.serve.worker import log_failure

_SCRIPT = Path(__file__).parent / "templates" / "page.js"


class Site:
    def __init__(self, model: CaseClassifier, overview: Overview, settings: Settings) -> None:
        self.model, self.overview, self.settings = model, overview, settings
        self.queue = overview.queue
        self._uploads = 0
        self._starts: deque[float] = deque(maxlen=limits.MAX_UPLOADS_A_MINUTE)

    def app(self) -> Starlette:
        routes = [
            Route("/", self.page),
            Route("/index.html", self.page),  # A case's page leads back to this name.
            Route("/page.js", lambda _: FileResponse(_SCRIPT, media_type="text/javascript")),
            Route("/exams", self.exams),
            Route("/cases/{key}.html", self.case),
            Route(f"/{TABLE}", self.table),
            Route("/health", self.health),
            Route("/predict", self.predict, methods=["POST"]),
        ]
        return Starlette(routes=routes, middleware=[Middleware(Guard, self.settings.token)])

    def page(self, request: Request) -> Response:
        page = render(
            __package__,
            "serve.html",
            model=self.model,
            settings=self.settings,
            limits=limits,
            **self.overview.values("all" in request.query_params),
        )
        return HTMLResponse(page)

    def exams(self, request: Request) -> Response:
        values = self.overview.values("all" in request.query_params)
        return HTMLResponse(render(__package__, "exams.html", **values))

    def case(self, request: Request) -> Response:
        exam = self.queue.exam(request.path_params["key"])
        return self._file(exam.page if exam else "", "text/html")

    def table(self, _: Request) -> Response:
        return self._file(TABLE, "text/csv")

    def health(self, _: Request) -> Response:
        health = self.overview.health()
        return JSONResponse(health, 200 if health["ready"] else 503)

    async def predict(self, request: Request) -> Response:
        now = time.monotonic()
        is_too_fast = len(self._starts) == self._starts.maxlen and now - self._starts[0] < 60
        if is_too_fast or self._uploads >= limits.MAX_UPLOADS_AT_ONCE:
            return error(
                429,
                f"The limits are {limits.MAX_UPLOADS_AT_ONCE} uploads at once and "
                f"{limits.MAX_UPLOADS_A_MINUTE} a minute. Try again shortly.",
            )
        self._starts.append(now)
        self._uploads += 1
        try:
            return await self._upload(request)
        except InputError as problem:
            return error(422, str(problem))
        except HTTPException as problem:
            return error(problem.status_code, problem.detail)
        except BusyError as problem:
            return error(503, str(problem))
        except (ClientDisconnect, TimeoutError):
            return error(408, "The upload broke off.")
        except OSError as problem:
            return error(507, f"The exam cannot be stored. {problem.strerror}.")
        except Exception as problem:
            log_failure("An upload", problem)
            return error(500, "The server failed on this upload. Its log says where.")
        finally:
            self._uploads -= 1

    async def _upload(self, request: Request) -> Response:
        received = 0

        def require_size(size: int) -> None:
            if size > limits.MAX_EXAM_BYTES:
                raise HTTPException(413, f"An exam may have {limits.MAX_EXAM_BYTES:,} bytes.")

        async def receive() -> Message:
            nonlocal received
            message = await asyncio.wait_for(request.receive(), limits.IDLE_SECONDS)
            received += len(message.get("body", b""))
            require_size(received)
            return message

        declared = int(request.headers.get("content-length", 0))
        require_size(declared)
        arrivals.require_room(self.queue.folder, declared)
        async with Request(request.scope, receive).form(
            max_files=limits.MAX_EXAM_FILES, max_part_size=limits.MAX_FIELD_BYTES
        ) as form:
            files = [file for file in form.getlist("files") if isinstance(file, UploadFile)]
            fields = {name: text for name, text in form.items() if isinstance(text, str)}
            key = await run_in_threadpool(self._store, files, fields)
        return await run_in_threadpool(self._answer, key)

    def _store(self, files: Sequence[UploadFile], fields: Mapping[str, str]) -> str:
        variables = self._variables(fields)
        with ExitStack() as stack:
            staged = [
                (f.filename or "", stack.enter_context(arrivals.staged(self.queue.folder, f.file)))
                for f in files
            ]
            arrival = arrivals.from_upload(staged, fields.get("case", "").strip(), variables)
            self.queue.add(arrival, is_complete=True)
        return arrival.exam.key

    def _variables(self, fields: Mapping[str, str]) -> dict[str, str] | None:
        """None if the model has none, or if they are left to the server's sheet."""
        given = {v.name: column_named(v.name, fields) for v in self.model.clinical_variables}
        if not given or (self.settings.clinical_sheet and not any(given.values())):
            return None
        absent = [name for name, field in given.items() if field is None]
        require(not absent, f"The fields {some(absent, 20)} are missing. Leave unknown ones empty.")
        return {name: fields[field] for name, field in given.items() if field}

    def _answer(self, key: str) -> Response:
        def is_settled() -> bool:
            job = self.queue.jobs().get(key)
            return job is None or bool(self.queue.trouble and not job.is_due)

        self.queue.wait_until(is_settled)
        exam = self.queue.exam(key)
        assert exam is not None
        if exam.pending:
            return error(503, "The exam is stored, and gets its result once the server can go on.")
        if exam.problem or exam.result is None:
            return error(422, exam.problem)
        return JSONResponse(exam.result.entry)

    def _file(self, name: str, kind: str) -> Response:
        """Read at once, since a new result may replace the file at any moment."""
        file = self.queue.folder / name
        if not file.is_file():
            return error(404, "There is no such result yet.")
        return Response(file.read_bytes(), media_type=kind)
