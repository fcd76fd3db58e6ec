"""The figures of prototypes, at the paper's size and with the names that a user gives them."""

from itertools import combinations
from types import SimpleNamespace

import pytest
import torch

from anomexpert import CaseBagDataModule
from anomexpert.explain.figures import prototypes_and_selection, selection_map
from anomexpert.pages.charts import figure_style

PLANES = ["four-chamber view", "left ventricular outflow tract", "femur"]


@pytest.mark.parametrize("has_gallery", [True, False])
def test_no_name_covers_another(exams, has_gallery):
    data, weights = CaseBagDataModule(str(exams)), torch.rand(9, 30)
    model = SimpleNamespace(
        class_names=[f"Alobar holoprosencephaly {number}" for number in range(9)],
        provenance=SimpleNamespace(prototype_names=dict(enumerate(PLANES * 10))),
    )
    members = dict.fromkeys(range(30), data.cases[1].images)
    with figure_style():
        if has_gallery:
            figure = prototypes_and_selection(model, members, weights, data.cache)
        else:
            figure = selection_map(model, weights)
        figure.draw_without_rendering()
        texts = figure.findobj(lambda part: "(P" in getattr(part, "get_text", str)())
        texts = [text for text in texts if text.get_visible()] + figure.axes[-2].get_yticklabels()
        boxes = [text.get_window_extent() for text in texts]
    assert len(boxes) == 39 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    # A page of Springer's LNCS is 122 by 193 mm, and the caption needs some of it.
    assert figure.get_figheight() / figure.get_figwidth() < 175 / 122
