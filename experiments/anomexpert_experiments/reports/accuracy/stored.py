"""The folder of a `fit` or a `test`, read back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert import upgrade
from anomexpert.audit.shortcuts import Shortcut, ShortcutTest
from anomexpert.data.identity import folded
from anomexpert.data.metadata import SEVERAL
from anomexpert.data.sources import PHANTOM
from anomexpert.data.sources.dicom_tree import NO_ROW
from anomexpert.data.variables import given_values
from anomexpert.errors import require
from anomexpert.evaluation.thresholds import ThresholdRule
from anomexpert.files.storage import read_table
from anomexpert.inference.operating_point import positive_condition
from anomexpert.inference.prediction_files import DECISION, is_our_column, output_columns
from anomexpert.tasks import Task
from anomexpert_experiments.records.names import (
    COHORT,
    COHORT_COLUMNS,
    HELD_OUT,
    METADATA_PREFIX,
    PREDICTION_FILES,
    TIED_TO,
)
from anomexpert_experiments.records.reading import config_of, environment_of, read_metrics, task_of
from anomexpert_experiments.reports.accuracy.readings import Readings, readings_of
from anomexpert_experiments.reports.development import Development, development_of
from anomexpert_experiments.reports.numbers.rivals import Rival, readers_in
from anomexpert_experiments.reports.scored import Question, ScoredCases

SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test"}


@dataclass(frozen=True)
class Stored:
    folder: Path
    positive: str | None = None
    """The condition that the report leads with, in place of the model's."""
    readers: Sequence[str] = ()
    """The source's columns that hold human readings."""
    against: Path | None = None
    """Another run or test, of the same cases."""
    margin: float | None = None
    """The half-width of a wanted interval."""

    @cached_property
    def results(self) -> dict[str, Any]:
        needed = ("method", "parameters", "classes", "support")
        return read_metrics(self.folder, needed)

    @property
    def out(self) -> Path:
        """Where the report goes."""
        return self.folder

    @property
    def is_fit(self) -> bool:
        return "val" in self.results or "folds" in self.results

    @property
    def _has_config(self) -> bool:
        """The folder of `validate` has none, so its results say how the model was developed."""
        return self.is_fit and "development" not in self.results

    @property
    def split(self) -> str:
        """The split that is reported."""
        return "test" if "test" in self.results else "val"

    @property
    def is_out_of_fold(self) -> bool:
        """Whether each reported case was scored by the model of its own fold."""
        return self.results.get("out_of_fold") == self.split

    @property
    def is_external(self) -> bool:
        """Whether the cases are from another source than those that developed the model."""
        return "new_site" in self.results and not self.results.get("cases_seen_in_training")

    @property
    def is_phantom(self) -> bool:
        """Whether the scored cases are synthetic. A test of real ones may have such a model."""
        return bool(self.results.get("synthetic")) and (self.is_fit or self.source == PHANTOM)

    @property
    def method(self) -> str:
        """What scored the reported cases. Out of fold, that was no ensemble."""
        name = str(self.results["method"])
        return f"{name.partition(' (ensemble')[0]} (out of fold)" if self.is_out_of_fold else name

    def split_name(self, split: str) -> str:
        return "Out of fold" if self.results.get("out_of_fold") == split else SPLIT_NAMES[split]

    @property
    def case_noun(self) -> str:
        return "case" if self.split == "test" or self.is_out_of_fold else "validation case"

    @cached_property
    def task(self) -> Task:
        return task_of(self.results)

    @cached_property
    def predictions(self) -> dict[str, ScoredCases]:
        splits = filter(self.results.__contains__, PREDICTION_FILES)
        return {split: ScoredCases.read(self.folder, self.results, split) for split in splits}

    @property
    def scored(self) -> ScoredCases:
        return self.predictions[self.split]

    @property
    def original(self) -> "Stored":
        """With the model's own decisions, if these are at another operating point."""
        return self

    @cached_property
    def held_out(self) -> ScoredCases | None:
        """The cases on which the model's rule was fitted. A test of an export has none."""
        if self.is_fit:
            return self.predictions.get(self.results.get("out_of_fold", "val"))
        if not (self.folder / HELD_OUT).exists():
            return None
        columns = ["patient", "label", *output_columns(self.task)]
        return ScoredCases(read_table(self.folder / HELD_OUT, columns), self.task)

    @property
    def has_rule_from_folds(self) -> bool:
        """Whether the model's rule was fitted on out-of-fold predictions."""
        return bool(self.results["operating_point"].get("out_of_fold")) or "folds" in self.results

    @property
    def threshold_cases(self) -> str:
        """Those that set the calibration and the thresholds, to follow "the"."""
        if self.has_rule_from_folds:
            return "out-of-fold predictions"
        # A model under test may have been adapted since, on cases that were no validation split.
        return "validation cases" if self.is_fit else "held-out cases that last set its thresholds"

    @property
    def has_thresholds_by_fold(self) -> bool:
        return self.is_out_of_fold

    @property
    def main(self) -> Question | None:
        """What is to be found. None without `positive` and without a normal class."""
        wanted = positive_condition(self.task, self.positive or self.scored.point.positive)
        return self.scored.question(wanted) if wanted else None

    @property
    def questions(self) -> list[Question]:
        """The main one first. Of two classes only one, since the other says the same."""
        main = self.main
        others = [question for question in self.scored.questions if question is not main]
        if self.scored.is_binary:
            return [main or others[-1]]
        return [main, *others] if main else others

    @cached_property
    def readings(self) -> list[Readings]:
        condition = self.main.condition if self.main else None
        return readings_of(self.readers, self._source_columns, self.task, condition)

    @cached_property
    def measuring_readers(self) -> list[Rival]:
        """The readers, if the label is a number."""
        return readers_in(self.readers, self._source_columns)

    @property
    def _source_columns(self) -> pd.DataFrame:
        table = self.scored.table
        return table[[name for name in table.columns if not is_our_column(name)]]

    def check(self) -> None:
        """Refuse a `positive` or a reader that these cases do not have."""
        _ = self.main, self.readings if self.task.has_classes else self.measuring_readers

    @property
    def operating_point_in_words(self) -> str:
        point = self.scored.point
        condition = point.condition(self.task)
        by_fold = self.has_thresholds_by_fold and DECISION in self.scored.table
        if not (by_fold and condition and point.rule):
            return point.in_words(self.task)
        return (
            f"A case was positive for {condition.name} if it reached its fold's threshold. Each "
            f"threshold aimed at {ThresholdRule.parse(point.rule)}, and was fixed on other "
            "patients than those that it scored."
        )

    @cached_property
    def development(self) -> Development:
        if self._has_config:
            return development_of(config_of(self.folder), self.results)
        return Development(**self.results.get("development", {}))

    @property
    def source(self) -> str:
        """The source's name without its folders, or empty text if it is not recorded."""
        if self._has_config:
            return Path(config_of(self.folder)["data"]["source"]).name
        return str(self.results.get("source", ""))

    @property
    def source_in_words(self) -> str:
        return "synthetic exams" if self.source == PHANTOM else self.source

    @property
    def packages(self) -> dict[str, str]:
        return dict((environment_of(self.folder) or self.results).get("packages", {}))

    @cached_property
    def _listed_cases(self) -> pd.DataFrame:
        if (self.folder / COHORT).exists():
            table = read_table(self.folder / COHORT, COHORT_COLUMNS)
        else:
            scored_cases = pd.concat(scored.table for scored in self.predictions.values())
            table = upgrade.cohort(self.folder, scored_cases)
        for split, scored in self.predictions.items():
            require(
                sorted(table["case"][table["split"] == split]) == sorted(scored.table["case"]),
                f"{self.folder} is damaged: its predictions and its list of {split} cases differ.",
            )
        return upgrade.printable_cohort(table, self.results)

    @cached_property
    def cohort(self) -> pd.DataFrame:
        """One row for each case. Metadata that was not recorded is NaN, and an empty cell is ''."""
        table = self._listed_cases
        return table[~table["label"].isin(self.unknown_labels)].set_index("case")

    def count_patients(self, cases: pd.DataFrame) -> int:
        """Of these rows of the cohort. As in the intervals, those who are tied count as one."""
        return cases["patient"].map(lambda name: self.scored.tied_to.get(name, name)).nunique()

    @property
    def unknown_labels(self) -> dict[str, int]:
        """How many tested cases have each label that the model lacks. No figure counts them."""
        never_seen = (
            {} if self.task.learns_from_normal_alone else self.results.get("never_seen", {})
        )
        return {label: counts["cases"] for label, counts in never_seen.items()}

    @cached_property
    def shortcuts(self) -> list[Shortcut]:
        """Where none are recorded, those are tested that need no images."""
        if (recorded := self.results.get("shortcuts")) is not None:
            return [Shortcut(**shortcut) for shortcut in recorded]
        cohort = self.cohort
        test = ShortcutTest(
            list(map(self.task.classes_in, cohort["label"])),
            list(cohort.get(TIED_TO, cohort["patient"])),
        )
        columns = {name: list(self.metadata[name].fillna("")) for name in self.metadata.columns}
        return test.of_sheet(list(cohort["images"].astype(int)), columns)

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """The cohort's columns that a report may show, under their names in the source."""
        shown = {}
        codes = {folded(k): v for k, v in self.results.get("missing_codes", {}).items()}
        for column in self.cohort.filter(regex=f"^{METADATA_PREFIX}"):
            name, values = str(column).removeprefix(METADATA_PREFIX), self.cohort[column].dropna()
            if name != "synthetic" and (values != "").any():
                shown[name] = self.cohort[column]
                if sentinels := codes.get(folded(name)):  # An age of -99 is no age.
                    kept = {cell: SEVERAL.join(given_values(cell, sentinels)) for cell in values}
                    shown[name] = values.map(kept)
        return pd.DataFrame(shown, index=self.cohort.index)

    @cached_property
    def exclusions(self) -> dict[str, int]:
        """How many cases of the source are not in the cohort, for each reason."""
        reasons: dict[str, str] = {}
        if self.results.get("skipped_files") and self.knows_source:
            skipped = read_table(self.folder / "skipped.csv", ["case", "reason"])
            accounted = {"", *self._listed_cases["case"]}
            if self.results.get("excluded"):
                accounted.update(read_table(self.folder / "excluded.csv", ["case"])["case"])
            for case, reason in zip(skipped["case"], skipped["reason"], strict=True):
                if case not in accounted and reasons.get(case) != "no row in the sheet":
                    reasons[case] = "no row in the sheet" if reason == NO_ROW else "no usable image"
        unknown = sum(self.unknown_labels.values())
        counts = Counter(self.results.get("excluded") or {}) + Counter(reasons.values())
        return counts + Counter({"a label that the model does not know": unknown})

    @property
    def knows_source(self) -> bool:
        """Whether the cases that were not scored are recorded too."""
        return self.is_fit or (self.folder / COHORT).exists()
