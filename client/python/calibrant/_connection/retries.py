"""When and where a failed call is tried again. It implements the table in docs/grpc.md.

A call that fails with Unavailable is tried again until the client's timeout, and any other error is
raised at once. An AddressFault is an Unavailable that waiting is unlikely to cure, so a call gives
up after a second if every address has one.
"""

import logging
import random
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from calibrant._connection.transport import Transport
from calibrant.errors import Aborted, AddressFault, ServerFull, Unavailable

T = TypeVar("T")

log = logging.getLogger("calibrant")

_LEAST_PAUSE_SECONDS = 0.05
_MOST_PAUSE_SECONDS = 1

# How long a call waits while every address has an AddressFault.
_FAULT_SECONDS = 1

# What closing waits in any case. gRPC tries to connect at least once in this time.
_LAST_TRY_SECONDS = 2

# A call that has waited this long for a server that fails says so.
_QUIET_SECONDS = 1

# The shared generator is the program's, and the workers of a job all seed it alike.
_jitter = random.SystemRandom()


class Failure(NamedTuple):
    """One failed try of a call, at one replica."""

    replica: int
    error: Unavailable
    is_answer: bool  # Whether the error came from a server, and not from the lack of one.
    time: float


def fail_over(transport: Transport, replica: int, error: Unavailable) -> Failure:
    """Has the next try go to the right replica. It may take seconds, so hold no lock."""
    is_answer = isinstance(error, Aborted | AddressFault) or transport.answers(replica)
    if not isinstance(error, Aborted):
        transport.move_on(replica)
    return Failure(replica, error, is_answer, time.monotonic())


class Outage:
    """The failures since a server last made progress, which decide when to retry or give up.

    Call `add` before any other method. Not thread-safe.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._failed_at: dict[int, float] = {}  # By replica, its newest failure.
        self._answer_count = 0
        # The replicas in the newest unbroken run of AddressFaults, and when that began.
        self._faulty: set[int] = set()
        self._faulty_since = 0.0

    def add(self, failure: Failure) -> None:
        if not self._failed_at:
            self._since, self._quoted = failure.time, failure
        self._failed_at[failure.replica] = failure.time
        self._latest = failure
        self._answer_count += failure.is_answer
        if failure.is_answer or not self._quoted.is_answer:
            self._quoted = failure
        if not self._faulty:
            self._faulty_since = failure.time
        if isinstance(failure.error, AddressFault):
            self._faulty.add(failure.replica)
        else:
            self._faulty.clear()

    def pause_seconds(self) -> float:
        """Before the next try. Without a server a try sends nothing, as gRPC backs off itself."""
        if not self._latest.is_answer:
            return _LEAST_PAUSE_SECONDS
        rounds = min((self._answer_count - 1) // len(self._transport.addresses), 16)
        longest = min(_LEAST_PAUSE_SECONDS * (1 << rounds), _MOST_PAUSE_SECONDS)
        return longest * _jitter.uniform(0.5, 1)

    def has_outlasted(self, began: float, is_closing: bool = False) -> bool:
        """Whether a call that `began` then gives up.

        Only failures are timed: a connection that works may take its time.
        """
        tried_count = sum(failed_at >= began for failed_at in self._failed_at.values())
        if self._faulty and tried_count < len(self._transport.addresses):
            return False
        return self._latest.time >= self._deadline(began, is_closing)

    def error(self) -> Unavailable:
        replica, cause, is_answer, _ = self._quoted
        if not is_answer:
            return Unavailable(f"no server answers at {self._transport}: {cause}")
        kind = ServerFull if isinstance(cause, ServerFull) else Unavailable
        return kind(f"the server at {self._transport.addresses[replica]} fails: {cause}")

    def notice(self, what: str, began: float, is_closing: bool = False) -> str | None:
        """What a call says of its wait, once that is long enough to be noticed."""
        now, deadline = time.monotonic(), self._deadline(began, is_closing)
        if now - began < _QUIET_SECONDS or deadline - now < _QUIET_SECONDS:
            return None
        return (
            f"calibrant: waiting up to {deadline - now:.0f} s more {what}, or until Ctrl-C: "
            f"{self.error()}"
        )

    def _deadline(self, began: float, is_closing: bool) -> float:
        """Closing does not start the timeout anew, so a program that ends waits only once."""
        timeout, start = self._transport.timeout, max(began, self._since)
        deadline = start + timeout
        if is_closing:
            deadline = max(self._since + timeout, start + min(timeout, _LAST_TRY_SECONDS))
        if len(self._faulty) == len(self._transport.addresses):
            deadline = min(deadline, max(began, self._faulty_since) + _FAULT_SECONDS)
        return deadline


def retry(transport: Transport, attempt: Callable[[Transport], T]) -> T:
    """For a call that may safely be made twice."""
    began, outage, notice = time.monotonic(), Outage(transport), None
    while True:
        replica = transport.replica
        try:
            return attempt(transport)
        except Unavailable as error:
            outage.add(fail_over(transport, replica, error))
        if outage.has_outlasted(began):
            raise outage.error()
        if notice is None and (notice := outage.notice("for an answer", began)):
            log.warning(notice)
        time.sleep(outage.pause_seconds())
