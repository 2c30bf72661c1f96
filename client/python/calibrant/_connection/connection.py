"""What all the scopes of one client share."""

import contextlib
import dataclasses
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from calibrant._connection import process
from calibrant._connection.known_settings import KnownSettings
from calibrant._connection.ledger import BatchLedger
from calibrant._connection.retries import fail_over, retry
from calibrant._connection.stream import BatchStream
from calibrant._connection.transport import Reply, Transport
from calibrant._connection.wait import FlushWait
from calibrant._wire.batch import OutgoingBatch
from calibrant.errors import DataLoss, Error, Unavailable, warn
from calibrant.options import Options

T = TypeVar("T")

# How long `flush_briefly` waits, from the server's last progress.
_BRIEF_SECONDS = 1

# How long a call or `close` waits for a bystander's batches, from the server's last progress.
_BYSTANDER_SECONDS = 5

# A server that has stored no batch for so long is worth a warning.
_STALL_SECONDS = 30


class Connection:
    """The state that all the scopes of one client share, and their way to call a server.

    It connects when it is first used, and an unpickled copy is a new connection. Each call that
    asks the server for a reply first waits until the batches queued before it are durable.
    Thread-safe.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.ledger = BatchLedger(is_bystander=options.is_bystander)
        self.known = KnownSettings(may_wait=options.on_full == "block")
        self.named_columns: set[str] = set()  # In full: those passed over, and warned of.
        self._lock = threading.Lock()
        self._stream: BatchStream | None = None
        self._bystander: Connection | None = None
        self._closed = False
        self._close_error: Error | None = None

    def __reduce__(self) -> tuple[type["Connection"], tuple[Options]]:
        return Connection, (self.options,)

    def __deepcopy__(self, memo: object) -> "Connection":
        return self

    @property
    def stream(self) -> BatchStream:
        process.check_not_forked()
        if self._closed:
            raise Error("the client is closed")
        if self._stream is None:
            with self._lock:
                if self._stream is None:
                    self._stream = BatchStream(
                        Transport(self.options), self.options, self.ledger, self.known.forget
                    )
                    process.track(self._stream)
                    weakref.finalize(self, self._stream.retire).atexit = False
        return self._stream

    @property
    def dropped_count(self) -> int:
        return self.ledger.dropped_count + (self._bystander.dropped_count if self._bystander else 0)

    def bystander(self) -> "Connection":
        """Returns the second connection that `watch` uses, whose batches never fail a call.

        The bystander drops what does not fit its queue, sends a few batches at a time, and makes
        summaries before any server has answered. Calls on the main connection wait a few seconds at
        most for the bystander's batches, so they see them if a server is taking them. Closing the
        main connection closes the bystander too.
        """
        with self._lock:
            if self._closed:
                raise Error("the client is closed")
            self._bystander = self._bystander or Connection(
                dataclasses.replace(
                    self.options,
                    on_full="drop",
                    connect_timeout=min(self.options.connect_timeout, _BYSTANDER_SECONDS),
                    reconnect_timeout=min(self.options.reconnect_timeout, _BYSTANDER_SECONDS),
                    is_bystander=True,
                )
            )
            return self._bystander

    def take_failure(self) -> Error | None:
        """Why batches do not arrive, or else the refusals since the last call. It never waits."""
        failure = self._stream and self._stream.failure(_STALL_SECONDS)
        return failure or self.ledger.take_refusals()

    def observe(self, batch: OutgoingBatch) -> None:
        stream = self.stream
        stream.observe(batch)
        if self.options.on_full == "drop":
            self.known.ask_in_background(stream)
        elif process.ends_without_notice():
            self.flush()

    def call(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        """Makes a call that is safe to repeat, and retries it while the server is unavailable."""
        return self.retry(lambda transport: transport.call(method, request, reply))

    def call_once(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        """Makes a call without retrying it, since a second try could fail if the first worked."""
        self.retry(Transport.ping)
        transport = self.stream.transport
        replica = transport.replica
        try:
            return transport.call(method, request, reply)
        except Unavailable as error:
            fail_over(transport, replica, error)
            raise Unavailable(f"{error}; the call may or may not have taken effect") from None

    def call_paged(self, method: str, request: Any, reply: type[Reply]) -> Iterator[Reply]:
        while True:
            page: Any = self.call(method, request, reply)
            yield page
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def call_streaming(
        self,
        method: str,
        first: Message,
        reply: type[Reply],
        read: Callable[[Reply, Iterator[Reply]], T],
        rest: Callable[[], Iterable[bytes]] = tuple,
    ) -> T:
        """Sends `first` and `rest`, and has `read` take the first reply and the others."""

        def attempt(transport: Transport) -> T:
            requests = itertools.chain([first.SerializeToString()], rest())
            call = transport.stream(method, requests, reply)
            try:
                replies = iter(call)
                if (head := next(replies, None)) is None:
                    raise DataLoss("the server sent no reply")
                return read(head, replies)
            finally:
                call.cancel()

        return self.retry(attempt)

    def retry(self, attempt: Callable[[Transport], T]) -> T:
        self.stream.drain()
        self._await_bystander()
        self.ledger.give_warnings()
        return retry(self.stream.transport, attempt)

    def flush(self) -> None:
        if self._stream is not None or self._closed:
            self.stream.drain(FlushWait(is_interrupted=process.is_interrupted()))
        self._await_bystander()
        self._report()

    def flush_briefly(self) -> None:
        """Leaves to a later flush what a server does not store at once."""
        if self.stream.drain_briefly(_BRIEF_SECONDS):
            self._report()
        else:
            self.ledger.give_warnings()

    def close(self) -> None:
        """Closing again raises again if batches were lost."""
        if process.has_forked():
            return
        if bystander := self._bystander:
            try:
                bystander.close()
            except Error as error:
                warn(f"closing the connection of a watch: {error}")
        with self._lock:
            was_closed, self._closed = self._closed, True
            if self._stream is not None and not was_closed:
                process.untrack(self._stream)
                try:
                    self._stream.close(
                        FlushWait(is_closing=True, is_interrupted=process.is_interrupted())
                    )
                except Error as error:
                    self._close_error = error
                except KeyboardInterrupt:
                    self._close_error = self._stream.loss
                    raise
        if self._close_error:
            raise self._close_error
        self._report()

    def _await_bystander(self) -> None:
        if self._bystander:
            with contextlib.suppress(Error):  # Whoever uses it is told.
                self._bystander.stream.drain_briefly(_BYSTANDER_SECONDS)

    def _report(self) -> None:
        self.ledger.give_warnings()
        if refusals := self.ledger.take_refusals():
            raise refusals
