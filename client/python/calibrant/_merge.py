"""The Merge call."""

import operator
import secrets
from collections.abc import Iterator

from calibrant._arrays import View
from calibrant._chunks import CHUNK_BYTES, chunks_of, put_data
from calibrant._connection import Connection
from calibrant._names import checked_tag
from calibrant._protos import settings_message
from calibrant.collector import Collector, EncodedSummary, encode
from calibrant.errors import InvalidArgument
from calibrant.v1.scope_pb2 import MergeRequest, MergeResponse


def _messages(summaries: list[EncodedSummary]) -> Iterator[bytes]:
    """Packs small summaries together, and cuts large ones into chunks."""
    pack, size = MergeRequest(), 0
    for name, settings, description, data in summaries:
        view = View.of_bytes(data)
        head = pack.summaries.add(name=name, settings=settings_message(settings, description))
        put_data(view, head)
        size += head.ByteSize()
        if head.more or size >= CHUNK_BYTES:
            yield pack.SerializeToString()
            yield from chunks_of([view], MergeRequest.CHUNK_FIELD_NUMBER)
            pack, size = MergeRequest(), 0
    yield pack.SerializeToString()


def merge(
    connection: Connection,
    scope: str,
    collector: Collector,
    key: str | None,
    step: int | None,
) -> bool:
    if not isinstance(collector, Collector):
        raise InvalidArgument(f"only a Collector can be merged, not {type(collector).__name__}")
    summaries = encode(collector)
    first = MergeRequest(
        scope=scope,
        key=checked_tag(key, "key"),
        step=None if step is None else operator.index(step),
        labels=connection.options.source(),
        request_id=secrets.token_hex(16),
        summary_count=len(summaries),
    )
    reply = connection.call_streaming(
        "Merge",
        first,
        MergeResponse,
        lambda head, others: [head, *others][0],
        lambda: _messages(summaries),
    )
    connection.ledger.note_late(reply.late_names)
    connection.ledger.give_warnings()
    return reply.merged
