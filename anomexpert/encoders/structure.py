"""A user's network as text: its layers and attributes, without the values of its parameters.

The text is what `torch.save` writes, and is read by PyTorch's weights-only loader. That loader may
call whatever it is allowed to name, so each name is vetted first.
"""

import base64
import io
import pickle
from collections.abc import Sequence
from functools import cache
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from anomexpert.errors import InputError, first_line, require
from anomexpert.trust import OWN_PACKAGES, import_trusted, is_within, require_trusted

# Constructing one of these has no side effects.
PLAIN_TYPES = {
    *(f"builtins.{name}" for name in ("bool", "int", "float", "str", "list", "tuple", "dict")),
    *(f"builtins.{name}" for name in ("frozenset", "range", "slice")),
    *(f"pathlib.{name}" for name in ("PosixPath", "WindowsPath")),
    "argparse.Namespace",
    "collections.defaultdict",
    "functools.partial",
    "types.SimpleNamespace",
}


def structure_of(network: nn.Module) -> str:
    stream = io.BytesIO()
    torch.save(network, stream, SimpleNamespace(__name__="pickle", Pickler=_Pickler))
    return base64.b64encode(stream.getvalue()).decode()


def rebuild(structure: str, trust: Sequence[str], file: object) -> nn.Module:
    """The network on the CPU, with parameters of zeros."""
    try:
        require_trusted(modules_to_trust(structure), trust, file)
        allowed: list[Any] = [(_vetted(path, trust, file), path) for path in _names_in(structure)]
        # Leaving `safe_globals` would also withdraw what the program had allowed before.
        allowed = [pair for pair in allowed if pair not in torch.serialization.get_safe_globals()]
        with torch.serialization.safe_globals(allowed):
            network = torch.load(_stream(structure), map_location="cpu", weights_only=True)
        for parameter in network.parameters():
            parameter.data = torch.zeros(parameter.shape, dtype=parameter.dtype)
    except InputError:
        raise
    # The archive reader, the unpickler and the user's classes share no base error.
    except Exception as error:
        raise InputError(f"{file}: cannot rebuild the network: {first_line(error)}") from error
    require(isinstance(network, nn.Module), f"{file}: the network is not a torch.nn.Module.")
    return network  # type: ignore[no-any-return]


def modules_to_trust(structure: str) -> list[str]:
    """What `rebuild` needs in `trust`."""
    foreign = [path for path in _names_in(structure) if path not in _harmless()]
    modules = {path.rpartition(".")[0] for path in foreign}
    return sorted(module for module in modules if not is_within(module, OWN_PACKAGES))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, nn.Parameter):
            one_number = torch.zeros((), dtype=value.dtype).expand(value.shape)
            return nn.Parameter(one_number, value.requires_grad).__reduce_ex__(2)
        if isinstance(value, np.generic):
            return type(value.item()), (value.item(),)
        if isinstance(value, BuiltinFunctionType) and value.__module__ == "torch":
            return value.__name__  # Otherwise torch.relu would be stored as a call of getattr.
        return NotImplemented


def _stream(structure: str) -> io.BytesIO:
    return io.BytesIO(base64.b64decode(structure))


def _names_in(structure: str) -> list[str]:
    return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(_stream(structure)))


def _vetted(path: str, trust: Sequence[str], file: object) -> Any:
    module = path.rpartition(".")[0]
    if path in _harmless():
        return import_trusted(path, [module], file)
    found = import_trusted(path, trust, file)
    # A module also exposes what it imports. This project's are always trusted, and can write files.
    require(
        getattr(found, "__module__", None) == module
        and not is_within(module, ("builtins", *OWN_PACKAGES)),
        f"{file} holds {path}, which is not part of a network that can be stored.",
    )
    return found


@cache
def _harmless() -> frozenset[str]:
    """Plain values, the layers of torch.nn, and PyTorch's operations on tensors."""
    layers = [
        layer
        for layer in (*vars(nn.modules).values(), nn.modules.linear.NonDynamicallyQuantizableLinear)
        if isinstance(layer, type) and issubclass(layer, nn.Module)
    ]
    operations = torch.overrides.get_overridable_functions()
    functions = [*operations[torch], *operations[nn.functional], nn.functional.hardswish]
    paths = {f"{known.__module__}.{known.__name__}" for known in layers + functions}
    return frozenset(PLAIN_TYPES | paths)
