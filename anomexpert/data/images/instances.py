"""Turns each case's feature bags into images: each row of a bag, an instance, stands for one."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from anomexpert.data.cases import Case, Cohort, Skipped, raise_problems
from anomexpert.data.images.bag_files import is_bag
from anomexpert.data.images.cache import ImageCache, images_of

NO_BAG = "it is not a feature bag (.npy, .pt or .h5)"


def with_instances(cohort: Cohort, cache: ImageCache, skip_unreadable: bool) -> Cohort:
    """A case with a problem is left out. Other files in a case's folder are skipped."""
    files = dict.fromkeys(image.file for image in images_of(cohort.cases))
    shapes = cache.bag_shapes([file for file in files if is_bag(file) and file.is_file()])
    widths = Counter(width for _, width in shapes.values())
    usual = max(widths, key=widths.__getitem__, default=0)
    result = cohort.without_cases()
    for case in cohort.cases:
        bags, problems = [], []
        for image in case.images:
            file, reason = image.file, cache.unreadable.get(image.file, NO_BAG).rstrip(".")
            if file in shapes and shapes[file][1] == usual:
                bags.append(image)
            elif file in shapes:
                problems.append(
                    f"{file} of case {case.at(file).cited} has a width of {shapes[file][1]}, and "
                    f"other bags have {usual}. Make all with one encoder."
                )
            elif skip_unreadable or (image.found_in_folder and not is_bag(file)):
                result.skipped.append(Skipped(case.id, file, reason))
            else:
                problems.append(unreadable_message(case, file, reason))
        if not (bags or problems or skip_unreadable):
            problems.append(f"Case {case.cited} has no feature bag (.npy, .pt or .h5).")
        result.problems += problems
        if bags and not problems:
            rows = (replace(bag, frame=row) for bag in bags for row in range(shapes[bag.file][0]))
            result.cases.append(replace(case, images=tuple(rows)))
    return result


def bag_width(cohort: Cohort, cache: ImageCache) -> int:
    """The width that all bags of a cohort from `with_instances` have."""
    raise_problems(cohort.problems or ([] if cohort.cases else ["No feature bag could be read."]))
    file = cohort.cases[0].images[0].file
    return cache.bag_shapes([file])[file][1]


def unreadable_message(case: Case | None, file: Path, reason: str) -> str:
    subject = f"{file} of case {case.at(file).cited}" if case else file
    advice = "Replace it, or pass --data.skip_unreadable true."
    return f"Cannot read {subject}: {reason.rstrip('.')}. {advice}"
