"""Sends and reads second moments, the symmetric matrix XᵀX of a layer's inputs X.

The matrix travels as *tiles*, which are blocks of up to SIDE rows and SIDE columns.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from calibrant._base.arrays import Array
from calibrant._base.names import checked_tag
from calibrant._calls import merge
from calibrant._connection.connection import Connection
from calibrant.errors import NoData
from calibrant.results import SecondMoments
from calibrant.v1.moments_pb2 import SecondMomentsRequest, SecondMomentsResponse, Tile

SIDE = 256

# In the exact form, a value under 2^e is rounded to a multiple of 2^(e - FRACTION_BITS).
FRACTION_BITS = 20
MAX_EXACT_COUNT = 2 ** (63 - 2 * FRACTION_BITS) - 1

# About 8 MiB at most. Merge keys name these groups, so another number would count a retry twice.
_TILES_IN_MERGE = 16


def span(index: int) -> slice:
    """The channels of a row or a column of tiles."""
    return slice(index * SIDE, (index + 1) * SIDE)


def send(
    connection: Connection, scope: str, name: str, tiles: Iterable[Tile], key: str | None
) -> bool:
    """Merges them a few at a time, and returns whether any was new to `key`."""
    merged, left = False, iter(tiles)
    while group := list(itertools.islice(left, _TILES_IN_MERGE)):
        part = merge.part_of(key, name, group[0].row, group[0].column)
        merged |= merge.merge_tiles(connection, scope, name, group, part)
    return merged


def exist(connection: Connection, name: str, width: int, snapshot: str | None = None) -> bool:
    """Whether a tensor of so many channels has the last tile of its diagonal."""
    side = -(-width // SIDE)
    last = side * (side + 1) // 2 - 1
    request = SecondMomentsRequest(name=name, snapshot=checked_tag(snapshot), first_tile=last)
    return connection.call_streaming(
        "SecondMoments", request, SecondMomentsResponse, lambda _, others: any(True for _ in others)
    )


def read(connection: Connection, name: str, snapshot: str | None) -> SecondMoments:
    products = np.empty((0, 0), np.float32)
    magnitudes = np.empty(0, np.float32)
    counts: dict[tuple[int, int], int] = {}
    is_exact, lost_exactness = True, False
    for width, tile in _each_tile(connection, name, snapshot):
        if not counts:
            products, magnitudes = np.zeros((width,) * 2, np.float32), np.zeros(width, np.float32)
        rows, columns = span(tile.row), span(tile.column)
        square, sums = _numbers_of(tile, len(magnitudes[rows]))
        products[rows, columns], products[columns, rows] = square, square.T
        if tile.row == tile.column:
            magnitudes[rows] = sums
        counts[tile.row, tile.column] = tile.count
        is_exact &= bool(tile.exponents)
        lost_exactness |= tile.lost_exactness
    if not counts:
        raise NoData("it has no second moments; cb.torch.calibrate collects them")

    places = list(itertools.combinations_with_replacement(range(-(-len(products) // SIDE)), 2))
    on = {counts.get(place, 0) for place in places if place[0] == place[1]}
    off = {counts.get(place, 0) for place in places if place[0] != place[1]} or on
    if len(on) > 1 or len(off) > 1 or max(off) > max(on):
        raise NoData(
            "a worker has sent only a part of its second moments; wait for it to finish, or if it "
            "has failed, run it again with its key"
        )
    return SecondMoments(products, magnitudes, max(on), max(off), is_exact, lost_exactness)


def _each_tile(
    connection: Connection, name: str, snapshot: str | None
) -> Iterator[tuple[int, Tile]]:
    """With the tensor's channel count."""
    request = SecondMomentsRequest(name=name, snapshot=checked_tag(snapshot))
    while True:
        head, tiles = connection.call_streaming(
            "SecondMoments",
            request,
            SecondMomentsResponse,
            lambda head, others: (head, [reply.tile for reply in others]),
        )
        yield from ((head.channel_count, tile) for tile in tiles)
        if not head.next_tile:
            return
        request.first_tile = head.next_tile


def _numbers_of(tile: Tile, row_count: int) -> tuple[Array, Array]:
    """Its products and its magnitudes."""
    dtype = "<i8" if tile.exponents else "<f4"
    products = np.frombuffer(tile.products, dtype).reshape(row_count, -1)
    magnitudes = np.frombuffer(tile.magnitudes, dtype)
    if not tile.exponents:
        return products, magnitudes
    units = np.exp2(np.array(tile.exponents, np.float64) - FRACTION_BITS)
    scaled = products * np.outer(units[:row_count], units[row_count:])
    return scaled, magnitudes * units[: len(magnitudes)]
