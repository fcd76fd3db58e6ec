"""`anomexpert benchmark`."""

import logging
from dataclasses import replace
from pathlib import Path

from anomexpert.files.folders import require_unused
from anomexpert_experiments.cli import parsers
from anomexpert_experiments.cli.report import report
from anomexpert_experiments.runs.tracking import Tracking
from anomexpert_experiments.studies.benchmark import check_variants, run_study
from anomexpert_experiments.studies.dashboards import log_study
from anomexpert_experiments.studies.definition import read_study, study_for
from anomexpert_experiments.studies.planning import plan, require_continuable
from anomexpert_experiments.studies.tuning import known_runs, plan_searches
from anomexpert_experiments.studies.variants import expand

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    given, overrides = parsers.benchmark().parse_known_args(arguments)

    study, file = read_study(given.config)
    out = given.out or Path("runs") / file.stem
    study, file = study_for(study, file, out)
    replaceable = ("base", "seeds", "folds", "keep_test", "leave_one_out", "tune")
    chosen = {name: getattr(given, name) for name in replaceable}
    study = replace(study, **{name: value for name, value in chosen.items() if value is not None})
    logger.info(f"Recipe: {study.recipe}.")
    if not (out / "study.json").exists():
        require_unused(out)
    if given.online:
        overrides.append("--wandb.mode=online")
    variants = expand(study, overrides, given.methods)
    runs = plan(study, out.resolve().name, variants, out)
    searches = plan_searches(study, variants, runs, out)
    require_continuable(known_runs(searches) if searches else runs, variants)
    if given.dry_run:
        check_variants(variants, runs)
        if searches:
            done = sum(trial.done for search in searches for trial in search.trials())
            print(f"{done} of {study.tune * len(searches)} trials are done.")
        print("\n".join(f"{'done' if run.done else 'to do':6}{run}" for run in runs))
        return 0

    run_study(study, file.stem, variants, runs, searches, out, given.jobs, given.slurm)
    results, table = report(out)
    tracking = Tracking(**runs[0].config["wandb"] | {"variant": None})
    log_study(tracking, out, table, results.synthetic)
    return int(not results.complete)
