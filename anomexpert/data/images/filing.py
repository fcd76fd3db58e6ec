"""The DICOM attributes by which a PACS files an object, exactly as the scanner wrote them.

Some scanners do not declare their character set. A name that is decoded and encoded again then
becomes another patient's, so these values are kept as bytes.
"""

from collections.abc import Mapping
from pathlib import Path

from pydicom import charset
from pydicom.multival import MultiValue

from anomexpert.data.images import dicom

CHARACTER_SET, TIME_ZONE = "SpecificCharacterSet", "TimezoneOffsetFromUTC"
REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyInstanceUID"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
"""Every object has these, though they may be empty."""
OPTIONAL = ("IssuerOfPatientID", "StudyDescription", CHARACTER_SET, TIME_ZONE)
UTF_8 = "ISO_IR 192"
# An escape sequence ends at these characters.
_DELIMITERS = set(b"^=\\")

Tags = dict[str, str]
"""The values by keyword. Each character stands for one byte, so that JSON can hold them."""


def tags_in(file: Path) -> Tags:
    """Empty values are left out."""
    header, tags = dicom.read_header(file), {}
    for name in filter(header.__contains__, (*REQUIRED, *OPTIONAL)):
        value = header.get_item(name).value or ""
        if isinstance(value, MultiValue):  # pydicom has parsed the character set already.
            value = "\\".join(value)
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        tags[name] = text.rstrip(" \0")
    return {name: text for name, text in tags.items() if text}


def encodings_of(tags: Mapping[str, str]) -> list[str]:
    """Python's names for the declared character sets. Without any, pydicom takes Latin-1."""
    return charset.convert_encodings(tags.get(CHARACTER_SET, "").split("\\"))


def texts_of(tags: Mapping[str, str]) -> dict[str, str]:
    """The values as a person reads them."""
    encodings = encodings_of(tags)
    return {
        name: charset.decode_bytes(value.encode("latin-1"), encodings, _DELIMITERS).strip()
        for name, value in tags.items()
        if name != CHARACTER_SET
    }


def with_texts(tags: Tags, texts: Mapping[str, str]) -> Tags:
    """The tags with these values. If one of them is not ASCII, all are written as UTF-8."""
    if all(map(str.isascii, texts.values())):
        changed = tags | dict(texts)
    else:
        every = texts_of(tags) | dict(texts) | {CHARACTER_SET: UTF_8}
        changed = {name: text.encode().decode("latin-1") for name, text in every.items()}
    return {name: value for name, value in changed.items() if value}
