"""How long another user waits, while the server is idle and while it is disturbed."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from rig import BY_CHANNEL, WatchedServer, normal, row, two_replicas

import calibrant as cb

NAMES = 100_000
PERIOD_SECONDS = 0.01
X = normal(256)

Work = Callable[[], object]


@contextlib.contextmanager
def repeating(call: Work) -> Iterator[Future[list[float]]]:
    """Makes the call once in each period, and gives the waits of users who come at that rate.

    A slow call also stands for those that would have begun meanwhile and ended with it. Otherwise
    a stall of any length would be one sample among hundreds.
    """

    def repeat() -> list[float]:
        waits: list[float] = []
        while not (waits and done.is_set()):
            start = time.perf_counter()
            call()
            seconds = time.perf_counter() - start
            waits += np.arange(seconds, 0, -PERIOD_SECONDS).tolist()
            done.wait(PERIOD_SECONDS - seconds)
        return waits

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(repeat)
        try:
            yield result
        finally:
            done.set()
    result.result()


def write(client: cb.Client) -> None:
    client.observe("other/x", X)
    client.flush()


def rows_of(server: WatchedServer, disturbances: Iterator[tuple[str, Work]]) -> Iterator[str]:
    def p99s(work: Work) -> list[float]:
        with (
            repeating(lambda: reader.get("other/x")) as reads,
            repeating(lambda: write(writer)) as writes,
        ):
            work()
        return [1e3 * np.quantile(each.result(), 0.99, method="higher") for each in (reads, writes)]

    with cb.Client(server.address) as reader, cb.Client(server.address) as writer:
        write(writer)
        reader.get("other/x")
        idle = p99s(lambda: time.sleep(5))
        for title, work in disturbances:
            calls = (f"p99 of `get` {title}", "p99 of `observe` until durable, likewise")
            for call, ours, usual in zip(calls, p99s(work), idle, strict=True):
                figures = f"{ours:,.1f} ms", f"{usual:.1f} ms when idle", ours / usual
                yield row(call, *figures, "≤ 5, or 100 ms", ours <= max(5 * usual, 100))


def large_calls(server: WatchedServer) -> Iterator[tuple[str, Work]]:
    def search(_: int) -> None:
        with cb.Client(server.address) as searcher:
            searcher.scope("wide").export("json", cb.Recipe("mse", per_channel=True))

    with cb.Client(server.address) as client, ThreadPoolExecutor(16) as pool:
        client.observe("wide/x", normal(64, 1024), settings=BY_CHANNEL)
        client.flush()
        yield "during 16 `mse` searches by channel", lambda: list(pool.map(search, range(16)))

        server.load(1, NAMES, NAMES, 1024)
        scope, many = client.scope("load"), f"of {NAMES:,} tensors"
        yield f"during a snapshot {many}", lambda: scope.snapshot("v")
        yield f"during an export {many}", lambda: scope.export("json", cb.Recipe("minmax"))
        yield f"during a restore {many}", lambda: scope.restore("v")
        yield f"during a delete {many}", lambda: client.delete("load", recursive=True)
        yield "while they are swept from the store", lambda: time.sleep(3)


def freezes(replica: WatchedServer) -> Iterator[tuple[str, Work]]:
    """The replica writes the other user's tensor, and is stopped at random moments of that."""

    def freeze() -> None:
        for seconds in np.random.default_rng(0).uniform(0.02, 0.05, 25):
            time.sleep(seconds)
            replica.send_signal(signal.SIGSTOP)
            try:
                time.sleep(0.4)
            finally:
                replica.send_signal(signal.SIGCONT)

    with cb.Client(replica.address) as client, repeating(lambda: write(client)):
        yield "with the other replica frozen, on PostgreSQL", freeze


def rows() -> Iterator[str]:
    with WatchedServer() as server:
        yield from rows_of(server, large_calls(server))
    with two_replicas() as (sound, frozen):
        yield from rows_of(sound, freezes(frozen))
