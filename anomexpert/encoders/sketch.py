"""A small copy of an image's patches, by which it can be compared with another image."""

from typing import NamedTuple

import torch
from torch import Tensor

from anomexpert.encoders.fitted import Fitted


class Sketches(NamedTuple):
    """The parts of a sketch, for any leading axes."""

    phase: Tensor
    """(...,): the place along the direction in which two images of one view differ most."""
    view: Tensor
    """(..., view width): the coarse layout, less the directions in which such images differ."""
    cells: Tensor
    """(..., cells, channels), or an empty tensor if only the phase is needed."""


class Sketch(Fitted):
    """z_p = (x_p − mean) A for each patch, pooled to a fine grid of cells and to a coarse one, g.

        phase = g · v_1,  view = g − Σ_k (g · v_k) v_k

    The v_k are the directions in which images of the same view differ, as a heart does between
    diastole and systole. Only a method that compares images fills it, in `model.sketching`.
    """

    mean: Tensor
    axes: Tensor
    coarse: Tensor
    changes: Tensor
    fine: Tensor | None

    def __init__(self) -> None:
        super().__init__("mean", "axes", "coarse", "changes", "fine")

    @property
    def width(self) -> int:
        if not self.is_filled:
            return 0
        cells = 0 if self.fine is None else len(self.fine)
        return 1 + len(self.changes) + cells * self.axes.shape[1]

    def forward(self, patches: Tensor) -> Tensor:
        """(images, patches, patch width) → (images, `width`)."""
        return self.of_channels(patches @ self.axes - self.mean @ self.axes)

    def of_channels(self, channels: Tensor) -> Tensor:
        layout = (self.coarse @ channels).flatten(1)
        changed = layout @ self.changes
        parts = [changed[:, :1], layout - changed @ self.changes.T]
        if self.fine is not None:
            parts.append((self.fine @ channels).flatten(1))
        return torch.cat(parts, dim=1)

    def parts(self, sketches: Tensor) -> Sketches:
        end = 1 + len(self.changes)
        cells = sketches[..., end:]
        if self.fine is not None:
            cells = torch.unflatten(cells, -1, (len(self.fine), self.axes.shape[1]))
        return Sketches(sketches[..., 0], sketches[..., 1:end], cells)
