"""Turns each case's files into images: clips become frames, and some files are left out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anomexpert.data.cases import (
    MASK,
    NO_IMAGE,
    OTHER_MODALITY,
    SCREENSHOT,
    Case,
    Cohort,
    Image,
    Skipped,
)
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.cache import THUMBNAIL_SIDE, ImageCache, images_of
from anomexpert.data.images.instances import unreadable_message, with_instances
from anomexpert.data.images.masks import possible_masks
from anomexpert.data.images.readers import Contents, is_dicom, is_image_file, is_one_frame
from anomexpert.errors import some

_ARCHIVES = (".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".dcm.gz", ".iso")
_VOLUMES = (".mha", ".mhd", ".nii", ".nii.gz", ".nrrd", ".nhdr", ".vol", ".mvl", ".4dv")


def with_frames(
    cohort: Cohort, cache: ImageCache, skip_unreadable: bool, scans_only: bool
) -> Cohort:
    """A file that holds no picture is always left out, and listed among the skipped.

    Without `skip_unreadable`, a damaged file stays, and is reported when it is decoded.
    """
    if cache.reading.feature_bags:
        return with_instances(cohort, cache, skip_unreadable)
    files = dict.fromkeys(image.file for image in images_of(cohort.cases))
    uncounted = sorted(file for file in files if not is_one_frame(file))
    pictureless = {file: reason for file in uncounted if (reason := why_no_picture(file))}
    contents = cache.contents([file for file in uncounted if file not in pictureless])
    pictureless |= {file: NO_IMAGE for file, found in contents.items() if not found.frames}
    no_scans = _no_scans(cohort.cases, contents, cache) if scans_only else {}
    unused = pictureless | no_scans
    contents = {file: found for file, found in contents.items() if file not in unused}
    warnings = cohort.warnings + _remarks(len(files) - len(unused), contents, cache)
    result = replace(cohort.without_cases(), warnings=warnings, unplaced=[])
    if skip_unreadable:
        result.skipped += cohort.unplaced
    else:
        result.problems += [unreadable_message(None, s.file, s.reason) for s in cohort.unplaced]

    if not (uncounted or unused or skip_unreadable):
        return replace(result, cases=cohort.cases)

    def frames_of(image: Image) -> list[Image]:
        if image.file in unused:
            return []
        found = contents.get(image.file)
        frames = [0] if found is None else cache.reading.frames_of(found.frames)
        return [image] if frames == [0] else [replace(image, frame=frame) for frame in frames]

    framed = [
        [frame for image in case.images for frame in frames_of(image)] for case in cohort.cases
    ]
    if skip_unreadable:
        cache.pixels([image for images in framed for image in images], THUMBNAIL_SIDE)
    unreadable = cache.unreadable if skip_unreadable else {}
    for case, images in zip(cohort.cases, framed, strict=True):
        kept = tuple(image for image in images if image.file not in unreadable)
        left_out = {image.file for image in case.images} - {image.file for image in kept}
        skipped = [
            Skipped(case.id, file, unused.get(file) or unreadable[file])
            for file in sorted(left_out)
        ]
        result.skipped += skipped
        if kept:
            result.cases.append(replace(case, images=kept))
        elif not any(file in unreadable or file in no_scans for file in left_out):
            reasons = "; ".join(f"{each.file}: {each.reason}" for each in skipped[:3])
            result.problems.append(
                f"Case {case.cited} has no images ({reasons}). Fill or remove it."
            )
    if no_scans and not result.cases:
        result.problems.append(
            f"No case has an ultrasound scan: {some(no_scans, 2)} and the others are masks, or of "
            "another modality. To read them all the same, set --data.scans_only false."
        )
    return result


def _no_scans(
    cases: Sequence[Case], contents: dict[Path, Contents], cache: ImageCache
) -> dict[Path, str]:
    """The pictures that are no ultrasound scans, each with the reason."""
    foreign = [file for file, found in contents.items() if found.is_other_modality]
    masks = cache.masks_among(sorted(set(possible_masks(cases))))
    reasons = dict.fromkeys(foreign, OTHER_MODALITY) | dict.fromkeys(masks, MASK)
    captures = {file for file, found in contents.items() if found.is_secondary_capture}
    originals = {file for file, found in contents.items() if found.frames} - captures - set(foreign)
    # A converter makes every scan a capture, so those of a case with no original stay.
    for files in ({image.file for image in case.images} for case in (cases if captures else ())):
        if any(is_dicom(file) for file in files & originals):
            reasons |= {file: reasons.get(file, SCREENSHOT) for file in files & captures}
    return reasons


def why_no_picture(file: Path) -> str | None:
    """None for a picture, a video or a DICOM file, even a damaged one."""
    if file.exists() and not file.is_file():
        return "it is not a regular file"
    if is_image_file(file):
        return None
    if not file.exists():
        return "it is a link that leads nowhere"
    if file.name.lower().endswith(_ARCHIVES):
        return "it is an archive, which has to be unpacked first"
    if file.name.lower().endswith(_VOLUMES):
        return "it is a volume, whose slices have to be exported as DICOM or pictures first"
    if is_bag(file):
        return "it is not a picture, and feature bags need --config features"
    return "it is not a picture, a video or a DICOM file of any kind that can be read"


def _remarks(files: int, contents: dict[Path, Contents], cache: ImageCache) -> list[str]:
    remarks = []
    whole = files - sum(found.has_scan_region for found in contents.values())
    if whole and cache.reading.crop_to_scan:
        remarks.append(f"Files used whole, since they name no valid scan region: {whole}.")
    if captures := [file for file, found in contents.items() if found.is_secondary_capture]:
        remarks.append(
            f"DICOM secondary captures among the images: {len(captures)} ({some(captures)}). One "
            "may be a screenshot of the report, which shows the diagnosis. Remove any such file."
        )
    if flat := [file for file, found in contents.items() if found.is_flat]:
        remarks.append(
            f"DICOM files whose picture is nearly flat: {len(flat)} ({some(flat)}). Their values "
            "fill little of the depth that they are stored with. Export them with 8 bits."
        )
    return remarks


def unreadable_problems(cases: Sequence[Case], cache: ImageCache) -> list[str]:
    """A problem for each file of these cases that the cache could not decode."""
    return [
        unreadable_message(case, file, cache.unreadable[file])
        for case in (cases if cache.unreadable else ())
        for file in dict.fromkeys(image.file for image in case.images)
        if file in cache.unreadable
    ]
