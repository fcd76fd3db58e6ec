"""`anomexpert fit`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from anomexpert import AnomExpertCLI
from anomexpert.errors import require
from anomexpert.files.folders import first_unused
from anomexpert.presets.layers import Settings
from anomexpert.presets.names import packaged_methods
from anomexpert_experiments.reports.accuracy.readings import check_readers
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import files_of, write_report
from anomexpert_experiments.runs.resuming import stored_base
from anomexpert_experiments.runs.scoring import summary
from anomexpert_experiments.runs.training import fit

_ABOUT = {"prog": "anomexpert fit", "description": "Every setting of a recipe."}


class RecipeCLI(AnomExpertCLI):
    """Only parses. A run makes its own data, model and Trainer, since each fold needs them anew."""

    def __init__(self, arguments: Sequence[str], base: Sequence[Settings] | None = None) -> None:
        super().__init__(args=list(arguments), run=False, base=base, parser_kwargs=_ABOUT)

    def instantiate_classes(self) -> None:
        pass


def main(given: Namespace) -> None:
    arguments = given.recipe_arguments
    if given.help_all or given.model_help:
        method = packaged_methods().get(given.model_help, given.model_help)
        arguments = [f"--model.help={method}" if method else "--help"]
    require(given.out or not given.resume, "--resume needs the run's folder as --out.")
    base = stored_base(given.out, given.config, given.settings) if given.resume else None
    recipe = RecipeCLI(arguments, base).recipe
    if given.print_config:
        print(recipe.as_yaml())
        return
    folder = given.out or first_unused(Path("runs/run"))
    check_readers(given.reader, recipe)
    results = fit(recipe, folder, given.resume)
    if results is None:
        return
    cache = recipe.source.cache
    epoch = f", epoch {results['best_epoch']}" if "best_epoch" in results else ""
    print(f"\n{results['method']}{epoch}\n{summary(results)}")
    stored = Stored(folder, readers=given.reader)
    print(f"\n{write_report(stored)}\n")
    print(f"Run:   {folder} ({files_of(stored)}, metrics.json, best.ckpt, predictions)")
    print(f"Cache: {cache.folder} ({cache.size_in_bytes() / 1e6:,.0f} MB; safe to delete)")
    print(f"Open:  {folder / 'report.html'}")
