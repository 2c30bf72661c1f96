"""How well incidents are found, and what watching costs.

    incidents.py [faults | tuning | watch | ingest | sources]

`tuning` is `faults` on the seeds that the thresholds were chosen on. `ingest` compares the server
with the one that $CALIBRANT_BEFORE names, which should be a build without incidents.
"""

import contextlib
import math
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import training
from rig import WatchedServer
from torch import Tensor, nn
from training import Fault, Run

import calibrant as cb

RANKS, STEPS = 4, 100
FAULTS, HEALTHY_RUNS = 40, 20
REPORTED_SEED, TUNING_SEED = 1000, 0


def watches_all(seed: int) -> bool:
    """Whether the run's gradients and weights are watched too."""
    return seed // 8 % 2 == 1


def fault_of(seed: int) -> Fault:
    return Fault.draw(seed, training.small_run(seed, 0, STEPS).model, STEPS, watches_all(seed))


def train(scope: cb.Scope, seed: int, rank: int, fault: Fault | None) -> None:
    run = training.small_run(seed, rank, STEPS)
    model = nn.parallel.DistributedDataParallel(run.model)
    everything = watches_all(seed)
    with cb.torch.watch(model, scope, run.optimizer, gradients=everything, weights=everything):
        planted = None
        for step in run.train(model):
            if planted and fault and fault.kind in ("non_finite", "spike"):
                planted.remove()
            if fault and (step, rank) == (fault.step, fault.rank):
                planted = fault.plant(run.model)
            if step % 25 == 0 and not planted:
                run.evaluate()


def work(rank: int, address: str, rendezvous: str, first_seed: int) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", world_size=RANKS, rank=rank)
    with cb.Client(address, labels={"rank": rank}) as client:
        for seed in range(first_seed, first_seed + FAULTS + HEALTHY_RUNS):
            fault = fault_of(seed) if seed < first_seed + FAULTS else None
            train(client.scope(f"run{seed}"), seed, rank, fault)
    dist.destroy_process_group()


def faults(first_seed: int) -> list[str]:
    with WatchedServer() as server, tempfile.TemporaryDirectory() as folder:
        arguments = (server.address, f"{folder}/rendezvous", first_seed)
        torch.multiprocessing.spawn(work, arguments, RANKS)  # type: ignore[attr-defined,no-untyped-call]
        with cb.Client(server.address) as client:
            seeds = range(first_seed, first_seed + FAULTS + HEALTHY_RUNS)
            found = [client.scope(f"run{seed}").incidents() for seed in seeds]

    right = single = 0
    for seed, incidents in zip(seeds[:FAULTS], found, strict=False):
        fault = fault_of(seed)
        planted = (fault.kind, f"run{seed}/{fault.name}", fault.step, str(fault.rank))
        named = [(each.kind, each.name, each.step, each.labels["rank"]) for each in incidents]
        right += named[:1] == [planted]
        single += len(named) == 1
        if named != [planted]:
            print(f"seed {seed}: {fault} gave", *incidents, sep="\n  ", file=sys.stderr)
    false = [each for incidents in found[FAULTS:] for each in incidents]
    print(*false, sep="\n", file=sys.stderr)
    return [
        row("Faults whose first incident is right", f"{right} of {FAULTS}", "38", right >= 38),
        row(f"Incidents in {HEALTHY_RUNS} healthy runs", str(len(false)), "0", not false),
        row("Faults with one incident", f"{single} of {FAULTS}", "36", single >= 36),
    ]


def row(work: str, figure: str, target: str, is_met: bool) -> str:
    return f"| {work} | {figure} | {target}{', **missed**' * (not is_met)} |"


