"""A user's network as the backbone: a checked copy, and all that its output depends on."""

import copy
import sys
from collections.abc import Iterator
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import timm
import torch
from torch import Tensor, nn

from anomexpert.encoders.config import PRETRAINED, RANDOM, EncoderConfig
from anomexpert.encoders.structure import modules_to_trust, rebuild, structure_of
from anomexpert.errors import InputError, first_line


def checked_copy(network: nn.Module, config: EncoderConfig) -> tuple[nn.Module, str]:
    """A float32 copy on the CPU, and its structure.

    The copy is made in the same way as on loading, so a network that cannot be saved fails now.
    """
    name = type(network).__name__
    try:
        if any(map(nn.parameter.is_lazy, network.parameters())):
            network = copy.deepcopy(network).cpu().eval()
            network(torch.zeros(1, 3, config.image_size, config.image_size))
        structure = structure_of(network)
        rebuilt = rebuild(structure, modules_to_trust(structure), "it")
        rebuilt.load_state_dict(network.state_dict())
    # Pickling runs the user's code, which can raise anything.
    except Exception as error:
        raise InputError(
            f"The network {name} could not be saved with the model: {first_line(error)}\n"
            "Define its classes and functions at the top level of a module. Its attributes may be "
            "layers, tensors and plain values, but no lambda, bound method or NumPy array."
        ) from error
    if config.weights not in (PRETRAINED, RANDOM):
        try:
            rebuilt.load_state_dict(timm.models.load_state_dict(config.weights))
        # The readers of weights share no base error.
        except Exception as error:
            reason = " ".join(str(error).split())[:300] or "there is no such file"
            raise InputError(f"Cannot load {config.weights} into {name}: {reason}") from error
    return rebuilt.float(), structure


def description_of(value: Any, seen: dict[int, Any] | None = None) -> Iterator[bytes]:
    """Bytes that describe the tensors, attributes and code in `value`, alike in every process.

    A pickle would differ: it depends on the order of sets, and on which strings are one object.
    """
    seen = {} if seen is None else seen
    if isinstance(value, Tensor):
        yield repr((value.dtype, value.shape)).encode()
        yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(description_of(member)) for member in value)
    elif type(value) in (list, tuple, dict):
        yield f"{type(value).__name__} of {len(value)}".encode()
        for member in value.items() if isinstance(value, dict) else value:
            yield from description_of(member, seen)
    elif isinstance(value, str | bytes | int | float | None) or value is ...:
        yield f"{value!r},".encode()
    elif id(value) in seen:
        yield f"object {list(seen).index(id(value))}".encode()
    else:
        # Holding the value keeps a later one from getting its id.
        seen[id(value)] = value
        yield from description_of(_parts(value), seen)


def _parts(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, BuiltinFunctionType):
        return value.__module__, value.__name__
    if isinstance(value, type | FunctionType):
        return value.__module__, value.__qualname__, _code(value)
    if isinstance(value, nn.Module):
        return type(value), {key: v for key, v in vars(value).items() if key != "training"}
    reduced = value.__reduce_ex__(2)
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _code(definition: type | FunctionType) -> list[Any]:
    """Its source file, which has its helpers, and its bytecode, since a notebook has no file."""
    package = definition.__module__.partition(".")[0]
    if package == "torch" or package in sys.stdlib_module_names - {"__main__"}:
        return []
    file = Path(getattr(sys.modules.get(definition.__module__), "__file__", None) or "")
    source = file.read_bytes() if file.is_file() else b""
    if isinstance(definition, FunctionType):
        return [source, definition.__code__]
    members = vars(definition).items()
    methods = [member.__code__ for _, member in members if isinstance(member, FunctionType)]
    constants = {name: v for name, v in members if isinstance(v, int | float | str)}
    return [source, methods, constants, definition.__bases__]
