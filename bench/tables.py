"""Prints how fast a table is observed beside its peers, and how the file readers grow."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import safetensors.torch
import torch
from serving import BUILD, Server

import calibrant as cb

os.environ["WHYLOGS_NO_ANALYTICS"] = "1"  # It reads this as it is imported.

ROWS, COLUMNS = 1_000_000, 100
TARGET = 10


def table(rows: int, missing_share: float = 0) -> pd.DataFrame:
    random = np.random.default_rng(0)
    values = random.standard_normal((rows, COLUMNS))
    values[random.random(values.shape) < missing_share] = np.nan
    return pd.DataFrame(values).add_prefix("c")


def median_seconds(works: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """They take turns."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            began = time.perf_counter()
            work()
            samples[name].append(time.perf_counter() - began)
    return {name: statistics.median(times) for name, times in samples.items()}


def compare(title: str, frame: pd.DataFrame, client: cb.Client) -> None:
    import whylogs

    def alone(given: object) -> None:
        collector = cb.Collector()
        collector.observe_table(given)
        collector.list(quantiles=[0.25, 0.5, 0.75])

    def served() -> None:
        client.observe_table(frame)
        client.list(quantiles=[0.25, 0.5, 0.75])

    arrow = pa.table(frame)
    ours: dict[str, Callable[[], object]] = {
        "pandas, in a collector": lambda: alone(frame),
        "Arrow, in a collector": lambda: alone(arrow),
        "pandas, through a server": served,
    }
    seconds = median_seconds(ours | {"describe": frame.describe}, rounds=5)
    seconds |= median_seconds(
        {"whylogs": lambda: whylogs.log(frame)}, rounds=1
    )  # It takes minutes.
    peers = seconds["describe"], seconds["whylogs"]
    for way in ours:
        cells = [f"{peer:.2f} s | {peer / seconds[way]:.0f}" for peer in peers]
        goal = f"{TARGET}{', **missed**' * (min(peers) < TARGET * seconds[way])}"
        print(
            f"| {title}: {way} | {seconds[way]:.3f} s | {' | '.join(cells)} | {goal} |", flush=True
        )


def print_speed() -> None:
    print("| Table | Ours | `describe` | Ratio | whylogs | Ratio | Target |")
    print("|---|---|---|---|---|---|---|")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # The server shares that core.
    with Server() as server, cb.Client(server.address) as client:
        compare("Whole", table(ROWS), client)
        compare("2% missing", table(ROWS, 0.02), client)
    os.sched_setaffinity(0, cores)


def write_parquet(path: Path, size: int) -> None:
    part = pa.table(table(100_000))
    with pyarrow.parquet.ParquetWriter(path, part.schema) as writer:
        for _ in range(2 * size):
            writer.write_table(part)


def write_csv(path: Path, size: int) -> None:
    part = pa.table(table(50_000))
    with pyarrow.csv.CSVWriter(path, part.schema) as writer:
        for _ in range(size):
            writer.write_table(part)


def weights(size: int) -> dict[str, torch.Tensor]:
    weight = torch.randn(2048, 2048, dtype=torch.bfloat16)
    return {f"layers.{i}.weight": weight.clone() for i in range(32 * size)}


def print_growth() -> None:
    python, command = [sys.executable, "-m", "calibrant"], [str(BUILD / "bin/calibrant")]
    files: dict[str, tuple[list[str], Callable[[Path, int], None]]] = {
        "Parquet": (python, write_parquet),
        "CSV": (command, write_csv),
        "safetensors": (
            command,
            lambda path, size: safetensors.torch.save_file(weights(size), path),
        ),
        "`torch.save`": (python, lambda path, size: torch.save(weights(size), path)),
    }
    print("| File | Size | Time | Ratio | Peak memory | Ratio |\n|---|---|---|---|---|---|")
    for title, (program, write) in files.items():
        runs = []
        for size in (1, 10):
            with Server() as server, tempfile.TemporaryDirectory(dir=BUILD) as directory:
                write(path := Path(directory, "data"), size)
                os.sync()
                timed = ["/usr/bin/time", "-f", "%e %M", *program, "observe", "s", str(path)]
                said = subprocess.run(
                    [*timed, "--address", server.address], capture_output=True, check=True
                )
                seconds, kibibytes = map(float, said.stderr.splitlines()[-1].split())
                runs.append((path.stat().st_size / 2**20, seconds, kibibytes / 1024))
        (size1, time1, peak1), (size10, time10, peak10) = runs
        print(
            f"| {title} | {size1:,.0f} / {size10:,.0f} MiB | {time1:.2f} / {time10:.2f} s "
            f"| {time10 / time1:.1f} | {peak1:.0f} / {peak10:.0f} MiB | {peak10 / peak1:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print_speed()
    print()
    print_growth()
