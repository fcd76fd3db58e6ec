"""From a prediction to all that is kept of it: a row, an answer, a page and DICOM objects."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from markupsafe import escape

from anomexpert import CaseClassifier, Prediction
from anomexpert.data.cases import Case, Skipped
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.filing import Tags
from anomexpert.explain.case_pages import case_page
from anomexpert.explain.verdict import exam_cautions, model_cautions, to_correct, verdict
from anomexpert.files.storage import printable
from anomexpert.inference.leaks import seen_images, seen_patients
from anomexpert.inference.prediction_files import predictions_table
from anomexpert.pages.words import counted
from anomexpert_experiments.runs.predicting import json_entry
from anomexpert_experiments.serve import result_objects
from anomexpert_experiments.serve.arrivals import shown_name
from anomexpert_experiments.serve.exams import NOTICE, Exam, Outcome, Result
from anomexpert_experiments.serve.failures import log_failure
from anomexpert_experiments.serve.headings import with_heading
from anomexpert_experiments.serve.key_images import KeyImage, draw_summary, key_images
from anomexpert_experiments.serve.records import DICOM, RECEIVED
from anomexpert_experiments.serve.result_objects import Filing, Reference
from anomexpert_experiments.serve.statement import Statement

OWN_COLUMNS = ("accession", "images", "files_left_out", "result", "model", "time")
Pictures = Callable[[], tuple[Sequence[KeyImage], str]]
"""Gives the key images and their legend."""


@dataclass(frozen=True)
class Decided:
    exam: Exam
    prediction: Prediction
    skipped: list[Skipped]
    cache: ImageCache


def is_repeat(decided: Decided) -> bool:
    """Whether the same images came again, perhaps in another transfer syntax, to the same end."""
    earlier, found = decided.exam.standing, decided.prediction
    if earlier is None or not earlier.inputs.equals(decided.exam.inputs):
        return False
    if estimate := found.estimate:
        tolerance = 1e-5 * estimate.logit_unit
        is_close = math.isclose(estimate.value, earlier.entry["predicted"], abs_tol=tolerance)
    else:
        before, now = earlier.entry["probabilities"], found.probabilities
        is_close = all(math.isclose(p, before[name], abs_tol=1e-6) for name, p in now.items())
    said = (earlier.refer, earlier.row["images"])
    return is_close and said == (found.refer, len(found.case.images))


@dataclass(frozen=True)
class Publisher:
    model: CaseClassifier
    model_id: str
    folder: Path

    def published(self, decided: Decided) -> Outcome:
        exam, prediction, cache = decided.exam, decided.prediction, decided.cache
        statement, case, skipped = self._statement_of(decided), prediction.case, decided.skipped

        def pictures() -> tuple[list[KeyImage], str]:
            found, legend = key_images(self.model, prediction, cache)
            return [
                p._replace(name=with_shown_names(p.name, exam, self.folder)) for p in found
            ], legend

        (row,) = predictions_table([prediction]).to_dict("records")
        cells = {f"sheet_{n}" if n in OWN_COLUMNS else str(n): cell for n, cell in row.items()}
        own = {"accession": "", "images": len(case.images), "files_left_out": len(skipped)}
        left_out = [{"file": shown_name(exam, s.file.name), "reason": s.reason} for s in skipped]
        draft = Result(
            statement.number,
            "",
            exam.inputs,
            statement.answer,
            prediction.refer,
            statement.cautions,
            cells | own,
            json_entry(prediction, exam.page) | {"answer": statement.answer, "skipped": left_out},
            case.metadata,
            seen_images(self.model, [case], cache)[0],
            None,
        )
        page = case_page(self.model, prediction, cache, skipped, notes=statement.origin)
        page = with_shown_names(page, exam, self.folder, escape)
        files = list(dict.fromkeys(image.file for image in case.images))
        return self._issued(exam, draft, statement, page, files, pictures)

    def reissued(self, exam: Exam, earlier: Result) -> Outcome:
        """The last answer under the exam's present identity, after its files were removed."""
        reason = (
            f"The model gave this answer on {earlier.time[:10]}. Its images are no longer kept."
        )
        statement = self._statement(exam, earlier.answer, [reason], earlier.refer, earlier.cautions)
        draft = replace(earlier, inputs=replace(exam.inputs, images=earlier.inputs.images))
        return self._issued(exam, draft, statement, self._stored_page(exam), [], _no_pictures)

    def without_result(self, exam: Exam, problem: str) -> Outcome:
        """Any result that stood is taken back, on its page and in the PACS."""
        if exam.result is None or exam.is_outdated:
            return Outcome(problem=problem)
        files = self._notice(exam, exam.result)
        if page := self._stored_page(exam):
            files[exam.page] = with_heading(page, replace(exam, is_outdated=True)).encode()
        return Outcome(None, files, problem, outdates=True)

    def _issued(
        self,
        exam: Exam,
        draft: Result,
        statement: Statement,
        page: str,
        scans: Sequence[Path],
        pictures: Pictures,
    ) -> Outcome:
        """The draft with its number, its time and its exam's identity, and its files."""
        earlier, files, report_uids = exam.result, dict[str, bytes](), list[str]()
        objects = dict[str, bytes]()
        if exam.study:
            name = f"{exam.key}-{statement.number}"
            objects, report_uids = self._objects(
                name, statement, exam.tags, earlier, scans, pictures
            )
        # A new report replaces the last one only where that is filed: under the same patient.
        if earlier and not exam.is_outdated:
            is_elsewhere = earlier.inputs.tags.get("PatientID") != exam.tags.get("PatientID")
            files = self._notice(exam, earlier) if is_elsewhere or not report_uids else {}
        if page:
            files[exam.page] = printable(
                with_heading(page, replace(exam, is_outdated=False))
            ).encode()
        time = statement.time.isoformat(timespec="seconds")
        made = {"result": statement.number, "model": self.model_id, "time": time}
        who = {"case": exam.case, "patient": exam.patient or exam.case, "accession": exam.accession}
        notes = [*statement.cautions, *statement.origin, statement.purpose]
        result = replace(
            draft,
            number=statement.number,
            time=time,
            row=draft.row | who | made,
            entry=draft.entry | {"case": exam.case, "page": exam.page, "notes": notes} | made,
            has_training_patient=self._has_training_patient(exam),
            report_uids=report_uids,
            lacks_objects=bool(exam.study) and len(objects) < 2,
        )
        return Outcome(result, files | objects)

    def _notice(self, exam: Exam, earlier: Result) -> dict[str, bytes]:
        """DICOM cannot delete an object, so these say beside it that it no longer holds."""
        if not earlier.report_uids:
            return {}
        reason = (
            f"Result {earlier.number} of {earlier.time} no longer holds for this patient and this "
            "exam. Disregard it, and any earlier result."
        )
        answer = f"Withdrawn: no {self.model.diagnostic_task.answer_noun}"
        statement = self._statement(exam, answer, [reason], "", [])
        statement = replace(statement, number=earlier.number, replaces=None, is_notice=True)
        name = f"{exam.key}-{earlier.number}-{NOTICE}"
        return self._objects(name, statement, earlier.inputs.tags, earlier, [], _no_pictures)[0]

    def _objects(
        self,
        name: str,
        statement: Statement,
        tags: Tags,
        earlier: Result | None,
        scans: Sequence[Path],
        pictures: Pictures,
    ) -> tuple[dict[str, bytes], list[str]]:
        """The objects that can be built, and the report's UIDs. A failure costs no result."""
        previous = (
            Reference.to_report(*earlier.report_uids) if earlier and earlier.report_uids else None
        )
        files, report_uids = {}, []
        try:
            filing = Filing(tags, result_objects.references_to(scans), previous)
            report = result_objects.structured_report(statement, filing)
            files[f"{DICOM}/{name}-report.dcm"] = result_objects.encoded(report)
            report_uids = [str(report.SeriesInstanceUID), str(report.SOPInstanceUID)]
            summary = draw_summary(statement, *pictures())
            capture = result_objects.secondary_capture(statement, filing, summary)
            files[f"{DICOM}/{name}-images.dcm"] = result_objects.encoded(capture)
        except Exception as error:
            log_failure(f"A DICOM object of {name}", error)
        return files, report_uids

    def _stored_page(self, exam: Exam) -> str:
        with suppress(FileNotFoundError):  # Its owner may have deleted it.
            return (self.folder / exam.page).read_text("utf-8")
        return ""

    def _has_training_patient(self, exam: Exam) -> bool | None:
        if not exam.patient:
            return None
        ids = frozenset([canonical(exam.patient)])
        seen = seen_patients(self.model, [Case(exam.case, (), exam.patient, patient_ids=ids)])
        return seen[0] if seen else None

    def _statement_of(self, decided: Decided) -> Statement:
        model, exam, prediction = self.model, decided.exam, decided.prediction
        cautions = exam_cautions(model, prediction.case) + model_cautions(model)
        if decided.skipped:
            files = counted(len(decided.skipped), "file")
            cautions.append(f"The model did not see {files} of this exam.")
        if prediction.refer:
            # A class or a number beside a referral would be read as a diagnosis, so there is none.
            answer = f"Referred ({prediction.refer}): no {model.diagnostic_task.answer_noun}"
            reasons = ["A person has to read this exam."]
            if prediction.impossible_values:
                answer += f". Check {' and '.join(prediction.impossible_values)}"
                reasons.append(to_correct(prediction))
            return self._statement(exam, answer, reasons, prediction.refer, cautions)
        found, task = verdict(model, prediction), model.diagnostic_task
        statement = self._statement(exam, found.answer, found.reasons, "", cautions)
        if task.learns_from_normal_alone:
            return statement  # Its scores would be read as probabilities of disease.
        probabilities = {task.label_in_words(c): p for c, p in prediction.calibrated.items()}
        return replace(statement, probabilities=probabilities, estimate=prediction.estimate)

    def _statement(
        self, exam: Exam, answer: str, reasons: list[str], refer: str, cautions: list[str]
    ) -> Statement:
        earlier = exam.result
        return Statement(
            answer,
            reasons,
            refer,
            {},
            cautions,
            self.model.method_name,
            self.model_id,
            self.model.provenance.trained_on_synthetic,
            datetime.now().astimezone(),
            earlier.number + 1 if earlier else 1,
            datetime.fromisoformat(earlier.time) if earlier else None,
        )


def with_shown_names(text: str, exam: Exam, folder: Path, quote: Callable[[str], str] = str) -> str:
    """The text with the names that a person knows, in place of the stored files' paths."""
    text = text.replace(str(folder / RECEIVED / exam.key), exam.key)
    stored = rf"{exam.key}[/\\]((?:file|\d+-\d+)-[\w-]+(?:\.\w+)?)"
    return re.sub(stored, lambda found: quote(shown_name(exam, found[1])), text)


def _no_pictures() -> tuple[list[KeyImage], str]:
    return [], ""
