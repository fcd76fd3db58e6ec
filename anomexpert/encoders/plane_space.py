"""A few coordinates of an image that follow its plane, and not its patient or its scanner."""

from torch import Tensor
from torch.nn.functional import normalize

from anomexpert.encoders.fitted import Fitted

# A change here changes what saved models compute, so it needs a new setting.
LENGTH = 8.0
"""That of an image's coordinates. The neck's output, beside them, is about as long."""


class PlaneSpace(Fitted):
    """c_i = 8 · unit((h_i − mean) P). It gives zeros until `training.plane_finding` has fitted it.

    An image needs no exam around it, so a missing plane moves no other image's coordinates.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, width: int) -> None:
        super().__init__("mean", "projection")
        self.width = width

    def forward(self, views: Tensor) -> Tensor:
        """(images, backbone features that no label has shaped) → (images, `width`)."""
        if not self.is_filled:
            return views.new_zeros(views.shape[0], self.width)
        return LENGTH * normalize((views - self.mean) @ self.projection, dim=1)
