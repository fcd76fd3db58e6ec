"""A study from start to end: check everything, fill the cache, run what is left, and report."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from anomexpert.errors import require, some
from anomexpert.files import folders
from anomexpert.files.storage import write_text
from anomexpert.presets.layers import Settings
from anomexpert.presets.options import Tracking
from anomexpert.saving.backbones import share_backbone_within
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.study_files import write_method_reports, write_study_report
from anomexpert_experiments.reports.summary import runs_table
from anomexpert_experiments.runs.run import Run
from anomexpert_experiments.studies.dashboards import log_study
from anomexpert_experiments.studies.definition import (
    Study,
    StudyFile,
    continued,
    read_study,
    typed_keys,
    with_selection,
)
from anomexpert_experiments.studies.execution import Machine, execute
from anomexpert_experiments.studies.index import require_same_folds, write_index
from anomexpert_experiments.studies.planning import (
    PlannedRun,
    plan,
    require_continuable,
    require_one_code_a_row,
    side_by_side,
)
from anomexpert_experiments.studies.sanity import add_sanity_rows
from anomexpert_experiments.studies.shipped import DEFAULT_STUDY
from anomexpert_experiments.studies.slurm import slurm_executor, submit
from anomexpert_experiments.studies.tuning import ROUND, Search, known_runs, plan_searches, tune
from anomexpert_experiments.studies.variants import Variant, blaming, expand

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRequest:
    """What is asked of a study.

    Args:
        config: A study's file or preset. By default the study in `out`, or else the default one.
        out: The study's folder.
        methods: The variants to run, if not all.
        settings: Settings of `fit`, for every run.
        keys: Values in place of the study's own, such as its `seeds` or its `folds`.
    """

    config: str | None = None
    out: Path | None = None
    methods: Sequence[str] = ()
    settings: Sequence[Settings] = ()
    keys: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class StudyPlan:
    study: Study
    out: Path
    variants: list[Variant]
    runs: list[PlannedRun]
    parts: list[PlannedRun]
    """The runs as processes carry them out: a run with folds has one part for each fold."""
    searches: list[Search]
    overrides: Sequence[Settings]


@dataclass(frozen=True)
class StudyOutcome:
    """What `benchmark` returns.

    Attributes:
        folder: It holds all of the study's files.
        table: As `table.csv`: one row for each method, with means, spreads and intervals.
        runs: As `runs.csv`: one row for each run, with its scores and its `status`.
        text: The main table and the conclusion, as the command prints them.
        is_done: Whether all runs that were asked for have finished.
    """

    folder: Path
    table: pd.DataFrame = field(repr=False)
    runs: pd.DataFrame = field(repr=False)
    text: str = field(repr=False)
    is_done: bool
    results: StudyResults = field(repr=False)


def run_study(planned: StudyPlan, jobs: int | None, slurm: Sequence[str] | None) -> StudyOutcome:
    """Carry out a study, or what is left of it, and write its tables.

    `slurm` holds the options of the jobs, or is None for this machine.
    """
    require(jobs is None or jobs > 0, "--jobs must be at least 1.")
    out, runs = planned.out, planned.runs
    _run(planned, jobs, slurm)
    write_method_reports(out)
    results, table, text = write_study_report(out)
    tracking = Tracking(**runs[0].config["wandb"] | {"variant": None})
    log_study(tracking, out, table, results.synthetic)
    is_done = all(run.done for run in runs)
    return StudyOutcome(out, table, runs_table(results), text, is_done, results)


def study_of(request: StudyRequest) -> tuple[Study, Path]:
    """The definition that the request asks for, and its folder. No data is read."""
    study, keys = read_study(request.config or DEFAULT_STUDY), request.keys or {}
    known = [key.name for key in fields(StudyFile)]
    unknown = [name for name in keys if name not in known]
    require(not unknown, f"A study has no key {some(unknown)}. It has {some(known, 20)}.")
    out = request.out or Path("runs") / study.name
    if (out / INDEX).exists():
        is_named = bool(request.config or keys.keys() & {"base", "variants", "grid", "sweep"})
        study = continued(study, out, is_named, request.methods)
    return with_selection(replace(study, **typed_keys(keys)), request.methods), out


def plan_study(request: StudyRequest) -> StudyPlan:
    """Check the request against the data and the study's folder. Nothing is written."""
    study, out = study_of(request)
    if not study.stored:
        folders.require_unused(out)
    require_same_folds(study, out)
    logger.info(f"Recipe: {study.recipe}.")
    variants = expand(study, request.settings, study.selected)
    if variants[0].recipe.source.target.is_number and study.metric == StudyFile.metric:
        study = replace(study, metric="mae")  # The default metric is for classes.
    require_one_code_a_row(variants, out)
    runs = plan(study, variants, out)
    parts = side_by_side(runs, variants)
    searches = plan_searches(study, variants, parts, out)
    require_continuable(known_runs(searches) if searches else runs, variants)
    return StudyPlan(study, out, variants, runs, parts, searches, request.settings)


