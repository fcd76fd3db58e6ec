"""Splits cases into train, validation and test, by class. A patient is never in two splits.

Nor is an image: patients who share one are dealt together.
"""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from anomexpert.data.bands import classes_or_bands
from anomexpert.data.cases import SPLITS, Case, metadata_columns, raise_problems, some_cases
from anomexpert.data.identity import canonical, folded, grouped
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.sources.labels import ANOMALY_COLUMN, multi_label_hint
from anomexpert.data.ties import leak_problems
from anomexpert.data.variables import column_named
from anomexpert.errors import require, some
from anomexpert.tasks import TargetFormat
from anomexpert.tasks.novelty import FEWEST_PATIENTS

SHARES = {"train": 7, "val": 1, "test": 2}
TRAINING_SHARES = {name: SHARES[name] for name in ("train", "val")}
KEPT = "kept"
"""The split of the test cases that a cross-validation does not use."""
MAX_FOLDS = 10_000
MOST_BANDS = 20

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitPlan:
    """How cases are split. By default: as the source says, or else 70/10/20.

    Args:
        seed: The seed of the split, which is separate from that of training.
        folds: Stored by studies of earlier releases, as are fold, keep_test and repeat. A new
            run refuses it, and cross-validates with the run's own setting folds.
        fold: The fold that such a stored run tests on, from 0.
        hold_out: A metadata column and its value, such as {site: north}: test on those cases.
        keep_test: Make the folds of the training and validation cases alone. The test split
            that the plan has without folds is neither trained on nor scored.
        repeat: With keep_test, each number gives different folds and the same test split.
    """

    seed: int = 0
    folds: int | None = None
    fold: int = 0
    hold_out: dict[str, str] | None = None
    keep_test: bool = False
    repeat: int = 0

    def __post_init__(self) -> None:
        require(self.folds is None or self.folds >= 3, "split.folds must be at least 3.")
        require((self.folds or 0) <= MAX_FOLDS, f"The limit of split.folds is {MAX_FOLDS:,}.")
        require(0 <= self.fold < (self.folds or 1), "split.fold must be below split.folds.")
        require(
            self.keep_test or not (self.folds and self.hold_out),
            "Give split.folds or split.hold_out, or both with split.keep_test.",
        )
        require(self.folds or not self.keep_test, "split.keep_test needs split.folds.")
        require(self.keep_test or not self.repeat, "split.repeat needs split.keep_test.")
        require(len(self.hold_out or {}) <= 1, "split.hold_out takes one column and its value.")


def assign_splits(cases: Sequence[Case], plan: SplitPlan) -> list[Case]:
    if plan.keep_test:
        return _folds_beside_test(cases, plan)
    if plan.folds:
        fold_of = dealt_folds(cases, plan.folds, plan.seed)
        roles = {str(plan.fold): "test", str((plan.fold + 1) % plan.folds): "val"}
        return [replace(case, split=roles.get(fold_of[case.patient], "train")) for case in cases]
    if plan.hold_out:
        ((column, value),) = plan.hold_out.items()
        held = _held_out(cases, column, value)
        cases = [
            replace(case, split="test" if is_held else "train")
            for case, is_held in zip(cases, held, strict=True)
        ]
    given = {case.split for case in cases}
    if given == {""}:
        split_of = _deal(cases, SHARES, plan.seed)
        return [replace(case, split=split_of[case.patient]) for case in cases]
    if "val" in given:
        return list(cases)
    if not plan.hold_out:
        logger.info("The source has no validation split: an eighth of the training cases form it.")
    return with_validation(cases, plan.seed)


def with_validation(cases: Sequence[Case], seed: int) -> list[Case]:
    """An eighth of the training cases become validation cases."""
    training = [case for case in cases if case.split == "train"]
    split_of = _deal(training, TRAINING_SHARES, seed)
    return [
        replace(case, split=split_of[case.patient]) if case.split == "train" else case
        for case in cases
    ]


