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
    """A connection to a Calibrant server, and the scope that holds all of the server's tensors.

    A client has every call of `Scope`. It connects when it is first used. `observe` puts batches
    into a queue, where each stays until it is durable, which means that the server has stored it
    safely. Use the client in a `with` block, or call `close`, to wait for the queue to empty.

    An unpickled client has a connection of its own. A process that was forked after its parent had
    connected cannot connect, and its calls raise an Error that says what to do.

    Args:
        address: HOST:PORT, or the addresses of several replicas as a list or with commas between.
            The default is $CALIBRANT_ADDRESS, or else 127.0.0.1:7807.
        token: A bearer token to send with each call. The default is $CALIBRANT_TOKEN.
        tls: True for TLS with the usual root certificates, or a `Tls` that names the files to use.
            Setting $CALIBRANT_TLS_CA also turns TLS on, and gives the default `Tls.ca`.
        labels: Keys and values that say who is sending, for traces and incidents. They add to or
            replace the labels job, host and rank, which come from the environment.
        on_full: What `observe` does while the queue is full. With "block" it waits, and raises
            Unavailable once the server has been lost for the timeout. With "drop" it leaves the
            batch out and adds to `dropped_count`, so that it never waits for a server.
        connect_timeout: The most seconds that a call waits for a server that has never answered.
        reconnect_timeout: The most seconds that a call waits for any server that cannot be reached.
            Batches stay queued after the timeout, and a later `flush` sends them.
        resend_buffer_bytes: The size of the queue. A batch that is larger is sent without a copy,
            and its call lasts until it is durable. With `on_full="drop"` such a batch is copied
            instead, and the client holds one such copy at a time.
        summarize: Where a batch is reduced to its summary, which does not affect the results.
            "client" sends only the summary, and "server" sends the values. "auto" acts as "client"
            for large batches and for CUDA tensors. The values are always sent for a tensor with
            `keep_last`, and to a server that is too old to take summaries.

    Raises:
        InvalidArgument: An option is wrong. The address and the TLS files are checked only when the
            client first connects.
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
        """The server's HOST:PORT, or the addresses of all replicas with commas between."""
        return self._connection.options.address

    def close(self) -> None:
        """Flushes the queued batches, and ends the connection for all of the client's scopes.

        If the server is lost, it waits only for what is left of the timeout, or for a few seconds
        after Ctrl-C. It then raises Unavailable, or with `on_full="drop"` counts the remaining
        batches as dropped. Like `flush`, it raises if the server has refused a batch.

        A client that is still open when the program ends is closed then, and its errors become
        warnings.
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
