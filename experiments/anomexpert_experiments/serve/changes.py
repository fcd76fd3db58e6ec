"""Every way in which an exam changes, as a function from its record to its next record.

Where a typed value and a value from a scanner or a sheet differ, the later change wins.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from anomexpert.data.identity import folded
from anomexpert.data.images.filing import CHARACTER_SET, texts_of
from anomexpert.errors import require
from anomexpert_experiments.serve.arrivals import Arrival
from anomexpert_experiments.serve.exams import DAMAGED, Exam, digest
from anomexpert_experiments.serve.pictures import with_files

MOVED = "Its images were sent again as another patient's."


def exam_for(arrival: Arrival, exams: Mapping[str, Exam]) -> Exam:
    """The exam that these files join. If there is none, a new one without files."""
    new = arrival.exam
    if known := _exam_of_scans(new, exams) if new.study else _exam_of_pictures(arrival, exams):
        return known
    key = new.key
    while key in exams:  # That exam was withdrawn, or has become another patient's.
        key = digest(key)
    return with_free_name(replace(new, key=key, files={}), exams.values())


def with_free_name(exam: Exam, exams: Iterable[Exam]) -> Exam:
    is_taken = is_name_taken(exam.case, exam, exams)
    return replace(exam, case=f"{exam.case}-{exam.key[:8]}") if is_taken else exam


def is_name_taken(case: str, exam: Exam, exams: Iterable[Exam]) -> bool:
    return any(e.case == case and e.key != exam.key and not e.withdrawn for e in exams)


def with_arrival(exam: Exam, arrival: Arrival, home: Path) -> Exam:
    new = arrival.exam
    files = with_files(exam.files, home, new.files, arrival.contents)
    # An old file that comes once more, or a damaged one, says nothing new about the patient.
    if any(name not in exam.files and f.picture != DAMAGED for name, f in new.files.items()):
        sent = {name: value for name, value in exam.sent.items() if name != CHARACTER_SET}
        sent |= new.sent
        corrected = _still_typed(exam.corrected, texts_of(exam.sent), texts_of(sent))
        exam = replace(exam, sent=sent, corrected=corrected)
    typed = exam.typed if new.typed is None else new.typed
    if arrival.keeps_values and exam.typed:
        typed = exam.typed | (new.typed or {})
    return replace(exam, files=files, typed=typed, title=exam.title or new.title)


def moved(source: Exam, target: Exam, arrived: Exam) -> tuple[Exam, Exam]:
    """Two exams of one study, once `target` has taken the images that have `arrived` for it.

    So a corrected PatientID leaves no result under the wrong one. If all images have moved, the
    target takes the place of the source, and its first result replaces the source's last.
    """
    taken = {(file.instance, file.picture) for file in arrived.files.values()}
    taken = {pair for i, picture in taken if picture != DAMAGED for pair in ((i, picture), (i, ""))}
    files = {n: f for n, f in source.files.items() if (f.instance, f.picture) not in taken}
    if files == source.files:
        return source, target
    if any(file.picture != DAMAGED for file in files.values()):
        return replace(source, files=files), target
    source = replace(withdrawn(source, MOVED), files={})
    if target.case == f"{source.case}-{target.key[:8]}":
        target = replace(target, case=source.case)
    if target.typed is None:
        target = replace(target, typed=source.typed)
    if source.result and not (target.result or source.is_outdated):
        target = replace(target, result=source.result, is_outdated=False)
        source = replace(source, result=None, unsent=source.unsent_notices)
    return source, target


def with_sheet_row(exam: Exam, of: Exam, values: dict[str, str]) -> Exam:
    """`of` is the exam as it was when its row was looked up."""
    if (exam.case, exam.patient) != (of.case, of.patient):
        return exam
    before = {folded(name): text for name, text in (exam.from_sheet or {}).items()}
    before = {name: before.get(folded(name), text) for name, text in values.items()}
    typed = exam.typed and _still_typed(exam.typed, before, values)
    return replace(exam, from_sheet=values, typed=typed)


def corrected(
    exam: Exam,
    identity: Mapping[str, str],
    values: Mapping[str, str],
    case: str,
    needs_values: bool,
) -> Exam:
    """With what a person typed. Only the values that differ from the present ones count."""
    identity = {n: text for n, text in identity.items() if text != exam.identity.get(n, "")}
    values = {n: text for n, text in values.items() if text != exam.values.get(folded(n), "")}
    changed = [*identity, *values, *["name"] * (case != exam.case)]
    if needs_values and exam.typed is None and exam.from_sheet is None:
        exam = replace(exam, typed={}, pending=True)  # The person has left them as unknown.
    if not changed:
        return exam
    return replace(
        _noted(exam, f"Corrected: {', '.join(changed)}."),
        case=case,
        title=exam.title if case == exam.case else case,
        corrected=exam.corrected | identity,
        typed=(exam.typed or {}) | values if values else exam.typed,
    )


def withdrawn(exam: Exam, reason: str = "") -> Exam:
    if exam.withdrawn:
        return exam
    return replace(_noted(exam, f"Withdrawn. {reason}".strip()), withdrawn=_now())


def restored(exam: Exam, exams: Collection[Exam]) -> Exam:
    if not exam.withdrawn:
        return exam
    require(exam.files, f"This exam cannot be restored. {MOVED}")
    return with_free_name(replace(_noted(exam, "Restored."), withdrawn=""), exams)


def marked(exam: Exam, is_read: bool, result: str) -> Exam:
    """`result` is the number of the result that the person saw."""
    number = str(exam.standing.number) if exam.standing else ""
    require(not is_read or result == number, "The exam has a new result. Read that one first.")
    return replace(exam, read=_now() if is_read else "")


def taken_by_pacs(exam: Exam, name: str) -> Exam:
    unsent = [other for other in exam.unsent if other != name]
    return replace(exam, unsent=unsent, taken=[*exam.taken, name])


def _exam_of_scans(new: Exam, exams: Mapping[str, Exam]) -> Exam | None:
    """The exam that is this patient's at present, whoever's it was at first.

    One patient may have been scanned under another's entry of the worklist. After that is
    corrected, the entry's real patient comes with the same study and PatientID, in new series.
    """
    if not new.patient:
        return exams.get(new.key)
    series = {file.series for file in new.files.values()} - {""}

    def is_continued(exam: Exam) -> bool:
        """Whether the scanner goes on with a series, knowing nothing of a correction."""
        known = {file.series for file in exam.files.values()} - {""}
        is_same_series = bool(series & known) if series and known else bool(exam.files)
        return is_same_series and texts_of(exam.sent).get("PatientID") == new.patient

    of_study = [e for e in exams.values() if e.study == new.study or e.key == new.key]
    found = [e for e in of_study if e.patient == new.patient or is_continued(e)]
    return max(found, key=lambda e: (is_continued(e), not e.withdrawn, e.opened), default=None)


def _exam_of_pictures(arrival: Arrival, exams: Mapping[str, Exam]) -> Exam | None:
    new, listed = arrival.exam, [e for e in exams.values() if not (e.study or e.withdrawn)]
    if arrival.is_named:
        return next((exam for exam in listed if exam.case == new.case), None)
    # Many patients' folders are called "images", so a name alone proves nothing.
    return next((e for e in listed if e.title == new.title and _is_completed_by(e, new)), None)


def _is_completed_by(exam: Exam, new: Exam) -> bool:
    """Whether `new` has all its files, but for those left out, which may have been mended."""
    left_out = {each["file"] for each in exam.result.entry["skipped"]} if exam.result else set()
    used = {name for name, file in exam.files.items() if file.name not in left_out}
    return bool(used) and used <= new.files.keys()


def _still_typed(
    typed: Mapping[str, str], before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, str]:
    """The typed values whose other source has not changed since."""
    return {name: text for name, text in typed.items() if before.get(name) == after.get(name)}


def _noted(exam: Exam, event: str) -> Exam:
    return replace(exam, history=[*exam.history, (_now(), event)])


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