def dealt_folds(cases: Sequence[Case], folds: int, seed: int) -> dict[str, str]:
    """Each patient's fold, counted from 0."""
    return _deal(cases, {str(fold): 1 for fold in range(folds)}, seed)


def _folds_beside_test(cases: Sequence[Case], plan: SplitPlan) -> list[Case]:
    """One fold is scored, and an eighth of the others' patients validate."""
    assert plan.folds is not None
    if plan.hold_out or not any(case.split for case in cases):
        cases = assign_splits(cases, SplitPlan(plan.seed, hold_out=plan.hold_out))
    # Once the cases are dealt, it no longer shows that some had no split.
    raise_problems(split_problems(cases, allow_leaks=True))
    seed = plan.seed + plan.repeat
    rest = [case for case in cases if case.split != "test"]
    fold_of = dealt_folds(rest, plan.folds, seed)
    unscored = [case for case in rest if fold_of[case.patient] != str(plan.fold)]
    split_of = _deal(unscored, TRAINING_SHARES, seed)
    return [
        replace(case, split=KEPT if case.split == "test" else split_of.get(case.patient, "test"))
        for case in cases
    ]


def _held_out(cases: Sequence[Case], column: str, value: str) -> list[bool]:
    """Whether each case has the value. A case that only nearly has it is an error."""
    names = metadata_columns(cases)
    if column not in names:
        column = column_named(column, names) or column
    cells = [case.metadata.get(column, "") for case in cases]
    held = [canonical(cell) == canonical(value) for cell in cells]
    require(
        any(held),
        f"No case has {value!r} in a column {column!r} to hold out. "
        f"The metadata columns are {some(names, 10) or 'none'}.",
    )
    unclear = [
        case
        for case, cell, is_held in zip(cases, cells, held, strict=True)
        if not is_held and folded(value) in map(folded, cell.split(SEVERAL))
    ]
    require(
        not unclear,
        f"Cases {some_cases(unclear)} have the {column} {value!r} in another letter case or beside "
        "another value. It is not clear whether to hold them out. Give each case one value, "
        "spelled one way.",
    )
    return held


def _deal(cases: Sequence[Case], shares: dict[str, int], seed: int) -> dict[str, str]:
    """Each patient's part. A group gets one part, unless that leaves too little to deal.

    In that case `split_problems` names any persons or images that are in two splits.
    """
    for field in ("group", "person", "patient"):
        group_of = {case.patient: getattr(case, field) for case in cases}
        sizes = Counter(group_of[case.patient] for case in cases)
        if len(sizes) >= len(shares) and max(sizes.values()) <= len(cases) / 2:
            break
    part_of = _deal_groups(cases, group_of, shares, seed)
    return {patient: part_of[group] for patient, group in group_of.items()}


