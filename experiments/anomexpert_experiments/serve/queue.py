"""The exams and what each waits for. A change is on disk before it is in memory.

So a restart needs no repair: an exam that is pending on disk is simply decided again.
"""

import filecmp
import logging
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.storage import write_bytes
from anomexpert_experiments.serve import limits, records
from anomexpert_experiments.serve.arrivals import Arrival, folder_of, image_identity
from anomexpert_experiments.serve.records import DICOM, RECEIVED, TABLE, Exam, Result

SECONDS_A_DAY = 86400
DAYS_WITHOUT_RESULT = 30
"""For at least so long, an exam's files wait for whatever keeps it from a result."""
_REMOVED = "Its files were removed before it had a result. Send it again."

logger = logging.getLogger(__name__)


class BusyError(Exception):
    """The sender should try again later."""


@dataclass(frozen=True)
class Job:
    """A pending exam, at one moment."""

    key: str
    due: float
    """When its quiet time ends, by `time.monotonic`."""
    arrivals: int = 0
    """How often its files or variables have changed."""
    replacements: int = 0
    """How often one of its files was overwritten, which outdates what was encoded."""
    is_encoded: bool = False

    @property
    def is_due(self) -> bool:
        return self.due <= time.monotonic()


class ExamQueue:
    """Any thread may call any method."""

    def __init__(self, folder: Path, quiet_seconds: float) -> None:
        self.folder, self.quiet_seconds = folder, quiet_seconds
        self.trouble = ""
        """Why results cannot be written at present."""
        self.is_closed = False
        self._changed = threading.Condition()
        self._exams = {exam.key: exam for exam in records.read_exams(folder)}
        self._refused = deque[tuple[str, str]](maxlen=limits.MAX_REFUSALS_REMEMBERED)
        due = time.monotonic() + quiet_seconds
        self._jobs = {exam.key: Job(exam.key, due) for exam in self.exams() if exam.pending}
        if not (folder / TABLE).exists():
            records.write_predictions(folder, self.exams())

    def exam(self, key: str) -> Exam | None:
        return self._exams.get(key)

    def exams(self) -> list[Exam]:
        with self._changed:
            return list(self._exams.values())

    def jobs(self) -> dict[str, Job]:
        with self._changed:
            return dict(self._jobs)

    def files_of(self, key: str) -> list[Path]:
        return sorted(folder_of(self.folder, key).glob("*"))

    def note_refused(self, key: str, name: str) -> None:
        """In memory alone, since the cause may be a full disk."""
        with self._changed:
            self._refused.append((key, name))

    def refused_files(self, key: str) -> list[str]:
        """The exam's images that were refused, and have not come since."""
        with self._changed:
            names = {name for exam, name in self._refused if exam == key}
        return sorted(names - {file.name for file in self.files_of(key)})

    def add(self, arrival: Arrival, is_complete: bool = False) -> None:
        """Once this returns, the files are on disk and the exam will be decided."""
        key, home = arrival.exam.key, folder_of(self.folder, arrival.exam.key)
        with self._changed:
            known = self._exams.get(key)
            present = {file.name: file for file in self.files_of(key)}
            new = {
                name: file
                for name, file in arrival.files.items()
                if name not in present or not filecmp.cmp(file, present[name], shallow=False)
            }
            exam = self._merged(known, arrival.exam)
            is_changed = bool(new) or exam != known
            if not (is_changed or exam.pending or exam.problem):
                return
            identities = set(map(image_identity, new))
            outdated = [name for name in present if image_identity(name) in identities]
            self._require_within_limits(key, present | new)
            if not (known and known.pending):
                exam = replace(exam, pending=True, opened=time.time(), crashes=0)
            if exam != known:
                self._save(exam)
            job = self._jobs.get(key, Job(key, 0))
            self._jobs[key] = Job(
                key,
                time.monotonic() + (0 if is_complete else self.quiet_seconds),
                job.arrivals + is_changed,
                job.replacements + bool(outdated),
            )
            self._changed.notify_all()
            home.mkdir(exist_ok=True)
            for name, file in new.items():
                file.replace(home / name)
            for name in set(outdated) - set(arrival.files):
                present[name].unlink()
            records.sync_names(home)
            if not present:
                records.sync_names(home.parent)

    def next_job(self, patience: float) -> Job | None:
        """An exam that is due, or else one with images to encode. None if there is neither."""
        with self._changed:
            # One that may have crashed the server must not keep the others from their results.
            jobs = sorted(self._jobs.values(), key=lambda j: (self._exams[j.key].crashes, j.due))
            ready = [job for job in jobs if job.is_due] or [j for j in jobs if not j.is_encoded]
            if not (ready or self.is_closed):
                self._changed.wait(min([patience, *(job.due - time.monotonic() for job in jobs)]))
            return next(iter(ready), None)

    def mark_encoded(self, job: Job) -> None:
        with self._changed:
            if self._is_current(job):
                self._jobs[job.key] = replace(self._jobs[job.key], is_encoded=True)

    def finish(
        self,
        job: Job,
        result: Result | None = None,
        files: Mapping[str, bytes] = {},
        problem: str = "",
        send: bool = False,
    ) -> bool:
        """Record a new result with its files, or a problem, or that the last result stands.

        Returns False, and records nothing, if the exam has changed since the job began.
        """
        with self._changed:
            if not self._is_current(job):
                return False
            exam = replace(self._exams[job.key], pending=False, problem=problem)
            for name, content in files.items():
                write_bytes(self.folder / name, content)
                records.sync_names((self.folder / name).parent)
            if result:
                # An earlier result that the PACS has not taken yet is outdated, and stays here.
                unsent = [name for name in files if send and name.startswith(DICOM)]
                exam = replace(exam, result=result, unsent=unsent)
                records.write_predictions(self.folder, (self._exams | {job.key: exam}).values())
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

    def retry_failed(self) -> None:
        """Decide again the exams that have a problem, and whose files are still there."""
        with self._changed:
            for exam in self.exams():
                if exam.problem and not exam.pending and self.files_of(exam.key):
                    self._save(replace(exam, pending=True))
                    self._jobs[exam.key] = Job(exam.key, time.monotonic())

    def note_crash(self, key: str) -> None:
        with self._changed:
            if key in self._jobs:
                self._save(replace(self._exams[key], crashes=self._exams[key].crashes + 1))

    def mark_sent(self, key: str, name: str) -> None:
        with self._changed:
            exam = self._exams[key]
            self._save(replace(exam, unsent=[other for other in exam.unsent if other != name]))

    def remove_old_images(self, days: float) -> None:
        """A folder's time of modification is that of its latest file."""
        for home in list((self.folder / RECEIVED).iterdir()):
            with self._changed:
                exam = self._exams.get(home.name)
                if exam is None or home.name in self._jobs:
                    continue
                kept = days if exam.result else max(days, DAYS_WITHOUT_RESULT)
                if time.time() - home.stat().st_mtime >= kept * SECONDS_A_DAY:
                    if not exam.result:
                        self._save(replace(exam, problem=_REMOVED))
                    shutil.rmtree(home)
                    logger.info(f"Exam {home.name}: its received files are removed.")

    def wait_until(self, holds: Callable[[], object], seconds: float | None = None) -> None:
        """It also returns when the queue is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_closed or holds(), seconds)

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _is_current(self, job: Job) -> bool:
        return self._jobs[job.key].arrivals == job.arrivals

    def _merged(self, known: Exam | None, new: Exam) -> Exam:
        if known is None:
            is_taken = any(exam.case == new.case for exam in self._exams.values())
            return replace(new, case=f"{new.case}-{new.key[:8]}") if is_taken else new
        return replace(
            known,
            accession=new.accession or known.accession,
            variables=known.variables if new.variables is None else new.variables,
            given_names=known.given_names | new.given_names,
        )

    def _require_within_limits(self, key: str, files: Mapping[str, Path]) -> None:
        if key not in self._jobs and len(self._jobs) >= limits.MAX_WAITING_EXAMS:
            raise BusyError(f"{limits.MAX_WAITING_EXAMS} exams are waiting already.")
        size = sum(file.stat().st_size for file in files.values())
        require(
            len(files) <= limits.MAX_EXAM_FILES and size <= limits.MAX_EXAM_BYTES,
            f"An exam may have {limits.MAX_EXAM_FILES} files and {limits.MAX_EXAM_BYTES:,} bytes.",
        )

    def _save(self, exam: Exam) -> None:
        records.write_exam(self.folder, exam)
        self._exams[exam.key] = exam
