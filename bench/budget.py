"""A fresh server's peak memory under each load that could outgrow its budget."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial

import grpc
from rig import BY_CHANNEL, MIB, NO_PROXY, SERVICE, WatchedServer, as_is, normal, row

import calibrant as cb
from calibrant.v1 import scope_pb2, stream_pb2

NAMES = 100_000
PODS = 100_000
REFUSALS = 100_000
SMALL_BUDGET = 64  # MiB.

# A load may return a remark on what became of it.
Load = Callable[[WatchedServer, cb.Client], str | None]


def one_tensor(
    shape: tuple[int, int],
    settings: cb.Settings,
    steps: int,
    server: WatchedServer,
    client: cb.Client,
) -> str | None:
    remark = None
    for step in range(steps):
        try:
            client.observe("x", normal(*shape, seed=step), settings=settings)
            client.flush()
        except cb.ResourceExhausted:
            remark = f"refused at step {step}"
            break
    server.await_survey()
    client.list()
    return remark


def many_tensors(server: WatchedServer, client: cb.Client) -> str:
    """Wider ones are added until the store is ten times the budget."""
    server.load(1, NAMES, NAMES, 4096)
    scope, x, names = client.scope("load"), normal(2100, 128), itertools.count()
    while (size := server.store_bytes()) < 10 * SMALL_BUDGET * MIB:
        scope.observe(f"wide/{next(names)}", x, settings=BY_CHANNEL)
        scope.flush()
    scope.snapshot("v")
    remark = f"with a store of {size / MIB:,.0f} MiB"
    try:
        scope.export("tensorrt", cb.Recipe("minmax"))
    except cb.ResourceExhausted:
        remark += ", the export refused"
    scope.restore("v")
    client.delete("load", recursive=True)
    return remark


def snapshot_at_each_step(server: WatchedServer, client: cb.Client) -> None:
    scope, x = client.scope("net"), normal(4096)
    for step in map(str, range(15)):
        for i in range(500):
            scope.observe(str(i), x)
        scope.snapshot(step)
        scope.list(snapshot=step)
        scope.delete_snapshot(step)


def abandoned_searches(server: WatchedServer, client: cb.Client) -> None:
    client.observe("wide/x", normal(256, 8192), settings=BY_CHANNEL)
    client.flush()
    recipe = {"method": "METHOD_MSE", "per_channel": True}
    request = scope_pb2.ExportRequest(scope="wide", format="FORMAT_JSON", recipe=recipe)
    with grpc.insecure_channel(server.address, [NO_PROXY]) as channel:
        export = channel.unary_stream(f"{SERVICE}/Export", as_is, as_is)
        calls = [export(request.SerializeToString()) for _ in range(16)]
        time.sleep(2)
        for call in calls:
            call.cancel()
    while server.metric("slow_calls"):
        time.sleep(0.1)


def resumption(writer: str) -> bytes:
    return stream_pb2.ResumeWriterRequest(writer={"id": writer}).SerializeToString()


def short_lived_pods(server: WatchedServer, client: cb.Client) -> None:
    def request(pod: str) -> bytes:
        message = stream_pb2.StreamRequest(
            writer={"id": pod, "epoch": 1},
            labels={"job": "serving", "host": pod},
            batches=[{"name": "net/x", "sequence": 1, "tensor": {"values": [1.0]}}],
        )
        return message.SerializeToString()

    with grpc.insecure_channel(server.address, [NO_PROXY]) as channel:
        resume = channel.unary_unary(f"{SERVICE}/ResumeWriter", as_is, as_is)
        observe = channel.unary_stream(f"{SERVICE}/Observe", as_is, as_is)
        for first in range(0, PODS, 200):
            pods = [f"serving-7d4b9c6f5d-{pod:06}" for pod in range(first, first + 200)]
            for resumed in [resume.future(resumption(pod)) for pod in pods]:
                resumed.result()
            for replies in [observe(request(pod)) for pod in pods]:
                list(replies)
    server.await_survey()
    assert client.get("net/x").count == PODS


def unread_refusals(server: WatchedServer, client: cb.Client) -> None:
    name = "x" * 1000
    client.observe(name, [1.0], axis=0)
    client.flush()

    def requests() -> Iterator[bytes]:
        yield stream_pb2.StreamRequest(writer={"id": "deaf", "epoch": 1}).SerializeToString()
        for first in range(1, REFUSALS, 200):
            wrong = {"name": name, "tensor": {"values": [1.0, 2.0]}}
            batches = [wrong | {"sequence": first + i} for i in range(200)]
            yield stream_pb2.StreamRequest(batches=batches).SerializeToString()

    with grpc.insecure_channel(server.address, [NO_PROXY]) as channel:
        channel.unary_unary(f"{SERVICE}/ResumeWriter", as_is, as_is)(resumption("deaf"))
        for _ in channel.stream_stream(f"{SERVICE}/Observe", as_is, as_is)(requests()):
            pass
    assert server.metric("refused_batches_total") == REFUSALS


def histograms(axis: int, window: cb.Window | None = None) -> cb.Settings:
    return cb.Settings(axis=axis, histogram="channel", window=window)


# Each with its budget, in MiB.
LOADS: dict[str, tuple[int, Load]] = {
    "1,024 channel histograms under `last:256`": (
        256,
        partial(one_tensor, (2100, 1024), histograms(1, cb.last(256)), 28),
    ),
    "one batch of 32,768 rows, with a histogram each": (
        128,
        partial(one_tensor, (32_768, 30), histograms(0), 1),
    ),
    "32,768 channel histograms under `decay`": (
        256,
        partial(one_tensor, (30, 32_768), histograms(1, cb.decay(0.9)), 12),
    ),
    "16 KiB batches into 4,096 histograms": (
        256,
        partial(one_tensor, (1, 4096), histograms(1), 500),
    ),
    "logits of 262,144 channels": (256, partial(one_tensor, (8, 262_144), cb.Settings(axis=1), 8)),
    f"a snapshot, export, restore and delete of {NAMES:,} tensors": (SMALL_BUDGET, many_tensors),
    "a snapshot that is made, read and deleted at each step": (SMALL_BUDGET, snapshot_at_each_step),
    "16 searches by channel whose clients leave": (256, abandoned_searches),
    f"{PODS:,} writers with labels of their own": (SMALL_BUDGET, short_lived_pods),
    f"{REFUSALS:,} unacknowledged refusals of 1 KiB": (SMALL_BUDGET, unread_refusals),
}


def rows() -> Iterator[str]:
    for title, (budget, load) in LOADS.items():
        with (
            WatchedServer(f"--max-memory-bytes={budget}MiB") as server,
            cb.Client(server.address) as client,
        ):
            remark = load(server, client)
            peak = server.peak_bytes() / MIB
        ours = ", ".join(filter(None, [f"{peak:,.0f} MiB", remark]))
        figures = ours, f"A budget of {budget} MiB", peak / budget
        yield row(f"Peak memory for {title}", *figures, "≤ 1.5", peak <= 1.5 * budget)
