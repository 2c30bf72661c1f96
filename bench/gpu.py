"""Prints the rows of docs/benchmarks.md that need PyTorch on a GPU. They follow cuda_bench's."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from serving import Server
from torch import nn
from torch.ao.quantization import HistogramObserver

import calibrant as cb


@dataclass(frozen=True)
class Setup:
    """The defaults are for a real GPU. The tests run the same code small, on the stand-in."""

    to_gpu: Callable[[Any], Any] = lambda x: x.cuda()
    synchronize: Callable[[], object] = torch.cuda.synchronize
    values: int = 128 << 20
    width: int = 2048
    layers: int = 12
    tokens: tuple[int, int] = (8, 2048)
    rounds: int = 7

    def seconds(self, work: Callable[[], object], runs: int) -> float:
        """For one run, among several that share one wait."""
        self.synchronize()
        start = time.perf_counter()
        for _ in range(runs):
            work()
        self.synchronize()
        return (time.perf_counter() - start) / runs

    def side_by_side(self, *works: Callable[[], float]) -> list[float]:
        """Each one's median. They take turns, after a round to warm up."""
        rounds = [[work() for work in works] for _ in range(self.rounds + 1)]
        return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def summary_rows(setup: Setup, dtype: torch.dtype) -> Iterator[str]:
    x = setup.to_gpu(torch.randn(setup.values, dtype=dtype))
    collector, observer = cb.Collector(), setup.to_gpu(HistogramObserver())

    def torch_ops() -> None:
        torch.aminmax(x)
        # With its range given, so that it need not wait for the extremes. It has no bfloat16.
        torch.histc(x.float(), 2048, -8, 8)

    ours, ops, observed = setup.side_by_side(
        lambda: setup.seconds(lambda: collector.observe("x", x), 8),
        lambda: setup.seconds(torch_ops, 8),
        lambda: setup.seconds(lambda: observer(x.float()), 2),
    )
    name = f"`Collector.observe`, {str(dtype).removeprefix('torch.')}"
    mine, theirs, observers = (f"{x.nbytes / t / 1e9:.4g} GB/s" for t in (ours, ops, observed))
    goal = "3" if ops / ours >= 3 else "3, **missed**"
    yield f"| {name} | {mine} | `aminmax` with `histc` | {theirs} | {ops / ours:.3g} | {goal} |"
    yield f"| | {mine} | `HistogramObserver` | {observers} | {observed / ours:.3g} | |"


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 16, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y: torch.Tensor = x + self.mlp(self.norms[1](x))
        return y


def training_row(setup: Setup, scope: cb.Scope) -> str:
    """Every linear layer is observed at every step, with the defaults."""
    model = setup.to_gpu(nn.Sequential(*(Block(setup.width) for _ in range(setup.layers))))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    x = setup.to_gpu(torch.randn(*setup.tokens, setup.width))

    def step() -> None:
        with torch.autocast(x.device.type, torch.bfloat16):
            model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def observed_steps() -> float:
        with cb.torch.attach(model, scope, include=[nn.Linear]):
            step()
            return setup.seconds(step, 4)

    plain, observed = setup.side_by_side(lambda: setup.seconds(step, 4), observed_steps)
    added = observed / plain - 1
    return (
        f"| A transformer's step, every linear layer observed | {1e3 * observed:.4g} ms "
        f"| Not observed | {1e3 * plain:.4g} ms | {added:+.1%} "
        f"| < 3%{', **missed**' * (added >= 0.03)} |"
    )


def rows(setup: Setup, scope: cb.Scope) -> Iterator[str]:
    for dtype in (torch.float32, torch.bfloat16):
        yield from summary_rows(setup, dtype)
    yield training_row(setup, scope)


if __name__ == "__main__":
    with Server() as server, cb.Client(server.address) as client:
        for row in rows(Setup(), client):
            print(row, flush=True)
