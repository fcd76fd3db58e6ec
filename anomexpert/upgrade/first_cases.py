"""The cases of a run of format 1. Today's readers merge more spellings, and open more files."""

import logging
from dataclasses import replace
from pathlib import Path

from anomexpert.data.cases import Case, raise_problems
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.fingerprints import digest
from anomexpert.data.identity import canonical
from anomexpert.errors import some
from anomexpert.files.storage import read_table
from anomexpert.upgrade.first_images import images_as_first_read
from anomexpert.upgrade.runs import RUN_FORMAT, format_of

_COLUMNS = ("case", "patient", "label", "split", "images_digest")

logger = logging.getLogger(__name__)


def has_earlier_readers(run: Path) -> bool:
    """Whether its cases may differ from those that today's readers find."""
    return format_of(run) == 1 and (run / "splits.csv").exists()


def cases_of_run(run: Path, data: CaseBagDataModule) -> list[Case] | None:
    """The cases and splits with which the run was started; None if today's readers give them.

    A difference that the readers do not explain stays, so that it shows as a change of the data.
    """
    # An earlier release accepted some data that is now refused, and read no PatientID.
    was_accepted = format_of(run) < RUN_FORMAT and (run / "splits.csv").exists()
    if not was_accepted:
        return None
    is_regrouped = data.cohort.is_regrouped and format_of(run) < 3
    if not (format_of(run) == 1 or data.cohort.doubts or is_regrouped):
        return None
    raise_problems(data.cohort.problems)
    by_id = {canonical(case.id): case for case in data.cohort.cases}
    stored = read_table(run / "splits.csv", _COLUMNS).to_dict("records")
    pairs = [(row, by_id[key]) for row in stored if (key := canonical(row["case"])) in by_id]
    case_keys = data.cache.case_keys([case for _, case in pairs])
    cases, read_otherwise = [], []
    for (row, case), keys in zip(pairs, case_keys, strict=True):
        then = replace(case, id=row["case"], split=row["split"])
        if canonical(row["label"]) == canonical(case.label):
            then = replace(then, label=row["label"])
        if is_regrouped or canonical(row["patient"]) == canonical(case.patient):
            then = replace(then, patient=row["patient"], counts_as="", stays_with="")
        if digest(sorted(keys)) != row["images_digest"]:
            images = images_as_first_read(case, data.cache)
            if digest(sorted(data.cache.keys(images))) == row["images_digest"]:
                then = replace(then, images=images)
        if replace(then, split=case.split) != case:
            read_otherwise.append(then.id)
        cases.append(then)
    for doubt in data.cohort.doubts:
        logger.warning(f"A new run would be refused: {doubt}")
    if read_otherwise:
        logger.warning(
            f"Cases {some(read_otherwise)} are read as the release that started {run} read them. "
            "A new run would find other images or identities in them."
        )
    if added := len(data.cohort.cases) - len(cases):
        logger.warning(f"Cases that {run} was not started with, and leaves out: {added}.")
    return cases


def seen_cases(run: Path, data: CaseBagDataModule) -> list[Case] | None:
    """The cases that trained or chose a run's model, if `data` still has them all."""
    stored = read_table(run / "splits.csv", _COLUMNS).query("split in ('train', 'val')")
    wanted = set(stored["images_digest"])
    cases = cases_of_run(run, data) or data.cohort.cases
    digests = [digest(sorted(keys)) for keys in data.cache.case_keys(cases)]
    if not wanted <= set(digests):
        return None
    return [case for case, found in zip(cases, digests, strict=True) if found in wanted]
