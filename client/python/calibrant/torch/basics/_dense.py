"""Any kind of PyTorch tensor as a dense one of the same values, on the same device."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import _functorch
from torch._subclasses.fake_tensor import FakeTensor

from calibrant._tensors.selection import SelectionArguments
from calibrant.torch.basics import _shards
from calibrant.torch.basics._omissions import Unobservable

# The element types that the service takes as they are.
DTYPE_NAMES = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.float64: "float64",
}

# A sparse tensor's zeros count too, and writing them all out must not exhaust the device.
_MAX_SPARSE_VALUES = 1 << 26


def is_activation(x: torch.Tensor) -> bool:
    """Integers and booleans are token ids, indices and masks."""
    return x.dtype.is_floating_point or x.dtype.is_complex or x.is_quantized


def dense(
    x: torch.Tensor, where: SelectionArguments, channel_axis: Callable[[], int | None]
) -> tuple[torch.Tensor, SelectionArguments] | None:
    """The values to send, and `where` restated for them. None if another rank sends them.

    The transforms of torch.func must be disabled. Raises Unobservable.
    """
    if _functorch.is_functorch_wrapped_tensor(x):
        x, where = _unwrapped(x, where, channel_axis)
    if _is_plain(x):
        return x, where
    if x.is_meta or isinstance(x, FakeTensor):
        raise Unobservable("they are meta or fake tensors, which have no values")
    if x.dtype.is_complex:
        raise Unobservable("they are complex")

    if _shards.is_distributed(x):
        if (part := _shards.own_part(x, where, channel_axis)) is None:
            return None
        x, where = part
    elif x.is_nested:
        x = _packed(x.detach(), channel_axis)
    elif x.is_quantized:
        x = x.dequantize()
    elif x.layout != torch.strided:
        if x.numel() > _MAX_SPARSE_VALUES and not x.is_mkldnn:
            raise Unobservable(f"they are sparse, and stand for over {_MAX_SPARSE_VALUES:,} values")
        x = x.detach().to_dense()
    x = _shards.arrived(x)
    return x if x.dtype in DTYPE_NAMES else x.detach().float(), where


def _is_plain(x: torch.Tensor) -> bool:
    is_dense = type(x) is torch.Tensor and x.layout is torch.strided and not x.is_nested
    return is_dense and x.dtype in DTYPE_NAMES and not x.is_meta


def _unwrapped(
    x: torch.Tensor, where: SelectionArguments, channel_axis: Callable[[], int | None]
) -> tuple[torch.Tensor, SelectionArguments]:
    """The plain tensor under the wrappers of torch.func. It has the axes that vmap hides, too."""
    axes = list(range(x.ndim))  # Where each axis that the module saw now lies.
    while _functorch.is_functorch_wrapped_tensor(x):
        if _functorch.is_batchedtensor(x):
            hidden = _functorch.maybe_get_bdim(x)
            axes = [axis + (axis >= hidden) for axis in axes]
        elif _functorch.is_functionaltensor(x):
            torch._functionalize_sync(x)
        x = _functorch.get_unwrapped(x)
    if len(axes) == x.ndim:
        return x, where

    moved = where.copy()
    if (channels := channel_axis()) is not None:
        moved["axis"] = axes[channels]
    if mask_axes := where.get("mask_axes"):
        moved["mask_axes"] = [axes[axis] for axis in mask_axes]
    return x, moved


def _packed(x: Any, channel_axis: Callable[[], int | None]) -> Any:
    """A nested tensor as a batch of one, with its rows end to end along the ragged axis."""
    if x.layout == torch.jagged:
        ragged = [x._ragged_idx]
        # Unbinding would wait for its GPU, and only rows with holes between them need it.
        rows = [x.values()] if x.lengths() is None else x.unbind()
    else:
        rows = x.unbind()
        ragged = [i for i in range(1, x.ndim) if len({row.shape[i - 1] for row in rows}) > 1]
    if not ragged:
        return torch.stack(rows)

    channels = channel_axis()
    if channels is not None and (len(ragged) > 1 or channels % x.ndim in (0, *ragged)):
        raise Unobservable("they are nested, and their rows do not share the channel axis")
    if len(ragged) > 1:
        return torch.cat([row.flatten() for row in rows])
    return (rows[0] if len(rows) == 1 else torch.cat(rows, ragged[0] - 1))[None]
