"""`anomexpert fit`."""

from argparse import Namespace
from collections.abc import Sequence

from anomexpert import AnomExpertCLI
from anomexpert.errors import require
from anomexpert.presets.layers import Settings
from anomexpert.presets.names import packaged_methods
from anomexpert_experiments.api import fit
from anomexpert_experiments.runs.resuming import stored_base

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
    run = fit(
        out=given.out,
        config=recipe,
        resume=given.resume,
        readers=given.reader,
        explain=given.explain,
    )
    if run is not None:
        print(run.text)
