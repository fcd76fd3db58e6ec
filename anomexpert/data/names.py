"""Makes the names of folders and files safe to write to a table, and to pass on."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from anomexpert.data.cases import Case, Cohort
from anomexpert.files.storage import printable

# The folders of an absolute path, as far as they have no space.
_FOLDERS = re.compile(r"""(?<![^\s'"(])(/|[A-Za-z]:\\+)([^\s/\\'"]+[/\\]+)+""")


def with_printable_names(cohort: Cohort) -> Cohort:
    """Ids and labels that are the same in every locale, whatever bytes their folders' names are."""
    cases = [
        replace(
            case,
            id=printable(case.id),
            patient=printable(case.patient),
            label=printable(case.label),
        )
        for case in cohort.cases
    ]
    return replace(cohort, cases=cases)


def with_roots(cohort: Cohort, folders: Sequence[Path]) -> Cohort:
    """Say from which folder the outputs give each path. The folders above it can name people.

    Args:
        cohort: As it was read.
        folders: Where its paths start: a sheet's folder, for example. For files elsewhere, the
            folder that they have in common is taken.
    """
    known = {folder for folder in folders if folder.parent != folder}
    commons = [_common_folder(image.file for image in case.images) for case in cohort.cases]
    within = [next(filter(known.__contains__, (c, *c.parents)), None) for c in commons]
    outside = [common for common, root in zip(commons, within, strict=True) if root is None]
    shared = _common_folder(folder / "file" for folder in outside)
    # Below the root or a folder such as /home, the users' names begin.
    is_deep = len(shared.parts) > 2
    roots = [
        root or (shared if is_deep else common)
        for common, root in zip(commons, within, strict=True)
    ]
    cases = [replace(case, root=root) for case, root in zip(cohort.cases, roots, strict=True)]
    return replace(cohort, cases=cases, roots=known | set(roots))


def _common_folder(files: Iterable[Path]) -> Path:
    try:
        return Path(os.path.commonpath({os.path.dirname(file) for file in files}))  # noqa: PTH120
    except ValueError:  # There are none, or they are on several drives.
        return Path()


def path_in(case: Case, file: Path) -> str:
    """The path of one of the case's files, as an output gives it."""
    is_within = case.root is not None and file.is_relative_to(case.root)
    return printable(file.relative_to(case.root or "").as_posix() if is_within else file.name)


def without_roots(text: object, roots: Iterable[Path]) -> str:
    """A path, or a message with paths, as an output gives it."""
    plain = printable(str(text))
    for root in sorted(map(printable, roots), key=len):
        if root in plain and Path(root).is_absolute() and Path(root).name:
            # A message may quote a path, which doubles its backslashes.
            for start in (root + os.sep, repr(root + os.sep)[1:-1]):
                plain = plain.replace(start, "")
            plain = re.sub(rf"{re.escape(root)}(?![\w-])", ".", plain)
    return _FOLDERS.sub("…/", plain)


def for_passing_on(cohort: Cohort) -> Cohort:
    """The cohort with no absolute path in its messages and its list of skipped files."""

    def cleaned(text: object) -> str:
        return without_roots(text, cohort.roots)

    return replace(
        cohort,
        problems=list(map(cleaned, cohort.problems)),
        warnings=list(map(cleaned, cohort.warnings)),
        skipped=[
            entry._replace(file=Path(cleaned(entry.file)), reason=cleaned(entry.reason))
            for entry in cohort.skipped
        ],
    )
