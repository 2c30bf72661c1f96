"""Outgoing batches, encoded as the bytes of their messages.

A batch travels as a *head*, which is its `Batch` message, followed by *chunks* of data if the data
is too large for the head.
"""

import contextlib
import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from calibrant._base.arrays import NativeView
from calibrant._base.names import ErrorLabel
from calibrant._tensors.selection import Selection
from calibrant._wire.chunks import (
    CHUNK_BYTES,
    chunks_of,
    empty_last_chunk,
    field_header,
    put_head,
    varint,
)
from calibrant._wire.protos import description_message, settings_message
from calibrant.description import Description
from calibrant.errors import Error, InvalidArgument
from calibrant.settings import Settings
from calibrant.v1.stream_pb2 import Batch, QuantizeOptions, StreamRequest

# What a queued batch takes beside its encoded bytes.
_OVERHEAD_BYTES = 1024

# A message holds 4 MiB, and up to CHUNK_BYTES of other batches may precede a head.
_MAX_HEAD_BYTES = (4 << 20) - CHUNK_BYTES - 1024

_SEQUENCE_TAG = varint(Batch.SEQUENCE_FIELD_NUMBER << 3)
_STEP_TAG = varint(Batch.STEP_FIELD_NUMBER << 3)


def at_step(head: bytes, step: int) -> bytes:
    """The same encoded Batch, with a step that is not negative."""
    return head + _STEP_TAG + varint(step)


def numbered(head: bytes, sequence: int) -> bytes:
    """A StreamRequest of one encoded batch. Several of these, joined, are one of them all."""
    number = _SEQUENCE_TAG + varint(sequence)
    header = field_header(StreamRequest.BATCHES_FIELD_NUMBER, len(number) + len(head))
    return header + number + head


class SpentChunks:
    """Holds the chunks of finished batches, and frees one each time that a new chunk is made.

    malloc then reuses their memory. If they were freed together, the memory would go back to the
    kernel and have to be faulted in again. Thread-safe.
    """

    def __init__(self, max_bytes: float) -> None:
        self._chunks: deque[bytes] = deque(maxlen=int(min(max_bytes, 1 << 40)) // CHUNK_BYTES)

    def keep(self, chunks: Iterable[bytes]) -> None:
        self._chunks.extend(chunk for chunk in chunks if len(chunk) >= CHUNK_BYTES)

    def free_one(self) -> None:
        with contextlib.suppress(IndexError):
            self._chunks.pop()

    def free_all(self) -> None:
        self._chunks.clear()


class BatchHeader(NamedTuple):
    """The tensor and step that a batch is for, and the settings and description it declares."""

    name: str
    step: int | None
    settings: Settings | None
    description: Description | None = None

    def opening(self, axis: int | None, made_under: Settings) -> bytes:
        """Encodes a Batch message for a summary, leaving out the summary's shape and bytes."""
        batch = self.message(axis)
        batch.summary.settings.CopyFrom(settings_message(made_under))
        batch.summary.settings.ClearField("recipe")
        return batch.SerializeToString()

    def message(self, axis: int | None) -> Batch:
        return Batch(
            name=self.name,
            step=None if self.step is None else operator.index(self.step),
            axis=axis,
            settings=None if self.settings is None else settings_message(self.settings),
            description=description_message(self.description),
        )


class OutgoingBatch:
    """A batch that is ready to be queued, as an encoded head and the source of its chunks.

    Until `copy` is called, the chunks are read from the caller's memory.
    """

    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.size = _OVERHEAD_BYTES + size
        self.head = b""  # A Batch without its sequence.
        self.has_chunks = False
        self.failure: Error | None = None  # Why it is sent empty, to be refused.
        self._views: list[NativeView] = []
        self._copies: list[bytes] = []

    def wait(self) -> None:
        """Returns once the head and the chunks are there to be sent."""

    def copy(self, spent: SpentChunks) -> None:
        for chunk in chunks_of(self._views, StreamRequest.CHUNK_FIELD_NUMBER):
            self._copies.append(chunk)
            spent.free_one()
        self._views = []

    def retire(self, spent: SpentChunks) -> None:
        spent.keep(self._copies)

    def chunks(self, max_tensor_bytes: int) -> Iterable[bytes]:
        """Returns the messages that follow the head.

        `max_tensor_bytes` is the most that the server quantizes, or 0 if the server does not say.
        """
        return self._copies or chunks_of(self._views, StreamRequest.CHUNK_FIELD_NUMBER)


class ValuesBatch(OutgoingBatch):
    """A batch that carries the values themselves, for the server to summarize or quantize."""

    def __init__(
        self, header: BatchHeader, selection: Selection, quantize: QuantizeOptions | None = None
    ) -> None:
        batch = header.message(selection.axis)
        batch.mask_axes.extend(selection.mask_axes)
        batch.lengths.extend(selection.lengths)
        batch.last_valid = selection.last_valid
        if quantize is not None:
            batch.quantize.CopyFrom(quantize)
        parts = [(selection.values(), batch.tensor)]
        if (mask := selection.host_mask()) is not None:
            parts.insert(0, (NativeView.of(mask), batch.mask))
        for view, head in parts:
            put_head(view, head)
        chunked = [view for view, head in parts if head.more]

        data = batch.SerializeToString()
        if len(data) > _MAX_HEAD_BYTES:
            raise InvalidArgument(
                f"its lengths and recipe take {len(data)} bytes, too many for one message"
            )
        super().__init__(header.name, len(data) + sum(view.elements.nbytes for view in chunked))
        self.head, self.has_chunks, self._views = data, bool(chunked), chunked
        self._chunked_count = len(chunked)
        self._quantized_bytes = 0 if quantize is None else selection.values().elements.nbytes

    def chunks(self, max_tensor_bytes: int) -> Iterable[bytes]:
        if 0 < max_tensor_bytes < self._quantized_bytes:  # It is refused for its shape alone.
            return [empty_last_chunk(StreamRequest.CHUNK_FIELD_NUMBER)] * self._chunked_count
        return super().chunks(max_tensor_bytes)


class SummaryBatch(OutgoingBatch):
    """A batch that carries only a summary of the values.

    The function `summary` returns the encoded summary, and may first have to wait for a GPU. It is
    not called until the batch is sent, so `size` is only an estimate.
    """

    def __init__(
        self,
        name: str,
        opening: bytes,
        shape: tuple[int, ...],
        summary: Callable[[], bytes],
        size: int,
    ) -> None:
        self._opening, self._shape, self._summary = opening, shape, summary
        super().__init__(name, len(opening) + size)

    def wait(self) -> None:
        if self.head:
            return
        try:
            with ErrorLabel(self.name):
                encoded = NativeView.of_bytes(self._summary())
        except Error as error:
            self.failure = error
            return
        rest = Batch()
        rest.summary.shape.extend(self._shape)
        put_head(encoded, rest.summary.encoded)
        self.has_chunks = rest.summary.encoded.more
        self._views = [encoded] * self.has_chunks
        self.head = self._opening + rest.SerializeToString()  # A parser merges the two.
