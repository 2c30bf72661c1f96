"""The ranks of torch.distributed. Without it, there is one."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


class Ranks:
    """Every rank must make the same calls. `together=False` has this process work alone."""

    def __init__(self, together: bool = True) -> None:
        is_group = together and dist.is_available() and dist.is_initialized()
        self.count = dist.get_world_size() if is_group else 1
        self.own = dist.get_rank() if is_group else 0

    def barrier(self) -> None:
        if self.count > 1:
            dist.barrier()

    def each(self, work: Callable[[], T]) -> T:
        """Each rank works, and any rank's error is raised on all."""
        if self.count == 1:
            return work()
        result, error = _attempt(work)
        errors: list[Any] = [None] * self.count
        dist.all_gather_object(errors, error)
        for each in filter(None, [error, *errors]):
            raise each
        return result  # type: ignore[no-any-return]

    def gather(self, work: Callable[[], T]) -> list[T]:
        """The same, and the first rank gets all results."""
        result = self.each(work)
        if self.count == 1:
            return [result]
        results: list[Any] = [None] * self.count if self.own == 0 else []
        dist.gather_object(result, results or None)
        return results

    def lead(self, work: Callable[[], T]) -> T:
        """The first rank works, and all get its result or its error."""
        if self.count == 1:
            return work()
        outcome = [*(_attempt(work) if self.own == 0 else (None, None))]
        dist.broadcast_object_list(outcome)
        result, error = outcome
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]


def _attempt(work: Callable[[], Any]) -> tuple[Any, Any]:
    try:
        return work(), None
    except Exception as error:
        return None, error
