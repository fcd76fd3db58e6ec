"""The one thread that uses the model. It encodes images as they arrive, and decides exams."""

import functools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert import CaseClassifier, ImageReading, Prediction, Predictor
from anomexpert.data.cases import Case, Cohort, Image, Skipped, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.identity import folded
from anomexpert.data.images.cache import THUMBNAIL_SIDE, MemoryCache, images_of
from anomexpert.data.images.store import ArrayStore, MemoryStore
from anomexpert.encoders.joint import backbones_of
from anomexpert.errors import InputError, require
from anomexpert_experiments.serve import changes, clinical_values, limits, results
from anomexpert_experiments.serve.exams import DAMAGED, Exam, Outcome
from anomexpert_experiments.serve.failures import log_failure
from anomexpert_experiments.serve.queue import ExamQueue, Job
from anomexpert_experiments.serve.records import INCOMING
from anomexpert_experiments.serve.refusals import Refusals
from anomexpert_experiments.serve.results import Decided, Publisher
from anomexpert_experiments.serve.settings import Settings

CHORE_SECONDS = RETRY_SECONDS = 5
MOST_CRASHES = 5
_REMOVED = "It has changed since its files were removed. Send the whole exam again."

logger = logging.getLogger(__name__)


class _ExamCache(MemoryCache):
    """What is encoded of one exam. It keeps the thumbnails, by which training images are found."""

    def _store(self, name: str, kind: type[ArrayStore] = ArrayStore) -> ArrayStore:
        if name.split("-")[:2] == ["pixels", str(THUMBNAIL_SIDE)]:
            return self._stores.setdefault(name, MemoryStore())
        return super()._store(name, kind)


