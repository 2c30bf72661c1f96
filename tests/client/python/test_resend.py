"""Exactly once, whatever breaks: the scenarios of tests/client/cpp/resend_test.cc, and more."""

import contextlib
import random
import signal
import threading

import numpy as np
import pytest
from conftest import FaultyServer

import calibrant as cb
from calibrant._base.arrays import NativeView

WHOLE_NUMBERS = cb.Recipe("fixed", min=0, max=255)


@pytest.fixture
def faulty(build, tmp_path):
    server = FaultyServer(build, tmp_path / "store.db")
    yield server
    server.stop()


def feed(client, batches, max_size, before_batch=lambda i: None):
    """Batch i holds the value i, so the histogram shows how often each counted.

    Every third is quantized, and every tenth is followed by a bad one.
    """
    sizes, randint = {}, random.Random(5).randint
    for i in range(batches):
        before_batch(i)
        sizes[i] = randint(1, max_size if i % 4 == 0 else 100)
        x = np.full(sizes[i], i, np.float32)
        if i % 3 == 0:
            np.testing.assert_array_equal(client.quantize("x", x, WHOLE_NUMBERS).values, x)
        else:
            client.observe("x", x)
        if i % 10 == 0:
            client.observe("x", x, step=-1)
            with pytest.raises(cb.InvalidArgument, match="axis 3"):
                client.quantize("x", x, axis=3)
    with pytest.raises(cb.InvalidArgument, match=f"{batches // 10} batches were refused"):
        client.flush()
    assert client.get("x").last_step == batches - 1
    return sizes


def flush_when_back(client):
    for _ in range(300):
        with contextlib.suppress(cb.Unavailable):
            return client.flush()
    pytest.fail("the client never found the server again")


@pytest.mark.parametrize("summarize", ["server", "client"])
def test_connections_cut_between_small_batches_and_replies(faulty, summarize):
    with cb.Client(faulty.ask("proxy 6000 1"), summarize=summarize) as client:
        assert feed(client, 200, 100) == faulty.histogram()
    assert int(faulty.ask("cuts")) > 10


def test_connections_cut_inside_large_batches(faulty):
    with cb.Client(
        faulty.ask(f"proxy {12 << 20} 2"), resend_buffer_bytes=2 << 20, summarize="server"
    ) as client:
        assert feed(client, 100, 900_000) == faulty.histogram()
    assert int(faulty.ask("cuts")) > 5


def test_commits_that_fail_or_leave_doubt(faulty):
    def fail(i):
        if i % 10 == 5:
            faulty.ask("lose 1" if i % 20 == 5 else "doubt 1")

    with cb.Client(faulty.address) as client:
        assert feed(client, 100, 1000, fail) == faulty.histogram()
    assert faulty.ask("faults") == "0"


def test_restarts(faulty):
    with cb.Client(faulty.address) as client:
        sizes = feed(client, 60, 900_000, lambda i: i % 12 == 5 and faulty.restart())
    assert sizes == faulty.histogram()


def test_kills(server):
    with cb.Client(server.grpc) as client:
        sizes = feed(client, 60, 900_000, lambda i: i % 12 == 5 and server.crash_and_restart())
        assert client.get("x", histogram=True).histogram.counts.tolist() == list(sizes.values())


def test_many_refusals_around_a_doubtful_commit(faulty):
    with cb.Client(faulty.address) as client:
        faulty.ask("doubt 1")
        for _ in range(1200):
            client.observe("x", [1.0], step=-1)
        client.observe("x", [1.0])
        with pytest.raises(cb.InvalidArgument, match="1200 batches"):
            client.flush()
    assert faulty.histogram() == {1: 1}


def test_a_tensor_larger_than_the_queue_may_be_overwritten_after_quantize(faulty):
    with cb.Client(faulty.address, resend_buffer_bytes=1 << 16, summarize="server") as client:
        faulty.ask("lose 2")
        x = np.ones(1 << 18, np.float32)
        client.quantize("x", x)
        x[:] = 7
    assert faulty.histogram() == {1: x.size}


