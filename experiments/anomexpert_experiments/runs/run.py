"""A run on one split: train, keep the chosen epoch, and score it once."""

import gc
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from anomexpert import CaseBagDataModule, CaseClassifier, Recipe
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.data.ties import count_leaks
from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import write_json, write_table
from anomexpert.fitting.fitting import Fitting
from anomexpert.fitting.progress import TrainingProgress
from anomexpert.fitting.tracking import RunLogger, wandb_run_of
from anomexpert.saving.backbones import share_backbone_within
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.records.reading import environment_of, read_metrics
from anomexpert_experiments.records.results import Results
from anomexpert_experiments.runs import recording, resuming, scoring, stored_data, tracking

logger = logging.getLogger(__name__)


class Run(Fitting):
    """A fitting whose folder records its inputs and its scores. Nothing is written yet.

    Args:
        recipe: The settings.
        folder: Where the run will write.
        cases: With their splits, in place of those that the recipe gives.
        part_of: The run with folds for which this one trains a model.
    """

    def __init__(
        self,
        recipe: Recipe,
        folder: Path,
        cases: Sequence[Case] | None = None,
        part_of: "Run | None" = None,
    ) -> None:
        data, self.given_cases = recipe.make_data(), cases
        if cases is None:
            stored_data.adopt_started_cases(folder, data)
        else:
            data.adopt(cases)
        started_as = environment_of(part_of.folder if part_of else folder)
        super().__init__(recipe, folder, data, started_as.get("precision"))

    def fit_first_stage(self, recipe: Recipe, folder: Path) -> None:
        """As a run of its own, with its scores."""
        fit_one_split(recipe, folder, True, self.given_cases, announces=False)

    @property
    def scored_splits(self) -> list[str]:
        """The last is the one that reports show."""
        has_test = self.recipe.options.evaluate_test and self.data.cases_in("test")
        return ["val", "test"] if has_test else ["val"]


def fit_one_split(
    recipe: Recipe,
    folder: Path,
    resume: bool = False,
    cases: Sequence[Case] | None = None,
    announces: bool = True,
) -> dict[str, Any] | None:
    """Carry out a run in `folder`, or what is left of it, and return its `metrics.json`.

    Under DDP every rank comes through here. All but the first only train, and return None.
    A run that is a stage of another leaves it to that one to announce the cases and the warnings.
    """
    # Early, before any model is made. The environment's rank is a guess until there is a Trainer.
    if rank_zero_only.rank == 0:  # type: ignore[attr-defined]
        check_folder(recipe, folder, resume)
    run = Run(recipe, folder, cases)
    if not run.trainer.is_global_zero:
        run.train(run.starting_point())
        return None

    with started(run, resume):
        if not (folder / "metrics.json").exists():
            _train_and_score(run, announces)
    return read_metrics(folder)


@contextmanager
def started(run: Run, resume: bool, fold_of: Mapping[str, str] | None = None) -> Iterator[None]:
    """Claim the folder, record there what the run was given, and encode the images."""
    with folders.claiming(run.folder):
        # Reading the data can take long enough for another run to have claimed the folder.
        check_folder(run.recipe, run.folder, resume)
        is_new = not (run.folder / "config.yaml").exists()
        inputs = ("splits.csv", "environment.json", "config.yaml") if is_new else ()
        with folders.undone_if_refused(run.folder, inputs):
            # Encoding can take hours. A run that is killed meanwhile resumes from these files.
            record_inputs(run, fold_of)
            run.data.prepare(run.model.to(run.trainer.strategy.root_device))
        share_backbone_within(run.folder, run.model.encoder)
        yield


def check_folder(recipe: Recipe, folder: Path, resume: bool) -> None:
    require(
        resume or not (folder / "config.yaml").exists(),
        f"{folder} already holds a run. Add --resume, or choose another --out.",
    )
    resuming.require_same_settings(folder, recipe.settings)