def watch() -> list[str]:
    torch.set_num_threads(1)
    chance = random.Random(0)

    def transformer(width: int, count: int, length: int) -> Callable[[], Run]:
        def batch() -> training.Batch:
            return training.passages(chance, count, length)

        return lambda: training.transformer_run(training.Transformer(width, 4), batch, 1 << 20)

    def convolutional(width: int, count: int) -> Callable[[], Run]:
        def batch() -> training.Batch:
            return training.crops(chance, count, 32)

        return lambda: training.convolutional_run(training.convolutional(width), batch, 1 << 20)

    everything = {"gradients": True, "weights": True}
    rows = []
    for what, make, arguments in (
        ("a transformer of width 256, on 1,024 tokens", transformer(256, 8, 128), {}),
        ("the same, with gradients and weights", transformer(256, 8, 128), everything),
        ("a transformer of width 48, on 160 tokens", transformer(48, 4, 40), {}),
        ("a convolutional network of width 64, on 32 images", convolutional(64, 32), {}),
        ("the same of width 32", convolutional(32, 32), {}),
        ('that with `histogram="none"`', convolutional(32, 32), {"histogram": "none"}),
    ):
        with WatchedServer() as server, cb.Client(server.address) as client:
            plain, ratios = watched_beside_plain(make(), client.scope("run"), arguments)
        wall, cpu = ratios - 1
        figure = f"{wall:.1%} of {plain * 1000:.0f} ms, and {cpu:.1%} in all threads"
        rows.append(row(f"`watch` adds to a step of {what}", figure, "10%", wall < 0.1))
    return rows


def watched_beside_plain(run: Run, scope: cb.Scope, arguments: Any) -> tuple[float, Tensor]:
    """A plain step's seconds, and the median ratios of 40 pairs: by the clock, and in CPU time."""
    steps = run.train(run.model)

    def now() -> Tensor:
        return torch.tensor([time.perf_counter(), time.process_time()], dtype=torch.float64)

    def seconds(count: int) -> Tensor:
        next(steps)
        start = now()
        for _ in range(count):
            next(steps)
        return (now() - start) / count

    seconds(3)
    count = math.ceil(0.3 / seconds(3)[0])
    plain, watched = torch.empty(2, 40, 2)
    for i in range(40):
        plain[i] = seconds(count)
        with cb.torch.watch(run.model, scope, run.optimizer, **arguments) as watch:
            watch.step = i * (count + 1)
            watched[i] = seconds(count)
    return plain[:, 0].median().item(), (watched / plain).quantile(0.5, dim=0)


def ingest() -> list[str]:
    """The time is that of all the server's threads, until its folds and its survey are done."""
    if not (before := os.environ.get("CALIBRANT_BEFORE")):
        return [row("Ingest's added time", "Set $CALIBRANT_BEFORE to measure it", "5%", True)]
    rows = []
    for what, batches, values, numbered in (
        ("1 KiB without steps", 200_000, 256, False),
        ("1 KiB from 4 ranks with steps", 200_000, 256, True),
        ("64 KiB from 4 ranks with steps", 30_000, 16_384, True),
        ("1 MiB from 4 ranks with steps", 2_400, 262_144, True),
    ):
        ratios = []
        for _ in range(9):
            seconds = []
            for program in (None, before):
                with WatchedServer(program=program) as server:
                    server.load(RANKS, 100, batches, values, as_ranks=numbered)
                    server.await_survey()
                    seconds.append(server.cpu_seconds())
            ratios.append(seconds[0] / seconds[1])
        added = statistics.median(ratios) - 1
        rows.append(row(f"Ingest's added time, {what}", f"{added:.1%}", "5%", added < 0.05))
    return rows


def sources() -> list[str]:
    rows = []
    for steps in (100, 400):
        with WatchedServer() as server, cb.Client(server.address) as client:
            server.load(1000, 2, 1000 * 2 * steps, 256, as_ranks=True)
            server.await_survey()
            start = time.perf_counter()
            assert not client.incidents()
            seconds = time.perf_counter() - start
            with contextlib.closing(sqlite3.connect(server.store_path())) as db:
                bases = "SELECT avg(bytes) FROM pieces WHERE kind = 2 AND retired = 1 << 62"
                size = db.execute(bases).fetchone()[0] / 1000
        figure = f"{size:,.0f} bytes; `incidents()` takes {seconds * 1000 / 2:.0f} ms a tensor"
        work = f"Stored for each tensor and source, at 1,000 sources after {steps} steps"
        rows.append(row(work, figure, "Bounded", True))
    return rows


if __name__ == "__main__":
    parts: dict[str, Callable[[], list[str]]] = {
        "faults": lambda: faults(REPORTED_SEED),
        "watch": watch,
        "ingest": ingest,
        "sources": sources,
        "tuning": lambda: faults(TUNING_SEED),
    }
    print("| Work | Result | Target |\n|---|---|---|")
    for part in sys.argv[1:] or list(parts)[:-1]:
        print(*parts[part](), sep="\n", flush=True)
