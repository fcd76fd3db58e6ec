"""A heat map as a page holds it."""

import io

import matplotlib
import numpy as np
import PIL.Image
import torch

from anomexpert.explain.heat_maps import heat_layer


def test_a_saved_layer_has_each_weights_colour_and_is_clear_at_zero():
    weights, content = [0, 0.125, 0.5, 1.0], io.BytesIO()
    heat_layer(torch.tensor([weights]), (4, 1)).save(content, "PNG")
    (row,) = np.asarray(PIL.Image.open(content).convert("RGBA"))
    assert (row[:, :3] == matplotlib.colormaps["viridis"](weights, bytes=True)[:, :3]).all()
    assert row[:, 3].tolist() == [0, 47, 127, 127]
