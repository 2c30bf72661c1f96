"""A client that drops never waits for its server, and counts what it loses."""

import contextlib
import math
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
from conftest import assert_describes, wait_until
from mock_servers import Relay

import calibrant as cb
from calibrant._connection.transport import Transport
from calibrant._models.sink import CaptureSink

BATCHES = np.random.default_rng(0).normal(size=(21, 512, 8)).astype(np.float32)

# Each way in which a tensor gets its axis, as the arguments of `observe`.
AXES = {
    "declared": {},
    "by settings": {"settings": cb.Settings(axis=1)},
    "by the batch": {"axis": 1},
}


def is_reachable(client):
    try:
        client.flush()
    except cb.Unavailable:
        return False
    return True


@pytest.mark.parametrize("way", AXES)
def test_it_recovers_and_counts_what_it_lost(server, way):
    if way == "declared":
        with cb.Client(server.grpc) as other:
            other.declare("channels", axis=1)
    client = cb.Client(
        server.grpc,
        summarize="client",
        on_full="drop",
        reconnect_timeout=0,
        resend_buffer_bytes=6 * BATCHES[0].nbytes,
    )
    kept = {"channels": [], "plain": []}

    def observe(x):
        for name, arguments in (("channels", AXES[way]), ("plain", {})):
            before = client.dropped_count
            client.observe(name, x, **arguments)
            if client.dropped_count == before:
                kept[name].append(x)

    server.stop()
    with pytest.warns(cb.CalibrantWarning, match="dropping batches"):  # noqa: PT031
        for x in BATCHES[:-1]:
            observe(x)
    lost = client.dropped_count
    assert 0 < lost < 2 * len(BATCHES[:-1])

    server.start("--listen", server.grpc)
    wait_until(lambda: is_reachable(client))

    def sends_summaries():
        received = server.metric("calibrant_ingested_bytes_total")
        observe(BATCHES[-1])
        client.flush()
        return server.metric("calibrant_ingested_bytes_total") - received < BATCHES[-1].nbytes

    wait_until(sends_summaries)
    assert client.dropped_count == lost
    assert_describes(client.get("channels"), np.concatenate(kept["channels"]), axis=1)
    assert_describes(client.get("plain"), kept["plain"])
    client.close()


@contextlib.contextmanager
def never_waiting():
    """Fails if this thread sleeps, calls a server, or waits for more than a thread's start."""
    me, waits = threading.current_thread(), []

    def watched(function):
        def call(*arguments, **keywords):
            is_a_start = sys._getframe(1).f_code is threading.Event.wait.__code__
            if threading.current_thread() is me and not is_a_start:
                waits.append(function.__qualname__)
            return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in [(threading.Condition, "wait"), (time, "sleep"), (Transport, "call")]:
            patch.setattr(owner, name, watched(getattr(owner, name)))
        yield
    assert waits == []


@contextlib.contextmanager
def in_trouble(trouble, server, relay):
    if trouble == "frozen":
        server.process.send_signal(signal.SIGSTOP)
        os.waitpid(server.process.pid, os.WUNTRACED)
    elif trouble == "down":
        server.stop()
    else:
        relay.is_open.clear()
    try:
        yield
    finally:
        if trouble == "frozen":
            server.process.send_signal(signal.SIGCONT)
        elif trouble == "down":
            server.start("--listen", server.grpc)
        else:
            relay.is_open.set()


@pytest.mark.parametrize("trouble", ["frozen", "down", "slow"])
def test_observing_never_waits(server, trouble):
    x, oversized = BATCHES[0], np.ones(1 << 16, np.float32)
    with Relay(server.grpc) as relay:
        client = cb.Client(
            relay.address if trouble == "slow" else server.grpc,
            summarize="client",
            on_full="drop",
            connect_timeout=math.inf,
            reconnect_timeout=math.inf,
            resend_buffer_bytes=6 * x.nbytes,
        )
        client.declare("new0")
        warning = pytest.warns(cb.CalibrantWarning, match="dropping batches")
        with in_trouble(trouble, server, relay), warning, never_waiting():
            for i in range(20):
                client.observe(f"new{i}", x)
                client.observe("oversized", oversized)
        counts = {stats.name: stats.count for stats in client.list()}
        client.close()
    assert counts == {"oversized": oversized.size, **{f"new{i}": x.size for i in range(5)}}
    assert client.dropped_count == 40 - 6


def test_an_answer_from_before_a_delete_is_not_believed(server):
    x = BATCHES[0]
    with (
        Relay(server.grpc) as relay,
        cb.Client(relay.address, summarize="client", on_full="drop") as client,
    ):
        is_deleted = threading.Event()
        relay.hold_replies("GetSettings", is_deleted)
        client.observe("x", x)
        wait_until(lambda: relay.reply_counts["GetSettings"])
        client.delete("x")
        client.observe("x", x, settings=cb.Settings(valid_range=(0, 9)))
        is_deleted.set()

        def has_asked_again():  # It asks one question at a time, so the first is then over.
            client.observe("other", x)
            return relay.reply_counts["GetSettings"] > 1

        wait_until(has_asked_again)
        client.observe("x", x)
        assert client.get("x").count == 2 * (x >= 0).sum()


@pytest.mark.parametrize("axis", [1, None])
def test_a_batch_that_needs_its_channel_axis_is_dropped_until_it_is_known(shared_server, net, axis):
    if axis is not None:
        net.declare("x", axis=axis)
    with cb.Client(shared_server.grpc, on_full="drop") as client:
        sink, answers = CaptureSink(client.scope(net.path), None, {}), []

        def is_known():
            with never_waiting():
                try:
                    answers.append(sink.channel_axis("x"))
                except cb.Unavailable:
                    answers.append("unknown")
            return answers[-1] != "unknown"

        wait_until(is_known)
        assert answers[-1] == axis
        assert client.dropped_count == len(answers) - 1 > 0
        with pytest.warns(cb.CalibrantWarning, match="x needs its channel axis"):
            client.flush()
