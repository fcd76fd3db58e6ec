"""An exam's page in the browser, with the forms by which a person corrects or withdraws it."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date

from anomexpert.data.identity import folded
from anomexpert.errors import InputError, require
from anomexpert.pages import render
from anomexpert_experiments.serve import changes, clinical_values
from anomexpert_experiments.serve.exams import Exam
from anomexpert_experiments.serve.headings import date_in_words, with_heading
from anomexpert_experiments.serve.worklist import Worklist, time_in_words

# The label of each field, and the most characters that DICOM allows in it.
IDENTITY_FIELDS = {
    "PatientName": ("Patient's name (Family^Given)", 64),
    "PatientID": ("Patient ID", 64),
    "AccessionNumber": ("Accession", 16),
    "StudyDate": ("Study date (YYYY-MM-DD)", 10),
}
_VARIABLE, _SHOWN = "variable:", "shown:"


def exam_page(
    worklist: Worklist, exam: Exam, refused: Mapping[str, str] = {}, why: str = ""
) -> str:
    """`refused` is a form that could not be taken. It is shown again as it was typed."""
    variables = worklist.worker.model.clinical_variables
    shown = {name: exam.identity.get(name, "") for name in IDENTITY_FIELDS}
    shown |= {"StudyDate": date_in_words(shown["StudyDate"]), "case": exam.case}
    shown |= {_VARIABLE + v.name: exam.values.get(folded(v.name), "") for v in variables}
    page = ""
    if exam.standing:
        with suppress(FileNotFoundError):  # Its owner may have deleted it.
            page = (worklist.queue.folder / exam.page).read_text("utf-8")
    controls = render(
        __package__,
        "controls.html",
        exam=exam,
        row=worklist.row(exam, worklist.queue.jobs().get(exam.key)),
        has_page=bool(page),
        identity_fields=IDENTITY_FIELDS,
        variables=variables,
        shown=shown,
        typed=shown | dict(refused),
        why=why,
        time_in_words=time_in_words,
    )
    return with_heading(page or render(__package__, "no_result.html"), exam, controls)


def changed_by_form(worklist: Worklist, exam: Exam, action: str, form: Mapping[str, str]) -> Exam:
    exams = worklist.queue.exams()
    if action in ("read", "unread"):
        return changes.marked(exam, action == "read", form.get("result", ""))
    if action == "withdraw":
        return changes.withdrawn(exam)
    if action == "restore":
        return changes.restored(exam, exams)
    require(action == "correct", "An exam can be corrected, withdrawn, restored or read.")
    # A field that was left as it was shown must not undo a change that has come in since.
    edited = {n: text.strip() for n, text in form.items() if text != form.get(_SHOWN + n)}
    identity = {name: _checked(name, edited[name]) for name in IDENTITY_FIELDS if name in edited}
    fields = {n.removeprefix(_VARIABLE): t for n, t in edited.items() if n.startswith(_VARIABLE)}
    variables = worklist.worker.model.clinical_variables
    values = clinical_values.typed_in(fields, variables)
    case = exam.case if exam.study else edited.get("case") or exam.case
    require(
        case == exam.case or not changes.is_name_taken(case, exam, exams),
        f"Another exam is named {case!r}.",
    )
    return changes.corrected(exam, identity, values, case, needs_values=bool(variables))


def _checked(name: str, text: str) -> str:
    """The value as DICOM writes it."""
    label, longest = IDENTITY_FIELDS[name]
    require(
        len(text) <= longest and text.isprintable() and "\\" not in text,
        f"{label} may have {longest} characters, and no backslash.",
    )
    if name != "StudyDate" or not text:
        return text
    try:
        return f"{date.fromisoformat(text):%Y%m%d}"
    except ValueError as error:
        raise InputError(f"Write the study date as YYYY-MM-DD. It is {text!r}.") from error
