"""One batch on its way out, as the bytes of its messages."""

import contextlib
import operator
from collections import deque
from collections.abc import Iterable

from calibrant._arrays import View
from calibrant._chunks import CHUNK_BYTES, chunks_of, field_header, put_head, varint
from calibrant._protos import settings_message
from calibrant._selection import Selection
from calibrant.errors import InvalidArgument
from calibrant.settings import Settings
from calibrant.v1.stream_pb2 import Batch, QuantizeOptions, StreamRequest

# What a queued batch takes beside its encoded bytes.
_OVERHEAD_BYTES = 1024

_SEQUENCE_TAG = varint(Batch.SEQUENCE_FIELD_NUMBER << 3)


def numbered(head: bytes, sequence: int) -> bytes:
    """A StreamRequest of one encoded batch. Several of these, joined, are one of them all."""
    number = _SEQUENCE_TAG + varint(sequence)
    header = field_header(StreamRequest.BATCHES_FIELD_NUMBER, len(number) + len(head))
    return header + number + head


class SpentChunks:
    """Frees old chunks one by one as new ones are made, so that malloc reuses their memory.

    Freed together, they would go back to the kernel and be faulted in again. Thread-safe.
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


class OutgoingBatch:
    """Until `copy` is called, the chunks of a large tensor are read from the caller's memory."""

    def __init__(
        self,
        name: str,
        step: int | None,
        selection: Selection,
        settings: Settings | None = None,
        quantize: QuantizeOptions | None = None,
    ) -> None:
        batch = Batch(
            name=name,
            step=None if step is None else operator.index(step),
            axis=selection.axis,
            mask_axes=selection.mask_axes,
            lengths=selection.lengths,
            last_valid=selection.last_valid,
            settings=None if settings is None else settings_message(settings),
            quantize=quantize,
        )
        self._views: list[View] = []
        for view, head in ((selection.mask, batch.mask), (selection.values, batch.tensor)):
            if view is not None:
                put_head(view, head)
                if head.more:
                    self._views.append(view)
        self._copies: list[bytes] = []

        self.head: bytes = batch.SerializeToString()
        if len(self.head) > 2 * CHUNK_BYTES:
            raise InvalidArgument(
                f"its lengths and recipe take {len(self.head)} bytes, too many for one message"
            )
        self.has_chunks = bool(self._views)
        self.size = _OVERHEAD_BYTES + len(self.head) + sum(v.elements.nbytes for v in self._views)

    def copy(self, spent: SpentChunks) -> None:
        for chunk in chunks_of(self._views, StreamRequest.CHUNK_FIELD_NUMBER):
            self._copies.append(chunk)
            spent.free_one()
        self._views = []

    def retire(self, spent: SpentChunks) -> None:
        spent.keep(self._copies)

    def chunks(self) -> Iterable[bytes]:
        return self._copies or chunks_of(self._views, StreamRequest.CHUNK_FIELD_NUMBER)