def check_variants(planned: StudyPlan) -> dict[str, Run]:
    """Build each variant that has runs left."""
    built = {}
    for variant in planned.variants:
        if any(run.variant == variant.name and not run.done for run in planned.runs):
            cases = variant.folds.cases if variant.recipe.options.folds else None
            with blaming(variant.name):
                built[variant.name] = Run(variant.recipe, planned.runs[0].folder.parent, cases)
    return built


def _run(planned: StudyPlan, jobs: int | None, slurm: Sequence[str] | None) -> None:
    study, out, runs, searches = planned.study, planned.out, planned.runs, planned.searches
    built = check_variants(planned)
    sizes = {name: _trainable_parameters(run) for name, run in built.items()}
    # A study of few runs can still have many trials at a time.
    at_most = [*planned.parts, *(search.runs[0] for search in searches for _ in range(ROUND))]
    machine = Machine.for_runs(at_most, jobs)
    device = "cuda" if machine.gpus else "cpu"
    if slurm is None:
        start, where = partial(execute, machine=machine), f"{machine.jobs} at a time"
    else:
        start = partial(submit, executor=slurm_executor(slurm, at_most, out, jobs))
        where = "the rest go to Slurm"

    # The index comes first: a study that is killed while it encodes goes on from it.
    with folders.claiming(out), folders.undone_if_refused(out, [] if study.stored else [INDEX]):
        write_index(study, planned.variants, runs, searches, out, planned.overrides)
        # Here, with all threads: a run would fill the cache with few, while the others wait.
        for checked in built.values() if slurm is None else ():
            checked.data.prepare(checked.model.to(device))
            checked.model.cpu()
    for checked in built.values():
        share_backbone_within(out, checked.model.encoder)
    built.clear()  # The models would take up memory for as long as the study runs.
    torch.cuda.empty_cache()

    with folders.claiming(out):
        ready = tune(searches, start) if searches else planned.parts
        # Seed by seed, so that a partial table is even; the largest first, so that none ends alone.
        left = [part for part in ready if not (part.done or (part.whole or part).done)]
        left.sort(key=lambda part: (part.seed, -sizes[part.variant]))
        logger.info(f"{sum(run.done for run in runs)} of {len(runs)} runs are done; {where}.")
        start(left)
        _finish_runs_with_folds(planned, start)
        # Each run imports the classes anew, and the user may have edited them meanwhile.
        require_one_code_a_row(planned.variants, out)
        add_sanity_rows(planned.variants, runs, study.reference, device)


def _finish_runs_with_folds(planned: StudyPlan, start: Callable[[list[PlannedRun]], None]) -> None:
    """A run's last fold scores it. Here are the runs where that was stopped, or a fold failed."""
    unscored = []
    for run in (run for run in planned.runs if run.config["folds"] and not run.done):
        if failed := [part.fold for part in planned.parts if part.whole is run and not part.done]:
            reason = f"Its fold {failed[0]} failed, and that fold's own .error file says why."
            write_text(run.log.with_suffix(".error"), reason)
        else:
            unscored.append(run)
    start(unscored)


def _trainable_parameters(run: Run) -> int:
    return sum(weights.numel() for weights in run.model.parameters() if weights.requires_grad)