def _deal_groups(
    cases: Sequence[Case], group_of: dict[str, str], shares: dict[str, int], seed: int
) -> dict[str, str]:
    """Give each group to the part that is furthest below its share of that group's class."""
    # Each band of a number should be large enough to give every part its share.
    bands = min(MOST_BANDS, max(1, len(set(group_of.values())) // sum(shares.values())))
    classes = classes_or_bands(cases, bands)
    totals = Counter(name for names in classes for name in names)
    labels_of: dict[str, list[str]] = defaultdict(list)
    for case, names in zip(cases, classes, strict=True):
        labels_of[group_of[case.patient]].extend(names)
    # A group with several diagnoses is placed by the rarest, which is the hardest to spread.
    rarest = {
        group: min((totals[label], label) for label in labels)
        for group, labels in labels_of.items()
    }
    groups, patients = sorted(labels_of), Counter(group_of.values())
    random.Random(seed).shuffle(groups)
    # Large groups come first, so that single patients can even the parts out.
    groups.sort(key=lambda group: (rarest[group], -patients[group]))

    held: dict[str, Counter[str]] = {part: Counter() for part in shares}
    part_of = {}
    for group in groups:
        label = rarest[group][1]
        # Sainte-Laguë's rule, except that every part first gets one case of each class.
        part_of[group] = min(
            shares,
            key=lambda part: (
                held[part][label] > 0,
                (held[part][label] + 0.5) / shares[part],
                held[part].total() / shares[part],
            ),
        )
        held[part_of[group]].update(labels_of[group])
    return part_of


def hold_out_problems(cases: Sequence[Case], plan: SplitPlan) -> list[str]:
    """A case of no known site may be of the held-out one, and would then train the model."""
    for column, value in (plan.hold_out or {}).items():
        name = column_named(column, metadata_columns(cases)) or column
        if value and (unknown := [case for case in cases if not case.metadata.get(name)]):
            return [
                f"Cases {some_cases(unknown)} have no {column}, so they may belong to the held-out "
                f"{value!r}. Fill it in, or leave them out with --data.select.where."
            ]
    return []


def spelling_problems(kind: str, names: Iterable[str]) -> list[str]:
    return [
        f"The {kind} {some(alike)} differ only in letter case. Spell each one way."
        for alike in grouped(names, folded)
        if len(set(map(canonical, alike))) > 1
    ]


def split_problems(cases: Sequence[Case], allow_leaks: bool = False) -> list[str]:
    """What would make a result on these splits invalid."""
    problems = []
    if unsplit := [case for case in cases if not case.split]:
        problems.append(f"Cases {some_cases(unsplit)} have no split. Give every case one, or none.")
    problems += spelling_problems("patients", {case.patient for case in cases})
    return problems if allow_leaks else problems + leak_problems(cases)


def class_problems(cases: Sequence[Case]) -> list[str]:
    """What keeps a model from being trained and chosen on these splits."""
    examples = {name: case for case in cases for name in case.classes}
    problems = spelling_problems("labels", examples)
    trained = {name for case in cases if case.split == "train" for name in case.classes}
    problems += [
        f"Unknown class {label!r}: case {case.cited} has it, and no training case does. "
        "Correct the label, or, if the class is too rare to split, merge or remove it "
        "(see --data.select.min_class_cases)."
        for label, case in examples.items()
        if label not in trained
    ]
    if len(labels := {case.label for case in cases}) < 2:
        wanted = "classes" if examples else "different labels"
        problems.append(f"Training needs two {wanted} or more; the only one is {some(labels)}.")
    if not any(case.split == "val" for case in cases):
        problems.append("There are too few patients to set any aside for validation.")
    return multi_label_hint(cases) + problems if problems else []


def novelty_problems(cases: Sequence[Case], target: TargetFormat) -> list[str]:
    """What keeps a model from learning what is normal. It needs no abnormal case."""
    normal = [case for case in cases if target.is_normal(case.label)]
    if not normal:
        labels = sorted({case.metadata.get(ANOMALY_COLUMN, case.label) for case in cases})
        return [
            f"No case is {target.normal_name!r}, and the labels are {some(labels, 20)}. Name the "
            "normal class as data.target.normal."
        ]
    patients = len({case.patient for case in normal if case.split == "train"})
    if patients < FEWEST_PATIENTS:
        return [
            f"A novelty model needs normal training cases of {FEWEST_PATIENTS} patients or more, "
            f"and there are {patients}."
        ]
    if not any(case.split == "val" for case in normal):
        return ["A novelty model's threshold needs held-out normal cases, and there are none."]
    return []


def target_problems(cases: Sequence[Case], target: TargetFormat) -> list[str]:
    """A misspelled normal class would be learned as one more anomaly."""
    classes = sorted({name for case in cases for name in case.classes})
    if target.normal is None or target.columns or target.order or target.normal_name in classes:
        return []
    return [f"target.normal is {target.normal!r}, and the labels are {some(classes, 20)}."]


def absent_classes(cases: Sequence[Case]) -> dict[str, list[str]]:
    """The classes that each split lacks. Empty and complete splits are left out."""
    present = {s: {n for case in cases if case.split == s for n in case.classes} for s in SPLITS}
    classes = {name for case in cases for name in case.classes}
    return {s: sorted(classes - found) for s, found in present.items() if found and found < classes}
