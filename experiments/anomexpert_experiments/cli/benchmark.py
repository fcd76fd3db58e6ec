"""`anomexpert benchmark`."""

from argparse import Namespace

from anomexpert_experiments.api import benchmark
from anomexpert_experiments.studies.benchmark import (
    StudyPlan,
    StudyRequest,
    check_variants,
    plan_study,
    study_of,
)
from anomexpert_experiments.studies.printing import as_yaml

REPLACEABLE = ("base", "seeds", "folds", "keep_test", "leave_one_out", "tune")


def main(given: Namespace) -> int:
    keys = {name: value for name in REPLACEABLE if (value := getattr(given, name)) is not None}
    request = StudyRequest(given.config, given.out, given.methods, given.settings, keys)
    if given.print_config:
        study, _ = study_of(request)
        print(as_yaml(study, given.settings), end="")
    elif given.dry_run:
        _list_runs(plan_study(request))
    else:
        outcome = benchmark(
            out=given.out,
            config=given.config,
            methods=given.methods,
            settings=given.settings,
            jobs=given.jobs,
            slurm=given.slurm,
            **keys,
        )
        print(outcome.text)
        return int(not outcome.is_done)
    return 0


def _list_runs(planned: StudyPlan) -> None:
    check_variants(planned)
    if searches := planned.searches:
        done = sum(trial.done for search in searches for trial in search.trials())
        print(f"{done} of {planned.study.tune * len(searches)} trials are done.")
    print("\n".join(f"{'done' if run.done else 'to do':6}{run}" for run in planned.runs))
