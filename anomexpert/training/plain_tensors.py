"""Computing inside Lightning's `configure_model`, a hook that is meant for building layers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.fabric.utilities.init import _EmptyInit
from torch.utils._device import DeviceContext


@contextmanager
def plain_tensors() -> Iterator[None]:
    """New tensors are on the CPU again, and no operation takes a detour through Python.

    Lightning makes its own device the default there, by two modes that intercept each operation.
    `torch.device("cpu")` would undo the first effect, and leave small operations as slow.
    """
    overrides: Any = torch.overrides  # PyTorch has no public way to leave a mode early.
    modes = overrides._get_current_function_mode_stack()
    with ExitStack() as context:
        for _ in modes:
            context.enter_context(overrides._pop_mode_temporarily())
        for mode in modes:
            if not isinstance(mode, DeviceContext | _EmptyInit):
                context.enter_context(mode)
        yield
