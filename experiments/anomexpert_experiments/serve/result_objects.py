"""A result as DICOM: a structured report (TID 1500) and a secondary capture."""

import io
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import highdicom
import numpy as np
import PIL.Image
from highdicom import sr
from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM, validate_value

from anomexpert.data.cases import Case
from anomexpert.data.images import dicom
from anomexpert_experiments.serve.records import digest
from anomexpert_experiments.serve.statement import Statement

MAKER, SCHEME = "AnomExpert", "99ANOMEXPERT"
REPORT_SERIES, CAPTURE_SERIES = 9000, 9500
# What a PACS files an object by. Each must be present, and may be empty.
_IDENTITY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyInstanceUID"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")
_LONGEST_MEANING = 64
_VERSION = version("anomexpert")


def sources_of(case: Case) -> list[Dataset]:
    """Who and what each of the case's DICOM files is. Without any, no object can be filed."""
    files = dict.fromkeys(image.file for image in case.images)
    headers = [dicom.read_header(file) for file in files if dicom.looks_like_dicom(file)]
    sources = [_source(header) for header in headers if header.get("StudyInstanceUID")]
    return sorted(sources, key=lambda source: not source.PatientID)  # The first names the patient.


def structured_report(
    statement: Statement, sources: Sequence[Dataset], earlier_uids: Sequence[str]
) -> Dataset:
    """`earlier_uids` are the series and the instance of the report that this one replaces."""
    probabilities = [
        sr.Measurement(_code(f"Probability of {name}"), float(probability), codes.UCUM.NoUnits)
        for name, probability in statement.probabilities.items()
    ]
    referral = _code(f"Referred: {statement.refer}" if statement.refer else "Not referred")
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(_new_uid(), f"{MAKER} research result"),
        finding_type=_code(statement.answer),
        algorithm_id=sr.AlgorithmIdentification(
            f"{MAKER}: {statement.method}", statement.model_id, [f"software {_VERSION}"]
        ),
        measurements=probabilities,
        qualitative_evaluations=[sr.QualitativeEvaluation(_code("Referral"), referral)],
    )
    conclusion = " ".join([f"{statement.answer}.", *statement.reasons])
    comments = [statement.purpose, *statement.origin, *statement.cautions]
    texts = [(codes.DCM.Conclusion, conclusion), *((codes.DCM.Comment, text) for text in comments)]
    group[0].ContentSequence.extend(
        [sr.TextContentItem(name, text, "CONTAINS") for name, text in texts]
    )
    device = sr.DeviceObserverIdentifyingAttributes(
        f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, statement.model_id).int}", MAKER
    )
    context = sr.ObservationContext(
        observer_device_context=sr.ObserverContext(codes.DCM.Device, device)
    )
    content = sr.MeasurementReport(context, codes.SCT.ImagingProcedure, [group])
    previous = []
    if earlier_uids:
        previous = [Dataset()]
        previous[0].StudyInstanceUID = sources[0].StudyInstanceUID
        previous[0].SeriesInstanceUID, previous[0].SOPInstanceUID = earlier_uids
        previous[0].SOPClassUID = uid.ComprehensiveSRStorage
    report = sr.ComprehensiveSR(
        sources,
        content[0],
        is_complete=True,
        previous_versions=previous or None,
        **_new_series(statement, REPORT_SERIES),
    )
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = SCHEME, f"{MAKER}'s own terms"
    report.CodingSchemeIdentificationSequence = [scheme]
    return report


def secondary_capture(
    statement: Statement, sources: Sequence[Dataset], picture: PIL.Image.Image
) -> Dataset:
    capture = highdicom.sc.SCImage(
        np.asarray(picture),
        "RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=sources[0].StudyInstanceUID,
        # highdicom insists on an orientation. A page of pictures has none, so it is removed below.
        patient_orientation=("L", "F"),
        **_new_series(statement, CAPTURE_SERIES),
    )
    capture.copy_patient_and_study_information(sources[0])
    capture.PatientOrientation, capture.Laterality = [], ""
    # As a document it is never read as a scan, not even in a later export for training.
    capture.Modality, capture.ConversionType, capture.BurnedInAnnotation = "DOC", "SYN", "YES"
    capture.ImageComments = " ".join([f"{statement.answer}.", statement.purpose, *statement.origin])
    return capture


def encoded(dataset: Dataset) -> bytes:
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _new_series(statement: Statement, first_number: int) -> dict[str, Any]:
    """Each result has its own series, since a viewer would open a shared one at the oldest."""
    replaces = f", replaces {statement.number - 1}" if statement.replaces else ""
    return {
        "series_instance_uid": _new_uid(),
        "series_number": first_number + statement.number,
        "sop_instance_uid": _new_uid(),
        "instance_number": 1,
        "series_description": f"RESEARCH ONLY: {MAKER} result {statement.number}{replaces}",
        "manufacturer": MAKER,
        "manufacturer_model_name": statement.model_id,
        "software_versions": _VERSION,
        "specific_character_set": "ISO_IR 192",
    }


def _source(header: Dataset) -> Dataset:
    """A scanner's other attributes are not copied, so that its faults do not become ours."""
    source = Dataset()
    for name in (*_IDENTITY, *filter(header.__contains__, _IF_PRESENT)):
        setattr(source, name, _text(header, name))
    source.SOPClassUID = header.get("SOPClassUID") or uid.UltrasoundImageStorage
    for name in ("SeriesInstanceUID", "SOPInstanceUID"):
        setattr(source, name, header.get(name) or _new_uid())
    return source


def _text(header: Dataset, name: str) -> str:
    """A date, a time or a sex that is not valid is left empty. Names and ids stay as they are."""
    with suppress(ValueError, TypeError):
        value, kind = header.get(name) or "", dictionary_VR(name)
        if kind == "PN" and isinstance(value, MultiValue):
            value = value[0]  # highdicom takes one name.
        text = "\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value)
        if kind in ("DA", "TM"):
            validate_value(kind, text, config.RAISE)
            (DA if kind == "DA" else TM)(text)
        if name != "PatientSex" or text in ("M", "F", "O"):
            return text
    return ""


def _code(meaning: str) -> Code:
    """A term of our own. Equal meanings have equal codes, in every report."""
    text = re.sub(r"[\\\x00-\x1f]", " ", meaning)
    if len(text.encode()) > _LONGEST_MEANING:
        text = text.encode()[: _LONGEST_MEANING - 3].decode(errors="ignore") + "..."
    return Code(digest(meaning), SCHEME, text)


def _new_uid() -> str:
    return uid.generate_uid(prefix=None)
