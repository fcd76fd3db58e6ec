"""`anomexpert fit`."""

from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.folders import first_unused
from anomexpert_experiments.cli import parsers
from anomexpert_experiments.reports.accuracy.writing import FILES, write_report
from anomexpert_experiments.runs.scoring import summary
from anomexpert_experiments.runs.settings import RunSettings
from anomexpert_experiments.runs.training import fit


def main(arguments: list[str]) -> None:
    options, overrides = parsers.fit().parse_known_args(arguments)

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
    print(f"\n{write_report(folder)}\n")
    print(f"Run:   {folder} ({FILES}, metrics.json, best.ckpt, predictions)")
    print(f"Cache: {cache.folder} ({cache.size_in_bytes() / 1e6:,.0f} MB; safe to delete)")
    print(f"Open:  {folder / 'report.html'}")
