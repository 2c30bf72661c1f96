"""Lends CUDA tensors to the kernels through DLPack. It imports no framework."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from calibrant import _native
from calibrant._base.arrays import Tensor, detached, is_a
from calibrant._tensors.selection import Selection
from calibrant.errors import Error, Unavailable, warn

_DLPACK_CUDA = (2, 13)  # Device memory, and managed memory.

_has_warned = False


class _Shard(NamedTuple):
    """The part of a CUDA tensor that lies on one GPU, as a DLPack capsule."""

    capsule: object
    stream: int  # On which its values are ready.
    origin: tuple[int, ...] = ()
    hold: bool = True  # Whether it must be kept alive until it has been read.


def _torch_shards(x: Any) -> list[_Shard]:
    """Later layers may overwrite it in place, so it is read on PyTorch's own stream."""
    torch = sys.modules["torch"]
    x = detached(x)
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Unavailable(f"a {type(x).__name__} may have no memory of its own")
    stream = torch.cuda.current_stream(x.device)
    # Holding it would keep a whole step's activations alive. This protects PyTorch's own memory
    # instead, which is all that can be resized.
    x.record_stream(stream)
    is_foreign = not x.untyped_storage().resizable()
    return [_Shard(torch.utils.dlpack.to_dlpack(x), stream.cuda_stream, hold=is_foreign)]


def _cupy_shards(x: Any) -> list[_Shard]:
    with x.device:
        return [_Shard(x.__dlpack__(stream=-1), sys.modules["cupy"].cuda.get_current_stream().ptr)]


def _jax_shards(x: Any) -> list[_Shard]:
    """JAX refuses to donate an array that DLPack holds, so copies on the GPU are held instead."""
    copy = sys.modules["jax"].device_put(x, x.sharding, may_alias=False)
    return [
        _other_shards(shard.data)[0]._replace(origin=tuple(cut.start or 0 for cut in shard.index))
        for shard in copy.addressable_shards
        if shard.replica_id == 0
    ]


def _other_shards(x: Any) -> list[_Shard]:
    stream = _native.side_stream(x.__dlpack_device__()[1])
    return [_Shard(x.__dlpack__(stream=stream), stream)]


def _exporter(x: Tensor) -> Callable[[Any], list[_Shard]] | None:
    """None for a tensor that is not on a GPU, or that its framework will not lend."""
    if type(x) is np.ndarray or is_a(x, "tensorflow", "Tensor", "Variable"):
        return None
    if is_a(x, "torch", "Tensor"):
        return _torch_shards if x.is_cuda else None
    if is_a(x, "cupy", "ndarray"):
        return _cupy_shards
    if is_a(x, "jax", "Array"):
        if is_a(x, "jax.core", "Tracer") or not x.is_fully_addressable:
            return None
        on_gpus = all(device.platform == "gpu" for device in x.devices())
        return _jax_shards if on_gpus and x.sharding.memory_kind == "device" else None
    with contextlib.suppress(AttributeError, TypeError):
        return _other_shards if x.__dlpack_device__()[0] in _DLPACK_CUDA else None
    return None


def is_on_gpu(x: Tensor) -> bool:
    return _exporter(x) is not None


@contextlib.contextmanager
def lent(chosen: Selection) -> Iterator[_native.CudaBatch]:
    """The batch of a tensor that is on a GPU. Raises Unavailable if it cannot be had."""
    x, mask = chosen.tensor, chosen.given_mask
    export = _exporter(x)
    assert export is not None
    try:
        shards = export(x)
        is_lent = len(shards) == 1 and _exporter(mask) is export and _are_together(x, mask)
        masks = export(mask) if is_lent else []
    except Error:
        raise
    except Exception as error:  # The frameworks raise all kinds.
        raise Unavailable(f"its framework does not export it: {error}") from error
    lent_mask = masks[0].capsule if masks else chosen.host_mask()
    hold = any(shard.hold for shard in shards + masks)
    try:
        yield _native.CudaBatch(
            tuple(x.shape), [shard[:3] for shard in shards], hold, lent_mask, chosen
        )
    finally:
        if export is _other_shards:  # Nothing else would keep its owner from overwriting it.
            _native.await_side_stream(x.__dlpack_device__()[1])


def lent_on_own_stream(x: Tensor) -> tuple[object, int]:
    """The capsule of a PyTorch or CuPy tensor, and its framework's current stream."""
    [shard] = _torch_shards(x) if is_a(x, "torch", "Tensor") else _cupy_shards(x)
    return shard.capsule, shard.stream


def _are_together(x: Any, mask: Any) -> bool:
    """Whether both lie whole on one GPU."""
    if is_a(x, "jax", "Array"):
        return bool(len(x.devices()) == 1 and x.devices() == mask.devices())
    if is_a(x, "torch", "Tensor"):
        return bool(x.device == mask.device)
    return bool(x.__dlpack_device__() == mask.__dlpack_device__())


def warn_of_host_copy(name: str | None, cause: object) -> None:
    """Only the first call in a process warns."""
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warn(
            f"{f'tensor {name}: it' if name else 'a tensor'} is copied to the host, which waits "
            f"for the GPU, and so may others be: {cause}"
        )
