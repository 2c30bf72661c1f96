"""Turning the resend queue into the request messages of one gRPC stream."""

import time
from collections.abc import Iterator

from calibrant._connection.resend_queue import Entry, ResendQueue
from calibrant._connection.transport import Transport
from calibrant._wire.batch import OutgoingBatch, numbered
from calibrant._wire.chunks import CHUNK_BYTES
from calibrant.v1.stream_pb2 import StreamRequest

# A stream ends after this, so that no batch goes out under a writer that has expired meanwhile.
_IDLE_SECONDS = 3600

# Spent chunks are freed after this long without work.
_TRIM_SECONDS = 10

# Waking this thread and gRPC's for each batch would cost a hook more than its summary does.
_LINGER_SECONDS = 0.05


class RequestStream:
    """Produces the request messages of one gRPC stream from the resend queue.

    It sends the queue's unfinished batches, and then each batch that joins the queue. gRPC's own
    thread iterates over `messages`.
    """

    def __init__(self, queue: ResendQueue, transport: Transport, *, lingers: bool) -> None:
        """If it `lingers`, it lets batches gather for a moment after each message."""
        self.replica = transport.replica
        self.ended_by_us = False  # So the end of the stream is no failure.
        self._queue, self._transport = queue, transport
        self._lingers = lingers
        self._sent_sequence = 0
        self._unflushed_bytes = 0
        self._has_caught_up = self._is_over = False

    def messages(self, first: StreamRequest, max_tensor_bytes: int) -> Iterator[bytes]:
        """`max_tensor_bytes` is the server's, or 0 if it does not say."""
        yield first.SerializeToString()
        while turn := self._next_turn():
            entries, trailer = turn
            pack: list[bytes] = []
            size = 0
            for entry in entries:
                if batch := entry.batch:
                    batch.wait()
                pack.append(numbered(batch.head if batch else b"", entry.sequence))
                size += len(pack[-1])
                # The sizes of summaries were only estimates when these entries were chosen.
                if size >= CHUNK_BYTES or (batch and batch.has_chunks):
                    yield b"".join(pack)
                    pack, size = [], 0
                if batch and batch.has_chunks:
                    yield from self._chunks(entry, batch, max_tensor_bytes)
                    if entry.batch is None:  # It may be unfinished, so the stream cannot go on.
                        self.ended_by_us = True
                        return
            if pack or trailer.flush:
                yield b"".join([*pack, trailer.SerializeToString()])
            if self._lingers and self._has_caught_up:
                time.sleep(_LINGER_SECONDS)

    def end(self) -> None:
        """Called on another thread, once the stream is over."""
        with self._queue.work:
            self._is_over = True
            self._queue.work.notify_all()

    def _chunks(self, entry: Entry, batch: OutgoingBatch, max_tensor_bytes: int) -> Iterator[bytes]:
        try:
            for chunk in batch.chunks(max_tensor_bytes):
                if entry.batch is None:  # The caller may have overwritten it.
                    return
                yield chunk
        except Exception as error:
            with self._queue.work:
                entry.failure = error
                self._queue.withdraw(entry)

    def _next_turn(self) -> tuple[list[Entry], StreamRequest] | None:
        """Waits for batches that fill a message or end in a large one, and what follows them."""
        queue = self._queue
        with queue.work:
            if not queue.work.wait_for(self._is_due, _TRIM_SECONDS):
                queue.spent.free_all()
            is_due = queue.work.wait_for(self._is_due, _IDLE_SECONDS)
            if self._is_over:
                return None
            # It follows the client's other calls, whose writes a quantize call must see.
            if not is_due or self._is_done() or self.replica != self._transport.replica:
                self.ended_by_us = True
                return None

            entries = self._take_entries()
            self._has_caught_up = not self._has_unsent()
            # Asking early frees the buffer before it is full.
            flush = self._unflushed_bytes > queue.capacity_bytes / 4
            if queue.flush_wanted and not self._has_unsent():
                flush, queue.flush_wanted = True, False
            if flush:
                self._unflushed_bytes = 0
            return entries, StreamRequest(flush=flush, acknowledged_sequence=queue.durable_sequence)

    # These need the queue's lock.

    def _take_entries(self) -> list[Entry]:
        queue = self._queue
        entries: list[Entry] = []
        size = 0
        self._sent_sequence = max(self._sent_sequence, queue.first_sequence() - 1)
        while self._has_unsent() and size < CHUNK_BYTES:
            self._sent_sequence += 1
            entry = queue.find(self._sent_sequence)
            if entry and not queue.is_finished(entry):
                entries.append(entry)
                self._unflushed_bytes += entry.buffered_bytes
                if batch := entry.batch:
                    size += CHUNK_BYTES if batch.has_chunks else batch.size
        queue.sent_sequence = max(queue.sent_sequence, self._sent_sequence)
        return entries

    def _has_unsent(self) -> bool:
        return self._sent_sequence < self._queue.last_sequence

    def _is_done(self) -> bool:
        queue = self._queue
        return queue.stopped is not None or (queue.is_retired and not queue.entries)

    def _is_due(self) -> bool:
        return self._has_unsent() or self._queue.flush_wanted or self._is_over or self._is_done()
