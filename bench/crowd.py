"""Many writers send summaries of the same tensors at each step, to two replicas."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence

import grpc
from rig import NO_PROXY, SERVICE, WatchedServer, as_is, normal, row, two_replicas

import calibrant as cb
from calibrant.collector import encode
from calibrant.v1.stream_pb2 import (
    ResumeWriterRequest,
    ResumeWriterResponse,
    StreamRequest,
    StreamResponse,
)

CROWDS = (250, 500, 1000)
TENSORS, VALUES, STEPS = 500, 256, 2
KINDS = 7  # Writers take turns among so many sets of summaries, which are prepared once.
CONNECTIONS = 25  # To each replica.
RECIPES = [cb.Recipe(method) for method in ("minmax", "percentile", "mse")]


def summaries(seed: int) -> list[bytes]:
    collector = cb.Collector()
    for i, x in enumerate(normal(TENSORS, VALUES, seed=seed)):
        collector.observe(str(i), x)
    return [each.data for each in encode(collector)]


def message(scope: str, step: int, encoded: list[bytes], *, is_numbered: bool) -> bytes:
    request = StreamRequest(flush=is_numbered)
    for i, data in enumerate(encoded):
        tensor = {"dtype": "DATA_TYPE_UINT8", "shape": [len(data)], "data": data}
        request.batches.add(
            name=f"{scope}/{i}",
            sequence=step * TENSORS + i + 1 if is_numbered else 0,
            step=step,
            summary={"shape": [VALUES], "settings": {}, "encoded": tensor},
        )
    return request.SerializeToString()


async def write(
    channel: grpc.aio.Channel, writer: str, steps: list[bytes], in_step: asyncio.Barrier
) -> None:
    """Sends each step when all writers' last one is durable."""
    resume = channel.unary_unary(
        f"{SERVICE}/ResumeWriter",
        ResumeWriterRequest.SerializeToString,
        ResumeWriterResponse.FromString,
    )
    epoch = (await resume(ResumeWriterRequest(writer={"id": writer}))).epoch
    first = StreamRequest(writer={"id": writer, "epoch": epoch}, labels={"rank": writer})
    call = channel.stream_stream(f"{SERVICE}/Observe", as_is, StreamResponse.FromString)()
    await call.write(first.SerializeToString())
    for step, data in enumerate(steps):
        await in_step.wait()
        await call.write(data)
        durable = 0
        while durable < (step + 1) * TENSORS:
            reply = await call.read()
            assert isinstance(reply, StreamResponse)
            assert not reply.refusals, reply.refusals[0]
            durable = reply.durable_sequence
    await call.done_writing()
    assert await call.code() == grpc.StatusCode.OK


async def seconds_of(
    addresses: Sequence[str], scope: str, writers: int, kinds: list[list[bytes]]
) -> float:
    options = [NO_PROXY, ("grpc.use_local_subchannel_pool", 1)]
    async with contextlib.AsyncExitStack() as stack:
        channels = [
            await stack.enter_async_context(grpc.aio.insecure_channel(address, options))
            for address in [*addresses] * CONNECTIONS
        ]
        start, in_step = time.perf_counter(), asyncio.Barrier(writers)
        async with asyncio.TaskGroup() as group:
            for i in range(writers):
                channel = channels[i % len(channels)]
                group.create_task(write(channel, f"{scope}-{i}", kinds[i % KINDS], in_step))
        return time.perf_counter() - start


def declare(server: WatchedServer, scope: str) -> None:
    """Replicas that race to create a tensor may abort a stream, which only an SDK would resend."""
    with cb.Client(server.address) as client:
        for i in range(TENSORS):
            client.observe(f"{scope}/{i}", [], step=0)


def ranges_of(server: WatchedServer, scope: str) -> list[object]:
    with cb.Client(server.address) as client:
        lists = [client.scope(scope).list(recipe) for recipe in RECIPES]
    return [(stats.count, stats.range) for each in lists for stats in each]


def rows() -> Iterator[str]:
    data = [[summaries(kind * STEPS + step) for step in range(STEPS)] for kind in range(KINDS)]

    def messages(scope: str, *, is_numbered: bool) -> list[list[bytes]]:
        return [
            [message(scope, *step, is_numbered=is_numbered) for step in enumerate(kind)]
            for kind in data
        ]

    def send_alone(writers: range) -> None:
        kinds = messages("alone", is_numbered=False)
        with grpc.insecure_channel(single.address, [NO_PROXY]) as channel:
            requests = (step for i in writers for step in kinds[i % KINDS])
            list(channel.stream_stream(f"{SERVICE}/Observe", as_is, as_is)(requests))

    seconds: dict[int, float] = {}
    with two_replicas() as replicas, WatchedServer() as single:
        addresses = [replica.address for replica in replicas]
        for writers in CROWDS:
            scope = f"crowd{writers}"
            kinds = messages(scope, is_numbered=True)
            declare(replicas[0], scope)
            send_alone(range(max(seconds, default=0), writers))
            seconds[writers] = asyncio.run(seconds_of(addresses, scope, writers, kinds))
            expected = ranges_of(single, "alone")
            assert len(expected) == TENSORS * len(RECIPES)
            is_exact = all(ranges_of(replica, scope) == expected for replica in replicas)
            in_proportion = seconds[CROWDS[0]] * writers / CROWDS[0]
            yield row(
                f"{writers:,} writers, {STEPS} steps of {TENSORS} summaries, two replicas",
                f"{seconds[writers]:.1f} s, {'the same' if is_exact else 'other'} ranges",
                f"{in_proportion:.1f} s at the rate of {CROWDS[0]}",
                seconds[writers] / in_proportion,
                "≤ 1, and one writer's ranges",
                is_exact and seconds[writers] <= in_proportion,
            )
