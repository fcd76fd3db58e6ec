"""The rows of a study's table: named variants, a grid or a sweep, each as resolved settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from anomexpert import CaseBagDataModule, Recipe
from anomexpert.errors import InputError, require, some
from anomexpert.presets.layers import Settings, assignments, flattened, listed
from anomexpert_experiments.reports.tuning import as_typed
from anomexpert_experiments.runs.folds import Folds
from anomexpert_experiments.studies.definition import Study

MAX_CHANGES = 1_000


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: Recipe
    swept: dict[str, Any]
    """Where it lies on the sensitivity curve of each of these settings."""
    changes: Sequence[Settings]
    """What the study and the command line set on top of the base configs."""

    @cached_property
    def folds(self) -> Folds:
        """Of a variant that is cross-validated. All its seeds have the same folds."""
        with blaming(self.name):
            return Folds.of(self.recipe)


def expand(study: Study, overrides: Sequence[Settings], selected: Sequence[str]) -> list[Variant]:
    """Parse the `selected` variants, or all."""
    named = {name: changes or {} for name, changes in study.variants.items()}
    if study.grid:
        points = [dict(zip(study.grid, p, strict=True)) for p in product(*study.grid.values())]
        named = {
            ", ".join(filter(None, [name, _point_name(point)])): changes | point
            for name, changes in (named or {"": {}}).items()
            for point in points
        }
    named = named or {"base": {}}
    reference = study.reference or next(iter(named))
    require(reference in named, f"The reference {reference!r} is not one of {some(named, 20)}.")

    def changes_of(name: str) -> list[Settings]:
        changes = dict(assignments(study.settings_for(name))) | dict(assignments(named[name]))
        require(
            len(changes) <= MAX_CHANGES,
            f"Variant {name!r} changes over {MAX_CHANGES:,} settings, which is the limit.",
        )
        return [changes, *overrides, study.fold_settings]

    sources: dict[str, CaseBagDataModule] = {}

    def parse(name: str) -> Recipe:
        configs = [*listed(study.base), *changes_of(name)]
        with blaming(name):
            return Recipe(*configs, base=study.layers_under(name), sources=sources)

    swept: dict[str, dict[str, Any]] = study.stored["variants"] if study.is_as_stored else {}
    if study.sweep:
        resolved = flattened(parse(reference).settings)
        usual = {key.replace(".init_args", ""): value for key, value in resolved.items()}
        swept[reference] = {key: usual.get(key.replace(".init_args", "")) for key in study.sweep}
        for key, values in study.sweep.items():
            for point in ({key: value} for value in values if value != swept[reference][key]):
                named[_point_name(point)] = named[reference] | point
                swept[_point_name(point)] = point

    unknown = [name for name in selected if name not in named]
    require(not unknown, f"The study has no {some(unknown)}. It has {some(named, 20)}.")
    names = [name for name in named if name in selected or not selected]
    variants = [Variant(name, parse(name), swept.get(name, {}), changes_of(name)) for name in names]
    _refuse_twins(variants)
    return variants


@contextmanager
def blaming(variant: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Variant {variant!r}: {error}") from error


def _refuse_twins(variants: Sequence[Variant]) -> None:
    """An override such as `--model X` would otherwise put one method's results under ten names."""
    first_with: dict[str, str] = {}
    for variant in variants:
        twin = first_with.setdefault(repr(variant.recipe.settings), variant.name)
        require(
            twin == variant.name,
            f"Variants {twin!r} and {variant.name!r} have the same settings. Does an override undo "
            "their difference?",
        )


def _point_name(point: dict[str, Any]) -> str:
    return ", ".join(f"{key.rpartition('.')[2]}={as_typed(value)}" for key, value in point.items())
