"""The channel to the server. The only module that knows gRPC."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from calibrant.errors import InvalidArgument, from_status
from calibrant.options import Options, Tls

Reply = TypeVar("Reply", bound=Message)

_CHANNEL_ARGUMENTS = [
    ("grpc.keepalive_time_ms", 20_000),  # The server permits this interval.
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # In fact how long one attempt to connect may take.
    ("grpc.use_local_subchannel_pool", 1),  # A socket of its own.
    ("grpc.enable_retries", 0),  # They would buffer every batch again.
]


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise from_status(error.code().value[0], error.details() or error.code().name) from None


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    try:
        files = [path and Path(path).read_bytes() for path in (tls.ca, tls.key, tls.cert)]
    except OSError as error:
        raise InvalidArgument(f"TLS file {error.filename}: {error.strerror}") from error
    return grpc.ssl_channel_credentials(*(data or None for data in files))


class Replies(Generic[Reply]):
    """A call's replies. Iterating raises the call's error."""

    def __init__(self, call: Any) -> None:
        self._call = call

    def __iter__(self) -> Iterator[Reply]:
        with _translated():
            yield from self._call

    def cancel(self) -> None:
        self._call.cancel()


class Transport:
    """Thread-safe. A call is tried once, and fails at once while there is no connection."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._metadata = (("authorization", f"Bearer {options.token}"),) if options.token else None
        self.has_answered = False
        arguments = list(_CHANNEL_ARGUMENTS)
        if options.address.startswith(("127.", "localhost:", "[::1]")):
            arguments.append(("grpc.enable_http_proxy", 0))
        # gRPC's fork handlers restart its threads in the child, where they can crash on a call
        # that the parent had open. It reads this once, when it is first used.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        self._channel: Any
        if options.tls:
            self._channel = grpc.secure_channel(
                options.address, _credentials(options.tls), arguments
            )
        else:
            self._channel = grpc.insecure_channel(options.address, arguments)

    @property
    def patience(self) -> float:
        """How long a call may wait for a server that does not answer, in seconds."""
        timeout = self._options.reconnect_timeout
        return timeout if self.has_answered else min(timeout, self._options.connect_timeout)

    def ping(self) -> None:
        with _translated():
            self._channel.unary_unary("/grpc.health.v1.Health/Check")(b"", metadata=self._metadata)

    def call(self, method: str, request: Message, reply: type[Reply]) -> Reply:
        """One request and one reply."""
        start = self._channel.unary_unary(_path(method), response_deserializer=self._parser(reply))
        with _translated():
            answer: Reply = start(request.SerializeToString(), metadata=self._metadata)
        return answer

    def stream(self, method: str, requests: Iterable[bytes], reply: type[Reply]) -> Replies[Reply]:
        """Any other call: on the wire they are all alike. Another thread reads `requests`."""
        start = self._channel.stream_stream(
            _path(method), response_deserializer=self._parser(reply)
        )
        return Replies(start(iter(requests), metadata=self._metadata))

    def close(self) -> None:
        self._channel.close()

    def _parser(self, reply: type[Reply]) -> Callable[[bytes], Reply]:
        def parse(data: bytes) -> Reply:
            self.has_answered = True
            return reply.FromString(data)

        return parse


def _path(method: str) -> str:
    return f"/calibrant.v1.Calibrant/{method}"