class Worker:
    def __init__(
        self, publisher: Publisher, queue: ExamQueue, refusals: Refusals, settings: Settings
    ) -> None:
        self.model: CaseClassifier = publisher.model
        self.publisher, self.queue = publisher, queue
        self.refusals, self.settings = refusals, settings
        self.sheet_trouble = ""
        """Why the clinical sheet cannot be read at present."""
        self._caches: dict[str, _ExamCache] = {}
        self._marker = queue.folder / INCOMING / "at-work"
        self._sheet_state: object = "not looked at yet"
        self._next_chores = 0.0
        # A fingerprint reads all the weights each time, and those of a served model never change.
        for encoder in backbones_of(self.model.encoder):
            for name in ("fingerprint", "backbone_fingerprint"):
                setattr(encoder, name, functools.cache(getattr(encoder, name)))

    def run(self) -> None:
        with suppress(OSError):
            if (key := self._marker.read_text()) in self.queue.jobs():
                self.queue.change(key, lambda exam: replace(exam, crashes=exam.crashes + 1))
            self._marker.unlink()
        while not self.queue.is_closed:
            self._chores()
            if job := self.queue.next_job(CHORE_SECONDS):
                self._work_on(job)

    def _chores(self) -> None:
        if time.monotonic() < self._next_chores:
            return
        self._next_chores = time.monotonic() + CHORE_SECONDS
        try:
            # A restart or a change in the sheet may be what a failed exam was waiting for.
            if (state := _state_of(self.settings.clinical_sheet)) != self._sheet_state:
                self._follow_sheet([exam for exam in self.queue.exams() if not exam.withdrawn])
                if not self.sheet_trouble:
                    self.queue.retry_failed()
                    self._sheet_state = state
            self.queue.remove_old_files(self.settings.keep_days)
        except OSError as error:
            logger.warning(error)

    def _follow_sheet(self, exams: Sequence[Exam]) -> list[str]:
        """Give the exams their rows' values, and return why any has none.

        An exam whose row has gone keeps its values, since a sheet may list only today's patients.
        """
        sheet, variables = self.settings.clinical_sheet, self.model.clinical_variables
        if not (sheet and variables and exams):
            return []
        try:
            rows, problems = clinical_values.rows_of(exams, sheet, variables)
        except (InputError, OSError) as error:
            self.sheet_trouble = str(error)
            self._sheet_state = "to be tried again"
            return [self.sheet_trouble]
        self.sheet_trouble = ""
        for exam in exams:
            if exam.key in rows and rows[exam.key] != exam.from_sheet:
                row = functools.partial(changes.with_sheet_row, of=exam, values=rows[exam.key])
                self.queue.change(exam.key, row)
        return problems

    def _work_on(self, job: Job) -> None:
        exam = self.queue.exam(job.key)
        assert exam is not None
        try:
            with self._marked(job.key):
                if job.is_due:
                    self._settle(job, exam)
                else:
                    self._encode_ahead(job, exam)
        except OSError as error:
            logger.error(f"Exam {job.key} waits. {error}")
            self._caches.pop(job.key, None)
            self.queue.postpone(job, RETRY_SECONDS, error.strerror or type(error).__name__)

    @contextmanager
    def _marked(self, key: str) -> Iterator[None]:
        """Leave word for the next start, in case this exam takes the whole process down."""
        self._marker.write_text(key)
        try:
            yield
        finally:
            self._marker.unlink(missing_ok=True)

    def _encode_ahead(self, job: Job, exam: Exam) -> None:
        held = sum(cache.size_in_bytes() for cache in self._caches.values())
        if held < limits.MAX_BYTES_ENCODED_AHEAD and not (exam.crashes or exam.withdrawn):
            with suppress(Exception):  # It will happen again, and is then recorded.
                predictor = self._predictor(exam)
                cohort = self._read(predictor, replace(exam, typed=None, from_sheet=None))
                predictor.cache.pixels(images_of(cohort.cases), THUMBNAIL_SIDE)
        self.queue.mark_encoded(job)

    def _settle(self, job: Job, exam: Exam) -> None:
        sheet_problems = [] if exam.withdrawn else self._follow_sheet([exam])
        exam = self.queue.exam(job.key) or exam
        if not self.queue.is_current(job):
            return
        try:
            outcome = self._outcome(exam, sheet_problems)
        except InputError as error:
            problem = results.with_shown_names(str(error), exam, self.queue.folder)
            outcome = self.publisher.without_result(exam, problem)
        except Exception as error:  # One exam must stop no other.
            if not self.queue.is_current(job):  # A file was replaced while it was being read.
                return
            problem = f"The server failed on it ({type(error).__name__}). Its log says where."
            log_failure(f"Exam {job.key}", error)
            outcome = self.publisher.without_result(exam, problem)
        if self.queue.finish(job, outcome, send=self.settings.pacs is not None):
            self._caches.pop(job.key, None)
            if outcome.result:
                logger.info(f"Exam {job.key}: result {outcome.result.number}.")
            elif outcome.problem or exam.withdrawn:
                logger.info(f"Exam {job.key}: no result. The page says why.")

    def _outcome(self, exam: Exam, sheet_problems: list[str]) -> Outcome:
        if exam.withdrawn:
            return self.publisher.without_result(exam, "")
        require(exam.crashes < MOST_CRASHES, f"The server died {exam.crashes} times on this exam.")
        if self.model.clinical_variables and exam.typed is None and exam.from_sheet is None:
            raise_problems(sheet_problems)
            raise InputError(
                "The model needs clinical variables. Enter them on the exam's page, or start the "
                "server with --clinical-sheet."
            )
        require(exam.files, "None of its files is left. Send it again.")
        home = self.queue.home_of(exam.key)
        if not all((home / name).exists() for name in exam.files):
            return self._outcome_without_files(exam)
        decided = self._decided(exam)
        return Outcome() if results.is_repeat(decided) else self.publisher.published(decided)

    def _outcome_without_files(self, exam: Exam) -> Outcome:
        """The model cannot run. Its last answer holds for the same images and values."""
        if exam.result is None:
            raise InputError(_REMOVED)
        now, then = exam.inputs, exam.result.inputs
        require(now.has_values_of(then) and set(then.images) <= set(now.images), _REMOVED)
        stands = now.has_identity_of(then) and not exam.is_outdated
        outcome = Outcome() if stands else self.publisher.reissued(exam, exam.result)
        late = (
            "An image arrived after the earlier ones had been removed, and the result was made "
            "without it. Send the whole exam again."
        )
        return replace(outcome, problem="" if now.images == then.images else late)

    def _decided(self, exam: Exam) -> Decided:
        predictor = self._predictor(exam)
        cohort = self._read(predictor, exam)
        if not cohort.cases:
            reasons = [f"{skipped.file}: {skipped.reason}" for skipped in cohort.skipped[:3]]
            raise_problems(
                cohort.problems
                if cohort.incomplete or not reasons
                else [f"It has no ultrasound image that can be read ({'; '.join(reasons)})."]
            )
        (case,) = cohort.cases
        cohort.skipped += [
            Skipped(exam.key, self.queue.home_of(exam.key) / name, "the server had to refuse it")
            for instance, name in self.refusals.scans_of(exam.key).items()
            if instance not in exam.inputs.images
        ]
        return Decided(
            exam, self._predicted(predictor, case, exam), cohort.skipped, predictor.cache
        )

    def _predictor(self, exam: Exam) -> Predictor:
        # A file that could not be read, and did not arrive damaged, was absent and may have come.
        damaged = {name for name, file in exam.files.items() if file.picture == DAMAGED}
        cache = self._caches.get(exam.key)
        if cache is None or not damaged.issuperset(file.name for file in cache.unreadable):
            self._caches[exam.key] = _ExamCache(self.model.provenance.reading or ImageReading())
        return Predictor(self.model, self._caches[exam.key])

    def _read(self, predictor: Predictor, exam: Exam) -> Cohort:
        """Damaged files are left out and listed. The encoder runs in here."""
        home = self.queue.home_of(exam.key)
        images = tuple(Image(home / name, found_in_folder=True) for name in sorted(exam.files))
        values = {
            v.name: exam.values.get(folded(v.name), "") for v in self.model.clinical_variables
        }
        clinical = ClinicalFormat(sheet=pd.DataFrame([{**values, "case": exam.key}]))

        def read(skip_unreadable: bool) -> Cohort:
            # The predictor's warnings go to the log, so it is told no name but the key.
            listed = Cohort([Case(exam.key, images, exam.key, root=home.parent)])
            listed = predictor.with_variables(listed, clinical)
            return predictor.encoded(listed, skip_unreadable)

        cohort = read(skip_unreadable=False)
        # Looking for damaged files decodes every image once more, so it is not the first try.
        return read(skip_unreadable=True) if predictor.cache.unreadable else cohort

    def _predicted(self, predictor: Predictor, case: Case, exam: Exam) -> Prediction:
        def as_predict_orders(image: Image) -> tuple[str, str, int]:
            name = exam.files[image.file.name].name or image.file.name
            return Path(name).name, name, image.frame

        images = tuple(sorted(case.images, key=as_predict_orders))
        (found,) = predictor.predict([replace(case, images=images)])
        return replace(found, case=replace(found.case, id=exam.case, patient=exam.case))


def _state_of(sheet: Path | None) -> object:
    """It changes when the file does. It is None while there is none."""
    with suppress(OSError):
        status = sheet.stat() if sheet else None
        return status and (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return None
