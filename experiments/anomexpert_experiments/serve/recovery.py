"""Opens the exams of a served folder. One damaged record must not keep the server from starting."""

from contextlib import suppress
from pathlib import Path

from anomexpert.errors import InputError
from anomexpert.files.storage import write_bytes
from anomexpert_experiments.serve import records, uploads
from anomexpert_experiments.serve.queue import ExamQueue
from anomexpert_experiments.serve.refusals import Refusals


def opened_queue(folder: Path, quiet_seconds: float, refusals: Refusals) -> ExamQueue:
    """An exam whose record is damaged is made anew from its files, if they are still there."""
    exams, damaged = records.read_exams(folder)
    queue = ExamQueue(folder, exams, quiet_seconds)
    # A kill may have come between a table and the record that it was written for.
    with suppress(OSError):
        records.write_tables(folder, exams)
    for record in damaged:
        write_bytes(record.with_suffix(".damaged"), record.read_bytes())
        files = [(file.name, file) for file in queue.home_of(record.stem).glob("*")]
        with suppress(InputError):
            for of_exam in uploads.exams_in(files):
                arrival = uploads.arrival_of(of_exam, f"recovered-{record.stem}")
                queue.add(arrival, is_complete=True)
        if queue.exam(record.stem) is None:
            record.unlink()
    for record in sorted((folder / records.EXAMS).glob("*.damaged")):
        refusals.note(
            f"{records.EXAMS}/{record.name}",
            "This record is damaged. If its exam's files were still kept, the exam is listed anew, "
            "without its corrections. Otherwise restore the record from a copy.",
        )
    return queue
