"""Prints the table of block formats in docs/benchmarks.md. scripts/bench runs it."""

import functools
import json
import os
import statistics
import subprocess
import timeit
from collections import defaultdict
from collections.abc import Callable

import block_peers
import torch
from serving import BUILD

import calibrant as cb

ROUNDS = 5
SHAPE = (4096, 2048)

# block_recipes.h has the same ones, under the same names.
RECIPES = {
    "mxfp4": cb.Recipe(format="mxfp4"),
    "mxfp6_e2m3": cb.Recipe(format="mxfp6_e2m3"),
    "mxfp6_e3m2": cb.Recipe(format="mxfp6_e3m2"),
    "mxfp8_e4m3": cb.Recipe(format="mxfp8_e4m3"),
    "mxfp8_e5m2": cb.Recipe(format="mxfp8_e5m2"),
    "nvfp4": cb.Recipe(format="nvfp4"),
    "4 bits, symmetric, groups of 128": cb.Recipe(bits=4, symmetric=True, group_size=128),
    "4 bits, groups of 32": cb.Recipe(bits=4, group_size=32),
    "8 bits, symmetric, per token": cb.Recipe(symmetric=True, per_token=True),
    "fp8_e4m3, per token": cb.Recipe(format="fp8_e4m3", per_token=True),
    "fp8_e4m3, blocks of 128x128": cb.Recipe(format="fp8_e4m3", block=(128, 128)),
}


def kernel_speeds() -> dict[str, float]:
    """In bytes of input a second."""
    flags = ["format=json", "enable_random_interleaving", "repetitions=15", "min_time=0.02"]
    command = [str(BUILD / "bench/blocks_bench"), *(f"--benchmark_{flag}" for flag in flags)]
    runs = json.loads(subprocess.check_output(command))["benchmarks"]
    medians = (run for run in runs if run.get("aggregate_name") == "median")
    return {run["run_name"].removesuffix("/real_time"): run["bytes_per_second"] for run in medians}


def beside_fastest_peer(x: torch.Tensor, recipe: cb.Recipe) -> tuple[str, float]:
    """That peer, and how many times as long as `fake_quantize` it takes."""
    calls: dict[str, Callable[..., object]] = {
        "ours": cb.fake_quantize,
        **block_peers.peers_of(recipe),
    }
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            seconds[name].append(timeit.timeit(functools.partial(call, x, recipe), number=1))
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    ours = medians.pop("ours")
    fastest = min(medians, key=medians.__getitem__)
    return fastest, medians[fastest] / ours


def judged(ratio: float, target: float) -> str:
    return f"{ratio:.3g}{', **missed**' * (ratio < target)}"


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    speeds = kernel_speeds()
    values = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    print(f"memcpy: {speeds['memcpy'] / 1e9:.3g} GB/s\n")
    print("| Format | Type | Kernel | Beside `memcpy` | Fastest peer | Times as fast |")
    print("|---|---|---|---|---|---|")
    for name, recipe in RECIPES.items():
        for dtype in ("float32", "bfloat16"):
            speed = speeds[f"{name} {dtype}"]
            peer, ratio = beside_fastest_peer(values.to(getattr(torch, dtype)), recipe)
            cells = name, dtype, f"{speed / 1e9:.3g} GB/s", judged(speed / speeds["memcpy"], 0.6)
            print("|", " | ".join([*cells, peer, judged(ratio, 10)]), "|")


if __name__ == "__main__":
    main()
