"""A study from start to end: check everything, fill the cache, and run what is left."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import write_json
from anomexpert.upgrade import STUDY_FORMAT
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.runs.run import Run
from anomexpert_experiments.studies.definition import STORED_AS_GIVEN, Study
from anomexpert_experiments.studies.execution import Machine, execute
from anomexpert_experiments.studies.planning import PlannedRun
from anomexpert_experiments.studies.sanity import add_sanity_rows
from anomexpert_experiments.studies.slurm import slurm_executor, submit
from anomexpert_experiments.studies.tuning import ROUND, Search, tune
from anomexpert_experiments.studies.variants import Variant, blaming

logger = logging.getLogger(__name__)


def check_variants(variants: Sequence[Variant], runs: Sequence[PlannedRun]) -> dict[str, Run]:
    """Build each variant that has runs left."""
    built = {}
    for variant in variants:
        if any(run.variant == variant.name and not run.done for run in runs):
            with blaming(variant.name):
                built[variant.name] = Run(variant.recipe, runs[0].folder.parent)
    return built


def run_study(
    study: Study,
    variants: Sequence[Variant],
    runs: Sequence[PlannedRun],
    searches: Sequence[Search],
    out: Path,
    jobs: int | None,
    slurm: Sequence[str] | None,
) -> None:
    """`slurm` holds the options of the jobs, or is None for this machine."""
    require(jobs is None or jobs > 0, "--jobs must be at least 1.")
    built = check_variants(variants, runs)
    sizes = {name: _trainable_parameters(run) for name, run in built.items()}
    # A study of few runs can still have many trials at a time.
    at_most = [*runs, *(search.runs[0] for search in searches for _ in range(ROUND))]
    machine = Machine.for_runs(at_most, jobs)
    device = "cuda" if machine.gpus else "cpu"
    if slurm is None:
        # Here, with all threads: a run would fill the cache with few, while the others wait.
        for checked in built.values():
            checked.data.prepare(checked.model.to(device))
            checked.model.cpu()
        torch.cuda.empty_cache()
        start, where = partial(execute, machine=machine), f"{machine.jobs} at a time"
    else:
        start = partial(submit, executor=slurm_executor(slurm, at_most, out, jobs))
        where = "the rest go to Slurm"

    built.clear()  # The models would take up memory for as long as the study runs.
    with folders.claiming(out):
        _write_index(study, variants, runs, searches, out)
        ready = tune(searches, start) if searches else runs
        # Seed by seed, so that a partial table is even; the largest first, so that none ends alone.
        left = [run for run in ready if not run.done]
        left.sort(key=lambda run: (run.seed, run.fold, -sizes[run.variant]))
        logger.info(f"{sum(run.done for run in runs)} of {len(runs)} runs are done; {where}.")
        start(left)
        add_sanity_rows(variants, runs, study.reference, device)


def _trainable_parameters(run: Run) -> int:
    return sum(weights.numel() for weights in run.model.parameters() if weights.requires_grad)


def _write_index(
    study: Study,
    variants: Sequence[Variant],
    runs: Sequence[PlannedRun],
    searches: Sequence[Search],
    out: Path,
) -> None:
    """The index holds the whole definition, so a study can go on after its presets change."""
    names = [variant.name for variant in variants]
    write_json(
        out / INDEX,
        {
            "format_version": STUDY_FORMAT,
            "name": study.stored.get("name", study.name),
            "recipe": study.recipe,
            "reference": study.reference if study.reference in names else names[0],
            **{name: getattr(study, name) for name in STORED_AS_GIVEN},
            "base": study.default_layers,
            "recipes": {variant.name: [variant.recipe.settings] for variant in variants},
            "searched": {s.runs[0].variant: list(s.space.ranges) for s in searches},
            "variants": {variant.name: variant.swept for variant in variants},
            "runs": [
                {
                    "method": run.variant,
                    "seed": run.seed,
                    "fold": run.fold,
                    "folder": run.folder.relative_to(out).as_posix(),
                }
                for run in runs
            ],
        },
    )
