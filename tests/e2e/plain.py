"""A plain gRPC client, which neither retries nor protects the server as an SDK does."""

import contextlib
import itertools
import queue

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

from calibrant.v1 import stats_pb2, stream_pb2

SERVICE = "calibrant.v1.Calibrant"
BY_CHANNEL = stats_pb2.Settings.HISTOGRAM_MODE_CHANNEL


def channel_to(address, *options):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), *options])


def health_of(address):
    with channel_to(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)


def batch_of(name, values, **fields):
    values = np.asarray(values, np.float32)
    return {"name": name, "tensor": {"shape": values.shape, "data": values.tobytes()}, **fields}


def encoded(fields):
    return stream_pb2.StreamRequest(**fields).SerializeToString()


def replies_to(channel, requests):
    """Begins an Observe stream. Each request is a dict of a StreamRequest's fields."""
    call = channel.stream_stream(
        f"/{SERVICE}/Observe", encoded, stream_pb2.StreamResponse.FromString
    )
    return call(iter(requests), timeout=600)


def observe(channel, *requests):
    """The replies of a stream that ends with OK."""
    return list(replies_to(channel, requests))


def begin_resuming(channel, writer, epoch=0):
    call = channel.unary_unary(
        f"/{SERVICE}/ResumeWriter",
        stream_pb2.ResumeWriterRequest.SerializeToString,
        stream_pb2.ResumeWriterResponse.FromString,
    )
    request = stream_pb2.ResumeWriterRequest(writer={"id": writer, "epoch": epoch})
    return call.future(request, timeout=100)


def resume(channel, writer, epoch=0):
    return begin_resuming(channel, writer, epoch).result()


def fill(server, names, values, **fields):
    """Adds the same batch to each name, durably."""
    batch, names = batch_of("", values, **fields), iter(names)
    size = min(500, 1 + (1 << 18) // np.size(values))
    groups = iter(lambda: [batch | {"name": name} for name in itertools.islice(names, size)], [])
    with channel_to(server.grpc) as channel:
        for reply in replies_to(channel, ({"batches": group} for group in groups)):
            assert not reply.refusals


@contextlib.contextmanager
def open_call(server, method, *messages):
    """A call that sends the messages, and then neither sends, reads nor ends."""
    requests = queue.SimpleQueue()
    for message in messages:
        requests.put(message.SerializeToString())
    with channel_to(server.grpc, ("grpc.http2.bdp_probe", 0)) as channel:
        start = channel.stream_stream(f"/{SERVICE}/{method}")
        call = start(iter(requests.get, None), timeout=100)  # Dropping it would cancel it.
        try:
            yield call
        finally:
            requests.put(None)
