"""The base of the parts that are fitted to the training data in one go, before the first epoch."""

import torch
from torch import Tensor, nn


class Fitted(nn.Module):
    """Buffers that are None until `load_state_dict` fills them, in a size that the data sets."""

    _anchor: Tensor

    def __init__(self, *names: str) -> None:
        super().__init__()
        self._names = names
        for name in names:
            self.register_buffer(name, None)
        # An empty part has no other tensor by which to know its device.
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)
        self.register_load_state_dict_pre_hook(_make_room)  # type: ignore[no-untyped-call]

    @property
    def is_filled(self) -> bool:
        return getattr(self, self._names[0]) is not None

    def forget(self) -> None:
        self.load_state_dict({})


def _make_room(part: Fitted, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in part._names:
        saved = state.get(prefix + name)
        setattr(part, name, None if saved is None else part._anchor.new_zeros(saved.shape))
