"""Quantizing under tensor parallelism. Each function leaves a plain tensor as it is."""

from typing import Any

import torch

from calibrant.torch.basics._shards import is_distributed


def local(buffer: Any) -> torch.Tensor:
    """`distribute_module` makes each buffer a DTensor, of which every rank holds the whole."""
    whole: torch.Tensor = buffer._local_tensor if is_distributed(buffer) else buffer
    return whole


def replicated(whole: torch.Tensor, like: Any) -> torch.Tensor:
    """A tensor that is the same on every rank, as a DTensor if `like` is one."""
    return type(like).from_local(whole, like.device_mesh) if is_distributed(like) else whole


def summed(x: Any) -> torch.Tensor:
    """Adds up the ranks' partial sums, which must not be rounded or observed one by one."""
    if is_distributed(x):
        from torch.distributed.tensor import Replicate

        x = x.redistribute(placements=[Replicate() if p.is_partial() else p for p in x.placements])
    total: torch.Tensor = x
    return total
