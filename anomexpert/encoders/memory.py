"""A memory of normal patches, and how far each new patch lies from it."""

import torch
from torch import Tensor, nn

from anomexpert.encoders.localiser import blurred

# A change here changes what saved models compute, so it needs a new setting.
DISTANCE_BLUR = 0.7
"""A standard deviation, in patches."""
_BUFFERS = ("mean", "whitening", "centres")


class Memory(nn.Module):
    """novelty_p = blur(min_k ‖(x_p − mean) W − centre_k‖), which is about 1 for a normal patch.

    It is empty, and gives zeros, until `training.remembering` has filled it.
    """

    mean: Tensor | None
    whitening: Tensor | None
    centres: Tensor | None
    _anchor: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in _BUFFERS:
            self.register_buffer(name, None)
        # An empty memory has no other tensor by which to know its device.
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)
        self.register_load_state_dict_pre_hook(_make_room)  # type: ignore[no-untyped-call]

    @property
    def is_filled(self) -> bool:
        return self.centres is not None

    def forget(self) -> None:
        self.mean = self.whitening = self.centres = None

    def forward(self, patches: Tensor) -> Tensor:
        """(images, patches, width) → (images, patches)."""
        if self.mean is None or self.whitening is None or self.centres is None:
            return torch.zeros_like(patches[..., 0])
        squares = squared_distances((patches - self.mean) @ self.whitening, self.centres)
        return blurred(squares.amin(dim=-1).sqrt(), DISTANCE_BLUR)


def squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    """(..., width) and (centres, width) → (..., centres). ONNX lacks `torch.cdist`."""
    lengths = points.square().sum(dim=-1, keepdim=True) + centres.square().sum(dim=1)
    return (lengths - 2 * points @ centres.T).clamp(min=0)


def _make_room(memory: Memory, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Before weights are loaded: whether there is a memory, and its size, depend on the data."""
    for name in _BUFFERS:
        saved = state.get(prefix + name)
        setattr(memory, name, None if saved is None else memory._anchor.new_zeros(saved.shape))
