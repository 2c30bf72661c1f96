"""The sending loop, which opens streams and reads what the server says of each batch."""

import secrets
from collections.abc import Iterator
from typing import Final

from calibrant._connection.ledger import BatchLedger
from calibrant._connection.pacer import Pacer
from calibrant._connection.requests import RequestStream
from calibrant._connection.resend_queue import Answer, ResendQueue
from calibrant._connection.retries import Outage, fail_over
from calibrant._connection.transport import Transport
from calibrant._wire.batch import SummaryBatch
from calibrant._wire.chunks import Assembler
from calibrant.errors import DataLoss, Error, NotFound, Unavailable
from calibrant.options import Options
from calibrant.v1 import stats_pb2
from calibrant.v1 import stream_pb2 as pb

_CODE_TENSORS: Final = ("elements", "scales", "zero_points")


class Writer:
    """The SDK's side of the exactly-once protocol in docs/grpc.md.

    The server knows a writer by a random identity, and remembers how many of its batches are
    durable. Before each stream, the writer asks for that position and resends the batches after it.
    Only one thread at a time may use a Writer.
    """

    def __init__(
        self, queue: ResendQueue, transport: Transport, options: Options, ledger: BatchLedger
    ) -> None:
        self.takes_summaries: bool | None = options.is_bystander or None  # Until a server answers.
        self._queue, self._transport = queue, transport
        self._options, self._ledger = options, ledger
        self._identity = _new_identity()

    def connect(self) -> None:
        """Sends the queue on one stream, until that ends. After a failure it also backs off."""
        requests = RequestStream(self._queue, self._transport, lingers=self._options.is_bystander)
        try:
            self._stream(requests, self._resume().max_tensor_bytes)
            raise Unavailable("it ended the stream")
        except Exception as error:
            if requests.ended_by_us:
                return
            if isinstance(error, Unavailable):
                self._back_off(requests.replica, error)
                return
            with self._queue.work:
                self._queue.stop(error if isinstance(error, Error) else Error(repr(error)))

    def _back_off(self, replica: int, error: Unavailable) -> None:
        queue = self._queue
        failure = fail_over(self._transport, replica, error)
        with queue.work:
            if not queue.entries:
                return
            queue.outage = queue.outage or Outage(self._transport)
            queue.outage.add(failure)
            queue.progress.notify_all()
            queue.work.wait_for(lambda: queue.stopped, queue.outage.pause_seconds())

    def _resume(self) -> pb.ResumeWriterResponse:
        """Tells the queue how far the server got."""
        queue = self._queue
        reply, refusals = self._ask_position()
        with queue.work:
            if reply.durable_sequence < queue.durable_sequence:
                raise DataLoss(
                    "the server has lost batches that it had stored; was its store replaced?"
                )
            for entry in queue.entries:
                if entry.sequence > reply.durable_sequence:
                    entry.refusal = None
            # A flush may have gone down with the last stream.
            queue.flush_wanted |= queue.sent_sequence > 0 or queue.outage is not None
            queue.acknowledge(reply.durable_sequence, refusals)
            self.takes_summaries = reply.takes_summaries
            if not reply.takes_summaries and any(
                isinstance(entry.batch, SummaryBatch) for entry in queue.entries
            ):
                raise Unavailable(
                    "it is an older release, and cannot take the summaries that are queued"
                )
        return reply

    def _ask_position(self) -> tuple[pb.ResumeWriterResponse, list[pb.Refusal]]:
        """The last page of the server's answer, and the refusals of all its pages."""
        queue = self._queue
        refusals: list[pb.Refusal] = []
        while True:
            acknowledged = refusals[-1].sequence if refusals else queue.durable_sequence
            request = pb.ResumeWriterRequest(
                writer=self._identity, acknowledged_sequence=acknowledged
            )
            try:
                reply = self._transport.call("ResumeWriter", request, pb.ResumeWriterResponse)
            except NotFound as error:
                with queue.work:
                    if queue.sent_sequence > queue.durable_sequence:
                        raise DataLoss(f"cannot tell which batches were counted: {error}") from None
                    self._identity = _new_identity()  # No batch is in doubt, so any will do.
                    queue.renumber()
                continue
            self._identity.epoch = reply.epoch
            refusals += reply.refusals
            if not reply.more:
                return reply, refusals

    def _stream(self, requests: RequestStream, max_tensor_bytes: int) -> None:
        first = pb.StreamRequest(writer=self._identity, labels=self._options.source(), paced=True)
        pacer = Pacer()
        messages = pacer.paced(requests.messages(first, max_tensor_bytes))
        call = self._transport.stream("Observe", messages, pb.StreamResponse)
        try:
            replies = (self._receive(reply, pacer) for reply in call)
            for reply in replies:
                if reply.HasField("quantized"):
                    self._receive_answer(reply.quantized, replies)
        finally:
            call.cancel()
            requests.end()
            pacer.end()

    def _receive(self, reply: pb.StreamResponse, pacer: Pacer) -> pb.StreamResponse:
        self._ledger.note_late(reply.late_names)
        pacer.allow(reply.send_limit_bytes)
        with self._queue.progress:
            self._queue.acknowledge(reply.durable_sequence, reply.refusals)
        return reply

    def _receive_answer(
        self, quantized: pb.Quantized, replies: Iterator[pb.StreamResponse]
    ) -> None:
        heads = [quantized.values]
        if quantized.HasField("outliers"):
            heads += [quantized.outliers.indices, quantized.outliers.values]
        codes = quantized.codes
        heads += [getattr(codes, field) for field in _CODE_TENSORS if codes.HasField(field)]
        assembler = Assembler(heads)
        while not assembler.complete:
            if (reply := next(replies, None)) is None:
                return
            if reply.HasField("chunk"):
                assembler.add(reply.chunk)
        stats = stats_pb2.Stats()
        stats.CopyFrom(quantized.stats)
        global_scale = codes.global_scale if codes.HasField("global_scale") else None
        with self._queue.progress:
            # A resent batch is answered again, to nobody.
            if (entry := self._queue.find(quantized.sequence)) and entry.wants_answer:
                entry.answer = Answer(stats, assembler.arrays, global_scale)
                entry.wants_answer = False
                self._queue.settle()


def _new_identity() -> pb.Writer:
    return pb.Writer(id=secrets.token_hex(16))
