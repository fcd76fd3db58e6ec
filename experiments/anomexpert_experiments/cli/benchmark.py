"""`anomexpert benchmark`."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from anomexpert.files.folders import require_unused
from anomexpert.presets.options import Tracking
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.reports.study_files import write_method_reports, write_study_report
from anomexpert_experiments.studies import DEFAULT_STUDY
from anomexpert_experiments.studies.benchmark import check_variants, run_study
from anomexpert_experiments.studies.dashboards import log_study
from anomexpert_experiments.studies.definition import continued, read_study
from anomexpert_experiments.studies.planning import plan, require_continuable
from anomexpert_experiments.studies.tuning import known_runs, plan_searches
from anomexpert_experiments.studies.variants import expand

REPLACEABLE = ("base", "seeds", "folds", "keep_test", "leave_one_out", "tune")

logger = logging.getLogger(__name__)


def main(given: Namespace) -> int:
    study = read_study(given.config or DEFAULT_STUDY)
    out = given.out or Path("runs") / study.name
    if (out / INDEX).exists():
        study = continued(study, out, bool(given.config or given.base), given.methods)
    else:
        require_unused(out)
    typed = {name: getattr(given, name) for name in REPLACEABLE}
    study = replace(study, **{name: value for name, value in typed.items() if value is not None})
    logger.info(f"Recipe: {study.recipe}.")
    variants = expand(study, given.settings, given.methods)
    runs = plan(study, variants, out)
    searches = plan_searches(study, variants, runs, out)
    require_continuable(known_runs(searches) if searches else runs, variants)
    if given.dry_run:
        check_variants(variants, runs)
        if searches:
            done = sum(trial.done for search in searches for trial in search.trials())
            print(f"{done} of {study.tune * len(searches)} trials are done.")
        print("\n".join(f"{'done' if run.done else 'to do':6}{run}" for run in runs))
        return 0
    run_study(study, variants, runs, searches, out, given.jobs, given.slurm)
    write_method_reports(out)
    results, table, text = write_study_report(out)
    print(text)
    log_study(
        Tracking(**runs[0].config["wandb"] | {"variant": None}), out, table, results.synthetic
    )
    return int(not results.complete)
