"""Which cases each fold of `fit --folds` holds out, and which its model trains on."""

import operator
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any, Self

from sklearn.metrics import roc_auc_score

from anomexpert import CaseClassifier, Recipe
from anomexpert.data.cases import Case, metadata_columns, raise_problems, some_cases
from anomexpert.data.clinical import IMAGES, VARIABLES
from anomexpert.data.identity import canonical
from anomexpert.data.images.outlines import mask_problems
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.splits import dealt_folds, spelling_problems, split_problems, with_validation
from anomexpert.data.ties import leak_problems
from anomexpert.data.variables import column_named
from anomexpert.errors import require, some
from anomexpert.files.storage import safe_name
from anomexpert.presets.options import MOST_FOLDS
from anomexpert.tasks.target import NOVELTY
from anomexpert.upgrade.folds import has_earlier_folds
from anomexpert_experiments.runs.stored_data import adopt_started_cases, read_splits

LEAST_AUC_OF_SHARES = 0.45
"""A model that has only learned the classes' shares should get a pooled AUC of about 0.5."""


@dataclass(frozen=True)
class Folds:
    """A source's cases, divided by patient."""

    cases: list[Case]
    """Those in a fold have the split "train". Any others are the ensemble's test cases."""
    fold_of: dict[str, str]
    """By case id."""
    seed: int
    needs_validation: bool
    most_cases: Counter[str] = field(default_factory=Counter)
    """How many cases of each class a fold's model may train on. Empty if there is no limit."""

    @classmethod
    def of(cls, recipe: Recipe, run: Path | None = None) -> Self:
        """The folds that the recipe gives, unless an earlier release has started the `run`."""
        asked, seed = recipe.options.folds, recipe.source.split_plan.seed
        needs_validation = _needs_validation(recipe.given, recipe.method)
        if run and has_earlier_folds(run):
            data, stored = recipe.make_data(), read_splits(run).query("fold != ''")
            adopt_started_cases(run, data)
            fold_of = dict(zip(stored["case"], stored["fold"], strict=True))
            return cls(data.cases, fold_of, seed, needs_validation)
        cases = _with_test_split(recipe)
        divided = [case for case in cases if case.split == "train"]
        if isinstance(asked, int):
            patients = len({case.person for case in divided})
            require(asked <= patients, f"{patients} patients are too few for {asked} folds.")
            of_patient = dealt_folds(divided, asked, seed)
            fold_of = {case.id: of_patient[case.patient] for case in divided}
        else:
            fold_of = _given_folds(divided, str(asked))
        folds = cls(cases, fold_of, seed, needs_validation)
        if not recipe.source.allow_leaks:
            raise_problems(leak_problems(folds.as_splits()))
        for name in folds.names:
            raise_problems(folds.training_problems(recipe, name, folds.others(name)))
        # The folds of a column are scored within each fold, and a novelty model learns no shares.
        if isinstance(asked, int) and recipe.source.target.kind != NOVELTY:
            return replace(folds, most_cases=folds._equal_counts())
        return folds

    def _equal_counts(self) -> Counter[str]:
        """The limits that give every model the same classes, if the pooled AUC needs them.

        A model learns how common each class is. The more cases of a class its fold holds out, the
        rarer that class is in its training, so it scores just those cases lower. With few patients
        in a fold, this pulls the AUC of all folds together far below its true value.
        """
        counts = {name: _class_counts(self.others(name)) for name in self.names}
        sizes = {name: len(self.others(name)) for name in self.names}
        scored = [(case, self.fold_of[case.id]) for case in self.cases if case.id in self.fold_of]
        for label in _class_counts([case for case, _ in scored]):
            has_it = [label in case.classes for case, _ in scored]
            shares = [counts[fold][label] / sizes[fold] for _, fold in scored]
            if not all(has_it) and roc_auc_score(has_it, shares) < LEAST_AUC_OF_SHARES:
                return reduce(operator.and_, counts.values())
        return Counter()

    @property
    def names(self) -> list[str]:
        names = sorted(set(self.fold_of.values()))
        return sorted(names, key=int) if all(map(str.isdecimal, names)) else names

    def as_splits(self) -> list[Case]:
        """The cases with each fold as a split of its own, to look for leaks between them."""
        return [
            replace(case, split=f"fold {self.fold_of[case.id]}")
            if case.id in self.fold_of
            else case
            for case in self.cases
        ]

    def held_out(self, name: str) -> list[Case]:
        return [case for case in self.cases if self.fold_of.get(case.id) == name]

    def others(self, name: str) -> list[Case]:
        return [case for case in self.cases if self.fold_of.get(case.id, name) != name]

    def learned_from(self, name: str) -> list[Case]:
        """The other folds' cases, within `most_cases`. Patients with many cases give some up."""
        cases = self.others(name)
        if not self.most_cases:
            return cases
        surplus, kept = _class_counts(cases) - self.most_cases, []
        of_patient = Counter(case.patient for case in cases)
        random.Random(f"{self.seed} {name}").shuffle(cases)
        for case in sorted(cases, key=lambda case: -of_patient[case.patient]):
            if all(surplus[label] for label in case.classes):
                surplus.subtract(case.classes)
            else:
                kept.append(case)
        # In this order, every model also meets the same labels in the same steps of its training.
        return sorted(kept, key=lambda case: (case.label, case.id))

    def for_training(self, cases: list[Case]) -> list[Case]:
        """All of these cases train, unless the recipe needs some of them for validation."""
        return with_validation(cases, self.seed) if self.needs_validation else cases

    def training_problems(self, recipe: Recipe, name: str, cases: list[Case]) -> list[str]:
        """Why no model of these cases could score the fold `name` and the test split."""
        data, training = recipe.make_data(), self.for_training(cases)
        role = "test" if self.needs_validation else "val"
        tested = [case for case in self.cases if case.split == "test"]
        data.cases = [*training, *(replace(c, split=role) for c in self.held_out(name)), *tested]
        problems = split_problems(training, data.allow_leaks) + data.training_problems()
        if data.train_masks:
            problems += mask_problems(training, data.train_masks, recipe.source.cache)
        return [f"Without fold {name}: {problem}" for problem in problems]


