"""Two small training runs on real data, and the faults that incidents.py plants in them."""

import functools
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

sys.path.append(str(Path(__file__).parents[1] / "examples/python"))
import samples

Batch = tuple[Tensor, Tensor]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.gelu, self.dropout = nn.GELU(), nn.Dropout(0.1)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        y: Tensor = x + self.dropout(self.down(self.gelu(self.up(self.norm2(x)))))
        return y


class Transformer(nn.Module):
    """Predicts the next byte of Python's language reference."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.bytes, self.places = nn.Embedding(128, width), nn.Embedding(256, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 128)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.bytes(ids) + self.places(torch.arange(ids.shape[1]))
        logits: Tensor = self.head(self.norm(self.blocks(x)))
        return logits.flatten(0, 1)


def convolutional(width: int) -> nn.Module:
    """Tells which of eight photographs a crop is from."""
    layers: list[nn.Module] = []
    widths = [3, width, 2 * width, 2 * width, 4 * width, 4 * width]
    for i in range(5):
        convolution = nn.Conv2d(widths[i], widths[i + 1], 3, 1 + i % 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(widths[i + 1]), nn.ReLU(inplace=True)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(widths[-1], 8)]
    return nn.Sequential(*layers, *head)


@functools.cache
def _text() -> Tensor:
    text = "".join(topics[topic] for topic in sorted(topics))
    return torch.tensor(list(text.encode("ascii", "ignore")))


@functools.cache
def _crops(size: int) -> Tensor:
    return torch.from_numpy(samples.images("calibration", 1024, size=size))


def passages(chance: random.Random, count: int, length: int) -> Batch:
    starts = [chance.randrange(len(_text()) - length) for _ in range(count)]
    ids = torch.stack([_text()[start : start + length + 1] for start in starts])
    return ids[:, :-1], ids[:, 1:].flatten()


def crops(chance: random.Random, count: int, size: int) -> Batch:
    chosen = torch.tensor(chance.sample(range(1024), count))
    return _crops(size)[chosen], chosen % 8


@dataclass
class Run:
    """A model, its optimizer with 20 steps of warm-up and a cosine decay, and its batches."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    next_batch: Callable[[], Batch]
    steps: int

    def __post_init__(self) -> None:
        def rate(step: int) -> float:
            return min((step + 1) / 20, (1 + math.cos(math.pi * step / self.steps)) / 2)

        self._schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, rate)

    def train(self, model: nn.Module) -> Iterator[int]:
        """Gives each step's number before it is taken. `model` may wrap the run's own."""
        for step in range(self.steps):
            yield step
            inputs, targets = self.next_batch()
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            self.optimizer.step()
            self._schedule.step()

    @torch.no_grad()
    def evaluate(self) -> None:
        self.model.eval()
        for _ in range(2):
            self.model(self.next_batch()[0])
        self.model.train()


def transformer_run(model: nn.Module, next_batch: Callable[[], Batch], steps: int) -> Run:
    return Run(model, torch.optim.AdamW(model.parameters(), 3e-3), next_batch, steps)


def convolutional_run(model: nn.Module, next_batch: Callable[[], Batch], steps: int) -> Run:
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    return Run(model, optimizer, next_batch, steps)


def small_run(seed: int, rank: int, steps: int) -> Run:
    """Even seeds are transformers. Each rank draws batches of its own, of varied sizes."""
    torch.manual_seed(seed)
    model = Transformer(48, 3) if seed % 2 == 0 else convolutional(8)
    torch.manual_seed(4 * seed + rank)  # For dropout.
    chance = random.Random(4 * seed + rank)
    if seed % 2 == 0:
        return transformer_run(model, lambda: passages(chance, 4, chance.randint(16, 64)), steps)
    return convolutional_run(model, lambda: crops(chance, chance.randint(8, 24), 24), steps)


@dataclass(frozen=True)
class Fault:
    kind: str
    form: str
    name: str  # Of the tensor.
    step: int
    rank: int
    size: float  # Of a spike or a divergence.

    @classmethod
    def draw(cls, seed: int, model: nn.Module, steps: int, has_gradients: bool) -> "Fault":
        """Eight seeds in a row have each kind in each model."""
        chance = random.Random(seed)
        kind, forms, sizes = [
            ("non_finite", ["a NaN", "an infinity", *["a gradient"] * 2 * has_gradients], (1, 1)),
            ("spike", ["all values", "one sample"], (20, 1000)),
            ("collapse", ["zeros", "a constant"], (1, 1)),
            ("divergent_source", ["scaled", "shifted"], (2, 5)),
        ][seed // 2 % 4]
        form = chance.choice(forms)
        layers = [path for path, module in model.named_modules() if not [*module.children()]]
        weights = [f"{name}:grad" for name, _ in model.named_parameters()]
        name = chance.choice(weights if form == "a gradient" else layers)
        size = math.exp(chance.uniform(*map(math.log, sizes)))
        return cls(kind, form, name, chance.randrange(10, steps - 10), chance.randrange(4), size)

    def plant(self, model: nn.Module) -> Any:
        """Returns the hook's handle. A collapse or a divergence is left in place by its caller."""
        if self.form == "a gradient":
            weight = model.get_parameter(self.name.removesuffix(":grad"))
            return weight.register_hook(self._spoil)
        return model.get_submodule(self.name).register_forward_hook(lambda _, x, y: self._spoil(y))

    def _spoil(self, y: Tensor) -> Tensor:
        if self.kind == "non_finite":
            bad = math.inf if self.form == "an infinity" else math.nan
            return y.flatten().index_fill(0, torch.tensor([y.numel() // 2]), bad).view(y.shape)
        if self.form == "one sample":
            return torch.cat([y[:1] * self.size, y[1:]])
        if self.form == "shifted":
            return y + (self.size - 1) * y.detach().std()
        if self.kind == "collapse":
            return y * 0 + (self.form == "a constant") * y.detach().abs().mean()
        return y * self.size
