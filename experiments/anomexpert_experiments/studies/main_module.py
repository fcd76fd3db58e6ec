"""How a run's process gets the classes that a notebook or a script has defined.

Such a class belongs to `__main__`, which another process cannot import. So it is sent by value.
"""

import pickle
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import cloudpickle

from anomexpert.errors import InputError, first_line, some
from anomexpert.presets.layers import Settings


def packed_classes(config: Settings) -> bytes:
    """The classes of `__main__` that this config names, with all that they use from there."""
    main = vars(sys.modules["__main__"])
    names = [name for name in re.findall(r"'__main__\.(\w+)", repr(config)) if name in main]
    if not names:
        return b""
    try:
        # Some things, such as a function under `functools.cache`, are only ever sent by name.
        # Pickle looks that name up, so it refuses here what a run's process would not find.
        with empty_main_module():
            return bytes(cloudpickle.dumps({name: main[name] for name in names}))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{some(names)} cannot be sent to the processes of a study: {first_line(error)}. "
            "Put that code in a module, and import it from there."
        ) from error


def define_classes(packed: bytes) -> None:
    """In a run's process, give `__main__` what `packed_classes` took from the study's."""
    if packed:
        vars(sys.modules["__main__"]).update(pickle.loads(packed))


@contextmanager
def empty_main_module() -> Iterator[None]:
    """Within this context, `__main__` has neither the user's names nor the file of their script."""
    main = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
