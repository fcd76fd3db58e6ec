"""The methods of a study share an encoder, so its parts are fitted once for each seed and split."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version

import numpy as np
from safetensors.torch import load, save
from torch import nn

from anomexpert.data.images.store import ArrayStore


def fit_once(store: ArrayStore, part: nn.Module, fit: Callable[[], None], inputs: object) -> None:
    """Call `fit`, or load what it made of the part before. `repr(inputs)` is all that it reads."""
    # Another release may fit the same inputs in another way.
    described = repr((version("anomexpert"), type(part).__name__, inputs))
    key = hashlib.sha256(described.encode()).hexdigest()
    if key in store:
        part.load_state_dict(load(store[key].tobytes()))
        return
    fit()  # Not within `fill`, whose lock would make the runs of other folds wait.
    state = save({name: tensor.cpu().contiguous() for name, tensor in part.state_dict().items()})
    store.fill({key: np.frombuffer(state, np.uint8)}, list, "Storing")
