"""Digests by which a model recognises its training patients, without giving their ids away.

A plain hash of a record number can be undone by trying all numbers. So these are made with a secret
key, which stays in the user's settings folder and is in no run and no export.
"""

import hmac
import logging
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_config_path
from torch import Tensor

from anomexpert.data.identity import likeness

_KEY_BYTES = 32

logger = logging.getLogger(__name__)


def key_file() -> Path:
    return user_config_path("anomexpert") / "patient.key"


@dataclass(frozen=True)
class PatientKey:
    secret: bytes = field(repr=False)

    @classmethod
    def stored(cls) -> Self | None:
        try:
            secret = key_file().read_bytes()
        except OSError:
            return None
        return cls(secret) if len(secret) == _KEY_BYTES else None

    @classmethod
    def stored_or_new(cls) -> Self | None:
        """None if there is no key, and none can be written."""
        if key := cls.stored():
            return key
        file = key_file()
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.with_suffix(".lock")):
                if cls.stored() is None:
                    file.touch(0o600)
                    file.write_bytes(secrets.token_bytes(_KEY_BYTES))
        except OSError as error:
            logger.warning(
                f"Cannot write {file}: {error.strerror}. An export of this model will not be able "
                "to recognise its training patients."
            )
        return cls.stored()

    @property
    def name(self) -> str:
        """Tells keys apart, and can be shown to anyone."""
        return hmac.digest(self.secret, b"name", "sha256")[:8].hex()

    def digests(self, patient_ids: Iterable[str]) -> Tensor:
        """Ids that differ only in leading zeros or punctuation have the same one."""
        messages = (f"patient {likeness(text)!a}".encode() for text in patient_ids)
        content = b"".join(hmac.digest(self.secret, text, "sha256")[:8] for text in messages)
        return torch.tensor(np.frombuffer(content, "<i8"))
