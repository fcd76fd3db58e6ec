"""`anomexpert benchmark`."""

import argparse
from dataclasses import replace
from pathlib import Path

from anomexpert.files.folders import require_unused
from anomexpert_experiments.cli.report import report
from anomexpert_experiments.runs.tracking import Tracking
from anomexpert_experiments.studies.benchmark import check_variants, run_study
from anomexpert_experiments.studies.dashboards import log_study
from anomexpert_experiments.studies.definition import read_study
from anomexpert_experiments.studies.planning import plan
from anomexpert_experiments.studies.variants import expand


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "anomexpert benchmark",
        description="Run a study and write its tables. Call it again to continue.",
        epilog="Any setting of fit applies to every run: --data.source exams.csv",
        allow_abbrev=False,
    )
    parser.add_argument(
        "-c",
        "--config",
        default="comparison",
        help="a study's YAML, or comparison (the default), paper-comparison, ablation, "
        "ablation-plus, sensitivity",
    )
    parser.add_argument("--out", type=Path, help="the study's folder (default: runs/STUDY)")
    parser.add_argument("--base", nargs="+", metavar="CONFIG", help="in place of the study's base")
    parser.add_argument("--methods", nargs="+", default=[], metavar="NAME", help="only these rows")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED")
    parser.add_argument("--folds", type=int, help="cross-validate by patient, once for each seed")
    parser.add_argument(
        "--keep-test",
        action="store_const",
        const=True,
        help="make the folds of training and validation cases, and leave the test split alone",
    )
    parser.add_argument("--leave-one-out", metavar="COLUMN", help="test on each site in turn")
    parser.add_argument("--jobs", type=int, help="runs at a time (default: one per GPU or core)")
    parser.add_argument(
        "--slurm", nargs="*", metavar="KEY=VALUE", help="run as Slurm jobs: partition=gpu time=240"
    )
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs")
    parser.add_argument("--online", action="store_true", help="send curves and scores to W&B")
    given, overrides = parser.parse_known_args(arguments)

    study, file = read_study(given.config)
    replaceable = ("base", "seeds", "folds", "keep_test", "leave_one_out")
    chosen = {name: getattr(given, name) for name in replaceable}
    study = replace(study, **{name: value for name, value in chosen.items() if value is not None})
    out = given.out or Path("runs") / file.stem
    if not (out / "study.json").exists():
        require_unused(out)
    if given.online:
        overrides.append("--wandb.mode=online")
    variants = expand(study, overrides, given.methods)
    runs = plan(study, out.resolve().name, variants, out)
    if given.dry_run:
        check_variants(variants, runs)
        print("\n".join(f"{'done' if run.done else 'to do':6}{run}" for run in runs))
        return 0

    run_study(study, file.stem, variants, runs, out, given.jobs, given.slurm)
    results, table = report(out)
    tracking = Tracking(**runs[0].config["wandb"] | {"variant": None})
    log_study(tracking, out, table, results.synthetic)
    return int(not results.complete)
