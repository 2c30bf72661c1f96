"""Giving every rank's quantizers the same ranges."""

import contextlib
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import nn

from calibrant._base.names import join
from calibrant.collector import Collector
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe
from calibrant.results import Range
from calibrant.scope import Scope
from calibrant.torch.fake_quantize import FakeQuantize

T = TypeVar("T")

# A quantizer's range depends on these alone: its scope's path, its name, and its recipe.
_Want = tuple[str, str, Recipe]


def sync(
    model: nn.Module,
    step: int | None = None,
    *,
    snapshot: str | None = None,
    group: "dist.ProcessGroup | None" = None,
) -> None:
    """Sends what the model's FakeQuantize modules have seen, and sets their ranges on all ranks.

    Every rank must call it. All ranks then hold the ranges of one snapshot, which has the data of
    them all. A quantizer whose tensor has no data is left as it was. An error on one rank is raised
    on every rank.

    Args:
        step: The step that the data since the last call belongs to. It is required if there are
            several ranks and a quantizer has a window.
        snapshot: Keep the snapshot under this tag, so that it can be restored with a checkpoint.
        group: The process group. The default is all ranks, or this process alone if
            torch.distributed is not initialized.

    Raises:
        InvalidArgument: The model has no `cb.torch.FakeQuantize`, or `step` is required.
        Conflict: The tag is taken, or a tensor on the server has other settings than its quantizer.
        Unavailable: The server has been lost for the client's timeout.
    """
    quantizers = [module for module in model.modules() if isinstance(module, FakeQuantize)]
    scopes = {quantizer.scope.path: quantizer.scope for quantizer in quantizers}
    distributed = dist.is_available() and dist.is_initialized()
    ranks = dist.get_world_size(group) if distributed else 1

    def on_all_ranks(work: Callable[[], T]) -> list[T]:
        if ranks == 1:
            return [work()]
        outcomes: list[Any] = [None] * ranks
        try:
            outcome: T | Exception = work()
        except Exception as error:
            outcome = error
        dist.all_gather_object(outcomes, outcome, group)
        for rank, each in enumerate(outcomes):
            if isinstance(each, Exception):
                each.add_note(f"It was raised on rank {rank}.")
                raise each
        return outcomes

    def send() -> list[_Want]:
        if not quantizers:
            raise InvalidArgument("the model has no cb.torch.FakeQuantize to sync")
        if step is None and ranks > 1 and any(q.settings.window for q in quantizers):
            raise InvalidArgument(
                "sync needs a step, or each rank's data would be a step of its own"
            )
        for path, scope in scopes.items():
            _merge(scope, [q for q in quantizers if q.scope.path == path], step)
        return [_want_of(quantizer) for quantizer in quantizers]

    # Ranks may hold different parts of the model, so the first asks on behalf of all.
    wants = list(dict.fromkeys(want for of_rank in on_all_ranks(send) for want in of_rank))
    is_first = ranks == 1 or dist.get_rank(group) == 0
    root = Scope(quantizers[0].scope._connection, "")
    ranges = on_all_ranks(lambda: _fetch(root, wants, snapshot) if is_first else {})[0]
    for quantizer in quantizers:
        if (found := ranges[_want_of(quantizer)]) is not None:
            quantizer.set_range(found.min, found.max)


def _want_of(quantizer: FakeQuantize) -> _Want:
    return quantizer.scope.path, quantizer.name, quantizer.recipe


def _merge(scope: Scope, quantizers: list[FakeQuantize], step: int | None) -> None:
    total = Collector()
    for quantizer in quantizers:
        total.merge(quantizer.collector)
    # A merge that fails may have counted, so it is never sent again.
    for quantizer in quantizers:
        quantizer.collector.clear()
    scope.merge(total, step=step)


def _outermost(paths: set[str]) -> list[str]:
    """Nested scopes cannot share a tag, and a snapshot serves the scopes inside its own."""
    prefixes = {join(path, "") for path in paths}
    return sorted(p for p in prefixes if not any(p != q and p.startswith(q) for q in prefixes))


def _fetch(root: Scope, wants: list[_Want], keep: str | None) -> dict[_Want, Range | None]:
    tag = f"sync-{secrets.token_hex(8)}" if keep is None else keep
    with contextlib.ExitStack() as cleanup:
        for path in _outermost({path for path, _, _ in wants}):
            root.scope(path).snapshot(tag)
            if keep is None:
                cleanup.callback(root.scope(path).delete_snapshot, tag)
        return {
            (path, name, recipe): root.scope(path).get(name, recipe, snapshot=tag).range
            for path, name, recipe in wants
        }
