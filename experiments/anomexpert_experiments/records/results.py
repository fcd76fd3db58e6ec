"""The results of a run or a test, as `metrics.json` holds them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from anomexpert.audit.shortcuts import Shortcut
from anomexpert.files.storage import write_json
from anomexpert.inference.interval import PredictionInterval
from anomexpert.inference.novelty import NoveltyLimit
from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.outcomes import Outcomes
from anomexpert.inference.referral import Referral
from anomexpert.tasks import TargetFormat
from anomexpert.upgrade import RUN_FORMAT

Scores = dict[str, float]
"""Each metric's value, by its name."""


@dataclass(frozen=True)
class FoldResult:
    fold: str
    cases: dict[str, int]
    """How many trained its model, validated it, and were held out."""
    best_epoch: int
    parameters: int
    scores: Scores


@dataclass(frozen=True, kw_only=True)
class Results:
    """A field that is None does not apply, and is left out of the file."""

    # The model.
    method: str
    parameters: int
    image_weight: float
    variables: list[str]
    missing_codes: dict[str, Any]
    prototypes_collapsed: bool
    classes: list[str]
    target: TargetFormat
    thresholds: list[float] | None
    operating_point: OperatingPoint
    referral: Referral
    novelty_limit: NoveltyLimit
    referral_accuracy: float
    prediction_interval: PredictionInterval | None = None

    # The cases and their scores. The keys of `outcomes` and of the counts are the splits.
    val: Scores | None = None
    test: Scores | None = None
    auc_within: dict[str, str] | None = None
    """For each split whose AUC compares only cases of one site or fold, the column of those."""
    outcomes: dict[str, Outcomes] | None = None
    never_seen: dict[str, dict[str, Any]] | None = None
    support: dict[str, dict[str, int]] | None = None
    cases: dict[str, int] | None = None
    distinct_images: dict[str, int] | None = None
    excluded: dict[str, int] | None = None
    skipped_files: int | None = None

    # What must be said beside the scores.
    synthetic: bool = False
    caveats: list[str] = field(default_factory=list)
    leaks: dict[str, Any] = field(default_factory=dict)
    """What the checks for leaks found, with None for "not checked". Each is an entry of its own."""
    trained_with_leaks: bool | None = None
    shortcuts: list[Shortcut] | None = None

    # Of a fit.
    best_epoch: int | None = None
    names_patients: bool | None = None
    source_splits: list[str] | None = None
    prototype_planes: dict[int, str] | None = None

    # Of a fit with folds.
    out_of_fold: str | None = None
    """The split that holds the folds' cases."""
    folds: list[FoldResult] | None = None
    site_column: str | None = None
    """The column that gave the folds."""
    training_patients: int | None = None

    # Of a test or a validation, whose folder has no config and no environment.
    source: str | None = None
    source_changes: str | None = None
    development: dict[str, str] | None = None
    packages: dict[str, str] | None = None
    new_site: dict[str, Any] | None = None

    @staticmethod
    def of(entries: dict[str, Any]) -> "Results":
        """The reverse of `entries`, for results that have no scores yet."""
        return TypeAdapter(Results).validate_python(entries)

    def entries(self) -> dict[str, Any]:
        """What the file holds. A model without thresholds still has that entry."""
        values = asdict(self)
        leaks = values.pop("leaks")
        kept = {k: value for k, value in values.items() if value is not None or k == "thresholds"}
        return {"format_version": RUN_FORMAT, **kept, **leaks}

    def write(self, folder: Path) -> None:
        """This file marks its folder as finished, so it must be the last to be written."""
        write_json(folder / "metrics.json", self.entries())
