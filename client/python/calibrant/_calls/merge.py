"""The Merge call, which sends a collector's summaries or tiles of second moments."""

import hashlib
import operator
import secrets
from collections.abc import Callable, Iterable, Iterator

from calibrant._base.arrays import NativeView
from calibrant._base.names import checked_tag
from calibrant._connection.connection import Connection
from calibrant._wire.chunks import CHUNK_BYTES, chunks_of, put_data
from calibrant._wire.protos import settings_message
from calibrant.collector import Collector, EncodedSummary, checked_collector, encode
from calibrant.settings import Settings
from calibrant.v1.moments_pb2 import Tile
from calibrant.v1.scope_pb2 import MergeRequest, MergeResponse, NamedSummary


def _messages(summaries: list[EncodedSummary]) -> Iterator[bytes]:
    """Packs small summaries together, and cuts large ones into chunks."""
    pack, size = MergeRequest(), 0
    for name, settings, description, data in summaries:
        view = NativeView.of_bytes(data)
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
    summaries = encode(checked_collector(collector))
    first = MergeRequest(
        step=None if step is None else operator.index(step), summary_count=len(summaries)
    )
    return _call(connection, scope, key, first, lambda: _messages(summaries))


def merge_tiles(
    connection: Connection, scope: str, name: str, tiles: list[Tile], key: str | None
) -> bool:
    """The tensor has a channel axis, and otherwise the default settings."""
    named = NamedSummary(name=name, settings=settings_message(Settings(axis=-1)))
    first = MergeRequest(summaries=[named], summary_count=1, tile_count=len(tiles))

    def rest() -> Iterator[bytes]:
        return (MergeRequest(tiles=[tile]).SerializeToString() for tile in tiles)

    return _call(connection, scope, key, first, rest)


def part_of(key: str | None, *place: object) -> str | None:
    """The key for one of several merges that the user knows by a single `key`."""
    return key and hashlib.sha256(repr((key, *place)).encode()).hexdigest()[:32]


def _call(
    connection: Connection,
    scope: str,
    key: str | None,
    first: MergeRequest,
    rest: Callable[[], Iterable[bytes]],
) -> bool:
    first.scope, first.key = scope, checked_tag(key, "key")
    first.labels.update(connection.options.source())
    first.request_id = secrets.token_hex(16)
    reply = connection.call_streaming(
        "Merge", first, MergeResponse, lambda head, others: [head, *others][0], rest
    )
    connection.ledger.note_late(reply.late_names)
    connection.ledger.give_warnings()
    return reply.merged
