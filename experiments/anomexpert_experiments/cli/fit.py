"""`anomexpert fit`."""

from argparse import Namespace
from collections.abc import Sequence

from anomexpert import AnomExpertCLI
from anomexpert.errors import require
from anomexpert.presets.layers import Settings
from anomexpert.presets.names import packaged_methods
from anomexpert_experiments.api import fit
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import files_of
from anomexpert_experiments.runs.resuming import stored_base
from anomexpert_experiments.runs.scoring import summary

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
    run = fit(out=given.out, config=recipe, resume=given.resume, readers=given.reader)
    if run is None:
        return
    results, cache = run.metrics, recipe.source.cache
    epoch = f", epoch {results['best_epoch']}" if "best_epoch" in results else ""
    print(f"\n{results['method']}{epoch}\n{summary(results)}")
    print(f"\n{run.text}\n")
    files = files_of(Stored(run.folder))
    print(f"Run:   {run.folder} ({files}, metrics.json, best.ckpt, predictions)")
    print(f"Cache: {cache.folder} ({cache.size_in_bytes() / 1e6:,.0f} MB; safe to delete)")
    print(f"Open:  {run.folder / 'report.html'}")
