"""The batches that are not durable yet."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from calibrant._base.arrays import Array
from calibrant._connection.ledger import BatchLedger
from calibrant._connection.retries import Outage
from calibrant._wire.batch import OutgoingBatch, SpentChunks
from calibrant.errors import Error, from_status
from calibrant.v1.stats_pb2 import Stats
from calibrant.v1.stream_pb2 import Refusal


@dataclass
class Answer:
    """The server's reply to a batch that `Scope.quantize` sent."""

    stats: Stats
    arrays: list[Array]  # The values, any outliers' indices and values, and then any codes.
    global_scale: float | None = None


@dataclass(slots=True, eq=False)
class Entry:
    """One batch in the resend queue, with its sequence number and what is known of its outcome."""

    batch: OutgoingBatch | None  # None once its caller has had an error, and its memory back.
    buffered_bytes: int  # Zero for a batch that is read from its caller's memory.
    wants_answer: bool
    sequence: int = 0
    refusal: Error | None = None  # Final only once the batch is durable.
    answer: Answer | None = None
    failure: Exception | None = None  # In reading the caller's memory.
    settled: bool = False  # Its fate is known, and it has left the queue.

    def has_outcome(self) -> bool:
        """A batch that was not copied may be read again until it is settled."""
        is_answered = self.answer is not None and self.buffered_bytes > 0
        return self.settled or is_answered or self.failure is not None


class ResendQueue:
    """Numbers batches without gaps, and keeps each until the server says that it is durable.

    The queue is the only state that callers share with the sending threads. Callers wait on the
    condition `progress`, and the sending threads wait on `work`. The two conditions share one lock,
    which must be held to use any method or field.
    """

    def __init__(
        self, capacity_bytes: int, ledger: BatchLedger, on_refusal: Callable[[str], None]
    ) -> None:
        """`on_refusal` is told the name of each refused batch, under the lock."""
        lock = threading.Lock()
        self.progress = threading.Condition(lock)
        self.work = threading.Condition(lock)
        self.capacity_bytes = capacity_bytes
        self.spent = SpentChunks(capacity_bytes)

        self.entries: deque[Entry] = deque()
        self.last_sequence = 0
        self.sent_sequence = 0  # The highest on any stream.
        self.durable_sequence = 0
        self.settled_count = 0
        self.stalled_since = 0.0  # The last progress, or when the queue last ceased to be empty.
        self.outage: Outage | None = None

        self.flush_wanted = False
        self.is_retired = False  # No more batches will come.
        self.stopped: Error | None = None  # Why no more will be sent.

        self._ledger, self._on_refusal = ledger, on_refusal
        self._buffered_bytes = 0
        self._has_oversized = False

    def reserve(self, size: int) -> bool:
        """Takes room if there is any. One batch that is larger than the queue has room apart."""
        if size > self.capacity_bytes:
            was_free, self._has_oversized = not self._has_oversized, True
            return was_free
        if self._buffered_bytes + size > self.capacity_bytes:
            return False
        self._buffered_bytes += size
        return True

    def append(self, entry: Entry) -> None:
        """Its `buffered_bytes` must have been reserved."""
        if not self.entries:
            self.stalled_since = time.monotonic()
        self.last_sequence = entry.sequence = self.last_sequence + 1
        self.entries.append(entry)
        self.work.notify_all()

    def withdraw(self, entry: Entry) -> None:
        """If the batch has to be sent again, an empty one keeps its place in the sequence."""
        entry.batch, entry.wants_answer = None, False
        self._release(entry)
        self.settle()

    def renumber(self) -> None:
        """For a new writer, whose batches count from 1."""
        self.durable_sequence = self.sent_sequence = 0
        self.last_sequence = len(self.entries)
        for sequence, entry in enumerate(self.entries, start=1):
            entry.sequence = sequence

    def request_flush(self) -> None:
        self.flush_wanted = True
        self.work.notify_all()

    def stop(self, reason: Error) -> None:
        self.stopped = self.stopped or reason
        self.progress.notify_all()
        self.work.notify_all()

    def raise_if_stopped(self) -> None:
        if self.stopped:
            raise type(self.stopped)(*self.stopped.args)

    def batch_count(self) -> int:
        return sum(entry.batch is not None for entry in self.entries)

    def first_sequence(self) -> int:
        return self.last_sequence - len(self.entries) + 1

    def find(self, sequence: int) -> Entry | None:
        index = sequence - self.first_sequence()
        return self.entries[index] if 0 <= index < len(self.entries) else None

    def is_finished(self, entry: Entry) -> bool:
        """Whether the server has nothing more to say of it."""
        is_durable = entry.sequence <= self.durable_sequence
        return is_durable and (not entry.wants_answer or entry.refusal is not None)

    def acknowledge(self, durable_sequence: int, refusals: Iterable[Refusal]) -> None:
        for refusal in refusals:
            if entry := self.find(refusal.sequence):
                entry.refusal = from_status(refusal.code, refusal.message)
                if entry.wants_answer:
                    self.request_flush()
        if durable_sequence > self.durable_sequence:
            self.durable_sequence = durable_sequence
            self._note_progress()
        self.settle()

    def settle(self) -> None:
        """Takes the finished batches off the front of the queue."""
        before = self.settled_count
        while self.entries and self.is_finished(self.entries[0]):
            entry = self.entries.popleft()
            entry.settled = True
            self.settled_count += 1
            self._release(entry)
            if batch := entry.batch:
                batch.retire(self.spent)
                entry.refusal = batch.failure or entry.refusal
                if entry.refusal:
                    self._on_refusal(batch.name)
                    if not entry.wants_answer:
                        self._ledger.note_refusal(entry.refusal)
        if self.settled_count > before:
            self._note_progress()
        self.progress.notify_all()
        if self.is_retired:
            self.work.notify_all()

    def _note_progress(self) -> None:
        self.outage, self.stalled_since = None, time.monotonic()

    def _release(self, entry: Entry) -> None:
        if entry.buffered_bytes > self.capacity_bytes:
            self._has_oversized = False
        else:
            self._buffered_bytes -= entry.buffered_bytes
        entry.buffered_bytes = 0
