"""Encoding a batch of any size in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

# The paper's batches, 8 cases of at most 25 images, stay whole: recomputing costs a third more.
LARGEST_WHOLE_BATCH, CHUNK_SIZE = 256, 32


def in_chunks(
    encode: Callable[[Tensor], Tensor], network: nn.Module, pixels: Tensor, size: int | None
) -> Tensor:
    """`encode(pixels)`, keeping no chunk's activations: the backward pass computes them again.

    BatchNorm in training would normalise each chunk separately. A network that has any is
    therefore chunked only if `size` is set.
    """
    if size is None and len(pixels) <= LARGEST_WHOLE_BATCH:
        return encode(pixels)
    norms = training_norms(network)
    count = math.ceil(len(pixels) / (size or CHUNK_SIZE))
    if count == 1 or (norms and size is None):
        return encode(pixels)

    def recomputed(chunk: Tensor) -> Any:
        contexts = nullcontext(), _statistics_set_aside(norms)
        return checkpoint(encode, chunk, use_reentrant=False, context_fn=lambda: contexts)

    return torch.cat([recomputed(chunk) for chunk in pixels.tensor_split(count)])


def training_norms(network: nn.Module) -> list[_BatchNorm]:
    """The layers whose output for one image depends on the others in its batch."""
    return [m for m in network.modules() if isinstance(m, _BatchNorm) and m.training]


@contextmanager
def _statistics_set_aside(norms: Sequence[nn.Module]) -> Iterator[None]:
    """The second pass over a chunk must not count in the running statistics."""
    kept = [(norm, *named) for norm in norms for named in norm.named_buffers(recurse=False)]
    for norm, name, buffer in kept:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in kept:
            setattr(norm, name, buffer)
