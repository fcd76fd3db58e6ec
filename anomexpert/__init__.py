"""Diagnose a whole ultrasound exam from case-level labels.

`__init__.pyi` lists the public names. They load on first use, since torch takes seconds.
"""

import os

import lazy_loader

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