def _class_counts(cases: list[Case]) -> Counter[str]:
    return Counter(label for case in cases for label in case.classes)


def _with_test_split(recipe: Recipe) -> list[Case]:
    """The test split stays out of the folds if the source or the settings ask for one."""
    data = recipe.source
    plan, has_splits = data.split_plan, any(case.split for case in data.source_cases)
    require(plan.folds is None, "Give --folds alone, without data.split.folds.")
    if plan.hold_out or not (has_splits or recipe.options.evaluate_test):
        cases = data.cases
    else:
        cases = [replace(c, split=c.split if has_splits else "train") for c in data.source_cases]
        raise_problems(split_problems(cases, data.allow_leaks))
    return [replace(case, split="test" if case.split == "test" else "train") for case in cases]


def _given_folds(cases: list[Case], asked: str) -> dict[str, str]:
    columns = metadata_columns(cases)
    column = column_named(asked, columns)
    require(
        column,
        f"--folds is a number or a column, and the source has no column {asked!r}. "
        f"Its metadata columns are {some(columns, 20) or 'none'}.",
    )
    fold_of = {case.id: canonical(case.metadata.get(str(column), "")) for case in cases}
    unclear = [case for case in cases if not fold_of[case.id] or SEVERAL in fold_of[case.id]]
    require(not unclear, f"Cases {some_cases(unclear)} have no {column!r}, or several. Give one.")
    names = set(fold_of.values())
    require(
        2 <= len(names) <= MOST_FOLDS,
        f"There must be 2 to {MOST_FOLDS} folds, and the column {column!r} gives {len(names):,}.",
    )
    problems = spelling_problems(f"values of {column!r}", sorted(names))
    if not problems and len({safe_name(name).casefold() for name in names}) < len(names):
        problems.append(f"The values of {column!r} are too alike to name folders. Number them.")
    raise_problems(problems)
    return fold_of


def _needs_validation(settings: dict[str, Any], method: type[CaseClassifier]) -> bool:
    """Whether anything in training may depend on validation cases.

    A held-out fold must not serve as those, so they then come out of the training folds.
    """
    clinical = settings["data"]["clinical"]
    return bool(
        settings["choose_epoch"] != "last"
        or settings["frozen_start"]["epochs"]
        or (clinical["columns"] and clinical["use"] not in (IMAGES, VARIABLES))
        # A schedule or a callback of the user's may watch a validation score.
        or settings["model"]["init_args"].get("lr_scheduler")
        or settings["trainer"]["callbacks"]
        or method.configure_optimizers is not CaseClassifier.configure_optimizers
        or method.configure_callbacks is not CaseClassifier.configure_callbacks
    )
