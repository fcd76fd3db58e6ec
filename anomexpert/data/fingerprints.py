"""Short digests: of the images that a model has seen, and of plain values."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


def fingerprints(cache_keys: Iterable[str]) -> Tensor:
    """One for each key. It follows from a file's content and the frame, and from no name."""
    digests = b"".join(hashlib.sha256(key.encode()).digest()[:8] for key in cache_keys)
    return torch.tensor(np.frombuffer(digests, "<i8"))


def digest(plain_value: object) -> str:
    return hashlib.sha256(ascii(plain_value).encode()).hexdigest()[:16]
