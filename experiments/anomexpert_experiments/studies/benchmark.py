"""A study from start to end: check everything, fill the cache, and run what is left."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from anomexpert.errors import require
from anomexpert.files import folders
from anomexpert.files.storage import write_json
from anomexpert_experiments.reports.results import STUDY_FORMAT
from anomexpert_experiments.studies.definition import Study
from anomexpert_experiments.studies.execution import Machine, execute
from anomexpert_experiments.studies.planning import PlannedRun
from anomexpert_experiments.studies.sanity import add_sanity_rows
from anomexpert_experiments.studies.slurm import slurm_executor, submit
from anomexpert_experiments.studies.tuning import ROUND, Search, tune
from anomexpert_experiments.studies.variants import Variant, blaming

logger = logging.getLogger(__name__)


def check_variants(variants: Sequence[Variant], runs: Sequence[PlannedRun]) -> dict[str, int]:
    """Build each variant that has runs left, and count its trainable parameters."""
    sizes = {}
    for variant in variants:
        left = [run for run in runs if run.variant == variant.name and not run.done]
        if not left:
            continue
        with blaming(variant.name):
            settings = variant.settings
            settings.build()
            settings.model.check_trainer(settings.make_trainer(left[0].folder, []))
            settings.model.check_training_cases(settings.datamodule.cases_in("train"))
        sizes[variant.name] = sum(p.numel() for p in settings.model.parameters() if p.requires_grad)
    return sizes


def run_study(
    study: Study,
    name: str,
    variants: Sequence[Variant],
    runs: Sequence[PlannedRun],
    searches: Sequence[Search],
    out: Path,
    jobs: int | None,
    slurm: Sequence[str] | None,
) -> None:
    """`slurm` holds the options of the jobs, or is None for this machine."""
    require(jobs is None or jobs > 0, "--jobs must be at least 1.")
    sizes = check_variants(variants, runs)
    # A study of few runs can still have many trials at a time.
    at_most = [*runs, *(search.runs[0] for search in searches for _ in range(ROUND))]
    machine = Machine.for_runs(at_most, jobs)
    if slurm is None:
        _fill_cache([variant for variant in variants if variant.name in sizes], machine)
        start, where = partial(execute, machine=machine), f"{machine.jobs} at a time"
    else:
        start = partial(submit, executor=slurm_executor(slurm, at_most, out, jobs))
        where = "the rest go to Slurm"

    with folders.claiming(out):
        _write_index(study, name, variants, runs, out)
        ready = tune(searches, start) if searches else runs
        # Seed by seed, so that a partial table is even; the largest first, so that none ends alone.
        left = [run for run in ready if not run.done]
        left.sort(key=lambda run: (run.seed, run.fold, -sizes[run.variant]))
        logger.info(f"{sum(run.done for run in runs)} of {len(runs)} runs are done; {where}.")
        start(left)
        add_sanity_rows(variants, runs, study.reference, "cuda" if machine.gpus else "cpu")


def _fill_cache(variants: Sequence[Variant], machine: Machine) -> None:
    """Here, with all threads: a run would fill it with few, while the others wait."""
    for variant in variants:
        model = variant.settings.model.to("cuda" if machine.gpus else "cpu")
        variant.settings.datamodule.prepare(model)
        del variant.settings.model, variant.settings.config_init
    torch.cuda.empty_cache()


def _write_index(
    study: Study, name: str, variants: Sequence[Variant], runs: Sequence[PlannedRun], out: Path
) -> None:
    names = [variant.name for variant in variants]
    write_json(
        out / "study.json",
        {
            "format_version": STUDY_FORMAT,
            "name": name,
            "recipe": study.recipe,
            "reference": study.reference if study.reference in names else names[0],
            "metric": study.metric,
            "folds": study.folds,
            "leave_one_out": study.leave_one_out,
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
