"""From the files of each case to its images: clips become frames, and some files are left out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anomexpert.data.cases import NO_IMAGE, Case, Cohort, Image, Skipped
from anomexpert.data.images.cache import THUMBNAIL_SIDE, ImageCache, images_of
from anomexpert.data.images.readers import is_still


def with_frames(cohort: Cohort, cache: ImageCache, skip_unreadable: bool) -> Cohort:
    """An unreadable file that is not skipped stays, to be reported when it is decoded."""
    files = {image.file for image in images_of(cohort.cases)}
    contents = cache.contents(sorted(file for file in files if not is_still(file)))
    result = Cohort(
        [], list(cohort.problems), list(cohort.warnings), list(cohort.skipped), cohort.incomplete
    )
    result.doubts += cohort.doubts
    whole = len(files) - sum(c.has_scan_region or not c.frames for c in contents.values())
    if whole and cache.reading.crop_to_scan:
        result.warnings.append(f"Files used whole, since they name no valid scan region: {whole}.")
    if skip_unreadable:
        result.skipped += cohort.unplaced
    else:
        result.problems += [unreadable_message(*skipped) for skipped in cohort.unplaced]

    if not (contents or skip_unreadable):
        return replace(result, cases=cohort.cases)

    def frames_of(image: Image) -> list[Image]:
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
        result.skipped += [
            Skipped(case.id, file, unreadable.get(file, NO_IMAGE)) for file in sorted(left_out)
        ]
        if kept:
            result.cases.append(replace(case, images=kept))
        elif not left_out & unreadable.keys():
            result.problems.append(f"Case {case.id!r} has no images, only reports. Remove it.")
    return result


def unreadable_problems(cases: Sequence[Case], cache: ImageCache) -> list[str]:
    """One for each file of these cases that the cache has failed to decode."""
    return [
        unreadable_message(case.id, file, cache.unreadable[file])
        for case in (cases if cache.unreadable else ())
        for file in dict.fromkeys(image.file for image in case.images)
        if file in cache.unreadable
    ]


def unreadable_message(case: str, file: Path, reason: str) -> str:
    return (
        f"Cannot read {file}{f' of case {case!r}' * bool(case)}: {reason.rstrip('.')}. "
        "Replace it, or pass --data.skip_unreadable true."
    )
