"""Float32 with all its bits, for the numbers that are reported."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Switch off autocast and TF32, in which CUDA's convolutions keep 10 of float32's 23 bits."""
    backends = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    before = [(backend, backend.fp32_precision) for backend in backends if device.type == "cuda"]
    try:
        for backend, _ in before:
            backend.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for backend, precision in before:
            backend.fp32_precision = precision
