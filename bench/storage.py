"""How the store's work follows the size of a change, and not the size of the state."""

import statistics
import time
from collections.abc import Iterator

from rig import BY_CHANNEL, MIB, WatchedServer, normal, row

import calibrant as cb

TENSORS = 500
BATCHES = 2000


def snapshot_rows() -> Iterator[str]:
    def milliseconds(channels: int, tag: int) -> float:
        start = time.perf_counter()
        client.scope(str(channels)).snapshot(str(tag))
        return 1e3 * (time.perf_counter() - start)

    sizes = (4, 40)
    with WatchedServer() as server, cb.Client(server.address) as client:
        for channels in sizes:
            x = normal(2100, channels)
            for i in range(TENSORS):
                client.observe(f"{channels}/{i}", x, settings=BY_CHANNEL)
        client.flush()
        server.await_survey()
        rounds = [[milliseconds(channels, tag) for channels in sizes] for tag in range(9)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    work = f"A snapshot of {TENSORS} tensors with 40 histograms each"
    figures = f"{large:,.1f} ms", f"{small:,.1f} ms with 4", large / small
    yield row(work, *figures, "≤ 2", large <= 2 * small)


def write_rows() -> Iterator[str]:
    batches = normal(BATCHES, 1, 4096)
    for window in (None, cb.decay(0.99)):
        with WatchedServer() as server, cb.Client(server.address) as client:
            client.declare("x", axis=1, histogram="channel", window=window)
            before = server.written_bytes()
            for batch in batches:
                client.observe("x", batch)
                client.flush()
            written, folds = server.written_bytes() - before, server.metric("folds_total")
        yield row(
            f"Bytes written for 16 KiB batches into 4,096 histograms, `{window or 'all'}`",
            f"{written / MIB:,.0f} MiB, with {folds:,.0f} folds",
            f"{batches.nbytes / MIB:.0f} MiB of input",
            written / batches.nbytes,
            "≤ 20",
            written <= 20 * batches.nbytes and folds > 0,
        )
