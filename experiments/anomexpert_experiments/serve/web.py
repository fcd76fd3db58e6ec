"""The addresses of the server: the worklist, each exam's page, and the uploads."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Route

from anomexpert.errors import InputError, require, some
from anomexpert.pages import render
from anomexpert_experiments.serve import clinical_values, limits, uploads
from anomexpert_experiments.serve.access import Guard, error
from anomexpert_experiments.serve.exam_pages import changed_by_form, exam_page
from anomexpert_experiments.serve.exams import Exam
from anomexpert_experiments.serve.failures import log_failure
from anomexpert_experiments.serve.form_data import FormData
from anomexpert_experiments.serve.queue import BusyError
from anomexpert_experiments.serve.records import TABLE, WITHDRAWN
from anomexpert_experiments.serve.settings import Settings
from anomexpert_experiments.serve.uploads import Uploaded
from anomexpert_experiments.serve.worklist import Worklist

_SCRIPT = Path(__file__).parent / "templates" / "page.js"
_SECONDS_TO_WAIT = 20
_NO_ROOM = "The exam cannot be stored."


class Site:
    def __init__(self, worklist: Worklist, settings: Settings) -> None:
        self.worklist, self.settings = worklist, settings
        self.model, self.queue = worklist.worker.model, worklist.queue
        self._uploads = 0
        self._starts: deque[float] = deque(maxlen=limits.MAX_UPLOADS_A_MINUTE)

    def app(self, token: str) -> Starlette:
        routes = [
            Route("/", self.page),
            Route("/index.html", self.page),  # A case's page leads back to this name.
            Route("/page.js", lambda _: FileResponse(_SCRIPT, media_type="text/javascript")),
            Route("/exams", self.exams),
            Route("/exams", self.drop, methods=["POST"]),
            Route("/cases/{key}.html", self.case),
            Route("/cases/{key}.html", self.change, methods=["POST"]),
            *(Route(f"/{name}", self.table) for name in (TABLE, WITHDRAWN)),
            Route("/health", self.health),
            Route("/predict", self.predict, methods=["POST"]),
        ]
        return Starlette(
            routes=routes,
            middleware=[Middleware(Guard, token)],
            exception_handlers={HTTPException: _as_json},
        )

    def page(self, request: Request) -> Response:
        page = render(
            __package__,
            "serve.html",
            model=self.model,
            settings=self.settings,
            limits=limits,
            **self.worklist.values("", "all" in request.query_params),
        )
        return HTMLResponse(page)

    def exams(self, request: Request) -> Response:
        # A patient's name in an address would stay in the browser's history and a proxy's log.
        search = unquote(request.headers.get("x-search", ""))[: limits.MAX_FIELD_BYTES]
        values = self.worklist.values(search, "all" in request.query_params)
        return HTMLResponse(render(__package__, "exams.html", **values))

    def case(self, request: Request) -> Response:
        return HTMLResponse(exam_page(self.worklist, self._exam(request.path_params["key"])))

    async def change(self, request: Request) -> Response:
        async with request.form(max_files=0, max_part_size=20 * limits.MAX_FIELD_BYTES) as fields:
            form = {name: str(text) for name, text in fields.items()}
        return await run_in_threadpool(self._change, request.path_params["key"], form)

    def table(self, request: Request) -> Response:
        """Read at once, since a new result may replace the file at any moment."""
        file = self.queue.folder / request.url.path.rpartition("/")[2]
        if not file.is_file():
            return error(404, "There is no such table yet.")
        return Response(file.read_bytes(), media_type="text/csv")

    def health(self, _: Request) -> Response:
        health = self.worklist.health()
        return JSONResponse(health, 200 if health["ready"] else 503)

    async def predict(self, request: Request) -> Response:
        return await self._upload(request, limits.MAX_EXAM_FILES, self._answer_one)

    async def drop(self, request: Request) -> Response:
        return await self._upload(request, limits.MAX_UPLOAD_FILES, self._answer_each)

    def _change(self, key: str, form: dict[str, str]) -> Response:
        action = form.get("action", "")
        try:
            changed = partial(changed_by_form, self.worklist, action=action, form=form)
            self.queue.change(self._exam(key).key, changed)
        except (InputError, OSError) as problem:
            return HTMLResponse(exam_page(self.worklist, self._exam(key), form, str(problem)), 422)
        self._settled(key, _SECONDS_TO_WAIT)
        return RedirectResponse(f"../#exam-{key}" if action == "read" else f"{key}.html", 303)

    async def _upload(
        self, request: Request, most_files: int, answer: Callable[[FormData], Response]
    ) -> Response:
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
            with ExitStack() as stack:
                form = FormData(self.queue.folder, stack, most_files)
                await form.read(request)
                response = await run_in_threadpool(answer, form)
        except Exception as problem:
            response = _refusal_for(problem)
        finally:
            self._uploads -= 1
        if response.status_code != 200:
            self._note_refusal(f"It was answered with the status {response.status_code}.")
        return response

    def _answer_one(self, form: FormData) -> Response:
        exams, variables = uploads.exams_in(form.files), self.model.clinical_variables
        uploads.require_one(exams, "Send one exam at a time, or send them all to /exams.")
        typed = clinical_values.typed_in(form.fields, variables)
        absent = [variable.name for variable in variables if variable.name not in typed]
        require(
            not absent or (self.settings.clinical_sheet and not typed),
            f"The fields {some(absent, 20)} are missing. Leave unknown ones empty.",
        )
        filled = {name: text for name, text in typed.items() if text} if typed else None
        exam = self._settled(self._added(exams[0], form.fields.get("case", ""), filled).key)
        if exam.withdrawn:
            return error(422, "This exam was withdrawn. Restore it on its page.")
        if exam.pending:
            return error(503, "The exam is stored, and gets its result once the server can go on.")
        if exam.problem or exam.standing is None:
            return error(422, exam.problem)
        return JSONResponse(exam.standing.entry)

    def _answer_each(self, form: FormData) -> Response:
        """An exam that is refused stops no other. Only a single exam's result is waited for."""
        exams, case = uploads.exams_in(form.files), form.fields.get("case", "")
        typed = clinical_values.typed_in(form.fields, self.model.clinical_variables)
        filled = {name: text for name, text in typed.items() if text}
        if case or filled:
            uploads.require_one(exams, "A name or a clinical value belongs to one exam alone.")
        # Empty fields mean "unknown" for one exam. Of several, each needs its own values.
        is_given = filled or (typed and len(exams) == 1)
        answers: list[dict[str, Any]] = []
        for files in exams:
            try:
                exam = self._added(files, case, filled if is_given else None, keeps_values=True)
            except (InputError, BusyError, OSError) as problem:
                why = f"{_NO_ROOM} {problem.strerror}." if isinstance(problem, OSError) else problem
                answers.append(
                    {"name": uploads.title_of(files) or files[0].name, "error": str(why)}
                )
                self._note_refusal("One of its exams could not be taken.")
                continue
            exam = self._settled(exam.key) if len(exams) == 1 else exam
            row = self.worklist.row(exam, None)
            answer = "Stored. Its result will be in the list." if exam.pending else row.answer
            answers.append({"name": row.heading.name, "page": exam.page, "answer": answer})
        return JSONResponse({"exams": answers, "left_out": uploads.left_out(form.files, exams)})

    def _added(
        self,
        files: Sequence[Uploaded],
        case: str,
        typed: dict[str, str] | None,
        keeps_values: bool = False,
    ) -> Exam:
        arrival = uploads.arrival_of(files, case)
        arrival = arrival._replace(
            exam=replace(arrival.exam, typed=typed), keeps_values=keeps_values
        )
        return self.queue.add(arrival, is_complete=True)

    def _settled(self, key: str, seconds: float | None = None) -> Exam:
        def is_settled() -> bool:
            job = self.queue.jobs().get(key)
            return job is None or bool((self.queue.trouble or seconds) and not job.is_due)

        self.queue.wait_until(is_settled, seconds)
        return self._exam(key)

    def _exam(self, key: str) -> Exam:
        if exam := self.queue.exam(key):
            return exam
        raise HTTPException(404, "There is no such exam.")

    def _note_refusal(self, what: str) -> None:
        """The uploader has been told why. That reason may quote a name, so it is not logged."""
        self.worklist.receiver.refusals.note("An upload", what)


def _as_json(_: Request, problem: Exception) -> Response:
    return _refusal_for(problem)


def _refusal_for(problem: Exception) -> Response:
    match problem:
        case InputError():
            return error(422, str(problem))
        case HTTPException():
            return error(problem.status_code, problem.detail)
        case BusyError():
            return error(503, str(problem))
        case ClientDisconnect() | TimeoutError():
            return error(408, "The upload broke off.")
        case OSError():
            return error(507, f"{_NO_ROOM} {problem.strerror}.")
    log_failure("An upload", problem)
    return error(500, "The server failed on this upload. Its log says where.")
