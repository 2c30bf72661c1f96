"""calibrant-server as an operator and a plain gRPC client meet it."""

import queue
import subprocess
import urllib.error

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from plain import SERVICE, channel_to

import calibrant as cb

HAND_TYPED = {"batches": [{"name": "typed/x", "tensor": {"values": [-1, 3]}}]}


@pytest.fixture
def channel(server):
    with channel_to(server.grpc) as channel:
        yield channel


def call(channel, name, requests):
    """Yields a call's replies. All that it knows of the service comes from reflection."""
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName(SERVICE).methods_by_name[name]
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    stream = channel.stream_stream(
        f"/{SERVICE}/{name}",
        lambda fields: json_format.ParseDict(fields, request()).SerializeToString(),
        lambda data: json_format.MessageToDict(reply.FromString(data)),
    )
    yield from stream(iter(requests), timeout=60)


def test_reflection_is_enough_to_observe_and_quantize(server, channel):
    assert list(call(channel, "Observe", [HAND_TYPED])) == [{"durableSequence": "1"}]
    server.crash_and_restart()
    grpc.channel_ready_future(channel).result(timeout=30)
    (stats,) = call(channel, "Get", [{"name": "typed/x"}])
    assert (stats["range"]["min"], stats["range"]["max"]) == ([-5], [7])

    options = {"update": False, "recipe": {"method": "METHOD_MINMAX", "bits": 2}}
    batch = {"name": "typed/x", "tensor": {"values": [0.1]}, "quantize": options}
    assert next(call(channel, "Quantize", [{"batches": [batch]}]))["quantized"]["values"][
        "values"
    ] == [0]


def test_a_message_that_cannot_be_read_is_not_a_clean_end(channel):
    with pytest.raises(grpc.RpcError) as error:
        list(channel.stream_stream(f"/{SERVICE}/Observe")(iter([b"\xff\xff"]), timeout=60))
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_sigterm_commits_what_an_open_stream_has_sent(server, channel):
    requests = queue.SimpleQueue()
    requests.put(HAND_TYPED)
    replies = call(channel, "Quantize", iter(requests.get, None))
    assert "quantized" in next(replies)
    server.stop()
    assert next(replies) == {"durableSequence": "1"}
    with pytest.raises(grpc.RpcError) as error:
        next(replies)
    requests.put(None)
    assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    server.start()
    assert server.json("get", "typed/x")["count"] == 2


def test_the_command_outlives_kill_9_and_counts_each_file_once(server):
    files = [f"{i}.npy" for i in range(1, 7)]
    for i, file in enumerate(files, 1):
        np.save(file, np.full(i << 20, i, np.float32))  # On both sides of the resend buffer's size.
    with subprocess.Popen(
        server.command("observe", "x", *files * 8), stdout=subprocess.PIPE
    ) as writer:
        for _ in range(4):
            while server.metric("calibrant_ingested_bytes_total") < 50e6:
                assert writer.poll() is None
            server.crash_and_restart()
        writer.communicate(timeout=120)
    assert writer.returncode == 0
    stats = server.json("get", "x")
    assert (stats["count"], stats["last_step"]) == (8 * 21 << 20, 47)
    assert stats["mean"] == pytest.approx(91 / 21)


def test_health_and_metrics(server, channel):
    for service in ("", SERVICE):
        answer = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
        assert answer.status == health_pb2.HealthCheckResponse.SERVING
    assert server.fetch("/healthz") == "ok\n"
    assert server.fetch("/readyz") == "ready\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        server.fetch("/nothing")

    list(call(channel, "Observe", [HAND_TYPED, {"batches": [{"name": 'bad"name'}]}]))
    assert server.run("get", "missing").returncode == 1
    assert server.metric("calibrant_requests_total", method="Observe") == 1
    assert server.metric("calibrant_request_duration_seconds_count", method="Observe") == 2
    assert server.metric("calibrant_errors_total", method="Observe", code="INVALID_ARGUMENT") == 1
    assert server.metric("calibrant_errors_total", method="Get", code="NOT_FOUND") == 1
    assert server.metric("calibrant_batches_total") == 2
    assert server.metric("calibrant_refused_batches_total") == 1
    assert server.metric("calibrant_ingested_bytes_total") > 8
    assert server.metric("calibrant_queue_bytes") == 0
    assert server.metric("calibrant_commits_total") == 1
    assert server.metric("calibrant_device_info", device=server.device) == 1
    assert "bad" not in server.fetch("/metrics")


def test_a_command_that_succeeds_counts_as_no_error(server):
    np.save("x.npy", np.ones(3))
    server.text("quantize", "x", "x.npy")
    assert "CANCELLED" not in server.fetch("/metrics")


def test_flags_are_variables_too(server):
    np.save("x.npy", np.zeros(300, np.float32))
    server.stop()
    server.start(env={"CALIBRANT_MAX_TENSOR_BYTES": "1KiB", "CALIBRANT_LISTEN": "overridden"})
    assert "--max-tensor-bytes is 1024" in server.refusal("quantize", "x", "x.npy")


def test_a_miss_with_long_suggestions_fits_the_metadata(server):
    """gRPC sends a message in metadata of 8 KiB, and each byte that is not ASCII as three."""
    stem = "層" * 340
    with cb.Client(server.grpc) as client:
        for end in "abcde":
            client.observe(stem + end, [1.0])
        for call in (client.get, client.value, client.delete):
            with pytest.raises(cb.NotFound, match="tensor 層層層"):
                call(stem + "z")
    assert "no such name" in server.refusal("get", stem + "z")


def test_a_paced_stream_is_told_how_far_it_may_send(channel):
    batch = {"name": "x", "tensor": {"shape": [3 << 16], "data": "A" * (1 << 20)}}
    requests = [{"batches": [batch]}] * 20
    sent = 20 * (3 << 18)
    limits = [
        int(reply.get("sendLimitBytes", 0))
        for reply in call(channel, "Observe", [{"paced": True}, *requests])
    ]
    assert sent < max(limits) < sent + (9 << 20)
    assert not any("sendLimitBytes" in reply for reply in call(channel, "Observe", requests))
