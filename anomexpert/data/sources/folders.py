"""Cases from folders: `SPLIT/CLASS/CASE/files` or `CLASS/CASE/files`."""

from collections import Counter
from pathlib import Path

from anomexpert.data.cases import Case, Cohort, Image, in_reading_order, split_named
from anomexpert.data.images.readers import is_image_file
from anomexpert.errors import some

LAYOUTS = "SPLIT/CLASS/CASE/files or CLASS/CASE/files"
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def images_in(folder: Path) -> list[Image]:
    """Every image at any depth, without hidden and system files."""
    images = []
    for entry in visible_entries(folder):
        if entry.is_dir():
            images += images_in(entry)
        elif is_image_file(entry):
            images.append(Image(entry))
    return images


def visible_entries(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS
    )


def read_folder(root: Path) -> Cohort:
    cohort = Cohort()

    def subfolders(folder: Path) -> list[Path]:
        entries = visible_entries(folder)
        files = [entry for entry in entries if entry.is_file() and entry.name != "DICOMDIR"]
        if loose := [file.name for file in files if is_image_file(file)]:
            cohort.problems.append(
                f"{folder} has images outside any case ({some(loose, 2)}). The layout is {LAYOUTS}."
            )
        return [entry for entry in entries if entry.is_dir()]

    top = subfolders(root)
    parents = [folder for folder in top if split_named(folder.name)]
    if parents and (others := [folder.name for folder in top if folder not in parents]):
        cohort.problems.append(
            f"{root} has folders beside train, val and test: {some(others)}. Move or rename them."
        )
    labelled = [folder for parent in parents for folder in subfolders(parent)] if parents else top
    folders = [folder for class_folder in labelled for folder in subfolders(class_folder)]

    uses = Counter(folder.name for folder in folders)
    for folder in folders:
        parts = folder.relative_to(root).parts
        # Many exports number the cases of each class or split from 1.
        case_id = folder.name if uses[folder.name] == 1 else "/".join(parts)
        split = split_named(parts[0]) or ""
        if images := in_reading_order(images_in(folder)):
            cohort.cases.append(Case(case_id, images, case_id, folder.parent.name, split))
        else:
            cohort.problems.append(f"Case folder {folder} has no images. Fill or remove it.")
    if repeated := [name for name, count in uses.items() if count > 1]:
        cohort.warnings.append(
            f"Case folders named {some(repeated, 3)} occur more than once, and count as different "
            "patients. If they are not, use a sheet with a patient column."
        )
    if not folders:
        cohort.problems.append(f"{root} has no cases. The layout is {LAYOUTS}.")
    return cohort
