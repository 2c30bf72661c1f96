"""A solved model, whose quantized weights wait on disk until they are checked and written."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from calibrant.torch.compression._plan import Group, Plan
from calibrant.torch.compression._solve import Matrix, Outcome, Scalings, Solution
from calibrant.torch.linear._layers import Layer


class Entry(NamedTuple):
    """One tensor of the model's state dict."""

    key: str
    original: Tensor
    layers: list[tuple[Layer, Group]]
    """The quantized layers that it holds, in the order of their place in it."""


class Solved:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self._folder = plan, folder
        self.outcomes: dict[str, Outcome] = {}
        self._scalings = Scalings()
        self._files: dict[str, Path] = {}

    def add(self, solution: Solution) -> None:
        self.outcomes |= solution.outcomes
        self._scalings.update(solution.scalings)
        for path, matrix in solution.matrices.items():
            self._files[path] = self._folder / f"{len(self._files)}.safetensors"
            safetensors.torch.save_file(matrix._asdict(), self._files[path])

    def matrix(self, layer: Layer) -> Matrix:
        """It is read, and not mapped, or its scales alone would keep the whole file in memory."""
        return Matrix(**safetensors.torch.load(self._files[layer.path].read_bytes()))

    def quantized_groups(self) -> list[Group]:
        return [group for group in self.plan.groups if group not in self.plan.kept]

    def has_zero_points(self) -> bool:
        """They cost a runtime some time, so a checkpoint has none unless a layer needs one."""
        paths = (layer.path for group in self.quantized_groups() for layer in group.layers)
        return any(self.outcomes[path].zero_point for path in paths)

    def entries(self) -> Iterator[Entry]:
        """Of tied tensors, only the first."""
        layers: defaultdict[str, list[tuple[Layer, Group]]] = defaultdict(list)
        for group in self.quantized_groups():
            for layer in group.layers:
                layers[layer.key].append((layer, group))
        seen = set()
        for key, tensor in self.plan.model.state_dict(keep_vars=True).items():
            if tensor not in seen:
                seen.add(tensor)
                yield Entry(key, tensor, sorted(layers[key], key=lambda x: x[0].expert or 0))

    def unquantized(self, entry: Entry) -> Tensor:
        """As smoothing leaves it, in the checkpoint's type."""
        x = self._scalings.apply(entry.key, entry.original.detach())
        is_converted = isinstance(entry.original, nn.Parameter) and x.is_floating_point()
        return x.to(self.plan.dtype) if is_converted else x

    def loaded(self, entry: Entry) -> Tensor:
        """As the loaded checkpoint will have it."""
        if not entry.layers:
            return self.unquantized(entry)
        whole = torch.empty_like(entry.original, dtype=self.plan.dtype)
        for layer, _ in entry.layers:
            layer.within(whole).copy_(self.matrix(layer).values())
        return whole
