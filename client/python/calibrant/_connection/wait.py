"""How long a caller waits for queued batches, and what it says meanwhile."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from calibrant._connection.resend_queue import ResendQueue
from calibrant._connection.retries import log
from calibrant._connection.transport import Transport
from calibrant.errors import Unavailable

# How often a caller looks at the clock while nothing happens.
_POLL_SECONDS = 0.25

# A server that has neither failed nor stored a batch for this long is worth a word.
_SILENT_SECONDS = 5

# After Ctrl-C, a server that has stored no batch for this long is given up.
_INTERRUPTED_SECONDS = 3


def batches(count: int) -> str:
    return "1 batch" if count == 1 else f"{count:,} batches"


def cause_of_stall(queue: ResendQueue, transport: Transport) -> Unavailable:
    """Why the queue does not move. Needs its lock."""
    if queue.outage:
        return queue.outage.error()
    seconds = time.monotonic() - queue.stalled_since
    address = transport.addresses[transport.replica]
    return Unavailable(f"the server at {address} has stored no batch for {seconds:.0f} s")


@dataclass(frozen=True)
class FlushWait:
    """One caller's wait for queued batches, which decides when to log and when to give up.

    The timeout counts from `began`, so clients that share one FlushWait share one timeout.
    """

    is_closing: bool = False
    is_interrupted: bool = False  # The user has pressed Ctrl-C.
    began: float = field(default_factory=time.monotonic)

    def until(self, done: Callable[[], bool], queue: ResendQueue, transport: Transport) -> None:
        """Calls `done` under the queue's lock, which the caller must not hold.

        Raises Unavailable when it gives up.
        """
        has_spoken = False
        while True:
            with queue.progress:
                if done():
                    return
                self._raise_if_spent(queue, transport)
                notice = None if has_spoken else self._notice(queue, transport)
                if notice is None:
                    queue.progress.wait(_POLL_SECONDS)
                    continue
            log.warning(notice)
            has_spoken = True

    def _raise_if_spent(self, queue: ResendQueue, transport: Transport) -> None:
        queue.raise_if_stopped()
        outage = queue.outage
        if outage and outage.has_outlasted(self.began, self.is_closing):
            raise outage.error()
        if self.is_interrupted and time.monotonic() - queue.stalled_since >= _INTERRUPTED_SECONDS:
            raise cause_of_stall(queue, transport)

    def _notice(self, queue: ResendQueue, transport: Transport) -> str | None:
        if self.is_interrupted:
            return None
        what = f"to store {batches(len(queue.entries))}"
        if outage := queue.outage:
            return outage.notice(what, self.began, self.is_closing)
        if time.monotonic() - max(self.began, queue.stalled_since) < _SILENT_SECONDS:
            return None
        return (
            f"calibrant: waiting {what}, for up to {transport.timeout:.0f} s after the connection "
            f"fails, or until Ctrl-C: {cause_of_stall(queue, transport)}"
        )
