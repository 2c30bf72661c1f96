"""What callers do with a client's batches: queue them, and wait for them."""

import dataclasses
import threading
import time
from collections.abc import Callable

from calibrant._base.names import key_of
from calibrant._connection.ledger import BatchLedger
from calibrant._connection.resend_queue import Answer, Entry, ResendQueue
from calibrant._connection.retries import log
from calibrant._connection.transport import Transport
from calibrant._connection.wait import FlushWait, batches, cause_of_stall
from calibrant._connection.writer import Writer
from calibrant._wire.batch import OutgoingBatch
from calibrant.errors import Error, Unavailable
from calibrant.options import Options

# How long an idle stream gets to end with OK, before it is cancelled.
_GOODBYE_SECONDS = 1


class BatchStream:
    """Queues a client's batches, and lets callers wait until they are durable.

    The batches go into a ResendQueue, and a Writer runs on a thread for as long as there is work.
    Thread-safe.
    """

    def __init__(
        self,
        transport: Transport,
        options: Options,
        ledger: BatchLedger,
        on_refusal: Callable[[str], None],
    ) -> None:
        self.transport = transport
        self.ledger = ledger
        self.loss: Unavailable | None = None  # What closing gave up, unless it counts as dropped.
        self._drops = options.on_full == "drop"
        self._is_bystander = options.is_bystander
        self._queue = ResendQueue(options.resend_buffer_bytes, ledger, on_refusal)
        self._writer = Writer(self._queue, transport, options, ledger)
        self._is_closing = False
        self._thread: threading.Thread | None = None  # Guarded by the queue's lock.

    @property
    def takes_summaries(self) -> bool | None:
        """None until a server has answered."""
        return self._writer.takes_summaries

    @property
    def settled_count(self) -> int:
        """How many batches' fate is known."""
        return self._queue.settled_count

    def failure(self, seconds: float) -> Error | None:
        """Why no more will be sent, or why none has been for so long."""
        queue = self._queue
        with queue.progress:
            is_stalled = queue.entries and time.monotonic() - queue.stalled_since > seconds
            return queue.stopped or (cause_of_stall(queue, self.transport) if is_stalled else None)

    def observe(self, batch: OutgoingBatch) -> None:
        if not self._drops:
            self._submit(batch, wants_answer=False)
            return
        queue = self._queue
        with queue.progress:
            if not queue.reserve(batch.size):
                queue.raise_if_stopped()
                queue.request_flush()
                cause = str(queue.outage.error()) if queue.outage else "the queue is full"
                self.ledger.note_dropped(1, cause)
                return
        self._send(Entry(batch, batch.size, False), batch)

    def quantize(self, batch: OutgoingBatch) -> Answer:
        entry = self._submit(batch, wants_answer=True)
        if entry.answer is None:
            raise entry.refusal or Error("the server sent no answer")
        return entry.answer

    def drain(self, wait: FlushWait | None = None) -> None:
        """Waits until all batches so far are durable."""
        with self._queue.progress:
            last = self._flush_last()
        if last:
            self._await(lambda: last.settled, wait)

    def drain_quietly(self) -> None:
        """Waits until all batches so far are durable, with no timeout and no log message.

        It is meant for the SDK's own threads.
        """
        queue = self._queue
        with queue.progress:
            last = self._flush_last()
            queue.progress.wait_for(lambda: last is None or last.settled or queue.stopped)
            queue.raise_if_stopped()

    def drain_briefly(self, seconds: float) -> bool:
        """Whether all batches became durable within so long of the server's last progress."""
        queue = self._queue
        with queue.progress:
            if (last := self._flush_last()) is None:
                return True
            left = queue.stalled_since + seconds - time.monotonic()
            queue.progress.wait_for(lambda: last.settled or queue.outage or queue.stopped, left)
            queue.raise_if_stopped()
            if last.settled:
                return True
            count, cause = len(queue.entries), cause_of_stall(queue, self.transport)
        log.warning(f"calibrant: going on with {batches(count)} still queued: {cause}")
        return False

    def drain_name(self, name: str, seconds: float) -> None:
        """Waits for one name's batches. Raises Unavailable after so long, or in an outage."""
        queue, key = self._queue, key_of(name)
        with queue.progress:
            named = (e for e in reversed(queue.entries) if e.batch and key_of(e.batch.name) == key)
            if last := next(named, None):
                queue.request_flush()
                queue.progress.wait_for(
                    lambda: last.settled or queue.outage or queue.stopped, seconds
                )
            if queue.outage:
                raise queue.outage.error()
            if last and not last.settled:
                raise Unavailable("an earlier batch is not durable yet")

    def close(self, wait: FlushWait) -> None:
        """Takes no more batches, drains, and ends the connection. Raises the `loss`, if any."""
        self._is_closing = True
        if self._is_bystander:  # It has as little patience as a user who has pressed Ctrl-C.
            wait = dataclasses.replace(wait, is_interrupted=True)
        try:
            self.drain(wait)
        except Unavailable as error:
            loss = self._give_up(str(error))
            if self.loss:
                raise self.loss from None
            if loss:
                log.warning(f"calibrant: {loss}")
        except KeyboardInterrupt:
            if loss := self._give_up(f"Ctrl-C ended the wait for {self.transport}"):
                log.warning(f"calibrant: {loss}")
            raise
        finally:
            with self._queue.progress:
                self._queue.stop(Error("the client is closed"))
                thread = None if self._queue.entries else self._thread
            if thread:
                thread.join(_GOODBYE_SECONDS)
            self.transport.close()

    def retire(self) -> None:
        """Lets the threads end once the queue is empty. It never waits, for finalizers."""
        self._queue.is_retired = True
        if self._queue.work.acquire(blocking=False):
            self._queue.work.notify_all()
            self._queue.work.release()

    def _submit(self, batch: OutgoingBatch, wants_answer: bool) -> Entry:
        """Waits for room. A batch that is larger than the queue needs none, as it is not copied."""
        queue = self._queue
        size = batch.size if batch.size <= queue.capacity_bytes else 0
        with queue.progress:
            if not (has_room := queue.reserve(size)):
                queue.request_flush()
        if not has_room:
            self._await(lambda: queue.reserve(size))
        entry = Entry(batch, size, wants_answer)
        self._send(entry, batch)
        return entry

    def _send(self, entry: Entry, batch: OutgoingBatch) -> None:
        """Returns once the caller's memory is not needed, and any answer is there."""
        queue = self._queue
        is_copied = entry.buffered_bytes > 0
        must_wait = entry.wants_answer or not is_copied
        try:
            if is_copied:
                batch.copy(queue.spent)
            with queue.progress:
                self._enqueue(entry)
                if not is_copied:
                    queue.request_flush()
            if must_wait:
                self._await(entry.has_outcome)
            if entry.failure:
                raise entry.failure
        except BaseException as error:  # KeyboardInterrupt too.
            with queue.progress:
                queue.withdraw(entry)
            if isinstance(error, Unavailable):
                error.args = (f"{error}; the batch may or may not have been counted",)
            raise

    def _await(self, done: Callable[[], bool], wait: FlushWait | None = None) -> None:
        (wait or FlushWait()).until(done, self._queue, self.transport)

    def _give_up(self, cause: str) -> str | None:
        """Counts the queued batches as lost, and describes them if there are any."""
        with self._queue.progress:
            count = self._queue.batch_count()
        if count == 0:
            return None
        loss = f"{cause}; {batches(count)} may not have been counted"
        if self._drops:
            self.ledger.note_dropped(count, cause)
        else:
            self.loss = Unavailable(loss)
        return loss

    def _run(self) -> None:
        while self._has_work():
            self._writer.connect()

    def _has_work(self) -> bool:
        queue = self._queue
        with queue.work:
            if queue.stopped or not queue.entries:
                self._thread = None
                queue.spent.free_all()
            return self._thread is not None

    # These need the queue's lock.

    def _enqueue(self, entry: Entry) -> None:
        self._queue.raise_if_stopped()
        if self._is_closing:
            raise Error("the client is closed")
        self._queue.append(entry)
        if self._thread is None:
            # The thread keeps this stream alive, so the program's end finds its batches.
            thread = threading.Thread(target=self._run, name="calibrant", daemon=True)
            thread.start()
            self._thread = thread

    def _flush_last(self) -> Entry | None:
        """Asks for all batches to be made durable, and returns the newest."""
        self._queue.raise_if_stopped()
        if not self._queue.entries:
            return None
        self._queue.request_flush()
        return self._queue.entries[-1]
