"""Splits tensors and summaries into a stream's messages, and puts tensors together again.

Small data travels inside its *head*, the message that describes it. Larger data follows the head in
*chunks*. This module frames the chunks itself, because protobuf would copy each three more times.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from calibrant._base.arrays import DTYPES, Array, NativeView
from calibrant.errors import DataLoss
from calibrant.v1 import tensor_pb2

CHUNK_BYTES = 1 << 20

# Data up to this size travels in its own head.
_INLINE_BYTES = 64 << 10


class Head(Protocol):
    """A message that holds its data, or else says that chunks follow."""

    data: bytes
    more: bool


def varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def field_header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of a message's field of bytes or of another message."""
    return varint(number << 3 | 2) + varint(size)


def _chunk_header(field: int, size: int, more: bool) -> bytes:
    """What makes `size` bytes a whole message, with them in a Chunk as its field `field`."""
    inner = tensor_pb2.Chunk(more=more).SerializeToString()
    inner += field_header(tensor_pb2.Chunk.DATA_FIELD_NUMBER, size)
    return field_header(field, len(inner) + size) + inner


def put_head(view: NativeView, head: tensor_pb2.Tensor) -> None:
    head.dtype = view.dtype  # type: ignore[assignment]
    head.shape.extend(view.elements.shape)
    put_data(view, head)


def put_data(view: NativeView, head: Head) -> None:
    if view.elements.nbytes <= _INLINE_BYTES:
        head.data = view.read(0, view.elements.nbytes)
    else:
        head.more = True


def chunks_of(views: Iterable[NativeView], field: int) -> Iterator[bytes]:
    """The messages that follow the heads of `views`. Each reads its tensor when it is made."""
    for view in views:
        if (total := view.elements.nbytes) <= _INLINE_BYTES:
            continue
        for offset in range(0, total, CHUNK_BYTES):
            size = min(CHUNK_BYTES, total - offset)
            yield view.read(offset, size, _chunk_header(field, size, offset + size < total))


def empty_last_chunk(field: int) -> bytes:
    return _chunk_header(field, 0, more=False)


class Assembler:
    """Rebuilds the arrays of a reply from their heads and the chunks that follow, in order."""

    def __init__(self, heads: Iterable[tensor_pb2.Tensor]) -> None:
        self.arrays: list[Array] = []
        self._unfilled: deque[memoryview] = deque()
        for head in heads:
            array = np.empty(tuple(head.shape), DTYPES[head.dtype])
            self.arrays.append(array)
            rest = _fill(array.reshape(-1).view(np.uint8).data, head.data, head.more)
            if head.more:
                self._unfilled.append(rest)

    @property
    def complete(self) -> bool:
        return not self._unfilled

    def add(self, chunk: tensor_pb2.Chunk) -> None:
        if self.complete:
            raise DataLoss("the server sent a chunk of no tensor")
        rest = _fill(self._unfilled.popleft(), chunk.data, chunk.more)
        if chunk.more:
            self._unfilled.appendleft(rest)

    def finish(self, replies: Iterable[Any]) -> list[Array]:
        """Adds the chunk of each reply, and returns the whole arrays."""
        for reply in replies:
            self.add(reply.chunk)
        if not self.complete:
            raise DataLoss("the server sent part of a tensor")
        return self.arrays


def _fill(room: memoryview, data: bytes, more: bool) -> memoryview:
    if len(data) > len(room) or (len(data) < len(room) and not more):
        raise DataLoss("the server sent a tensor whose data does not fit its shape")
    room[: len(data)] = data
    return room[len(data) :]
