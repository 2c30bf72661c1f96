"""Whatever grows, the server's peak memory stays under 1.5 times --max-memory-bytes."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import wait_until
from plain import SERVICE, batch_of, begin_resuming, channel_to, encoded, fill, replies_to, resume

import calibrant as cb

pytestmark = pytest.mark.usefixtures("unsanitized")

MIB = 1 << 20


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def budget(mebibytes):
    return "--max-memory-bytes", f"{mebibytes}MiB", "--threads", "2", "--device", "cpu"


def assert_kept_to(server, mebibytes, idle=0):
    assert server.peak_bytes() - idle < 1.5 * mebibytes * MIB


def test_the_server_keeps_to_its_budget_and_counts_everything(start):
    """Unbounded, these tensors would take 360 MiB, and the names 250 MiB."""
    server = start(*budget(128))
    idle = server.peak_bytes()
    x = normal(30 * MIB // 4)

    def work(worker):
        with cb.Client(server.grpc) as client:
            client.quantize("large", x)
            for i in range(700):
                client.observe(f"many/{worker}/{i}", x[:4096])

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    assert_kept_to(server, 128, idle)
    with cb.Client(server.grpc, summarize="server") as client:
        assert client.get("large").count == 12 * x.size
        assert [s.count for s in client.scope("many/7").list()] == [4096] * 700
        with pytest.raises(cb.ResourceExhausted, match="--max-memory-bytes"):
            client.quantize("large", np.tile(x, 3))
        client.observe("large", np.tile(x, 3))


def steps_taken(client, x, settings, steps):
    """Sends x at each step until the budget refuses it, while a neighbour is served as ever."""
    for step in range(steps):
        client.observe("wide", x, settings=settings)
        client.observe("neighbour", [1.0])
        refusal = None
        try:
            client.flush()
        except cb.ResourceExhausted as error:
            refusal = str(error)
        assert client.get("neighbour").count == step + 1
        if refusal:
            assert "tensor wide" in refusal
            assert "--max-memory-bytes" in refusal
            return step
    return steps


@pytest.mark.parametrize(
    ("mebibytes", "shape", "axis", "window", "steps"),
    [
        pytest.param(256, (2100, 1024), 1, cb.last(256), 28, id="a long window"),
        pytest.param(128, (32_768, 30), 0, None, 1, id="a histogram for each row"),
        pytest.param(256, (30, 32_768), 1, cb.decay(0.9), 12, id="decay"),
        pytest.param(8192, (30, 32_768), 1, cb.decay(0.9), 12, id="decay with room"),
    ],
)
def test_a_tensor_of_many_histograms_is_kept_or_refused(
    start, mebibytes, shape, axis, window, steps
):
    server, x = start(*budget(mebibytes)), normal(*shape)
    settings = cb.Settings(axis=axis, histogram="channel", window=window)
    with cb.Client(server.grpc) as client:
        taken = steps_taken(client, x, settings, steps)
    assert server.metric("calibrant_commit_failures_total") == 0
    server.await_survey()
    assert_kept_to(server, mebibytes)

    server.stop()
    server.start(*budget(mebibytes))
    server.await_survey()
    with cb.Client(server.grpc) as client:
        counts = {stats.name: stats.count for stats in client.list()}
    assert counts.get("wide", 0) == taken * x.size
    assert_kept_to(server, mebibytes)


def test_calls_on_a_whole_scope_keep_to_the_budget(start, is_long):
    """A name takes about 25 KiB in memory, and 5 KiB in the store."""
    server, count = start(*budget(32)), 70_000 if is_long else 3000
    idle = server.peak_bytes()
    fill(server, (f"net/{i}" for i in range(count)), normal(4096))
    with cb.Client(server.grpc) as client:
        net = client.scope("net")
        assert net.snapshot("v").tensor_count == count
        assert [stats.count for stats in net.list(snapshot="v")] == [4096] * count
        assert len(net.compare("v")) == count
        assert net.export("tensorrt", cb.Recipe("minmax")).count(b"\n") == count + 1
        assert net.restore("v") == count
        server.text("backup", "-o", "all.backup")
        assert client.delete("net", recursive=True) == count
    assert_kept_to(server, 32, idle)


def test_a_snapshot_that_is_read_and_deleted_at_each_step_leaves_nothing_behind(start):
    server, names, peaks = start("--device", "cpu"), [f"net/{i}" for i in range(400)], []
    with cb.Client(server.grpc) as client:
        net = client.scope("net")
        fill(server, names, normal(4096))
        net.list()
        scope_bytes = server.metric("calibrant_cache_bytes")
        for step in map(str, range(15)):
            fill(server, names, [1.0])
            net.snapshot(step)
            assert {stats.count for stats in net.list(snapshot=step)} == {4097 + int(step)}
            net.delete_snapshot(step)
            peaks.append(server.peak_bytes())
    wait_until(lambda: server.metric("calibrant_cache_bytes") <= 3 * scope_bytes)
    assert peaks[-1] - peaks[2] < 32 * MIB  # Each snapshot takes about 10 MiB once it is read.


def test_short_lived_pods_each_with_labels_and_a_writer_of_its_own(start, is_long):
    """Each pod has nearly 4 KiB of labels, which is the most."""
    server, count = start(*budget(32)), 100_000 if is_long else 5000
    idle = server.peak_bytes()
    with channel_to(server.grpc) as channel:
        send = channel.unary_stream(f"/{SERVICE}/Observe", encoded)
        for first in range(0, count, 200):
            pods = [f"{pod:0120}" for pod in range(first, first + 200)]
            resumed = [begin_resuming(channel, pod) for pod in pods]
            requests = (
                {
                    "writer": {"id": pod, "epoch": reply.result().epoch},
                    "labels": {f"label{i}": 2 * pod for i in range(16)},
                    "batches": [batch_of("net/x", [1.0], sequence=1)],
                }
                for pod, reply in zip(pods, resumed, strict=True)
            )
            for replies in [send(request, timeout=100) for request in requests]:
                list(replies)
    server.await_survey()
    assert server.json("get", "net/x")["count"] == count
    assert_kept_to(server, 32, idle)


def test_refusals_that_are_never_acknowledged(start, is_long):
    """Each refusal quotes a name of 1,000 bytes."""
    server, count, name = start(*budget(32)), 900_000 if is_long else 60_000, "x" * 1000
    idle = server.peak_bytes()
    fill(server, [name], [1.0], axis=0)
    with channel_to(server.grpc) as channel:
        writer = {"id": "deaf", "epoch": resume(channel, "deaf").epoch}
        wrong = batch_of(name, [1.0, 2.0])

        def requests():
            yield {"writer": writer}
            for first in range(1, count, 200):
                yield {"batches": [wrong | {"sequence": first + i} for i in range(200)]}

        replies = replies_to(channel, requests())
        codes = collections.Counter(each.code for reply in replies for each in reply.refusals)
        assert list(codes.values()) == [count]
        resumed = resume(channel, "deaf", writer["epoch"])
    assert (resumed.durable_sequence, resumed.refusals[0].sequence) == (count, 1)
    assert_kept_to(server, 32, idle)
