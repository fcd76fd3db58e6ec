"""Guesses which metadata columns could identify a patient. In doubt, a column is hidden."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from anomexpert.data.cases import Case, Cohort, metadata_columns
from anomexpert.data.identity import without_accents
from anomexpert.data.metadata import SEVERAL, header_words
from anomexpert.data.variables import column_named
from anomexpert.errors import some

_IDENTIFIER_HEADER = re.compile(
    r"\b((sur|first|last|full|given|family|maiden|fore|vor|nach|patient|mother|father) ?names?"
    r"|name of (the )?(patient|mother|father|infant|baby|child)|initials"
    r"|prenom|apellidos?|cognome|dob|birth ?(date|day)|day (of )?birth|geburts(datum|tag)"
    r"|date|datum|fecha|mrn|ssn|nhs|nhi|bsn|cpr|passport|accession\w*"
    r"|(patient|mother|maternal|subject|record|chart|hospital|insurance|national|security|acc)"
    r" ?(no|nr|num|number)|(patient|mother|maternal|subject|record|national) ?id|uid"
    r"|add?ress?e?|street|zip|(zip|post|postal) ?code|plz|(tele)?phone|telefono?|tel|fax|e ?mail"
    r"|notes?|comments?|remarks?|free ?text)\b"
    r"|^(first|last|mother|father|parent|guardian|partner|contact|mobile|born|next of kin)$"
    r"|姓名|氏名|身份证|住院号|门诊号|病历号|电话|地址|出生日期|生年月日|备注"
)
PATIENT_HEADER = re.compile(
    r"\b(mrn|pid|uhid|nhs|nhi|ssn|medical record)\b|住院号|门诊号|病历号"
    r"|^(pat|pt|patient(s|e|en|in)?|subject|participant|person)$"
    r"|\b(patient(en)?|pat|pt|subject|participant|person|mother|maternal|infant|baby|child|fetus"
    r"|foetus|pregnancy|record|chart) ?(u?id|identifier|no|nr|num|number|code|key|name)$"
    r"|^hospital (no|num|number)$"
)
"""Of a column that says who the patient is, in words that any other source would mean too."""
_NAME_HEADER = re.compile(r"\b(names?|nom|nome|naam|nombre(?! d))\b")
_NUMBER_HEADER = re.compile(r"\b(id|identifier|no|nr|num|number|code)$")
# Things that have names, and quantities, whose values may well differ for every patient.
_HARMLESS_HEADER = re.compile(
    r"\b(site|cent(er|re)|hospital|clinic|institution|country|cohort|group|event|instrument"
    r"|scanner|machine|device|vendor|manufacturer|model|probe|preset|protocol|class|diagnosis"
    r"|age|ga|weeks|days|weight|height|length|volume|area|count|level|score|platelets|hcg)\b"
)
_CODE_HEADER = re.compile(
    r"\b(icd|snomed|loinc|cpt|operator|sonographer|reader|radiologist|physician|doctor|date|time)\b"
)
# Such as 700027, H700027 and P-012.
_ID_VALUE = re.compile(r"\d{5,}|[^\W\d_]{1,8}[-_ ]?\d{2,}[-\w]*")
_FULL_NAME = re.compile(r"[A-Z][a-z]+(,? |\^)[A-Z][a-z]+")
FEWEST_IDS, MOST_CASES_OF_AN_ID, FEWEST_TO_JUDGE = 8, 20, 4
_IDENTIFIER_VALUE = re.compile(
    r"[^@\s]@[^@\s]+\.\w"  # an e-mail address
    r"|^\+\d[\d ()./-]{7,}$|^\(?\d{2,5}\)?[ -]\d{3,4}[ -]\d{2,4}\b"  # a phone or insurance number
    r"|\b(19|20)\d\d[-/.]\d\d?[-/.]\d\d?(?!\d)|\b\d\d?[-/.]\d\d?[-/.](19|20)\d\d\b"  # a date
    r"|\b\d\d?/\d\d?/\d\d\b|\b\d\d?[ -][A-Za-z]{3,9}[ -](19|20)\d\d\b"
)
# Such as 3.5, <0.1, 12 mm, 20+3, 20w3d and 120/80. A longer whole number is more often an id.
_MEASUREMENT = re.compile(
    r"[<>≤≥~+-]? ?(\d{1,4}|\d*[.,]\d*[1-9]\d*|\d{1,4}[.,]0+)([eE][-+]?\d+)?"
    r"( ?(\+|/|x|w[a-z]*) ?\+?\d{1,3})? ?[a-zA-Zµ%°/²]{0,6}"
)
_ABSOLUTE_PATH = re.compile(r"(/|[A-Za-z]:[/\\]|\\\\)[^/\\]+[/\\]")
# Each patient has their own mask files and boxes, but these say no more than the image's name.
_OUTLINE = re.compile(r"\b(masks?|seg\w*|outlines?|contours?|annotations?|roi|gt|b?box(es)?)\b")
_FILE_OR_BOX = re.compile(
    r".+\.(png|jpe?g|tiff?|bmp|gif|dcm|nii|gz|nrrd|mh[ad]|np[yz]|json|xml)|[\[(]?[\d.,; ]{7,}[])]?",
    re.IGNORECASE,
)
SENTENCE_WORDS = 8


def with_private_columns(cohort: Cohort, kept: Sequence[str] | None) -> Cohort:
    """Mark the columns that no output may hold. The user's list of columns to keep overrules it."""
    private = tuple(
        name for name in identifying_columns(cohort.cases) if not column_named(name, kept or ())
    )
    hides = not any("accession" in name.casefold() for name in kept or ())
    cases = [replace(case, private=private, hides_accession=hides) for case in cohort.cases]
    if not private:
        return replace(cohort, cases=cases)
    warning = (
        f"The columns {some(private, 20)} may identify patients, so no output holds their values. "
        "To have one in predictions.csv, list it with the others in --data.sheet.keep_columns."
    )
    return replace(cohort, cases=cases, warnings=[*cohort.warnings, warning])


