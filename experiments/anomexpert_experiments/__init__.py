"""Runs, studies and the command line.

`__init__.pyi` lists the public names. They load on first use, so that `--help` needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
