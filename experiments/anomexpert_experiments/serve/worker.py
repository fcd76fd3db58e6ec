"""The one thread that uses the model. It encodes images as they arrive, and decides exams."""

import functools
import logging
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from anomexpert import CaseClassifier, CohortRules, ImageReading, Prediction, Predictor
from anomexpert.data.cases import Case, Cohort, Image, Skipped, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.images.cache import MemoryCache
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.encoders.joint import backbones_of
from anomexpert.errors import InputError, require
from anomexpert_experiments.serve import limits
from anomexpert_experiments.serve.arrivals import folder_of, image_identity, shown_name
from anomexpert_experiments.serve.queue import ExamQueue, Job
from anomexpert_experiments.serve.records import INCOMING, Exam
from anomexpert_experiments.serve.results import Decided, is_repeat, publish, with_shown_names
from anomexpert_experiments.serve.settings import Settings

CHORE_SECONDS = RETRY_SECONDS = 5
MOST_CRASHES = 5

logger = logging.getLogger(__name__)


class _ExamCache(MemoryCache):
    """What is encoded of one exam. It is dropped once the exam is decided."""

    def __init__(self, reading: ImageReading, replacements: int) -> None:
        super().__init__(reading)
        self.replacements = replacements


class Worker:
    def __init__(
        self, model: CaseClassifier, model_id: str, queue: ExamQueue, settings: Settings
    ) -> None:
        self.model, self.model_id, self.queue, self.settings = model, model_id, queue, settings
        self._caches: dict[str, _ExamCache] = {}
        self._marker = queue.folder / INCOMING / "at-work"
        self._sheet_time: int | None = None
        self._next_chores = 0.0
        # A fingerprint reads all the weights each time, and those of a served model never change.
        for encoder in backbones_of(model.encoder):
            for name in ("fingerprint", "backbone_fingerprint"):
                setattr(encoder, name, functools.cache(getattr(encoder, name)))

    def run(self) -> None:
        with suppress(OSError):
            self.queue.note_crash(self._marker.read_text())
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
            self.queue.remove_old_images(self.settings.keep_days)
            # A restart or a new row in the sheet may be what a failed exam was waiting for.
            sheet = self.settings.clinical_sheet
            if (modified := sheet.stat().st_mtime_ns if sheet else 0) != self._sheet_time:
                self.queue.retry_failed()
                self._sheet_time = modified
        except OSError as error:
            logger.warning(error)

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
        if held < limits.MAX_BYTES_ENCODED_AHEAD and not exam.crashes:
            with suppress(Exception):  # It will happen again, and is then recorded.
                unknown = {variable.name: "" for variable in self.model.clinical_variables}
                self._read(self._predictor(job), job.key, unknown)
        self.queue.mark_encoded(job)

    def _settle(self, job: Job, exam: Exam) -> None:
        result, files, problem = None, dict[str, bytes](), ""
        try:
            decided = self._decide(job, exam)
            if decided and not is_repeat(decided):
                result, files = publish(decided)
        except InputError as error:
            problem = with_shown_names(str(error), exam, self.queue.folder)
        except Exception as error:  # One exam must stop no other.
            problem = f"The server failed on it ({type(error).__name__}). Its log says where."
            log_failure(f"Exam {job.key}", error)
        if self.queue.finish(job, result, files, problem, send=self.settings.pacs is not None):
            self._caches.pop(job.key, None)
            if result or problem:
                outcome = f"result {result.number}" if result else "no result; the page says why"
                logger.info(f"Exam {job.key}: {outcome}.")

    def _decide(self, job: Job, exam: Exam) -> Decided | None:
        """None if some files of the last result came again, after all had been removed."""
        require(exam.crashes < MOST_CRASHES, f"The server died {exam.crashes} times on this exam.")
        files = [file.name for file in self.queue.files_of(job.key)]
        present = set(map(image_identity, files))
        earlier = set(map(image_identity, exam.result.files if exam.result else ()))
        if not earlier <= present:
            require(
                present <= earlier,
                "An image arrived after the earlier ones had been removed, and the result was "
                "made without it. Send the whole exam again.",
            )
            return None
        require(files, "None of its files could be stored. Send it again.")
        predictor = self._predictor(job)
        cohort = self._read(predictor, job.key, self._variables(exam))
        if not cohort.cases:
            reasons = [f"{skipped.file}: {skipped.reason}" for skipped in cohort.skipped[:3]]
            raise_problems(
                [f"It has no ultrasound image that can be read ({'; '.join(reasons)})."]
                if reasons
                else cohort.problems
            )
        (case,) = cohort.cases
        home = folder_of(self.queue.folder, job.key)
        cohort.skipped += [
            Skipped(job.key, home / name, "the server had to refuse it")
            for name in self.queue.refused_files(job.key)
        ]
        prediction = self._predicted(predictor, case, exam)
        return Decided(predictor, self.model_id, exam, files, prediction, cohort, self.queue.folder)

    def _predictor(self, job: Job) -> Predictor:
        cache = self._caches.get(job.key)
        if cache is None or cache.replacements != job.replacements:
            reading = self.model.provenance.reading or ImageReading()
            cache = self._caches[job.key] = _ExamCache(reading, job.replacements)
        return Predictor(self.model, cache)

    def _read(self, predictor: Predictor, key: str, variables: dict[str, str]) -> Cohort:
        """Damaged files are left out and listed. The encoder runs in here."""
        home = [folder_of(self.queue.folder, key)]
        clinical = ClinicalFormat(sheet=pd.DataFrame([{**variables, "case": key}]))
        cohort = predictor.read(home, clinical=clinical)
        # Looking for damaged files decodes every image once more, so it is not the first try.
        if predictor.cache.unreadable:
            cohort = predictor.read(home, clinical=clinical, skip_unreadable=True)
        return cohort

    def _predicted(self, predictor: Predictor, case: Case, exam: Exam) -> Prediction:
        def as_predict_orders(image: Image) -> tuple[str, str, int]:
            is_given = image.file.name in exam.given_names
            name = shown_name(exam, image.file.name) if is_given else image.file.name
            return Path(name).name, name, image.frame

        images = tuple(sorted(case.images, key=as_predict_orders))
        # The predictor's warnings go to the log, so it is told no name but the key.
        (found,) = predictor.predict([Case(exam.key, images, exam.key, metadata=case.metadata)])
        patient = exam.patient or exam.case
        named = replace(found.case, id=exam.case, patient=patient, accession=exam.accession)
        return replace(found, case=named)

    def _variables(self, exam: Exam) -> dict[str, str]:
        """An upload's values, and the sheet's for those that it left empty."""
        sheet, given = self.settings.clinical_sheet, exam.variables or {}
        filled = {name: text for name, text in given.items() if text.strip()}
        if len(filled) == len(self.model.clinical_variables):
            return filled
        if sheet is None:
            require(
                exam.variables is not None,
                "The model needs clinical variables. Upload the exam with them, or start the "
                "server with --clinical-sheet.",
            )
            return given
        clinical = ClinicalFormat(sheet=sheet).for_model(self.model.clinical_variables)
        alone = Cohort([Case(exam.case, (), exam.patient or exam.case, accession=exam.accession)])
        joined = chosen_with_variables(alone, clinical, CohortRules(), SheetFormat(), sheet, False)
        if joined.problems and exam.variables is not None:
            return given
        raise_problems(joined.problems)
        return joined.cases[0].metadata | filled


def log_failure(subject: str, error: BaseException) -> None:
    """With its place in the code. Its message is left out, since it may quote a patient's data."""
    places = "".join(traceback.format_tb(error.__traceback__))
    logger.error(f"{subject} failed with {type(error).__name__}:\n{places}")
