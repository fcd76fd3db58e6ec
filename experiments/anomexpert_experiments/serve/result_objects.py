"""A result as DICOM: a structured report (TID 1500) and a secondary capture."""

import io
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import highdicom
import numpy as np
import PIL.Image
from highdicom import sr
from pydicom import DataElement, Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM, validate_value

from anomexpert.data.images import dicom
from anomexpert.data.images.filing import (
    CHARACTER_SET,
    REQUIRED,
    TIME_ZONE,
    UTF_8,
    Tags,
    encodings_of,
)
from anomexpert_experiments.serve.exams import digest
from anomexpert_experiments.serve.statement import Statement

MAKER, SCHEME = "AnomExpert", "99ANOMEXPERT"
REPORT_SERIES, CAPTURE_SERIES, _NOTICE_SERIES = 9000, 9500, 250
_LONGEST_MEANING = 64
_TEXTS = ("PN", "LO", "SH", "ST", "LT", "UT", "UC")
_OUR_TIMES = (
    ("InstanceCreationDate", "InstanceCreationTime"),
    ("ContentDate", "ContentTime"),
    ("DateOfSecondaryCapture", "TimeOfSecondaryCapture"),
)
_VERSION = version("anomexpert")


class Reference(NamedTuple):
    """The UIDs of an object in the exam's study."""

    kind: str
    series: str
    instance: str

    @classmethod
    def to_report(cls, series: str, instance: str) -> "Reference":
        return cls(uid.ComprehensiveSRStorage, series, instance)


class Filing(NamedTuple):
    """Where a result belongs in the PACS."""

    tags: Tags
    images: list[Reference]
    """Those that the model read."""
    previous: Reference | None
    """The report that it replaces."""


def references_to(files: Sequence[Path]) -> list[Reference]:
    names = ("SOPClassUID", "SeriesInstanceUID", "SOPInstanceUID")
    headers = [dicom.read_header(file) for file in files if dicom.looks_like_dicom(file)]
    found = [Reference(*(str(header.get(name) or "") for name in names)) for header in headers]
    return list(filter(all, found))


def structured_report(statement: Statement, filing: Filing) -> Dataset:
    numbers = {f"Probability of {name}": p for name, p in statement.probabilities.items()}
    if found := statement.estimate:
        # The model does not know which unit its training labels had.
        numbers["Estimate, in the unit of the training labels"] = found.value
        numbers["Lower end of the prediction interval"] = found.low
        numbers["Upper end of the prediction interval"] = found.high
    measurements = [
        sr.Measurement(_code(name), float(value), codes.UCUM.NoUnits)
        for name, value in numbers.items()
    ]
    referral = _code(f"Referred: {statement.refer}" if statement.refer else "Not referred")
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(_new_uid(), f"{MAKER} research result"),
        finding_type=_code(statement.answer),
        algorithm_id=sr.AlgorithmIdentification(
            f"{MAKER}: {statement.method}", statement.model_id, [f"software {_VERSION}"]
        ),
        measurements=measurements,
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
    report = sr.ComprehensiveSR(
        [_nobody()], content[0], is_complete=True, **_new_series(statement, REPORT_SERIES)
    )
    del report.CurrentRequestedProcedureEvidenceSequence
    if filing.images:
        report.CurrentRequestedProcedureEvidenceSequence = [_listed(filing.images, filing.tags)]
    if filing.previous:
        report.PredecessorDocumentsSequence = [_listed([filing.previous], filing.tags)]
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = SCHEME, f"{MAKER}'s own terms"
    report.CodingSchemeIdentificationSequence = [scheme]
    return _filed(report, statement, filing.tags)


def secondary_capture(statement: Statement, filing: Filing, picture: PIL.Image.Image) -> Dataset:
    capture = highdicom.sc.SCImage(
        np.asarray(picture),
        "RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=_new_uid(),
        # highdicom insists on an orientation. A page of pictures has none, so it is removed below.
        patient_orientation=("L", "F"),
        **_new_series(statement, CAPTURE_SERIES),
    )
    capture.PatientOrientation, capture.Laterality = [], ""
    # As a document it is never read as a scan, not even in a later export for training.
    capture.Modality, capture.ConversionType, capture.BurnedInAnnotation = "DOC", "SYN", "YES"
    capture.ImageComments = " ".join([f"{statement.answer}.", statement.purpose, *statement.origin])
    return _filed(capture, statement, filing.tags)


