"""The SDK's side of the exactly-once protocol: numbering, pipelining and resending."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from calibrant._arrays import Array
from calibrant._batch import OutgoingBatch, SpentChunks, SummaryBatch, numbered
from calibrant._chunks import CHUNK_BYTES, Assembler
from calibrant._ledger import Ledger
from calibrant._names import key_of
from calibrant._transport import Transport
from calibrant.errors import DataLoss, Error, NotFound, ResourceExhausted, Unavailable, from_status
from calibrant.options import Options
from calibrant.v1 import stats_pb2
from calibrant.v1 import stream_pb2 as pb

RETRY_SECONDS = 0.05

# A stream ends after this, so that no batch goes out under a writer that has expired meanwhile.
_IDLE_SECONDS = 3600

# Spent chunks are freed after this long without work.
_TRIM_SECONDS = 10

# How long an idle stream gets to end with OK, before it is cancelled.
_GOODBYE_SECONDS = 1

# A stream that lasts this long was working, and its time is no part of an outage.
_WORKING_SECONDS = 2

# How long a call waits while the servers have no room for its stream.
_FULL_SECONDS = 1


class ServerFull(ResourceExhausted, Unavailable):
    """Past the limit on streams. Queued batches are kept, as when the server is lost."""


@dataclass
class Answer:
    stats: stats_pb2.Stats
    arrays: list[Array]  # The values, and then any outliers' indices and values.


@dataclass(slots=True, eq=False)
class _Entry:
    batch: OutgoingBatch | None  # None once its caller has had an error, and its memory back.
    buffered_bytes: int
    wants_answer: bool
    sequence: int = 0
    refusal: Error | None = None  # Final only once the batch is durable.
    answer: Answer | None = None
    failure: Exception | None = None  # In reading the caller's memory.
    settled: bool = False

    def has_outcome(self) -> bool:
        """A batch that was not copied may be read again until it is settled."""
        is_answered = self.answer is not None and self.buffered_bytes > 0
        return self.settled or is_answered or self.failure is not None


@dataclass
class _Attempt:
    """One gRPC stream."""

    replica: int
    sent_sequence: int = 0
    unflushed_bytes: int = 0
    send_limit_bytes: int = 4 << 20  # Until the server raises it.
    over: bool = False
    ended_by_us: bool = False


@dataclass
class _Outage:
    """Lasts from a failure until the next progress."""

    since: float
    last_failure: float
    cause: Error


class BatchStream:
    """Batches wait in one queue, in order, until the server says that they are durable.

    While there are any, a thread connects, asks how far the server got, and reads its replies;
    another, which is gRPC's, sends the rest. Thread-safe.
    """

    def __init__(
        self,
        transport: Transport,
        options: Options,
        ledger: Ledger,
        on_refusal: Callable[[str], None],
    ) -> None:
        self.transport = transport
        self.ledger = ledger
        self.takes_summaries: bool | None = None  # Until a server has answered.
        self.settled_count = 0  # Batches whose fate is known.
        self._on_refusal = on_refusal  # Told the batch's name, under the lock.
        self._options = options
        self._spent = SpentChunks(options.resend_buffer_bytes)

        lock = threading.Lock()  # Guards all below.
        self._progress = threading.Condition(lock)  # For callers.
        self._work = threading.Condition(lock)  # For the stream's threads.
        self._may_send = threading.Condition(lock)  # For the sending one.
        self._queue: deque[_Entry] = deque()  # Without gaps.
        self._buffered_bytes = 0
        self._flush_wanted = False
        self._outage: _Outage | None = None
        self._stopped: Error | None = None
        self._closing = False
        self._retired = False
        self._thread: threading.Thread | None = None
        self._last_sequence = 0
        self._ever_sent_sequence = 0  # On any stream of this writer.
        self._durable_sequence = 0
        self._start_new_writer()

    # On callers' threads.

    def observe(self, batch: OutgoingBatch) -> None:
        if self._options.on_full == "block":
            self._submit(batch, wants_answer=False)
            return
        try:
            self._submit(batch, wants_answer=False, impatient=True)
        except Unavailable as error:
            self.ledger.note_dropped(1, str(error))

    def quantize(self, batch: OutgoingBatch) -> Answer:
        entry = self._submit(batch, wants_answer=True)
        if entry.answer is None:
            raise entry.refusal or Error("the server sent no answer")
        return entry.answer

    def drain(self, patience: float | None = None) -> None:
        """Waits until all batches so far are durable."""
        with self._progress:
            self._raise_if_stopped()
            if self._queue:
                last = self._queue[-1]
                self._request_flush()
                self._await(lambda: last.settled, patience)

    def drain_name(self, name: str, seconds: float) -> None:
        """Likewise for one name. Raises Unavailable after so long, or once the server is lost."""
        with self._progress:
            key = key_of(name)
            named = (e for e in reversed(self._queue) if e.batch and key_of(e.batch.name) == key)
            if last := next(named, None):
                self._request_flush()
                self._progress.wait_for(
                    lambda: last.settled or self._outage or self._stopped, seconds
                )
            if self._outage:
                raise self._lost(self._outage)
            if last and not last.settled:
                raise Unavailable("an earlier batch is not durable yet")

    def close(self, patience: float | None = None) -> None:
        """Takes no more batches, drains, and ends the connection. What is left then is dropped."""
        self._closing = True
        try:
            self.drain(patience)
        except Unavailable as error:
            with self._progress:
                lost = sum(entry.batch is not None for entry in self._queue)
            if self._options.on_full == "drop":
                self.ledger.note_dropped(lost, str(error))
            elif lost:
                raise Unavailable(f"{error}; {lost} batches may not have been counted") from None
        finally:
            thread = self._stop(Error("the client is closed"))
            if thread and not self._queue:
                thread.join(_GOODBYE_SECONDS)
            self.transport.close()

    def retire(self) -> None:
        """Lets the threads end once the queue is empty. It never waits, for finalizers."""
        self._retired = True
        if self._work.acquire(blocking=False):
            self._work.notify_all()
            self._work.release()

    def _submit(self, batch: OutgoingBatch, wants_answer: bool, impatient: bool = False) -> _Entry:
        copied = batch.size <= self._options.resend_buffer_bytes
        entry = _Entry(batch, batch.size if copied else 0, wants_answer)
        with self._progress:
            self._reserve(entry.buffered_bytes, impatient)
            if impatient and self._outage and not copied:
                raise self._lost(self._outage)
        try:
            if copied:
                batch.copy(self._spent)
            with self._progress:
                self._enqueue(entry)
                if not copied:
                    self._request_flush()
                if wants_answer or not copied:
                    self._await(entry.has_outcome, 0 if impatient else None)
            if entry.failure:
                raise entry.failure
        except BaseException as error:  # KeyboardInterrupt too.
            self._withdraw(entry)
            if isinstance(error, Unavailable):
                error.args = (f"{error}; the batch may or may not have been counted",)
            raise
        return entry

    def _reserve(self, size: int, impatient: bool) -> None:
        def has_room() -> bool:
            return self._buffered_bytes + size <= self._options.resend_buffer_bytes

        if not has_room():
            self._raise_if_stopped()
            self._request_flush()
            if impatient:
                raise self._lost(self._outage) if self._outage else Unavailable("the queue is full")
            self._await(has_room)
        self._buffered_bytes += size

    def _enqueue(self, entry: _Entry) -> None:
        self._raise_if_stopped()
        if self._closing:
            raise Error("the client is closed")
        self._last_sequence = entry.sequence = self._last_sequence + 1
        self._queue.append(entry)
        self._work.notify_all()
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="calibrant", daemon=True)
            thread.start()
            self._thread = thread

    def _await(self, done: Callable[[], bool], patience: float | None = None) -> None:
        start = time.monotonic()
        while not done():
            self._raise_if_stopped()
            # Only failures are timed: a connection that works may take its time.
            if outage := self._outage:
                seconds = outage.last_failure - max(start, outage.since)
                is_full = isinstance(outage.cause, ResourceExhausted) and seconds >= _FULL_SECONDS
                if is_full or self.transport.is_lost(seconds, patience):
                    raise self._lost(outage)
            self._progress.wait()

    def _withdraw(self, entry: _Entry) -> None:
        """If the batch has to be sent again, an empty one keeps its place in the sequence."""
        with self._progress:
            entry.batch, entry.wants_answer = None, False
            self._buffered_bytes -= 0 if entry.settled else entry.buffered_bytes
            entry.buffered_bytes = 0
            self._settle()

    def _stop(self, reason: Error) -> threading.Thread | None:
        with self._progress:
            self._stopped = self._stopped or reason
            self._progress.notify_all()
            self._work.notify_all()
            return self._thread

    # On the stream's own thread.

    def _run(self) -> None:
        while self._has_work():
            attempt = _Attempt(self.transport.replica)
            resumed = None
            try:
                self._resume()
                resumed = time.monotonic()
                self._stream(attempt)
                raise Unavailable("the server ended the stream")
            except Exception as error:
                if attempt.ended_by_us:
                    continue
                if isinstance(error, Unavailable | ResourceExhausted):
                    self.transport.move_on(attempt.replica, error)
                    self._note_failure(error, resumed)
                else:
                    self._stop(error if isinstance(error, Error) else Error(repr(error)))

    def _has_work(self) -> bool:
        with self._work:
            if self._stopped or not self._queue:
                self._thread = None
                self._spent.free_all()
            return self._thread is not None

    def _note_failure(self, cause: Error, resumed: float | None) -> None:
        now = time.monotonic()
        with self._work:
            if not self._queue:
                return
            was_working = resumed is not None and now - resumed >= _WORKING_SECONDS
            since = self._outage.since if self._outage and not was_working else now
            self._outage = _Outage(since, now, cause)
            self._progress.notify_all()
            self._work.wait_for(lambda: self._stopped, RETRY_SECONDS)

    def _resume(self) -> None:
        refusals: list[pb.Refusal] = []
        while True:
            acknowledged = refusals[-1].sequence if refusals else self._durable_sequence
            request = pb.ResumeWriterRequest(
                writer=self._writer, acknowledged_sequence=acknowledged
            )
            try:
                reply = self.transport.call("ResumeWriter", request, pb.ResumeWriterResponse)
            except NotFound as error:
                with self._work:
                    if self._ever_sent_sequence > self._durable_sequence:
                        raise DataLoss(f"cannot tell which batches were counted: {error}") from None
                    self._start_new_writer()  # No batch is in doubt, so the old one is not needed.
                continue
            self._writer.epoch = reply.epoch
            refusals += reply.refusals
            if not reply.more:
                break

        with self._work:
            if reply.durable_sequence < self._durable_sequence:
                raise DataLoss(
                    "the server has lost batches that it had stored; was its store replaced?"
                )
            self._durable_sequence = reply.durable_sequence
            for entry in self._queue:
                if entry.sequence > self._durable_sequence:
                    entry.refusal = None
            # A flush may have gone down with the last stream.
            self._flush_wanted |= self._ever_sent_sequence > 0 or self._outage is not None
            self._note_refusals(refusals)
            self._settle()
            self.takes_summaries = reply.takes_summaries
            if not reply.takes_summaries and any(
                isinstance(entry.batch, SummaryBatch) for entry in self._queue
            ):
                raise Unavailable(
                    "it is an older release, and cannot take the summaries that are queued"
                )

    def _stream(self, attempt: _Attempt) -> None:
        call = self.transport.stream("Observe", self._paced(attempt), pb.StreamResponse)
        try:
            replies = (self._receive(reply, attempt) for reply in call)
            for reply in replies:
                if reply.HasField("quantized"):
                    self._receive_answer(reply.quantized, replies)
        finally:
            with self._work:
                attempt.over = True
                self._may_send.notify_all()
                self._work.notify_all()
            call.cancel()

    def _receive(self, reply: pb.StreamResponse, attempt: _Attempt) -> pb.StreamResponse:
        self.ledger.note_late(reply.late_names)
        with self._progress:
            if reply.send_limit_bytes > attempt.send_limit_bytes:
                attempt.send_limit_bytes = reply.send_limit_bytes
                self._may_send.notify_all()
            self._note_refusals(reply.refusals)
            if reply.durable_sequence > self._durable_sequence:
                self._durable_sequence = reply.durable_sequence
                self._outage = None
            self._settle()
        return reply

    def _receive_answer(
        self, quantized: pb.Quantized, replies: Iterator[pb.StreamResponse]
    ) -> None:
        heads = [quantized.values]
        if quantized.HasField("outliers"):
            heads += [quantized.outliers.indices, quantized.outliers.values]
        assembler = Assembler(heads)
        while not assembler.complete:
            if (reply := next(replies, None)) is None:
                return
            if reply.HasField("chunk"):
                assembler.add(reply.chunk)
        stats = stats_pb2.Stats()
        stats.CopyFrom(quantized.stats)
        with self._progress:
            # A resent batch is answered again, to nobody.
            if (entry := self._find(quantized.sequence)) and entry.wants_answer:
                entry.answer, entry.wants_answer = Answer(stats, assembler.arrays), False
                self._settle()

    # On gRPC's sending thread.

    def _paced(self, attempt: _Attempt) -> Iterator[bytes]:
        sent_bytes = 0
        for request in self._requests(attempt):
            with self._may_send:
                while sent_bytes >= attempt.send_limit_bytes and not attempt.over:
                    self._may_send.wait()
            sent_bytes += len(request)
            yield request

    def _requests(self, attempt: _Attempt) -> Iterator[bytes]:
        first = pb.StreamRequest(writer=self._writer, labels=self._options.source(), paced=True)
        yield first.SerializeToString()
        while turn := self._next_turn(attempt):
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
                    yield from self._chunks(entry, batch)
                    if entry.batch is None:  # It may be unfinished, so the stream cannot go on.
                        attempt.ended_by_us = True
                        return
            if pack or trailer.flush:
                yield b"".join([*pack, trailer.SerializeToString()])

    def _chunks(self, entry: _Entry, batch: OutgoingBatch) -> Iterator[bytes]:
        try:
            for chunk in batch.chunks():
                if entry.batch is None:  # The caller may have overwritten it.
                    return
                yield chunk
        except Exception as error:
            entry.failure = error
            self._withdraw(entry)

    def _next_turn(self, attempt: _Attempt) -> tuple[list[_Entry], pb.StreamRequest] | None:
        """Waits for batches that fill a message or end in a large one, and what follows them."""

        def has_unsent() -> bool:
            return attempt.sent_sequence < self._last_sequence

        def is_done() -> bool:
            return self._stopped is not None or (self._retired and not self._queue)

        def is_due() -> bool:
            return has_unsent() or self._flush_wanted or attempt.over or is_done()

        with self._work:
            if not self._work.wait_for(is_due, _TRIM_SECONDS):
                self._spent.free_all()
            due = self._work.wait_for(is_due, _IDLE_SECONDS)
            if attempt.over:
                return None
            # It follows the client's other calls, whose writes a quantize call must see.
            if not due or is_done() or attempt.replica != self.transport.replica:
                attempt.ended_by_us = True
                return None

            entries: list[_Entry] = []
            size = 0
            while has_unsent() and size < CHUNK_BYTES:
                attempt.sent_sequence = max(attempt.sent_sequence + 1, self._first_sequence())
                entry = self._find(attempt.sent_sequence)
                if entry and not self._is_settled(entry):
                    entries.append(entry)
                    attempt.unflushed_bytes += entry.buffered_bytes
                    if batch := entry.batch:
                        size += CHUNK_BYTES if batch.has_chunks else batch.size
            attempt.sent_sequence = min(attempt.sent_sequence, self._last_sequence)
            self._ever_sent_sequence = max(self._ever_sent_sequence, attempt.sent_sequence)

            # Asking early frees the buffer before it is full.
            flush = attempt.unflushed_bytes > self._options.resend_buffer_bytes / 4
            if self._flush_wanted and not has_unsent():
                flush, self._flush_wanted = True, False
            if flush:
                attempt.unflushed_bytes = 0
            return entries, pb.StreamRequest(
                flush=flush, acknowledged_sequence=self._durable_sequence
            )

    # These need the lock.

    def _raise_if_stopped(self) -> None:
        if self._stopped:
            raise type(self._stopped)(*self._stopped.args)

    def _lost(self, outage: _Outage) -> Unavailable:
        if isinstance(outage.cause, ResourceExhausted):
            return ServerFull(*outage.cause.args)
        return self.transport.lost(outage.cause)

    def _first_sequence(self) -> int:
        return self._last_sequence - len(self._queue) + 1

    def _find(self, sequence: int) -> _Entry | None:
        index = sequence - self._first_sequence()
        return self._queue[index] if 0 <= index < len(self._queue) else None

    def _is_settled(self, entry: _Entry) -> bool:
        durable = entry.sequence <= self._durable_sequence
        return durable and (not entry.wants_answer or entry.refusal is not None)

    def _note_refusals(self, refusals: Iterable[pb.Refusal]) -> None:
        for refusal in refusals:
            if entry := self._find(refusal.sequence):
                entry.refusal = from_status(refusal.code, refusal.message)
                if entry.wants_answer:
                    self._request_flush()

    def _settle(self) -> None:
        """Takes the batches whose fate is known off the queue."""
        while self._queue and self._is_settled(self._queue[0]):
            entry = self._queue.popleft()
            entry.settled = True
            self.settled_count += 1
            if entry.batch:
                entry.batch.retire(self._spent)
                entry.refusal = entry.batch.failure or entry.refusal
                if entry.refusal:
                    self._on_refusal(entry.batch.name)
            self._buffered_bytes -= entry.buffered_bytes
            if entry.refusal and entry.batch and not entry.wants_answer:
                self.ledger.note_refusal(entry.refusal)
            self._outage = None
        self._progress.notify_all()
        if self._retired:
            self._work.notify_all()

    def _request_flush(self) -> None:
        self._flush_wanted = True
        self._work.notify_all()

    def _start_new_writer(self) -> None:
        self._writer = pb.Writer(id=secrets.token_hex(16))
        self._durable_sequence = self._ever_sent_sequence = 0
        self._last_sequence = len(self._queue)
        for sequence, entry in enumerate(self._queue, start=1):
            entry.sequence = sequence
