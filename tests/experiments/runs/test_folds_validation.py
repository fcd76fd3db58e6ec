"""A fold's model gives up training cases only if the recipe has a use for validation."""

import pytest

from anomexpert import Recipe
from anomexpert_baselines import MeanNetMIL
from anomexpert_experiments.runs.folds import Folds


class Watching(MeanNetMIL):
    def configure_callbacks(self):
        return []


@pytest.mark.parametrize(
    ("settings", "splits"),
    [
        ({}, {"train"}),
        ({"choose_epoch": "auc"}, {"train", "val"}),
        ({"model": f"{__name__}.Watching"}, {"train", "val"}),
    ],
)
def test_which_recipes_train_on_all_cases_of_the_other_folds(exams, settings, splits):
    folds = Folds.of(Recipe({"data.source": str(exams), "folds": 3}, settings))
    cases = folds.for_training(folds.learned_from(folds.names[0]))
    assert {case.split for case in cases} == splits
