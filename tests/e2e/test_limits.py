"""Stalled clients, and the limits that need a running server."""

import json
import time

import grpc
import numpy as np
import pytest
from conftest import assert_describes, assert_histogram, row_count, wait_until
from plain import BY_CHANNEL, batch_of, channel_to, observe, open_call, resume

import calibrant as cb
from calibrant.v1 import ops_pb2, scope_pb2, stream_pb2

MIB = 1 << 20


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


@pytest.mark.parametrize(
    ("flag", "limit", "head"),
    [
        ("--max-tensor-bytes", "1MiB", {"quantize": {}}),
        ("--max-memory-bytes", "64MiB", {"settings": {"axis": 0, "histogram": BY_CHANNEL}}),
    ],
)
def test_a_batch_past_a_limit_is_refused_before_its_values_are_sent(start, flag, limit, head):
    server = start(flag, limit)
    batch = {"name": "large", "tensor": {"shape": [MIB, 4], "more": True}, **head}
    with open_call(server, "Observe", stream_pb2.StreamRequest(batches=[batch])) as call:
        replies = map(stream_pb2.StreamResponse.FromString, call)
        (refusal,) = next(reply.refusals for reply in replies if reply.refusals)
    assert (refusal.sequence, refusal.code) == (1, grpc.StatusCode.RESOURCE_EXHAUSTED.value[0])
    assert "tensor large" in refusal.message
    assert flag in refusal.message

    # An empty last chunk takes the place of the values, and the stream goes on.
    with channel_to(server.grpc) as channel:
        rest = {"chunk": {}, "batches": [batch_of("small", [1.0])]}
        replies = observe(channel, {"batches": [batch]}, rest)
    assert [each for reply in replies for each in reply.refusals] == [refusal]
    assert [stats["name"] for stats in server.json("list")] == ["small"]


@pytest.mark.parametrize(("vocabulary", "histogram"), [(128_256, "channel"), (262_144, "tensor")])
def test_logits_are_kept_by_channel(server, vocabulary, histogram):
    logits = np.random.default_rng(0).standard_normal((4, vocabulary), np.float32)
    settings = cb.Settings(axis=-1, histogram=histogram)
    for half, summarize in zip(np.split(logits, 2), ("server", "client"), strict=True):
        with cb.Client(server.grpc, summarize=summarize) as client:
            client.observe("logits", half, settings=settings)
    server.crash_and_restart()
    with cb.Client(server.grpc) as client:
        stats = client.get("logits", cb.Recipe("minmax", per_channel=True), histogram=True)
    assert_describes(stats, logits, axis=1)
    assert_histogram(stats, logits)
    assert stats.range.scale.shape == (vocabulary,)


def test_past_the_limit_on_channels_the_refusal_names_its_flag(start):
    with cb.Client(start("--max-channels", "100").grpc) as client:
        client.observe("fits", np.ones(100), axis=0)
        client.observe("wide", np.ones(101), axis=0)
        with pytest.raises(cb.ResourceExhausted, match="tensor wide.*--max-channels"):
            client.flush()
        assert [stats.name for stats in client.list()] == ["fits"]


def test_the_sources_and_writers_seen_longest_ago_are_forgotten(start, store):
    server = start("--max-sources", "5", "--max-writers", "5", store=store)

    def visit(pods):
        for pod in pods:
            writer = {"id": pod, "epoch": resume(channel, pod).epoch}
            batches = [batch_of("net/x", [1.0], sequence=1)]
            observe(channel, {"writer": writer, "labels": {"pod": pod}, "batches": batches})

    old, new = [f"old-{i}" for i in range(20)], [f"new-{i}" for i in range(5)]
    with channel_to(server.grpc) as channel:
        visit(old)
        second = int(time.time())  # The store keeps whole seconds.
        wait_until(lambda: int(time.time()) > second)
        visit(new)
        wait_until(lambda: row_count(store, "sources") == row_count(store, "positions") == 5)
        assert [resume(channel, pod, epoch=1).durable_sequence for pod in new] == [1] * 5
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            resume(channel, old[0], epoch=1)
    server.await_survey()
    sources = json.loads(server.fetch("/api/v1/scope?scope=net"))["sources"]
    assert sorted(source["labels"]["pod"] for source in sources) == new
    assert server.json("get", "net/x")["count"] == 25


def test_only_the_refusals_that_a_writer_has_not_acknowledged_are_limited(start):
    server = start("--max-refusals", "100")
    with channel_to(server.grpc) as channel:
        writer = {"id": "deaf", "epoch": resume(channel, "deaf").epoch}
        wrong = [{"batches": [batch_of("a\nb", [1.0], sequence=i)]} for i in range(1, 300)]
        with pytest.raises(grpc.RpcError, match="(?s)RESOURCE_EXHAUSTED.*--max-refusals"):
            observe(channel, {"writer": writer}, *wrong)
    assert row_count(server.store, "refusals") <= 101

    with cb.Client(server.grpc, summarize="server") as client:
        client.observe("x", [1.0], axis=0)
        for _ in range(6):
            for _ in range(40):
                client.observe("x", [1.0, 2.0])
            with pytest.raises(cb.InvalidArgument, match="channels"):
                client.flush()
