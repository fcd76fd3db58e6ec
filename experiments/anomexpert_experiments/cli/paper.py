"""`anomexpert paper`."""

from argparse import Namespace

from anomexpert.recipe.stack import read_layers
from anomexpert_experiments.studies.benchmark import StudyRequest
from anomexpert_experiments.studies.paper import forecast, make_paper, plan_paper


def main(given: Namespace) -> int:
    settings = [*read_layers(given.config), *given.settings]
    keys = {"seeds": given.seeds} if given.seeds else {}
    request = StudyRequest(methods=given.methods, settings=settings, keys=keys)
    plans = plan_paper(request, given.out)
    print(forecast(list(plans.values()), given.jobs, is_here=given.slurm is None), flush=True)
    if given.dry_run:
        return 0
    is_done = make_paper(plans, given.out, given.jobs, given.slurm)
    files = sorted(file.name for file in given.out.iterdir() if file.suffix in (".tex", ".pdf"))
    print(f"\nWritten to {given.out}: {', '.join(files)}")
    return int(not is_done)
