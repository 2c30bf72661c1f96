"""Prints the table of speeds in docs/benchmarks.md. scripts/bench runs it."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import peers
from serving import BUILD, Server
from table import Figures

import calibrant as cb

ROUNDS = 5
TIME, RATE = (1e-6, "µs"), (1e3, "k/s")


def measure_kernels(figures: Figures) -> str:
    """In bytes of float32 a second, whatever the type. Returns the instruction set."""
    flags = ["format=json", "enable_random_interleaving", "repetitions=10", "min_time=0.02"]
    command = [str(BUILD / "bench/kernels_bench"), *(f"--benchmark_{flag}" for flag in flags)]
    report = json.loads(subprocess.check_output(command))
    for run in report["benchmarks"]:
        if run["run_type"] == "iteration":
            figures.add(run["run_name"].removesuffix("/real_time"), 4 * run["items_per_second"])
    return str(report["context"]["instructions"])


def measure_wire(figures: Figures, server: Server) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [BUILD / "bench/idle_server"], stdin=pipe, stdout=pipe, text=True
    ) as idle:
        assert idle.stdout
        ports = idle.stdout.readline().split()
        command = [str(BUILD / "bench/wire_bench"), server.address, *ports, str(ROUNDS)]
        for line in subprocess.check_output(command, text=True).splitlines():
            name, value = line.rsplit(" ", 1)
            figures.add(name, float(value))


def kernel_rows(figures: Figures) -> Iterator[str]:
    row, values = figures.row, (4e9, "G values/s")
    yield row("Summary with histogram", "summary", "`HistogramObserver`", "observer", 15)
    for dtype in ("bfloat16", "float16"):
        yield row(
            f"Summary with histogram, in {dtype}",
            f"summary {dtype}",
            "Our float32",
            "summary",
            1,
            unit=values,
        )
    yield row("Summary without histogram", "moments", "Plain read", "read", 0.8)
    for axis in ("first", "last"):
        yield row(
            f"Summary per channel, {axis} axis", f"summary {axis}", "Our per tensor", "summary", 0.7
        )
    yield row(
        "Summary of [N,2048,7,7] by channel", "summary 7x7", "[N,1024,14,14]", "summary 14x14", 0.5
    )
    yield row(
        "Summary on two threads", "summary two threads", "One thread", "summary one thread", 1.7
    )
    yield row("Plain read on two threads", "read two threads", "One thread", "read")
    for work, name in (("", "quantize"), (" per channel, last axis", "quantize last")):
        yield row(f"Fake quantization{work}", name, "memcpy", "memcpy", 0.85)
        yield row("", name, "PyTorch's, which allocates", f"torch {name}")
        yield row("", name, "TensorFlow's, which allocates", f"tf {name}")
    yield row(
        "Fake quantization per channel, first axis", "quantize first", "memcpy", "memcpy", 0.85
    )


def wire_rows(figures: Figures) -> Iterator[str]:
    row = figures.row
    yield row(
        "Python SDK, 16 MiB tensors, durable", "python", "`HistogramObserver`", "observer", 10
    )
    yield row(
        'Python SDK, 16 MiB tensors, with `summarize="server"`',
        "python values",
        "`HistogramObserver`",
        "observer",
        2.5,
    )
    yield row(
        "C++ SDK, 16 MiB tensors, sent as values", "large", "gRPC, discarding", "large idle", 0.8
    )
    yield row("", "large", "TCP, discarding", "large tcp")
    yield row(
        "1 KiB tensors, 1,000 names, durable",
        "small",
        "gRPC messages, discarding",
        "small idle",
        1,
        unit=RATE,
    )
    for rank in ("median", "p99"):
        ours, echo = f"trip {rank}", f"trip idle {rank}"
        yield row(f"Quantize 64 KiB, {rank}", ours, "gRPC echo", echo, 1.5, unit=TIME, at_most=True)
    yield row(
        "Quantize 64 KiB, context switches",
        "trip switches",
        "gRPC echo",
        "trip idle switches",
        unit=(1, ""),
    )
    yield row(
        "Time that `attach(local=True)` adds to ResNet-18",
        "attach",
        "`HistogramObserver` hooks",
        "observer hooks",
        0.2,
        unit=(1e-3, "ms"),
        at_most=True,
    )
    yield row("", "attach", "The forward pass", "forward", unit=(1e-3, "ms"))


def main() -> None:
    figures = Figures()
    peers.use_one_thread()
    with (
        Server() as server,
        cb.Client(server.address) as client,
        cb.Client(server.address, summarize="server") as sender,
    ):
        # They take turns, so that a noisy moment does not fall on one.
        for _ in range(ROUNDS):
            instructions = measure_kernels(figures)
            peers.measure_in_process(figures, client, sender)
        peers.measure_hooks(figures, client, 5 * ROUNDS)
        measure_wire(figures, server)

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{len(models)} cores of {', '.join(set(models))}, with {instructions}.\n")
    print("| Work | Ours | Beside | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
    print(*kernel_rows(figures), *wire_rows(figures), sep="\n")


if __name__ == "__main__":
    main()
