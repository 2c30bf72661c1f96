"""The byte budget, stalled clients, and the limits that need a running server."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from conftest import wait_until

import calibrant as cb
from calibrant.v1 import ops_pb2, scope_pb2, stream_pb2

MIB = 1 << 20


@contextlib.contextmanager
def open_call(server, method, *messages):
    """A call that sends the messages, and then neither sends, reads nor ends."""
    requests = queue.SimpleQueue()
    for message in messages:
        requests.put(message.SerializeToString())
    options = [("grpc.enable_http_proxy", 0), ("grpc.http2.bdp_probe", 0)]
    with grpc.insecure_channel(server.grpc, options) as channel:
        start = channel.stream_stream(f"/calibrant.v1.Calibrant/{method}")
        call = start(iter(requests.get, None), timeout=100)  # Dropping it would cancel it.
        try:
            yield call
        finally:
            requests.put(None)


def tensor_messages(mebibytes):
    head = {"name": "stalled", "tensor": {"shape": [mebibytes * MIB // 4], "more": True}}
    yield stream_pb2.StreamRequest(batches=[head])
    for i in range(mebibytes):
        yield stream_pb2.StreamRequest(chunk={"data": bytes(MIB), "more": i + 1 < mebibytes})


@pytest.mark.parametrize("stall", ["reading", "sending", "sending an operand"])
def test_a_stalled_client_is_cancelled_and_its_memory_goes_to_the_next(start, stall):
    server = start("--max-memory-bytes", "64MiB", "--stall-timeout", "3s")
    operand = {"tensor": {"shape": [6 * MIB], "more": True}}
    call = {
        "reading": ("Quantize", *tensor_messages(24)),
        "sending": ("Quantize", *list(tensor_messages(24))[:5]),
        "sending an operand": ("RunOp", ops_pb2.RunOpRequest(operands=[operand])),
    }[stall]
    with open_call(server, *call) as stalled, cb.Client(server.grpc) as client:
        wait_until(lambda: server.metric("calibrant_held_bytes") >= 24 * MIB)
        assert client.quantize("small", [0.0, 1.0]).stats.count == 2
        x = np.ones(6 * MIB, np.float32)
        np.testing.assert_array_equal(client.quantize("x", x, cb.Recipe("minmax")).values, x)
        with pytest.raises(grpc.RpcError, match="CANCELLED"):
            list(stalled)
        counts = {stats.name: stats.count for stats in client.list()}
    assert counts.get("stalled") == (6 * MIB if stall == "reading" else None)
    wait_until(lambda: server.metric("calibrant_held_bytes") == 0)


def test_a_merge_that_stalls_is_not_taken_for_a_whole_one(start):
    server = start("--stall-timeout", "3s")
    first = scope_pb2.MergeRequest(key="part", summaries=[{"name": "a"}])
    with open_call(server, "Merge", first) as stalled:
        assert stalled.code() == grpc.StatusCode.CANCELLED
    wait_until(lambda: server.metric("calibrant_held_bytes") == 0)
    with cb.Client(server.grpc) as client:
        assert client.list() == []
        assert client.merge(cb.Collector(), key="part")


def test_an_op_reserves_what_its_result_can_take(start):
    server = start()
    operand = {"tensor": {"shape": [1000], "more": True}}
    request = ops_pb2.RunOpRequest(op={"repeat": {"repeats": 50_000}}, operands=[operand])
    with open_call(server, "RunOp", request):
        wait_until(lambda: server.metric("calibrant_held_bytes") >= 4 * 1000 * 50_000)


def test_an_idle_stream_is_not_a_stalled_one(start):
    server = start("--stall-timeout", "3s")
    head = stream_pb2.StreamRequest(
        batches=[{"name": "x", "tensor": {"shape": [MIB], "more": True}}]
    )
    with cb.Client(server.grpc) as client:
        client.quantize("x", np.ones(MIB, np.float32))
        with open_call(server, "Quantize", head) as stalled:
            assert stalled.code() == grpc.StatusCode.CANCELLED
        client.quantize("x", [1.0])
    assert server.metric("calibrant_requests_total", method="Observe") == 1


@pytest.mark.usefixtures("unsanitized")
def test_the_server_keeps_to_its_budget_and_counts_everything(start):
    """Unbounded, these tensors would take 360 MiB, and the names 250 MiB."""
    server = start("--max-memory-bytes", "128MiB", "--threads", "2", "--device", "cpu")
    idle = server.peak_bytes()
    x = np.random.default_rng(0).standard_normal(30 * MIB // 4, np.float32)

    def work(worker):
        with cb.Client(server.grpc) as client:
            client.quantize("large", x)
            for i in range(700):
                client.observe(f"many/{worker}/{i}", x[:4096])

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    assert server.peak_bytes() - idle < 1.5 * 128 * MIB
    with cb.Client(server.grpc, summarize="server") as client:
        assert client.get("large").count == 12 * x.size
        assert [s.count for s in client.scope("many/7").list()] == [4096] * 700
        with pytest.raises(cb.ResourceExhausted, match="--max-memory-bytes"):
            client.quantize("large", np.tile(x, 3))
        client.observe("large", np.tile(x, 3))


def test_past_the_limit_on_streams_the_refusal_names_its_flag(start):
    server = start("--max-streams", "2")
    client = cb.Client(server.grpc)
    with open_call(server, "Observe"), open_call(server, "Observe"):
        wait_until(lambda: server.metric("calibrant_open_streams") == 2)
        with pytest.raises(cb.ResourceExhausted, match="--max-streams"):
            client.ops.argwhere([1.0])
        client.observe("queued", [1.0])
        with pytest.raises(cb.ResourceExhausted, match="--max-streams"):
            client.flush()
        np.save("x.npy", np.ones(3))
        assert "--max-streams" in server.refusal("observe", "x", "x.npy")
    client.close()
    assert server.json("get", "queued")["count"] == 1


def test_a_scope_expires_only_while_it_is_idle(start):
    server = start("--expire-idle-scopes", "6s")
    with cb.Client(server.grpc) as client:
        for name in ("idle/a", "busy/old", "unscoped"):
            client.observe(name, [1.0])
        client.scope("idle").snapshot("v")

        def names():
            client.observe("busy/new", [1.0])
            return [stats.name for stats in client.list()]

        wait_until(lambda: "idle/a" not in names())
        assert names() == ["busy/new", "busy/old", "unscoped"]
        assert client.scope("idle").snapshots() == []
