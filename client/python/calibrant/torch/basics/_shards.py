"""Each rank's part of a DTensor, so that all ranks together count it once. No rank waits."""

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import nn

from calibrant._base.arrays import is_a
from calibrant._tensors.selection import SelectionArguments
from calibrant.torch.basics._omissions import Unobservable


def is_distributed(x: object) -> bool:
    return type(x) is not torch.Tensor and is_a(x, "torch.distributed.tensor", "DTensor")


def split_axis(x: Any) -> int | None:
    """An axis along which a DTensor is sharded, counted from the end."""
    axes = (each.dim for i, each in enumerate(x.placements) if each.is_shard() and _is_split(x, i))
    return next((axis % x.ndim - x.ndim for axis in axes), None)


def _is_split(x: Any, mesh_axis: int) -> bool:
    return bool(x.device_mesh.size(mesh_axis) > 1)


def arrived(x: Any) -> Any:
    """The result of a collective that the model has begun, or any other tensor as it is."""
    is_pending = is_a(x, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")
    return x.trigger_wait() if is_pending else x


def as_distributed(local: torch.Tensor, computed: Any) -> Any:
    """Undoes `use_local_output`, by which a layer's `computed` DTensor has become `local`."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    local, part = arrived(local).detach(), arrived(computed._local_tensor)
    if local.ndim != computed.ndim or computed.device_mesh.ndim > 1:
        return computed
    if local.shape == part.shape and local.data_ptr() == part.data_ptr():
        return computed
    # It has been redistributed, and its shape tells how.
    cuts = [Shard(i) for i, size in enumerate(local.shape) if size != computed.shape[i]]
    if len(cuts) > 1:
        return computed
    mesh, shape, stride = computed.device_mesh, computed.shape, computed.stride()
    return DTensor.from_local(local, mesh, cuts or [Replicate()], shape=shape, stride=stride)


def is_parallel_linear(module: nn.Module) -> TypeGuard[nn.Linear]:
    """Transformers gives such a layer plain tensors, whose width tells whether they are shards."""
    return isinstance(module, nn.Linear) and is_distributed(module._parameters.get("weight"))


def as_columns(local: torch.Tensor, weight: Any) -> Any:
    """A linear layer's plain output as a DTensor, if it comes from this rank's weights alone."""
    from torch.distributed.tensor import DTensor, Shard

    if weight.placements != (Shard(0),) or local.shape[-1] != len(weight._local_tensor):
        return local
    whole = torch.empty(*local.shape[:-1], len(weight), device="meta")
    mesh, cut = weight.device_mesh, [Shard(local.ndim - 1)]
    return DTensor.from_local(local.detach(), mesh, cut, shape=whole.shape, stride=whole.stride())


def own_part(
    x: Any, where: SelectionArguments, channel_axis: Callable[[], int | None]
) -> tuple[torch.Tensor, SelectionArguments] | None:
    """What this rank is to send of `x`. None if another rank sends the same values."""
    starts = _starts(x)
    if starts is None:
        return None
    local = arrived(x._local_tensor).detach()
    mask, mask_axes = where.get("mask"), [axis % x.ndim for axis in where.get("mask_axes") or ()]
    for i, axis in enumerate(mask_axes):
        if mask is not None and axis in starts:
            mask = mask.narrow(i, starts[axis], local.shape[axis])

    channels = channel_axis() if starts else None
    if channels is not None and (axis := channels % x.ndim) in starts:
        # Each channel keeps its index, and those of the other ranks are there but masked out.
        if axis not in mask_axes:
            own = torch.ones(local.shape[axis], dtype=torch.bool, device=local.device)
            mask = own if mask is None else mask.to(own.device)[..., None] & own
            mask_axes.append(axis)
        local = _padded(local, axis, starts[axis], x.shape[axis])
        mask = _padded(mask, mask_axes.index(axis), starts[axis], x.shape[axis])
    return local, {} if mask is None else {"mask": mask, "mask_axes": mask_axes}


def _starts(x: Any) -> dict[int, int] | None:
    """Where this rank's shard begins on each sharded axis. None for a replica but the first."""
    from torch.distributed.tensor import Shard

    coordinate = x.device_mesh.get_coordinate()
    if coordinate is None:
        return None
    starts: dict[int, int] = {}
    sizes, is_first = list(x.shape), True
    for i, (placement, index) in enumerate(zip(x.placements, coordinate, strict=True)):
        if placement.is_replicate() or not _is_split(x, i):
            is_first &= index == 0
        elif type(placement) is Shard:  # It is cut as by torch.chunk.
            axis = placement.dim % x.ndim
            chunk = -(-sizes[axis] // x.device_mesh.size(i))
            start = min(index * chunk, sizes[axis])
            starts[axis] = starts.get(axis, 0) + start
            sizes[axis] = min(chunk, sizes[axis] - start)
        elif placement.is_partial():
            raise Unobservable("each rank holds only a partial sum of them")
        else:
            raise Unobservable(f"they are distributed as {type(placement).__name__}")
    return starts if is_first else None


def _padded(part: Any, axis: int, start: int, size: int) -> torch.Tensor:
    whole: torch.Tensor = part.new_zeros(*part.shape[:axis], size, *part.shape[axis + 1 :])
    whole.narrow(axis, start, part.shape[axis]).copy_(part)
    return whole
