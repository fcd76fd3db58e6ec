"""The exams and what each waits for. A change is on disk before it is in memory.

So a restart needs no repair: an exam that is pending on disk is simply decided again.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.storage import write_bytes
from anomexpert_experiments.serve import changes, limits, records
from anomexpert_experiments.serve.arrivals import Arrival
from anomexpert_experiments.serve.exams import Exam, Outcome
from anomexpert_experiments.serve.records import DICOM, RECEIVED

SECONDS_A_DAY = 86400

logger = logging.getLogger(__name__)


class BusyError(Exception):
    """The sender should try again later."""


@dataclass(frozen=True)
class Job:
    """A pending exam, at one moment."""

    key: str
    due: float
    """When its quiet time ends, by `time.monotonic`."""
    changes: int = 0
    """How often the exam has changed while it was pending."""
    is_encoded: bool = False

    @property
    def is_due(self) -> bool:
        return self.due <= time.monotonic()


class ExamQueue:
    """Any thread may call any method."""

    def __init__(self, folder: Path, exams: list[Exam], quiet_seconds: float) -> None:
        self.folder, self.quiet_seconds = folder, quiet_seconds
        self.trouble = ""
        """Why results cannot be written at present."""
        self.is_closed = False
        self._changed = threading.Condition()
        self._exams = {exam.key: exam for exam in exams}
        due = time.monotonic() + quiet_seconds
        self._jobs = {exam.key: Job(exam.key, due) for exam in exams if exam.pending}

    def exam(self, key: str) -> Exam | None:
        return self._exams.get(key)

    def exams(self) -> list[Exam]:
        with self._changed:
            return list(self._exams.values())

    def jobs(self) -> dict[str, Job]:
        with self._changed:
            return dict(self._jobs)

    def home_of(self, key: str) -> Path:
        return self.folder / RECEIVED / key

    def add(self, arrival: Arrival, is_complete: bool = False) -> Exam:
        """Once this returns, the files are on disk and the exam will be decided."""
        wait = 0 if is_complete else self.quiet_seconds
        with self._changed:
            known = changes.exam_for(arrival, self._exams)
            home = self.home_of(known.key)
            exam, sources = changes.with_arrival(known, arrival, home), []
            if not known.files:  # Images that had moved to another patient have come back.
                exam = changes.restored(exam, self._exams.values())
            for other in self._exams.values():
                if exam.study and other.study == exam.study and other.key != exam.key:
                    source, exam = changes.moved(other, exam, arrival.exam)
                    sources.append(source)
            has_stored = self._store(exam, arrival)
            if exam.problem:  # Sending an exam again gives it a fresh start.
                self._commit(replace(exam, crashes=0), wait, again=True)
            elif exam != known or exam.pending:
                # The worker may just have found that one of these files was removed.
                self._commit(exam, wait, again=exam.pending and has_stored)
            for source in sources:
                self._commit(source, wait)
            return self._exams[exam.key]

    def change(self, key: str, changed: Callable[[Exam], Exam]) -> None:
        with self._changed:
            self._commit(changed(self._exams[key]))

    def retry_failed(self) -> None:
        with self._changed:
            for exam in self.exams():
                if exam.problem and not exam.pending:
                    self._commit(exam, again=True)

    def next_job(self, patience: float) -> Job | None:
        """An exam that is due, or else one with images to encode. None if there is neither."""
        with self._changed:
            # One that may have crashed the server must not keep the others from their results.
            jobs = sorted(self._jobs.values(), key=lambda j: (self._exams[j.key].crashes, j.due))
            ready = [job for job in jobs if job.is_due] or [j for j in jobs if not j.is_encoded]
            if not (ready or self.is_closed):
                self._changed.wait(min([patience, *(job.due - time.monotonic() for job in jobs)]))
            return next(iter(ready), None)

    def is_current(self, job: Job) -> bool:
        return self._jobs[job.key].changes == job.changes

    def mark_encoded(self, job: Job) -> None:
        with self._changed:
            if self.is_current(job):
                self._jobs[job.key] = replace(self._jobs[job.key], is_encoded=True)

    def finish(self, job: Job, outcome: Outcome, send: bool) -> bool:
        """Returns False, and records nothing, if the exam has changed since the job began."""
        with self._changed:
            if not self.is_current(job):
                return False
            exam = replace(self._exams[job.key], pending=False, problem=outcome.problem)
            for name, content in outcome.files.items():
                write_bytes(self.folder / name, content)
                records.sync_names((self.folder / name).parent)
            if outcome.result or outcome.outdates:
                # An earlier result that the PACS has not taken yet stays here. A notice still goes.
                objects = [name for name in outcome.files if send and name.startswith(DICOM)]
                exam = replace(
                    exam,
                    result=outcome.result or exam.result,
                    is_outdated=outcome.outdates,
                    unsent=list(dict.fromkeys(exam.unsent_notices + objects)),
                    read="",
                )
            self._save(exam)
            del self._jobs[job.key]
            self.trouble = ""
            self._changed.notify_all()
            return True

    def postpone(self, job: Job, seconds: float, trouble: str) -> None:
        with self._changed:
            due = max(time.monotonic() + seconds, self._jobs[job.key].due)
            self._jobs[job.key] = replace(self._jobs[job.key], due=due, is_encoded=True)
            self.trouble = trouble
            self._changed.notify_all()

    def remove_old_files(self, days: float) -> None:
        """An exam keeps its files for as long as it waits for a result."""
        for key in [exam.key for exam in self.exams()]:
            with self._changed:
                exam, home = self._exams[key], self.home_of(key)
                is_done = exam.withdrawn or (exam.standing and not exam.problem)
                if exam.pending or not is_done:
                    continue
                if home.exists():
                    # A folder's time of modification is that of its latest file.
                    if time.time() - home.stat().st_mtime < days * SECONDS_A_DAY:
                        continue
                    shutil.rmtree(home)
                    logger.info(f"Exam {key}: its received files are removed.")
                for name in exam.taken:
                    (self.folder / name).unlink(missing_ok=True)
                if exam.taken:
                    self._save(replace(exam, taken=[]))

    def wait_until(self, holds: Callable[[], object], seconds: float | None = None) -> None:
        """It also returns when the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or holds(), seconds)

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _store(self, exam: Exam, arrival: Arrival) -> bool:
        """Put the files that the exam has taken into its folder. False if all were there."""
        home = self.home_of(exam.key)
        new = {n: file for n, file in arrival.contents.items() if n in exam.files}
        if exam.key not in self._jobs and len(self._jobs) >= limits.MAX_WAITING_EXAMS:
            raise BusyError(f"{limits.MAX_WAITING_EXAMS} exams are waiting already.")
        files = [new.get(name, home / name) for name in exam.files]
        size = sum(file.stat().st_size for file in files if file.exists())
        require(
            len(files) <= limits.MAX_EXAM_FILES and size <= limits.MAX_EXAM_BYTES,
            f"An exam may have {limits.MAX_EXAM_FILES} files and {limits.MAX_EXAM_BYTES:,} bytes.",
        )
        if not home.exists():
            home.mkdir()
            records.sync_names(home.parent)
        absent = [name for name in new if not (home / name).exists()]
        for name in absent:
            # A damaged file may belong to several exams of one upload, so it is not moved.
            records.link_or_copy(new[name], home / name)
        records.sync_names(home)
        return bool(absent)

    def _commit(self, exam: Exam, wait: float | None = None, again: bool = False) -> None:
        """Every change passes through here. If a result depends on it, the exam is decided anew.

        Args:
            exam: Its new record.
            wait: The seconds of quiet that start now. None keeps any that are running.
            again: Decide it even if nothing has changed.
        """
        known = self._exams.get(exam.key)
        is_changed = known is None or (
            (exam.files.keys(), exam.withdrawn) != (known.files.keys(), known.withdrawn)
            or not exam.inputs.equals(known.inputs)
        )
        if known and (exam.patient, exam.case) != (known.patient, known.case):
            exam = replace(exam, from_sheet=None)  # That was another patient's row.
        if is_changed and not (known and known.pending):
            exam = replace(exam, opened=time.time(), crashes=0)
        exam = replace(exam, pending=exam.pending or is_changed or again)
        if exam != known:
            self._save(exam)
        if exam.pending:
            job = self._jobs.get(exam.key, Job(exam.key, time.monotonic()))
            due = job.due if wait is None else time.monotonic() + wait
            self._jobs[exam.key] = Job(exam.key, due, job.changes + (is_changed or again))
        for name in known.files.keys() - exam.files.keys() if known else ():
            (self.home_of(exam.key) / name).unlink(missing_ok=True)
        if known and known.result and not exam.result:
            (self.folder / exam.page).unlink(missing_ok=True)
        self._changed.notify_all()

    def _save(self, exam: Exam) -> None:
        known = self._exams.get(exam.key, Exam(exam.key, exam.case))
        if (exam.standing, exam.withdrawn) != (known.standing, known.withdrawn):
            records.write_tables(self.folder, (self._exams | {exam.key: exam}).values())
        records.write_exam(self.folder, exam)
        self._exams[exam.key] = exam