def encoded(dataset: Dataset) -> bytes:
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _new_series(statement: Statement, first_number: int) -> dict[str, Any]:
    """Each result has its own series, since a viewer would open a shared one at the oldest."""
    replaces = f", replaces {statement.number - 1}" if statement.replaces else ""
    ending = " withdrawn" if statement.is_notice else replaces
    return {
        "series_instance_uid": _new_uid(),
        "series_number": first_number + statement.number + _NOTICE_SERIES * statement.is_notice,
        "sop_instance_uid": _new_uid(),
        "instance_number": 1,
        "series_description": f"RESEARCH ONLY: {MAKER} result {statement.number}{ending}",
        "manufacturer": MAKER,
        "manufacturer_model_name": statement.model_id,
        "software_versions": _VERSION,
        "specific_character_set": UTF_8,
    }


def _nobody() -> Dataset:
    """highdicom copies the patient from an image, and fails on classes that it does not know.

    So it is given this blank one, and `_filed` writes the patient afterwards.
    """
    blank = Dataset()
    for name in REQUIRED:
        setattr(blank, name, "")
    blank.SOPClassUID = uid.UltrasoundImageStorage
    blank.StudyInstanceUID = blank.SeriesInstanceUID = blank.SOPInstanceUID = _new_uid()
    return blank


def _listed(references: Sequence[Reference], tags: Tags) -> Dataset:
    """As a report lists objects: by study, series and instance."""
    instances = defaultdict(list)
    for reference in dict.fromkeys(references):
        item = Dataset()
        item.ReferencedSOPClassUID = reference.kind
        item.ReferencedSOPInstanceUID = reference.instance
        instances[reference.series].append(item)
    study = Dataset()
    study.StudyInstanceUID, study.ReferencedSeriesSequence = tags["StudyInstanceUID"], []
    for series, items in instances.items():
        item = Dataset()
        item.SeriesInstanceUID, item.ReferencedSOPSequence = series, items
        study.ReferencedSeriesSequence.append(item)
    return study


def _filed(dataset: Dataset, statement: Statement, tags: Tags) -> Dataset:
    """Under the scanner's own bytes for the patient, in its character set and its time zone."""
    is_plain = all(value.isascii() and value.isprintable() for value in tags.values())
    ours = [e for e in dataset.iterall() if e.VR in _TEXTS and not str(e.value).isascii()]
    # Plain names are the same bytes in UTF-8, which can spell the names of our classes too.
    if not (ours and is_plain):
        del dataset.SpecificCharacterSet
        if CHARACTER_SET in tags:
            dataset.SpecificCharacterSet = tags[CHARACTER_SET]
        encoding = encodings_of(tags)[0] if CHARACTER_SET in tags else "ascii"
        for element in ours:  # What that set lacks is written by its number, as in &#228;.
            text = element.value.encode(encoding, "xmlcharrefreplace").decode(encoding)
            element.value = text[:_LONGEST_MEANING] if element.VR == "LO" else text
    for name in {*REQUIRED, *tags} - {CHARACTER_SET}:
        kind, value = dictionary_VR(name), _valid(name, tags.get(name, ""))
        raw = value.encode("latin-1") if kind in _TEXTS else value
        dataset.add(DataElement(name, kind, raw, validation_mode=config.IGNORE))
    time = statement.time
    if zone := _valid(TIME_ZONE, tags.get(TIME_ZONE, "")):
        time = time.astimezone(datetime.strptime(zone, "%z").tzinfo)
    for date, clock in _OUR_TIMES:
        if date in dataset:
            setattr(dataset, date, f"{time:%Y%m%d}")
            setattr(dataset, clock, f"{time:%H%M%S}")
    return dataset


def _valid(name: str, value: str) -> str:
    """A date, a time or a sex that is not valid is left empty. Names and ids stay as they are."""
    with suppress(ValueError, TypeError):
        kind = dictionary_VR(name)
        if kind in ("DA", "TM"):
            validate_value(kind, value, config.RAISE)
            (DA if kind == "DA" else TM)(value)
        if name == TIME_ZONE:
            datetime.strptime(value, "%z")
        if name != "PatientSex" or value in ("M", "F", "O"):
            return value
    return ""


def _code(meaning: str) -> Code:
    """A term of our own. Equal meanings have equal codes, in every report."""
    text = re.sub(r"[\\\x00-\x1f]", " ", meaning)
    if len(text.encode()) > _LONGEST_MEANING:
        text = text.encode()[: _LONGEST_MEANING - 3].decode(errors="ignore") + "..."
    return Code(digest(meaning), SCHEME, text)


def _new_uid() -> str:
    return uid.generate_uid(prefix=None)
