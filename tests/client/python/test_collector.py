import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT, assert_describes, assert_histogram

import calibrant as cb


def collector_of(name, x, **settings):
    collector = cb.Collector()
    collector.declare(name, **settings)
    collector.observe(name, x)
    return collector


@pytest.mark.parametrize("seed", range(5))
def test_any_split_and_order_gives_the_ranges_of_one_batch(net, seed):
    random = np.random.default_rng(seed)
    x = random.standard_t(3, (5000, 3)).astype(np.float32)
    settings = {"axis": 1, "histogram": "channel"}
    net.observe("whole", x, settings=cb.Settings(**settings))
    parts = np.split(random.permutation(x), np.sort(random.integers(0, len(x), 9)))
    collectors = [pickle.loads(pickle.dumps(collector_of("x", p, **settings))) for p in parts]
    for other in collectors[4:]:
        collectors[random.integers(4)].merge(other)
    for collector in collectors[:4]:
        assert net.merge(collector)

    assert_describes(net.get("x"), x, axis=1)
    assert_histogram(net.get("x", histogram=True), x)
    for method in ("percentile", "mse", "entropy"):
        recipe = cb.Recipe(method, per_channel=True)
        assert net.get("x", recipe).range == net.get("whole", recipe).range


def test_a_key_counts_once_in_its_scope_until_that_is_deleted(client, net):
    collector = collector_of("x", [1.0])
    assert [net.merge(collector, key="k") for _ in range(2)] == [True, False]
    assert net.scope("inner").merge(collector, key="k")
    assert net.get("x").count == 1
    client.delete(net.path, recursive=True)
    assert net.merge(collector, key="k")


def test_keys_roll_back_with_their_data(net):
    collector = collector_of("x", [1.0])
    net.merge(collector, key="before")
    net.snapshot("v1")
    net.merge(collector, key="after")
    net.restore("v1")
    assert [net.merge(collector, key=key) for key in ("before", "after")] == [False, True]
    assert net.get("x").count == 2


@pytest.mark.parametrize("loss", ["restore", "delete"])
def test_a_key_brings_back_what_an_inner_scope_has_lost_and_nothing_else(net, loss):
    collector = cb.Collector()
    for name in ("run/x", "run/deep/y", "other/x", "z"):
        collector.observe(name, [1.0])
    net.observe("run/x", [5.0])
    net.scope("run").snapshot("v1")
    assert net.merge(collector, key="k")
    if loss == "restore":
        net.scope("run").restore("v1")
    else:
        net.delete("run", recursive=True)

    assert [net.merge(collector, key="k") for _ in range(2)] == [True, False]
    assert {s.name.removeprefix(f"{net.path}/"): s.count for s in net.list()} == {
        "run/x": 2 if loss == "restore" else 1,
        "run/deep/y": 1,
        "other/x": 1,
        "z": 1,
    }


def test_a_key_stays_spent_where_an_inner_snapshot_holds_its_merge(net):
    collector = collector_of("run/x", [1.0])
    net.merge(collector, key="k")
    net.scope("run").snapshot("v1")
    net.scope("run").restore("v1")
    assert not net.merge(collector, key="k")
    assert not net.merge(collector_of("elsewhere/x", [1.0]), key="k")
    assert [s.count for s in net.list()] == [1]


def test_counts_that_would_wrap_are_refused_and_the_tensor_stays_whole(server):
    collector = collector_of("x", [1.0, np.nan])
    for _ in range(51):
        collector.merge(pickle.loads(pickle.dumps(collector)))
    with pytest.raises(cb.ResourceExhausted, match=r"tensor x: .*2\^53"):
        collector.merge(pickle.loads(pickle.dumps(collector)))

    with cb.Client(server.grpc) as client, ThreadPoolExecutor(16) as pool:
        assert all(pool.map(client.merge, [collector] * 1023))
        server.crash_and_restart()
        with pytest.raises(cb.ResourceExhausted, match=r"tensor x: .*2\^62"):
            client.merge(collector)
        stats = client.get("x")
    assert stats.count == stats.nan_count == 1023 << 51


