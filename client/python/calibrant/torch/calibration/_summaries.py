"""A worker's summaries, which reach the server in merges that a retry repeats exactly."""

from typing import Unpack

import torch

from calibrant._calls.merge import part_of
from calibrant._tensors.selection import SelectionArguments
from calibrant.collector import Collector
from calibrant.recipe import Recipe
from calibrant.scope import Scope
from calibrant.settings import DeclareArguments

# So that a merge takes about 16 MiB, a tensor counts as its channels and this many more for its
# histogram.
_CHANNELS_IN_MERGE = 1 << 18
_HISTOGRAM_AS_CHANNELS = 1 << 10

# What `report` and the dashboard judge a tensor by, unless they are given another.
_RECIPE = Recipe("minmax")


class Summaries:
    def __init__(self, scope: Scope, key: str | None) -> None:
        self._scope, self._key = scope, key
        self._collectors: list[Collector] = []
        self._homes: dict[str, Collector] = {}
        self._room = 0
        self._round = 0
        self.merged = False
        """Whether the server has taken anything as new."""

    def declare(self, name: str, channels: int = 0, **settings: Unpack[DeclareArguments]) -> None:
        if self._room <= 0:
            self._collectors.append(Collector())
            self._room = _CHANNELS_IN_MERGE
        self._room -= channels + _HISTOGRAM_AS_CHANNELS
        self._homes[name] = self._collectors[-1]
        self._homes[name].declare(name, **(settings | {"recipe": _RECIPE}))

    def start_part(self) -> None:
        """The names that follow get merge keys of their own, so a later run can add them."""
        self._room = 0

    def observe(self, name: str, x: torch.Tensor, **where: Unpack[SelectionArguments]) -> None:
        self._homes[name].observe(name, x, **where)

    def send_declarations(self) -> None:
        """Without the key, since a run for more schemes describes more. They hold no values yet."""
        for collector in self._collectors:
            self._scope.merge(collector)

    def send(self) -> None:
        for index, collector in enumerate(self._collectors):
            self.merged |= self._scope.merge(collector, part_of(self._key, self._round, index))
            collector.clear()
        self._round += 1


def is_due(batch_count: int) -> bool:
    """Whether to send after so many batches. The clock must not decide: a retry has another."""
    return batch_count in (1, 8) or batch_count % 32 == 0
