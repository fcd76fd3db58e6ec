"""The model that a cross-validation ends with: the ensemble of its folds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from anomexpert import load
from anomexpert.ensemble import Ensemble
from anomexpert.errors import require, some
from anomexpert_experiments.reports.accuracy.new_site import home_figures
from anomexpert_experiments.reports.results import RunResult, StudyResults, read_results
from anomexpert_experiments.runs import scoring
from anomexpert_experiments.runs.members import fit_on_stored_scores, folder_of
from anomexpert_experiments.runs.opening import Trained, open_trained


def folds_ensemble(folder: Path, method: str | None, trust: Sequence[str]) -> Trained:
    """Join all folds and seeds of one method. Its results are the out-of-fold scores."""
    study = read_results(folder)
    method = _finished_method(study, method, folder)
    runs = study.finished(method)
    if len(runs) == 1:
        return open_trained(runs[0].folder, trust, "cpu")
    repeats = [study.pooled(seed, study.split_of_folds) for seed in study.complete_seeds(method)]
    model = Ensemble.of([load(folder, trust) for run in runs for folder in _members(run)])
    # The ensemble averages the seeds, so its rule is fitted on their average too.
    fit_on_stored_scores(model, repeats, out_of_fold=True)
    scores = [repeat.scores() for repeat in repeats]
    counts = {q.name: int(q.present.sum()) for q in repeats[0].of_each_class}
    leaks = ("images_in_two_splits", "patients_in_two_splits")
    results = replace(
        scoring.about(model),
        test={name: fmean(of_seed[name] for of_seed in scores) for name in scores[0]},
        out_of_fold="test",
        support={"test": counts},
        excluded=runs[0].metrics.get("excluded"),
        synthetic=study.synthetic,
        leaks={name: max(run.metrics.get(name, 0) for run in runs) for name in leaks},
        caveats=list(dict.fromkeys(note for run in runs for note in run.metrics["caveats"])),
    )
    home = home_figures(repeats[0])
    return Trained(model, None, runs[0].config, results.entries(), exported_home=home)


def _members(run: RunResult) -> list[Path]:
    """In a study of an earlier release, each run is the model of one fold."""
    folds = run.metrics.get("folds", ())
    return [folder_of(run.folder, fold["fold"]) for fold in folds] or [run.folder]


def _finished_method(study: StudyResults, method: str | None, folder: Path) -> str:
    require(
        study.folds or study.leave_one_out,
        f"{folder} has no folds to make an ensemble of. Export one of the folders in its runs/, "
        "or run a study with --folds 5 --keep-test.",
    )
    rows = list(study.variants)
    method = rows[0] if method is None and len(rows) == 1 else method
    require(method in rows, f"Give --method as one of {some(rows, 20)}.")
    left = sum(run.method == method and not run.metrics for run in study.runs)
    require(not left, f"{left} runs of {method} have not finished. Call benchmark again.")
    return str(method)
