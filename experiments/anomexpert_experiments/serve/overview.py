"""The part of the page that updates itself: the state of the server, and the exams so far."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from anomexpert.data.cases import Case
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.text_table import Cell
from anomexpert.pages.words import counted
from anomexpert_experiments.serve import arrivals, records
from anomexpert_experiments.serve.drift import drift_of
from anomexpert_experiments.serve.queue import ExamQueue, Job
from anomexpert_experiments.serve.receiver import Receiver
from anomexpert_experiments.serve.records import Exam
from anomexpert_experiments.serve.sender import Sender

LATEST_SHOWN = 50


@dataclass(frozen=True)
class Overview:
    model_id: str
    queue: ExamQueue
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
            "model": self.model_id,
            "waiting": sum(exam.pending for exam in exams),
            "results": sum(exam.result is not None for exam in exams),
            "failed": sum(bool(exam.problem) for exam in exams),
            "unsent": sum(bool(exam.unsent) for exam in exams),
            "pacs_trouble": self.sender.trouble if self.sender else "",
            "files_ignored": self.receiver.ignored,
            "files_refused": self.receiver.refused,
        }

    def values(self, everything: bool) -> dict[str, Any]:
        """For `exams.html`."""
        exams = sorted(self.queue.exams(), key=lambda exam: -exam.opened)
        jobs = self.queue.jobs()
        groups: dict[str, list[Exam]] = {
            title: [] for title in ("In progress", "To refer", "Not diagnosed", "Not referred")
        }
        for exam in exams:
            groups[_group_of(exam)].append(exam)
        shown = slice(None if everything else LATEST_SHOWN)
        return {
            "health": self.health(),
            "pacs": self.sender and self.sender.pacs,
            "drift": drift_of([r.refer == UNFAMILIAR for r in records.results_in_order(exams)]),
            "groups": [
                (title, len(group), [self._row(exam, jobs.get(exam.key)) for exam in group[shown]])
                for title, group in groups.items()
                if group
            ],
        }

    def _row(self, exam: Exam, job: Job | None) -> dict[str, Any]:
        remarks = []
        if job:
            files = counted(len(self.queue.files_of(exam.key)), "file")
            wait = f"decided in {job.due - time.monotonic():.0f} s unless more arrive"
            answer = f"{files}, {'being decided' if job.is_due else wait}"
        else:
            answer = exam.problem or (exam.result.answer if exam.result else "")
        if exam.result and not (job or exam.problem):
            if exam.result.number > 1:
                remarks.append(f"replaces result {exam.result.number - 1}")
            if skipped := exam.result.entry["skipped"]:
                remarks.append(f"{counted(len(skipped), 'file')} left out")
            if exam.unsent:
                remarks.append("not yet in the PACS")
        name = Case(exam.case, (), exam.patient, accession=exam.accession).name
        return {
            "exam": Cell(name, link=exam.page if exam.result else ""),
            "patient": exam.patient,
            "time": f"{datetime.fromtimestamp(exam.opened):%Y-%m-%d %H:%M}",
            "answer": answer,
            "remarks": "; ".join(remarks),
        }


def _group_of(exam: Exam) -> str:
    if exam.pending:
        return "In progress"
    if exam.result and exam.result.refer:
        return "To refer"
    return "Not diagnosed" if exam.problem or exam.result is None else "Not referred"
