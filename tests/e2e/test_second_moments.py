"""The server sums the tiles of XᵀX that merges bring, beside NumPy's product of all the rows."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from conftest import row_count, wait_until
from plain import SERVICE, channel_to

import calibrant as cb
from calibrant._calls import tiles
from calibrant.v1 import moments_pb2, scope_pb2

WIDTH = 300


def rows(count, seed=0, width=WIDTH):
    """Small integers, whose sums float32 holds exactly in any order."""
    return np.random.default_rng(seed).integers(-8, 9, (count, width)).astype(np.float32)


def tiles_of(x, exponent=None):
    x = x if exponent is None else (x * 2.0 ** (20 - exponent)).astype(np.int64)
    bands = np.split(x, range(256, x.shape[1], 256), axis=1)
    for (i, left), (j, right) in itertools.combinations_with_replacement(enumerate(bands), 2):
        yield moments_pb2.Tile(
            row=i,
            column=j,
            count=len(x),
            products=(left.T @ right).tobytes(),
            magnitudes=abs(left).sum(0).tobytes() if i == j else b"",
            exponents=[] if exponent is None else [exponent] * (left.shape[1] + right.shape[1]),
        )


def send(scope, x, key=None, exponent=None):
    scope.declare("x", axis=-1)
    scope.observe("x", x)
    scope.flush()
    return tiles.send(scope._connection, scope.path, "x", tiles_of(x, exponent), key)


def assert_sums(found, *parts):
    x = np.concatenate(parts)
    assert found.count == found.full_count == len(x)
    np.testing.assert_array_equal(found.products, x.T @ x)
    np.testing.assert_array_equal(found.magnitudes, abs(x).sum(0))


def test_they_outlast_folds_crashes_snapshots_and_backups(start, store):
    server, parts = start(store=store), [rows(5, seed) for seed in range(40)]
    with cb.Client(server.grpc) as client:
        net = client.scope("net")
        for index, x in enumerate(parts):
            assert send(net, x, f"{index}")
            if index == 9:
                net.snapshot("ten")
        wait_until(lambda: row_count(store, "blocks") < 2 * len(parts))  # Unfolded, twice that.
        server.crash_and_restart()
        assert not send(net, parts[20], "20")
        assert_sums(net.second_moments("x"), *parts)
        assert_sums(net.second_moments("x", snapshot="ten"), *parts[:10])
        server.text("backup", "-o", "all.backup")

        net.restore("ten")
        assert [send(net, parts[index], f"{index}") for index in (9, 20)] == [False, True]
        assert_sums(net.second_moments("x"), *parts[:10], parts[20])
        net.delete("x")
        send(net, parts[0])
        assert_sums(net.second_moments("x"), parts[0])

    (other := start()).text("load", "all.backup")
    with cb.Client(other.grpc) as client:
        assert_sums(client.second_moments("net/x"), *parts)


def test_workers_on_two_replicas_count_once_each(replicas):
    parts = [rows(7, seed) for seed in range(6)]

    def work(attempt):
        with cb.Client(replicas[attempt % 2].grpc) as client:
            return send(client.scope("net"), parts[attempt // 2], f"{attempt // 2}", exponent=3)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(12))) == 6
    for server in replicas:
        with cb.Client(server.grpc) as client:
            assert_sums(found := client.second_moments("net/x"), *parts)
            assert found.is_exact


@pytest.mark.parametrize(
    ("exponents", "is_exact", "lost"),
    [((3, 3), True, False), ((3, 4), False, True), ((None, 3), False, True)],
)
def test_sums_stay_exact_only_under_one_bound(net, exponents, is_exact, lost):
    for seed, exponent in enumerate(exponents):
        send(net, rows(9, seed), exponent=exponent)
    assert_sums(found := net.second_moments("x"), rows(9, 0), rows(9, 1))
    assert (found.is_exact, found.lost_exactness) == (is_exact, lost)


def test_a_part_of_a_workers_tiles_is_no_matrix(net):
    send(net, x := rows(4))
    tiles.send(net._connection, net.path, "x", itertools.islice(tiles_of(x), 1), None)
    with pytest.raises(cb.NoData, match="x: a worker has sent only a part"):
        net.second_moments("x")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"row": 1}, "not on or above the diagonal"),
        ({"row": -1}, "not on or above the diagonal"),
        ({"column": 2}, "not on or above the diagonal"),
        ({"products": bytes(8)}, "not of 256 by 256"),
        ({"magnitudes": b""}, "not of 256 by 256"),
        ({"exponents": [0] * 512}, "not of 256 by 256"),
        ({"count": 0}, "a count of 0"),
        ({"products": np.full(256**2, np.nan, np.float32).tobytes()}, "not finite"),
        ({"magnitudes": np.full(256, -1, np.float32).tobytes()}, "negative"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_wrong_tile_is_named_and_its_merge_adds_nothing(net, change, message):
    send(net, x := rows(4))
    wrong, *others = tiles_of(x)
    fields = {field.name: value for field, value in wrong.ListFields()}
    with pytest.raises(cb.InvalidArgument, match=f"x: its tile .*{message}"):
        tiles.send(
            net._connection, net.path, "x", [*others, moments_pb2.Tile(**fields | change)], None
        )
    assert_sums(net.second_moments("x"), x)


def test_a_name_needs_its_channels_and_no_window(net):
    net.declare("recent", axis=-1, window=cb.last(2))
    net.observe("recent", rows(2))
    net.flush()
    with pytest.raises(cb.InvalidArgument, match="recent: it has window=last:2"):
        tiles.send(net._connection, net.path, "recent", tiles_of(rows(2)), None)
    with pytest.raises(cb.NoData, match="new: it has had no values"):
        tiles.send(net._connection, net.path, "new", tiles_of(rows(2)), None)
    with pytest.raises(cb.NoData, match="recent: it has no second moments"):
        net.second_moments("recent")
    with pytest.raises(cb.NotFound):
        net.second_moments("new")


def test_a_merge_that_is_cut_short_adds_nothing(shared_server, net):
    send(net, x := rows(4))
    named = {"name": "x", "settings": {"axis": -1}}
    first = scope_pb2.MergeRequest(
        scope=net.path, summaries=[named], tiles=list(tiles_of(x))[:2], tile_count=3
    )
    with channel_to(shared_server.grpc) as channel:
        merge = channel.stream_unary(f"/{SERVICE}/Merge")
        with pytest.raises(grpc.RpcError, match="announced 3 tiles, and 2 came"):
            merge(iter([first.SerializeToString()]), timeout=60)
    assert_sums(net.second_moments("x"), x)


@pytest.mark.usefixtures("unsanitized")
def test_a_matrix_may_be_larger_than_the_memory_budget(start):
    server = start("--max-memory-bytes", "96MiB", "--threads", "2", "--device", "cpu")
    parts = [rows(3, seed, width=8192) for seed in range(2)]  # Each has 132 MiB of tiles.
    with cb.Client(server.grpc) as client:
        for x in parts:
            send(client.scope("net"), x)
        assert_sums(client.second_moments("net/x"), *parts)
    assert server.peak_bytes() < 1.5 * (96 << 20)
