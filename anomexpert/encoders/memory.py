"""A memory of the normal cases' patches and planes, and how far a new case lies from it."""

import torch
from torch import Tensor

from anomexpert.encoders.fitted import Fitted
from anomexpert.encoders.localiser import blurred
from anomexpert.linear import product

# A change here changes what saved models compute, so it needs a new setting.
DISTANCE_BLUR = 1.0
"""A standard deviation, in patches."""


class Memory(Fitted):
    """novelty_p = blur(min_k ‖(x_p − mean) W − centre_k‖), which is about 1 for a normal patch.

    It gives zeros until `training.remembering` has filled it.
    """

    mean: Tensor
    whitening: Tensor
    centres: Tensor | None

    def __init__(self) -> None:
        super().__init__("mean", "whitening", "centres")

    def forward(self, patches: Tensor) -> Tensor:
        """(images, patches, width) → (images, patches)."""
        if self.centres is None:
            return torch.zeros_like(patches[..., 0])
        whitened = product(patches - self.mean, self.whitening)
        squares = squared_distances(whitened, self.centres)
        return blurred(squares.amin(dim=-1).sqrt(), DISTANCE_BLUR)


class UsualPlanes(Fitted):
    """The planes that most normal exams have: distance_ik = ‖(h_i P − centre_k) W_k‖ + offset_k.

    It is in the units of the patches' novelty, and zero until `training.usual_planes` has run.
    """

    projection: Tensor
    centres: Tensor | None
    whitenings: Tensor
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__("projection", "centres", "whitenings", "offsets")

    def forward(self, views: Tensor) -> Tensor:
        """(images, width) → (images, planes)."""
        if self.centres is None:
            return views.new_zeros(views.shape[0], 1)
        whitened = (views @ self.projection - self.centres[:, None]) @ self.whitenings
        return whitened.square().sum(dim=2).sqrt().T + self.offsets


def gaps_at_nearest_images(distances: Tensor) -> Tensor:
    """(cases, images, planes) → (cases, images), which add up to max_k min_i distance_ik.

    That is a case's gap. It stands at the image that comes nearest to the worst matched plane.
    """
    gap, plane = distances.amin(dim=1, keepdim=True).max(dim=2, keepdim=True)
    is_nearest = distances.gather(2, plane.expand_as(distances[..., :1])) == gap
    return (gap * is_nearest / is_nearest.sum(dim=1, keepdim=True))[..., 0]


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """(..., width) and (centres, width) → (..., centres). ONNX lacks `torch.cdist`."""
    lengths = points.square().sum(dim=-1, keepdim=True) + centres.square().sum(dim=1)
    return (lengths - 2 * product(points, centres.T)).clamp(min=0)
