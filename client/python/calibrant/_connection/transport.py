"""The gRPC channels to a client's servers. No other module calls gRPC."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from calibrant.errors import AddressFault, Error, InvalidArgument, Unavailable, from_failed_call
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
    ("grpc.max_receive_message_length", 128 << 20),  # The statistics of a million channels.
]

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"

# How long a server that has just failed a call gets to show that it is there.
_PROBE_SECONDS = 3


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise from_failed_call(
            error.code().value[0], error.details() or error.code().name
        ) from None
    except ValueError as error:  # Another thread has closed the channel.
        raise Error(f"the client is closed: {error}") from None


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


def _split(addresses: str) -> list[str]:
    if addresses.startswith(("ipv4:", "ipv6:")):  # gRPC's own lists have commas too.
        return [addresses]
    if not (found := addresses.replace(",", " ").split()):
        raise InvalidArgument(f"{addresses!r} holds no address")
    return found


def _open(address: str, tls: Tls | None) -> grpc.Channel:
    # gRPC's fork handlers restart its threads in the child, where they can crash on a call that
    # the parent had open. It reads this once, when it is first used.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    arguments = list(_CHANNEL_ARGUMENTS)
    if address.startswith(("127.", "localhost:", "[::1]")):
        arguments.append(("grpc.enable_http_proxy", 0))
    if tls:
        return grpc.secure_channel(address, _credentials(tls), arguments)
    return grpc.insecure_channel(address, arguments)


class Transport:
    """Holds a channel to each replica, and makes calls on the current one. Thread-safe.

    It starts at a random replica, and stays there until `move_on`. It tries each call once, and a
    call fails at once while there is no connection.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._metadata = (("authorization", f"Bearer {options.token}"),) if options.token else None
        self._has_answered = False
        self.addresses = _split(options.address)
        self._channels: list[Any] = [_open(each, options.tls) for each in self.addresses]
        # Not from `random`, which the workers of a job all seed alike.
        self.replica = secrets.randbelow(len(self._channels))

    def __str__(self) -> str:
        return self._options.address

    @property
    def timeout(self) -> float:
        """For how many seconds of failures a call waits."""
        if self._has_answered:
            return self._options.reconnect_timeout
        return min(self._options.reconnect_timeout, self._options.connect_timeout)

    def move_on(self, failed: int) -> None:
        if self.replica == failed:
            self.replica = (failed + 1) % len(self._channels)

    def answers(self, replica: int) -> bool:
        """Whether a server is there. gRPC's errors do not say whether they came from one."""
        try:
            self._check_health(replica, _PROBE_SECONDS)
        except Unavailable as error:
            return isinstance(error, AddressFault)
        except Error:  # Such as a refusal of the token, which is an answer too.
            pass
        self._has_answered = True
        return True

    def ping(self) -> None:
        self._check_health(self.replica, None)

    def call(
        self, method: str, request: Message, reply: type[Reply], timeout: float | None = None
    ) -> Reply:
        """One request and one reply."""
        data, parse = request.SerializeToString(), self._parser(reply)
        with _translated():
            start = self._channel.unary_unary(_path(method), response_deserializer=parse)
            answer: Reply = start(data, timeout, metadata=self._metadata)
        return answer

    def stream(self, method: str, requests: Iterable[bytes], reply: type[Reply]) -> Replies[Reply]:
        """Starts a call that streams its requests, its replies or both.

        A thread of gRPC's reads `requests`.
        """
        start = self._channel.stream_stream(
            _path(method), response_deserializer=self._parser(reply)
        )
        return Replies(start(iter(requests), metadata=self._metadata))

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    @property
    def _channel(self) -> Any:
        return self._channels[self.replica]

    def _check_health(self, replica: int, timeout: float | None) -> None:
        with _translated():
            start = self._channels[replica].unary_unary(_HEALTH_CHECK)
            start(b"", timeout, metadata=self._metadata)

    def _parser(self, reply: type[Reply]) -> Callable[[bytes], Reply]:
        def parse(data: bytes) -> Reply:
            self._has_answered = True
            return reply.FromString(data)

        return parse


def _path(method: str) -> str:
    return f"/calibrant.v1.Calibrant/{method}"
