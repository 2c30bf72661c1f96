"""How a client connects."""

import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from calibrant.errors import InvalidArgument

Summarize = Literal["auto", "client", "server"]

_Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Tls:
    """The paths of the PEM files for a TLS connection.

    Attributes:
        ca: The certificates to trust. By default the usual root certificates are trusted.
        cert, key: The client's certificate and private key, for mutual TLS. Giving only one of the
            two raises InvalidArgument.
    """

    ca: _Path | None = None
    cert: _Path | None = None
    key: _Path | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidArgument("mutual TLS needs both cert and key")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of Client, which describes them."""

    address: str
    token: str | None = field(repr=False)
    tls: Tls | None
    labels: Mapping[str, str]
    on_full: Literal["block", "drop"]
    connect_timeout: float
    reconnect_timeout: float
    resend_buffer_bytes: int
    summarize: Summarize = "auto"  # A default, since an older release's pickles have none.
    is_bystander: bool = False  # See Connection.bystander.

    def __post_init__(self) -> None:
        if self.on_full not in ("block", "drop"):
            raise InvalidArgument(f"on_full {self.on_full!r} is none of block, drop")
        if self.summarize not in ("auto", "client", "server"):
            raise InvalidArgument(f"summarize {self.summarize!r} is none of auto, client, server")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise InvalidArgument("a token must be printable ASCII, without a line break")
        if len(source := self.source()) > 16:
            raise InvalidArgument(f"a client may have 16 labels, got {len(source)}")
        for label in source.items():
            if not all(text.isprintable() and len(text.encode()) <= 256 for text in label):
                raise InvalidArgument(
                    f"label {label[0]!r}: it needs printable text of up to 256 bytes"
                )
        for name in ("connect_timeout", "reconnect_timeout", "resend_buffer_bytes"):
            value = getattr(self, name)
            if not (isinstance(value, int | float) and value >= 0):
                raise InvalidArgument(f"{name} must be a number from 0 up, not {value!r}")

    def source(self) -> dict[str, str]:
        """The labels, over those that this process's environment suggests."""

        def first_of(*variables: str) -> str:
            return next(filter(None, map(os.environ.get, variables)), "")

        labels = {
            "job": first_of("CALIBRANT_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID", "RAY_JOB_ID"),
            "host": socket.gethostname(),
            "rank": first_of("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"),
            **self.labels,
        }
        return {key: value for key, value in labels.items() if value}