def identifying_columns(cases: Sequence[Case]) -> list[str]:
    """The metadata columns of names, dates, record numbers, contact details or free text."""
    patients = [case.patient for case in cases]
    return [
        name
        for name in metadata_columns(cases)
        if is_identifying(name, [case.metadata.get(name, "") for case in cases], patients)
    ]


def is_identifying(column: str, values: Sequence[str], patients: Sequence[str]) -> bool:
    """Judge by the header and by the values. There is one value for each of `patients`."""
    holders = {patient for patient, value in zip(patients, values, strict=True) if value}
    distinct = {part for value in set(values) for part in value.split(SEVERAL) if part}
    if not distinct:
        return False
    header = without_accents(header_words(column))
    if _IDENTIFIER_HEADER.search(header) or any(map(_ABSOLUTE_PATH.match, distinct)):
        return True
    if _OUTLINE.search(header) and all(map(_FILE_OR_BOX.fullmatch, distinct)):
        return False
    if all(_OUTLINE.search(header_words(v)) and _FILE_OR_BOX.fullmatch(v) for v in distinct):
        return False
    if any(map(_IDENTIFIER_VALUE.search, distinct)):
        return True
    if PATIENT_HEADER.search(header) or holds_ids(column, values):
        return True
    # A few new exams cannot show whether values recur.
    if len(set(patients)) < FEWEST_TO_JUDGE and any(_may_identify(header, v) for v in distinct):
        return True
    # A category is shared by many patients, and an identifier by a few at most.
    share = len(set(values) - {""}) / len(holders)
    nearly_unique = (len(distinct) >= 4 and share > 3 / 4) or (
        len(distinct) >= 12 and share > 1 / 3
    )
    if nearly_unique and _NUMBER_HEADER.search(header):
        return True
    if _HARMLESS_HEADER.search(header):
        # A hospital's or a diagnosis's long name recurs. A note about one patient does not.
        return any(map(_is_sentence, _of_one_patient(values, patients)))
    if _NAME_HEADER.search(header) or any(map(_is_sentence, distinct)):
        return True
    measurements = sum(1 for value in distinct if _MEASUREMENT.fullmatch(value))
    return nearly_unique and measurements <= len(distinct) / 2


def holds_ids(column: str, values: Sequence[str]) -> bool:
    """Whether it has many values of a few cases each, which its header or their form makes ids."""
    header, filled = without_accents(header_words(column)), list(filter(None, values))
    distinct = set(filled)
    if len(distinct) < max(FEWEST_IDS, len(filled) / MOST_CASES_OF_AN_ID):
        return False
    if _CODE_HEADER.search(header):
        return False
    are_ids = all(map(_ID_VALUE.fullmatch, distinct))
    is_named_so = bool(_NUMBER_HEADER.search(header) or _NAME_HEADER.search(header))
    if _HARMLESS_HEADER.search(header):
        # A hospital's id is short, and the id that it gives a patient is long.
        return header == "hospital id" and are_ids
    return are_ids or (is_named_so and "code" not in header)


def _may_identify(header: str, value: str) -> bool:
    if _HARMLESS_HEADER.search(header) and header != "hospital id":
        return False
    return bool(header.endswith(" id") or _ID_VALUE.fullmatch(value) or _FULL_NAME.fullmatch(value))


def private_values(column: str, values: Sequence[str], patients: Sequence[str]) -> set[str]:
    """The text values that only one patient has. A table hides them, even in a safe column."""
    if _HARMLESS_HEADER.search(without_accents(header_words(column))):
        return set()
    return {v for v in _of_one_patient(values, patients) if not _MEASUREMENT.fullmatch(v)}


def _of_one_patient(values: Sequence[str], patients: Sequence[str]) -> set[str]:
    holders = defaultdict(set)
    for value, patient in zip(values, patients, strict=True):
        holders[value].add(patient)
    return {value for value, found in holders.items() if value and len(found) == 1}


def _is_sentence(value: str) -> bool:
    return any(len(part.split()) >= SENTENCE_WORDS for part in value.split(SEVERAL))
