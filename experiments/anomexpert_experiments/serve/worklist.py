"""The part of the page that updates itself: the state of the server, and the list of exams."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from unicodedata import combining, normalize

from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.words import counted
from anomexpert.tasks import Task
from anomexpert_experiments.serve import arrivals, records
from anomexpert_experiments.serve.drift import drift_of
from anomexpert_experiments.serve.exams import Exam
from anomexpert_experiments.serve.headings import Heading, heading_of
from anomexpert_experiments.serve.queue import ExamQueue, Job
from anomexpert_experiments.serve.receiver import Receiver
from anomexpert_experiments.serve.sender import Sender
from anomexpert_experiments.serve.worker import Worker

LATEST_SHOWN = 50
ABNORMAL, REFERRED, FAILED, PENDING = "Abnormal", "To refer", "Not diagnosed", "In progress"
OTHERS, READ, WITHDRAWN = "Not referred", "Read", "Withdrawn"
_GROUPS = (PENDING, ABNORMAL, REFERRED, FAILED, OTHERS, READ, WITHDRAWN)
# The last resort, for a model that was told neither its normal class nor the one to find.
_HARMLESS = ("benign", "healthy", "negative", "control")


class Row(NamedTuple):
    exam: Exam
    heading: Heading
    answer: str
    kind: str
    """`ABNORMAL`, `REFERRED` or empty. It stays when the exam has been read."""
    remarks: list[str]
    time: str


@dataclass(frozen=True)
class Worklist:
    queue: ExamQueue
    worker: Worker
    receiver: Receiver
    sender: Sender | None

    def health(self) -> dict[str, Any]:
        """It names no patient and no exam."""
        exams, trouble = self.queue.exams(), self.queue.trouble
        try:
            arrivals.require_room(self.queue.folder, 0)
        except OSError as error:
            trouble = str(error.strerror)
        return {
            "ready": not trouble,
            "trouble": trouble,
            "model": self.worker.publisher.model_id,
            "waiting": sum(exam.pending for exam in exams),
            "results": sum(exam.standing is not None for exam in exams),
            "failed": sum(bool(exam.problem) for exam in exams),
            "withdrawn": sum(bool(exam.withdrawn) for exam in exams),
            "unsent": sum(bool(exam.unsent) for exam in exams),
            "pacs_trouble": self.sender.trouble if self.sender else "",
            "files_ignored": self.receiver.ignored,
            "files_refused": self.receiver.refused,
        }

    def values(self, search: str, everything: bool) -> dict[str, Any]:
        """For `exams.html`."""
        exams = sorted(self.queue.exams(), key=lambda exam: -exam.opened)
        words, jobs = _plain(search).split(), self.queue.jobs()
        groups: dict[str, list[Exam]] = {title: [] for title in _GROUPS}
        for exam in exams:
            if not words or _matches(exam, words):
                groups[self._group_of(exam)].append(exam)
        shown = slice(None if everything else LATEST_SHOWN)
        return {
            "health": self.health(),
            "pacs": self.sender and self.sender.pacs,
            "sheet_trouble": self.worker.sheet_trouble,
            "refusals": self.receiver.refusals.latest(),
            "drift": drift_of([r.refer == UNFAMILIAR for r in records.results_in_order(exams)]),
            "search": search,
            "groups": [
                (title, len(group), [self.row(exam, jobs.get(exam.key)) for exam in group[shown]])
                for title, group in groups.items()
                if group
            ],
        }

    def row(self, exam: Exam, job: Job | None) -> Row:
        result, remarks, kind = exam.standing, [], ""
        if exam.withdrawn:
            answer = f"Withdrawn on {time_in_words(exam.withdrawn)}"
        elif job:
            wait = f"decided in {job.due - time.monotonic():.0f} s unless more arrive"
            answer = (
                f"{counted(len(exam.files), 'file')}, {'being decided' if job.is_due else wait}"
            )
        elif result is None:
            answer = exam.problem
        else:
            answer, kind, skipped = result.answer, self._kind_of(exam), result.entry["skipped"]
            said = {
                f"replaces result {result.number - 1}": result.number > 1,
                f"{counted(len(skipped), 'file')} left out": skipped,
                "not yet in the PACS": exam.unsent,
                "a DICOM object could not be built": result.lacks_objects,
                exam.problem: exam.problem,
            }
            remarks = [text for text, applies in said.items() if applies]
        opened = f"{datetime.fromtimestamp(exam.opened):%Y-%m-%d %H:%M}"
        return Row(exam, heading_of(exam), answer, kind, remarks, opened)

    def _kind_of(self, exam: Exam) -> str:
        if exam.standing is None:
            return ""
        if exam.standing.refer:
            return REFERRED
        model, label = self.worker.model, exam.standing.entry["predicted"]
        point = model.decision_rule.operating_point
        return ABNORMAL if is_abnormal(model.diagnostic_task, point, label) else ""

    def _group_of(self, exam: Exam) -> str:
        if exam.withdrawn or exam.pending:
            return WITHDRAWN if exam.withdrawn else PENDING
        if exam.read and not exam.problem:
            return READ
        return self._kind_of(exam) or (FAILED if exam.problem or not exam.standing else OTHERS)


def is_abnormal(task: Task, point: OperatingPoint, label: str) -> bool:
    """False if nothing tells which of the model's classes need attention."""
    if condition := task.any_anomaly() or point.condition(task):
        return not set(condition.classes).isdisjoint(task.classes_in(label))
    names = task.class_names
    harmless = [name for name in names if name.casefold() in _HARMLESS]
    harmless += [f"not {name}" for name in names if f"not {name}" in names]
    harmless = task.target.grades[:1] or harmless
    return bool(harmless) and label not in harmless


def time_in_words(stored: str) -> str:
    return f"{datetime.fromisoformat(stored):%Y-%m-%d %H:%M}"


def _matches(exam: Exam, words: Sequence[str]) -> bool:
    heading, result = heading_of(exam), exam.standing
    texts = [heading.name, *heading.details, exam.title, exam.identity.get("StudyDate", "")]
    texts += [result.answer if result else "", *(file.name for file in exam.files.values())]
    text = _plain(" ".join(texts))
    # A short number would be found in nearly every UID, so these must be given whole.
    return all(word in text or word in (exam.case.casefold(), exam.key) for word in words)


def _plain(text: str) -> str:
    """So that "muller" finds Müller, and "Doe^Jane" finds "Doe, Jane"."""
    letters = "".join(letter for letter in normalize("NFKD", text) if not combining(letter))
    return letters.casefold().replace("^", " ").replace(",", " ")
