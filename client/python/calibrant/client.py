"""A connection to the service."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Literal, Self

from calibrant._connection.connection import Connection
from calibrant.errors import Error, warn
from calibrant.options import Options, Summarize, Tls
from calibrant.scope import Scope


class Client(Scope):
    """The outermost scope, which owns the connection. It connects when it is first used.

    A copy from a pickle has a connection of its own. A process that was forked after its parent had
    connected cannot connect, and its calls raise an Error that says what to do.

    Args:
        address: HOST:PORT, or several replicas: as a list, or with commas between. Default
            $CALIBRANT_ADDRESS, else 127.0.0.1:7807.
        token: A bearer token to send with each call. Default $CALIBRANT_TOKEN.
        tls: True for TLS with the usual roots, or the files to use. $CALIBRANT_TLS_CA turns it on
            too, and is the default `ca`.
        labels: Who is sending, over job, host and rank from the environment.
        on_full: What `observe` does while the queue is full. "block" waits, and raises Unavailable
            once the server has been lost for the timeout. "drop" leaves the batch out, and adds to
            `dropped_count`; `observe` then never waits for a server.
        connect_timeout: Seconds that a call waits for a server that has never answered.
        reconnect_timeout: Seconds that a call waits for any server. Queued batches outlast it, and
            a later `flush` sends them.
        resend_buffer_bytes: The size of the queue, which holds batches until they are durable. A
            larger tensor is sent from where it is, and its call lasts until it is durable. A client
            that drops copies it instead, and holds one such copy at a time.
        summarize: Where `observe` has a batch summarized; the results are the same. "client" sends
            only the summary, and "server" the values. "auto" is "client" for large tensors and for
            CUDA tensors. Values are sent in any case for `keep_last`, and to an older release.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: bool | Tls = False,
        labels: Mapping[str, object] | None = None,
        on_full: Literal["block", "drop"] = "block",
        connect_timeout: float = 10,
        reconnect_timeout: float = 60,
        resend_buffer_bytes: int = 256 << 20,
        summarize: Summarize = "auto",
    ) -> None:
        if not isinstance(address, str | None):
            address = ",".join(address) or ","  # An empty list is no wish for the default.
        files = tls if isinstance(tls, Tls) else Tls() if tls else None
        if (ca := os.environ.get("CALIBRANT_TLS_CA")) and not (files and files.ca):
            files = dataclasses.replace(files or Tls(), ca=ca)
        options = Options(
            address=address or os.environ.get("CALIBRANT_ADDRESS") or "127.0.0.1:7807",
            token=token or os.environ.get("CALIBRANT_TOKEN"),
            tls=files,
            labels={key: str(value) for key, value in (labels or {}).items()},
            on_full=on_full,
            connect_timeout=connect_timeout,
            reconnect_timeout=reconnect_timeout,
            resend_buffer_bytes=resend_buffer_bytes,
            summarize=summarize,
        )
        super().__init__(Connection(options), "")

    @property
    def address(self) -> str:
        return self._connection.options.address

    def close(self) -> None:
        """Flushes, and ends the connection for all its scopes.

        It waits only for what is left of the timeout, and for a few seconds after Ctrl-C.
        A client that is still open when the program ends is closed then, and can only warn.
        """
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        _: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None:
            return self.close()
        try:
            self.close()
        except Error as failure:  # It must not hide the block's own.
            warn(f"closing the client: {failure}")

    def __repr__(self) -> str:
        return f"Client({self.address!r})"