def record_inputs(run: Run, fold_of: Mapping[str, str] | None) -> None:
    folder, settings = run.folder, run.recipe.settings
    splits = stored_data.splits_table(run.data.cases, run.data.cache)
    if fold_of:
        splits["fold"] = [fold_of.get(case, "") for case in splits["case"]]
    stored_data.require_same_data(folder, splits)
    if (folder / "splits.csv").exists():
        resuming.record_mended_code(folder, settings)
        return
    run.recipe.write(folder / "config.yaml")
    write_json(folder / "environment.json", recording.environment(run.trainer, settings))
    write_table(folder / "splits.csv", splits)


def _train_and_score(run: Run, announces: bool) -> None:
    data, folder, last = run.data, run.folder, run.starting_point()
    shared = count_leaks(data.cases, data.cache, run.scored_splits[-1])
    caveats = run.model.caveats() + resuming.software_caveats(folder)
    if announces:
        _announce(run, last is not None and bool(run.recorder.history))
        warn(run, data.cases_in("val"), caveats, shared)
    with mirror_of(run) as mirror:
        run.train(last, mirror)
        results = replace(_score_chosen_epoch(run), leaks=shared, caveats=caveats)
        results = scoring.as_reported(results, folder)
        if mirror is not None:
            mirror_results(run, mirror, results)
    results.write(folder)


def train_part(run: Run, progress: TrainingProgress) -> int:
    """Train, or go on training, with no scores and no records. Returns the chosen epoch."""
    # A model and its trainer refer to each other, so each earlier part still holds a backbone.
    gc.collect()
    with folders.claiming(run.folder):
        run.train(run.starting_point(), progress=progress)
        return run.keep_chosen_epoch()


def mirror_of(run: Run) -> AbstractContextManager[RunLogger | None]:
    return wandb_run_of(run, environment_of(run.folder)["id"])


def mirror_results(run: Run, mirror: RunLogger, results: Results) -> None:
    tracking.log_best(mirror.experiment, results.entries())
    if run.recipe.options.wandb.share_predictions and results.test:
        tracking.log_predictions(mirror.experiment, run.folder / "predictions.csv", run.data.cases)


def _announce(run: Run, is_resumed: bool) -> None:
    data, model = run.data, run.model
    sizes = ", ".join(f"{len(data.cases_in(split))} {split}" for split in ("train", "val", "test"))
    given = run.recipe.options.ckpt_path
    start = f"from {given}" if given else "from the first epoch"
    if is_resumed:
        start = f"resuming after epoch {run.recorder.history[-1]['epoch']:.0f}"
    logger.info(f"{type(model).__name__} on {sizes} cases{of_classes(model)}, {start}.")


def of_classes(model: CaseClassifier) -> str:
    """To follow "cases"."""
    has_classes = model.diagnostic_task.has_classes
    return f" of {model.num_classes} classes" if has_classes else " with a number as their label"


def warn(run: Run, deciding: Sequence[Case], caveats: list[str], leaks: dict[str, int]) -> None:
    """Before training. `deciding` are the cases on which the decision rule will be fitted."""
    model = run.model
    labels, patients = [case.label for case in deciding], [case.person for case in deciding]
    point = model.decision_rule.operating_point.counted(model.diagnostic_task, labels, patients)
    warnings = [*caveats, point.caution(model.diagnostic_task)]
    warnings += [caution.text for caution in data_notes(leaks)]
    for warning in filter(None, warnings):
        logger.warning(warning)


def _score_chosen_epoch(run: Run) -> Results:
    model, data, folder = run.model, run.data, run.folder
    epoch = run.keep_chosen_epoch()
    recording.write_cohort(data.cases, folder)
    cases = {split: data.cases_in(split) for split in ("train", *run.scored_splits)}
    results = scoring.score_splits(model, data, cases, folder)
    return with_origins(replace(results, best_epoch=epoch), data, model)


def with_origins(results: Results, data: CaseBagDataModule, model: CaseClassifier) -> Results:
    """Add what the results of a fit hold, and those of a test do not."""
    return replace(
        results,
        synthetic=is_synthetic(data.cases),
        names_patients=any(c.patient_ids or c.person != c.id for c in data.cohort.cases),
        source_splits=sorted({case.split for case in data.cohort.cases} - {""}),
        prototype_planes=model.provenance.prototype_planes,
    )