def test_a_lost_server_times_out_and_copied_batches_wait(faulty):
    client = cb.Client(
        faulty.address, reconnect_timeout=0.1, resend_buffer_bytes=1 << 20, summarize="server"
    )
    faulty.stop()
    client.observe("x", [1.0])
    with pytest.raises(cb.Unavailable, match=faulty.address):
        client.flush()
    # These raise, so they are withdrawn.
    with pytest.raises(cb.Unavailable, match="tensor x"):
        client.observe("x", np.full(1 << 20, 2.0))
    with pytest.raises(cb.Unavailable, match="tensor x"):
        client.quantize("x", [3.0])
    client.observe("x", np.full(100_000, 4.0))
    with pytest.raises(cb.Unavailable, match="tensor x"):  # The queue is full.
        client.observe("x", np.full(100_000, 5.0))

    faulty.start()
    flush_when_back(client)
    client.close()
    assert faulty.histogram() == {1: 1, 4: 100_000}


def test_closing_again_does_not_hide_that_batches_were_dropped(faulty):
    client = cb.Client(faulty.address, reconnect_timeout=0)
    faulty.stop()
    client.observe("x", [1.0])
    for _ in range(2):
        with pytest.raises(cb.Unavailable, match="1 batch may not have been counted"):
            client.close()


@pytest.mark.parametrize("buffer", [1 << 20, 64 << 20])
def test_a_source_that_fails_half_way_counts_nothing(faulty, monkeypatch, buffer):
    read = NativeView.read

    def failing(view, offset, *rest):
        if offset >= 5 << 20:
            raise MemoryError("no room for a chunk")
        return read(view, offset, *rest)

    monkeypatch.setattr(NativeView, "read", failing)
    with cb.Client(faulty.address, resend_buffer_bytes=buffer, summarize="server") as client:
        with pytest.raises(MemoryError, match="no room"):
            client.observe("bad", np.ones(3 << 20, np.float32))
        client.observe("good", [1.0])
        assert [(stats.name, stats.count) for stats in client.list()] == [("good", 1)]


def test_a_server_that_has_forgotten_the_writer_is_fine_unless_a_batch_is_in_doubt(faulty):
    client, doubting = cb.Client(faulty.address), cb.Client(faulty.address)
    client.observe("x", [1.0])
    client.flush()
    faulty.ask("lose 1000000")
    doubting.quantize("x", [2.0])
    faulty.stop()
    faulty.start(faulty.store.with_name("another.db"))

    with pytest.raises(cb.DataLoss, match="cannot tell which batches"):
        doubting.close()
    client.observe("x", [3.0])
    client.close()
    assert faulty.histogram() == {3: 1}


def test_a_client_that_drops_goes_on_and_counts_what_it_dropped(faulty):
    client = cb.Client(
        faulty.address, on_full="drop", resend_buffer_bytes=1 << 20, summarize="server"
    )
    faulty.stop()
    with pytest.warns(cb.CalibrantWarning, match="dropping batches") as warnings:  # noqa: PT031
        for i in range(10):
            client.observe("x", np.full(75_000, i, np.float32))
        for value in (20, 21):  # Larger than the queue, so one at a time is copied.
            x = np.full(1 << 20, value, np.float32)
            client.observe("x", x)
            x[:] = 99
    assert len(warnings) == 1
    assert client.dropped_count == 8

    faulty.start()
    client.close()
    assert faulty.histogram() == {0: 75_000, 1: 75_000, 2: 75_000, 20: 1 << 20}


def test_a_client_that_drops_closes_without_its_server(faulty):
    faulty.stop()
    client = cb.Client(faulty.address, on_full="drop", reconnect_timeout=0)
    client.observe("x", [1.0])
    with pytest.warns(cb.CalibrantWarning, match="no server answers"):
        client.close()
    assert client.dropped_count == 1


def test_an_interrupted_call_leaves_the_client_working(faulty):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    with cb.Client(faulty.address) as client:
        faulty.stop()
        interrupt = (threading.main_thread().ident, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.2, signal.pthread_kill, interrupt).start()
            client.quantize("x", [1.0])
        faulty.start()
        client.observe("x", [2.0])
    assert faulty.histogram() == {2: 1}


def test_merges_count_once_through_cuts_and_doubtful_commits(faulty):
    collector = cb.Collector()
    for name in "abc":  # Each summary takes two chunks.
        collector.observe(name, np.ones(60_000), axis=0)
    with cb.Client(faulty.ask(f"proxy {12 << 20} 3")) as client:
        for i in range(6):
            faulty.ask(f"doubt {i % 2}")
            assert client.merge(collector, key=f"part-{i}" if i < 3 else None)
    assert int(faulty.ask("cuts")) > 2
    assert [faulty.histogram(name) for name in "abc"] == [{1: 6 * 60_000}] * 3
