"""What `serve` was asked to do. It is checked before torch is imported."""

import re
import ssl
from argparse import Namespace
from dataclasses import dataclass, field
from importlib.util import find_spec
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path
from typing import Self

from anomexpert.errors import InputError, require

SHORTEST_TOKEN = 20
_EXTRA = ("gdcm", "highdicom", "pynetdicom", "python_multipart", "starlette", "uvicorn")
# Up to 16 ASCII characters, with no backslash and no space at either end.
_AE_TITLE = r"(?! )[ -\[\]-~]{1,16}(?<! )"


@dataclass(frozen=True)
class Pacs:
    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(rf"({_AE_TITLE})@\[?([\w.:-]+)\]?:([0-9]{{1,5}})", text)
        if not (found and 0 < int(found[3]) < 2**16):
            raise InputError(f"--send-to takes TITLE@HOST:PORT, such as PACS@10.0.0.9:104: {text}")
        return cls(found[1], found[2], int(found[3]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class AllowedSender:
    title: str
    network: IPv4Network | IPv6Network

    @classmethod
    def parse(cls, text: str) -> Self:
        title, _, address = text.rpartition("@")
        advice = f"--allow takes TITLE@ADDRESS, such as US1@10.0.0.5 or US1@10.0.0.0/24: {text}"
        require(re.fullmatch(_AE_TITLE, title), advice)
        try:
            return cls(title, ip_network(address))
        except ValueError as error:
            raise InputError(advice) from error

    def matches(self, title: str, address: str) -> bool:
        return title == self.title and ip_address(address) in self.network


@dataclass(frozen=True)
class Settings:
    """`cli/parsers.py` describes each."""

    out: Path
    http_host: str
    http_port: int
    dicom_host: str
    dicom_port: int
    ae_title: str
    quiet_seconds: float
    keep_days: float
    allowed: tuple[AllowedSender, ...]
    pacs: Pacs | None
    token: str = field(repr=False)
    """That of `--token-file`. Without one, the served folder has its own."""
    tls_cert: Path | None
    tls_key: Path | None
    clinical_sheet: Path | None

    @classmethod
    def of(cls, given: Namespace) -> Self:
        require(all(map(find_spec, _EXTRA)), "serve needs its extra: pip install '.[serve]'.")
        return cls(
            given.out.expanduser().absolute(),
            given.http_host,
            given.http_port,
            given.dicom_host,
            given.dicom_port,
            given.ae_title,
            given.quiet_seconds,
            given.keep_days,
            tuple(map(AllowedSender.parse, given.allow)),
            Pacs.parse(given.send_to) if given.send_to else None,
            token_in(given.token_file) if given.token_file else "",
            given.tls_cert,
            given.tls_key,
            given.clinical_sheet,
        )

    def __post_init__(self) -> None:
        require(
            is_loopback(self.http_host) or self.token,
            f"Other machines can reach --http-host {self.http_host}, so it needs --token-file.",
        )
        require(
            is_loopback(self.dicom_host) or self.allowed,
            f"Other machines can reach --dicom-host {self.dicom_host}, so name each scanner that "
            "may send: --allow TITLE@ADDRESS.",
        )
        require(
            0 <= self.http_port < 2**16 and 0 <= self.dicom_port < 2**16,
            "A port is a number from 1 to 65535, or 0 for any free one.",
        )
        require(re.fullmatch(_AE_TITLE, self.ae_title), "--ae-title has 1 to 16 ASCII characters.")
        require(0 <= self.quiet_seconds <= 86400, "--quiet-seconds must be from 0 to 86400.")
        require(self.keep_days >= 0, "--keep-days must be 0 or more.")
        sheet = self.clinical_sheet
        require(sheet is None or sheet.is_file(), f"--clinical-sheet {sheet} is not a file.")
        require(self.tls_cert or not self.tls_key, "--tls-key needs --tls-cert.")
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key)
            except OSError as error:
                raise InputError(
                    f"--tls-cert and --tls-key must be PEM files that belong together: {error}"
                ) from error


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_in(file: Path) -> str:
    token = file.read_text("utf-8-sig", errors="replace").strip()
    require(
        len(token) >= SHORTEST_TOKEN and re.fullmatch("[!-~]+", token),
        f"{file} must hold one word of at least {SHORTEST_TOKEN} ASCII characters. "
        "`openssl rand -hex 20` makes one.",
    )
    return token
