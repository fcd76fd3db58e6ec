"""`anomexpert fit`."""

import argparse
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.folders import first_unused
from anomexpert_experiments.runs.scoring import summary
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.runs.training import fit

EPILOG = """Any setting can be overridden by its dotted name:
  --data.source exams.csv      phantom, a folder or a sheet
  --model TransMIL             a method's name, or the class path of your own
  --model.lr 3e-4  --model.encoder.name resnet50  --trainer.max_epochs 10
  --optimizer AdamW  --optimizer.lr 1e-3  --lr_scheduler StepLR  --lr_scheduler.step_size 10
  --seed_everything 1
  --evaluate_test false        leave the test split untouched
  --print_config               print every setting, and stop
  --model.help NAME            describe a method's settings"""


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anomexpert fit",
        description="Train a method, and test its best epoch.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "-c",
        "--config",
        action="append",
        default=[],
        help="a YAML file or a preset (strong, finetune, demo, frozen, fast, paper-vit-small, "
        "paper-vit-tiny)",
    )
    parser.add_argument("--out", type=Path, help="the run's folder (default: a new one in runs/)")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out, if any")
    parser.add_argument("--online", action="store_true", help="send the curves and scores to W&B")
    parser.add_argument("--help-all", action="store_true", help="describe every setting")
    options, overrides = parser.parse_known_args(arguments)

    require(options.out or not options.resume, "--resume needs the run's folder as --out.")
    if options.resume and not options.config:
        stored = options.out / "config.yaml"
        require(stored.is_file(), f"There is no run to resume in {options.out}.")
        options.config = [stored]
    if options.online:
        overrides.append("--wandb.mode=online")
    if options.help_all:
        overrides.append("--help")
    settings = RunSettings([*(f"--config={config}" for config in options.config), *overrides])
    folder = options.out or first_unused(Path("runs/run"))
    results = fit(settings, folder, options.resume)
    if results is None:
        return

    cache = settings.datamodule.cache
    print(f"\n{results['method']}, best epoch {results['best_epoch']}\n{summary(results)}")
    print(f"Run:   {folder} (metrics.json, best.ckpt, history.csv, predictions)")
    print(f"Cache: {cache.folder} ({cache.size_in_bytes() / 1e6:,.0f} MB; safe to delete)")
