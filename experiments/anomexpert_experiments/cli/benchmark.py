"""`anomexpert benchmark`."""

from argparse import Namespace

from anomexpert_experiments.studies.benchmark import (
    StudyRequest,
    benchmark,
    check_variants,
    plan_study,
)

REPLACEABLE = ("base", "seeds", "folds", "keep_test", "leave_one_out", "tune")


def main(given: Namespace) -> int:
    keys = {name: value for name in REPLACEABLE if (value := getattr(given, name)) is not None}
    request = StudyRequest(given.config, given.out, given.methods, given.settings, keys)
    if not given.dry_run:
        outcome = benchmark(request, given.jobs, given.slurm)
        print(outcome.text)
        return int(not outcome.is_done)
    planned = plan_study(request)
    check_variants(planned)
    if searches := planned.searches:
        done = sum(trial.done for search in searches for trial in search.trials())
        print(f"{done} of {planned.study.tune * len(searches)} trials are done.")
    print("\n".join(f"{'done' if run.done else 'to do':6}{run}" for run in planned.runs))
    return 0
