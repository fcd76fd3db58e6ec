"""The paper's two tables and two figures, on the paper's protocol."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anomexpert import Predictor
from anomexpert.errors import require
from anomexpert.explain.figures import prototypes_and_selection
from anomexpert.explain.prototypes import mean_selection, prototype_members
from anomexpert.files.folders import require_unused
from anomexpert.files.storage import write_bytes, write_text
from anomexpert.pages.charts import figure_bytes, figure_style, mark_as_synthetic
from anomexpert.pages.words import counted
from anomexpert_experiments.records.names import INDEX
from anomexpert_experiments.reports.manuscript import manuscript_table
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.runs.opening import DataOptions, open_trained
from anomexpert_experiments.studies.benchmark import (
    StudyOutcome,
    StudyPlan,
    StudyRequest,
    plan_study,
    run_study,
)
from anomexpert_experiments.studies.duration import expected_duration, in_words

STUDIES = ("comparison", "ablation", "sensitivity")
TABLES = {
    "comparison": ("table-1", "Comparison with other multiple-instance methods"),
    "ablation": ("table-2", "AnomExpert without each of its parts"),
}
PRINT_DPI = 300

logger = logging.getLogger(__name__)


def plan_paper(request: StudyRequest, out: Path) -> dict[str, StudyPlan]:
    """Each study has a folder in `out`. The request's `methods` choose the rows of Table 1."""
    require(
        not (out / INDEX).exists(),
        f"{out} is a single study. To continue it as Table 1, move it to comparison/ in a new "
        "folder, and give that folder as --out.",
    )
    if not any((out / name).is_dir() for name in STUDIES):
        require_unused(out)
    plans = {}
    for name in STUDIES:
        methods = request.methods if name == "comparison" else ()
        of_study = replace(request, config=f"paper-{name}", out=out / name, methods=methods)
        plans[name] = plan_study(of_study)
    return plans


def forecast(plans: Sequence[StudyPlan], jobs: int | None, is_here: bool) -> str:
    """How much is left to do. `is_here` is False if the runs go to another machine."""
    runs = [run for planned in plans for run in planned.runs]
    left = sum(not run.done for run in runs)
    text = f"Left to train: {left} of {counted(len(runs), 'run')}."
    if not left:
        return text
    if not (is_here and (duration := expected_duration(plans, jobs))):
        return f"{text} The time is estimated only for backbones that train on this machine."
    shortest, longest = map(in_words, duration)
    span = longest if shortest == longest else f"{shortest} to {longest}, as runs stop early or not"
    return (
        f"{text} Their backbones will take about {span}. That was timed on this machine, and "
        "leaves out reading the images, and starting and scoring each run."
    )


def make_paper(
    plans: dict[str, StudyPlan], out: Path, jobs: int | None, slurm: Sequence[str] | None
) -> bool:
    """Write each result as soon as its study ends. Returns whether all runs have finished."""
    outcomes = []
    for name, planned in plans.items():
        outcomes.append(outcome := run_study(planned, jobs, slurm))
        logger.info(outcome.text)
        if name in TABLES:
            _write_table(name, outcome, out)
        if name == "ablation":
            _write_prototypes(planned, outcome.results, out / "figure-3.pdf")
        if name == "sensitivity":
            write_bytes(out / "figure-4.pdf", (planned.out / "sensitivity.pdf").read_bytes())
    return all(outcome.is_done for outcome in outcomes)


def _write_table(study: str, outcome: StudyOutcome, out: Path) -> None:
    file, subject = TABLES[study]
    table = manuscript_table(outcome.results, outcome.table, subject, study)
    write_text(out / f"{file}.tex", table)
    write_bytes(out / f"{file}-notes.tex", (out / study / "table-notes.tex").read_bytes())


def _write_prototypes(planned: StudyPlan, results: StudyResults, file: Path) -> None:
    """Of the full model's first seed, and never of the best: that would choose on test cases."""
    variant = next(variant for variant in planned.variants if variant.name == results.reference)
    run = next(run for run in planned.runs if run.variant == variant.name)
    if not run.done:
        return
    device = "cpu" if run.config["trainer"]["accelerator"] == "cpu" else "auto"
    trained = open_trained(run.folder, variant.recipe.named_modules(), device)
    # The source may have moved since the run was trained, and the plan says where it is now.
    data = trained.own_data(DataOptions([run.config], []))
    predictions = Predictor(trained.model, data.cache).predict(data.cases_in(results.split))
    members, weights = prototype_members(predictions), mean_selection(predictions)
    with figure_style():
        figure = prototypes_and_selection(trained.model, members, weights, data.cache)
        if results.synthetic:
            mark_as_synthetic(figure)
        write_bytes(file, figure_bytes(figure, "pdf", PRINT_DPI))
