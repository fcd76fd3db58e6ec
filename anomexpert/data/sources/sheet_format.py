"""A sheet's conventions, and which of its columns is which."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from anomexpert.data.identity import folded, visible
from anomexpert.errors import InputError, require, some

ROLES = ("case", "image", "label", "split", "patient", "plane", "relevance", "mask", "accession")
_HEADERS = {
    "image": ["image", "folder"],
    "patient": ["patient", "patient_id", "patient id", "patientid"],
}


@dataclass(frozen=True)
class SheetFormat:
    """How to read a sheet that does not follow our conventions.

    Args:
        columns: The sheet's name for any of case, image, label, split, patient, plane,
            relevance, mask and accession.
        image_folder: The folder that image paths start from, itself relative to the sheet.
        case_pattern: A regular expression whose first group, found in an image's file name, is
            its case. The sheet then needs no case column, and a folder no folder for each case.
            A group (?P<patient>...) gives the patient, and one named case may stand anywhere.
        rename_labels: The class name for any label of the sheet.
        label_precedence: Where labels are per image: the classes, strongest first. A case takes the
            strongest of its images' labels.
        same_patient: Maps a patient's second id to their main id.
        dicom_folder: A tree of DICOM files, relative to the sheet. Each study in it is a case, and
            the sheet needs no case or image column.
        join_on: The column by which a row finds its studies in that tree.
        encoding: The text encoding, such as gbk, if it is not Unicode or Windows-1252.
        keep_columns: The metadata columns to keep; by default all. No output holds the others.
        labels: A second sheet, with the label and any other columns of each case or patient.
        labels_key: Its column that says whose row it is; by default case, or else patient.
        outlines: Whether a column `mask` holds outlines of findings. If not, it is metadata.
        label_other_visits: With a DICOM tree, whether a row that names one of a patient's exams
            gives its label to their other exams too.
    """

    columns: dict[str, str] = field(default_factory=dict)
    image_folder: str = "."
    case_pattern: str | None = None
    rename_labels: dict[str, str] = field(default_factory=dict)
    label_precedence: list[str] = field(default_factory=list)
    same_patient: dict[str, str] = field(default_factory=dict)
    dicom_folder: str | None = None
    join_on: Literal["patient", "accession"] = "patient"
    encoding: str | None = None
    keep_columns: list[str] | None = None
    labels: str | None = None
    labels_key: str | None = None
    outlines: bool = True
    label_other_visits: bool = False

    def __post_init__(self) -> None:
        unknown = [name for name in self.columns if name not in self.roles]
        require(
            not unknown, f"sheet.columns maps {some(unknown)}; it can map {some(self.roles, 9)}."
        )
        pairs = [*self.columns.items(), *self.rename_labels.items(), *self.same_patient.items()]
        names = [*chain(*pairs), *self.label_precedence, *(self.keep_columns or [])]
        bare = [name for name in names if not isinstance(name, str)]
        require(not bare, f"Put quotes around {some(bare)} in the sheet settings, to keep it text.")
        try:
            groups = re.compile(self.case_pattern or "()").groups
        except re.error as error:
            raise InputError(f"sheet.case_pattern is not a valid pattern: {error}.") from error
        require(groups, "sheet.case_pattern needs a (group) around the case id.")
        require(self.labels or not self.labels_key, "sheet.labels_key needs sheet.labels.")
        require(
            not (self.labels and self.dicom_folder),
            "With sheet.dicom_folder, the source is the sheet of labels. Remove sheet.labels.",
        )

    @property
    def roles(self) -> list[str]:
        """The columns that have a meaning of their own."""
        return [role for role in ROLES if role != "mask" or self.outlines]

    @property
    def finds_cases(self) -> bool:
        """Whether a folder is read by these settings, as opposed to by its layout alone."""
        return bool(self.case_pattern or self.labels)


def ids_in_name(pattern: str, name: str) -> dict[str, str]:
    """The case, and perhaps the patient, that a `case_pattern` finds in a file's name."""
    if not (match := re.search(pattern, name)):
        return {}
    named = match.groupdict()
    ids = {"case": named.get("case", match[1]), "patient": named.get("patient")}
    return {role: text for role, text in ids.items() if text}


def required_headers(layout: SheetFormat, labelled: bool) -> list[list[str]]:
    """For each column that the sheet must have, the headers that are accepted for it."""
    keys = {"image"} if layout.case_pattern else {"case", "image"}
    needed = {*layout.columns, *([layout.join_on] if layout.dicom_folder else keys)}
    needed = needed | {"label"} if labelled else needed - {"label"}
    return [headers_of(role, layout) for role in ROLES if role in needed]


def column_positions(header: list[str], layout: SheetFormat, source: str) -> dict[str, int]:
    """The position of each role and each metadata column. One column can have several roles."""
    keys = [folded(name) for name in header]
    uses = Counter(keys)
    positions = {}
    for role in layout.roles:
        if found := [key for key in map(folded, headers_of(role, layout)) if key and uses[key]]:
            require(
                uses[found[0]] == 1, f"{source} has two columns named {found[0]!r}. Rename one."
            )
            positions[role] = keys.index(found[0])

    taken, seen = set(positions.values()), Counter[str]()
    for position, key in enumerate(keys):
        if key and position not in taken:
            name = visible(header[position])
            seen[key] += 1
            # Columns of one name all get a number, so that no setting picks one by chance.
            if uses[key] > 1:
                name = f"{name} ({seen[key]})"
            while name in positions or name.casefold() in layout.roles:
                name = f"sheet_{name}"
            positions[name] = position
    return dict(sorted(positions.items(), key=lambda item: item[1]))


def kept_metadata(
    header: list[str], positions: dict[str, int], layout: SheetFormat, source: str
) -> list[str]:
    # An accession number is metadata too.
    metadata = [name for name in positions if name == "accession" or name not in layout.roles]
    if layout.keep_columns is None:
        return metadata
    known = set(map(folded, [*header, *positions]))
    unknown = [name for name in layout.keep_columns if folded(name) not in known]
    require(
        not unknown,
        f"sheet.keep_columns names {some(unknown)}, which {source} lacks. "
        f"Its metadata columns are {some(metadata, 20) or 'none'}.",
    )
    # Results on phantom exams must always be marked as synthetic.
    wanted = {"synthetic", *map(folded, layout.keep_columns)}
    return [name for name in metadata if wanted & {folded(name), folded(header[positions[name]])}]


def headers_of(role: str, layout: SheetFormat) -> list[str]:
    return [layout.columns[role]] if role in layout.columns else _HEADERS.get(role, [role])