def test_a_merge_need_not_repeat_the_window_and_is_one_step(net):
    net.declare("x", axis=1, window=cb.last(1), keep_last=True)
    collector = collector_of("x", np.ones((2, 3)), axis=-1)
    collector.observe("x", np.ones((3, 2)), axis=0)
    net.merge(collector, step=7)
    with pytest.warns(cb.CalibrantWarning, match="older than the window"):
        net.merge(collector, step=6)
    stats = net.get("x")
    assert (stats.count, stats.last_step, stats.late_count) == (12, 7, 1)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({}, cb.Conflict),
        ({"axis": 0, "histogram": "none"}, cb.Conflict),
        ({"axis": 0, "valid_range": (0, 1)}, cb.Conflict),
        ({"axis": 0, "window": cb.last(2)}, cb.Conflict),
        ({"axis": 0}, cb.InvalidArgument),  # Another channel count.
    ],
)
def test_a_name_that_does_not_fit_fails_the_whole_merge(net, settings, error):
    first = collector_of("b", np.ones(3), axis=0)
    second = collector_of("a", [1.0])
    second.merge(collector_of("b", np.ones(2), **settings))
    net.merge(first)
    with pytest.raises(error, match=f"tensor {net.path}/b: "):
        net.merge(second, key="k")
    with pytest.raises(error, match="tensor b: "):
        first.merge(second)
    assert net.merge(first, key="k")
    assert [(stats.name, stats.count) for stats in net.list()] == [(f"{net.path}/b", 6)]


def test_a_bad_batch_changes_nothing(net):
    collector = collector_of("x", [[-3.4e38, np.nan, 1]], axis=1, valid_range=(-1e30, 1e30))
    for name, x, where, message in [
        ("x", np.ones((1, 2)), {}, "2 channels"),
        ("x", np.ones((1, 3)), {"mask": [1, 1]}, "mask_axes"),
        ("y", [1.0], {"axis": 1}, "no axis 1"),
        ("y", [1.0], {"step": 1}, "give the step to merge"),
    ]:
        with pytest.raises(cb.InvalidArgument, match=f"tensor {name}: .*{message}"):
            collector.observe(name, x, **where)
    assert repr(collector) == "<Collector of 1 names and 1 values>"
    net.merge(collector)
    stats = net.get("x")
    assert (stats.count, stats.nan_count, stats.excluded_count) == (1, 1, 1)


def test_names_without_values_are_declared(net):
    collector = collector_of("x", np.ones((2, 2)), axis=1)
    collector.clear()
    collector.observe("empty", np.empty((0, 2)))
    net.merge(collector)
    assert [(s.count, s.settings.axis) for s in net.list()] == [(0, None), (0, 1)]
    assert net.merge(cb.Collector())


def test_a_pickle_of_release_041b711_loads(net):
    """That release's wheel pickled a collector with the names, settings and values below."""
    net.merge(pickle.loads((ROOT / "tests/data/collector.pickle").read_bytes()))
    idle, x = net.list()
    assert (idle.count, idle.description) == (0, cb.Description())
    assert x.settings == cb.Settings(axis=1, window=cb.last(4), recipe=cb.Recipe("mse", bits=4))
    assert_describes(x, np.arange(12).reshape(4, 3), axis=1)


def test_a_damaged_pickle_is_refused():
    data = bytearray(pickle.dumps(collector_of("x", [1.0])))
    data[data.index(b"CLBS") + 8] ^= 1
    with pytest.raises(cb.DataLoss, match="tensor x: the summary's checksum"):
        pickle.loads(data)


def test_threads_share_a_collector(net):
    collector, x = cb.Collector(), np.arange(50_000.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: collector.observe(f"x{i // 8}", x), range(160)))
    net.merge(collector)
    assert {stats.count for stats in net.list()} == {8 * x.size}


def test_contiguous_input_is_not_copied():
    x = np.ones(1 << 22, np.float32)
    tracemalloc.start()
    cb.Collector().observe("x", x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 100


def test_the_gil_is_released():
    """With no forced switches, another thread runs only if this one lets go."""
    x, collector, turns = np.ones(1 << 24, np.float32), cb.Collector(), []
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and turns.append(1))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(200):
            collector.observe("x", x)
            if ran := bool(turns):
                break
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert ran
