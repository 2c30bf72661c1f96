"""Runs the quantizing kernels on any framework's tensor, on its GPU where that is possible."""

import sys
from typing import Any, NamedTuple

import numpy as np

from calibrant import _native
from calibrant._base.arrays import DTYPES, NativeView, Tensor, detached, is_a, like, to_numpy
from calibrant._tensors import cuda
from calibrant._tensors.codes import CodeFields, code_fields
from calibrant._wire import protos
from calibrant.errors import Unavailable
from calibrant.recipe import Recipe
from calibrant.results import Range


class Job(NamedTuple):
    """How to quantize one batch, and what to return besides its values."""

    recipe: Recipe
    axis: int | None = None
    codes: bool = False
    clipped: bool = False
    """For a block recipe: also find which values are clipped."""
    peak: Tensor | None = None
    """For NVFP4: one float32 beside the tensor, to use instead of its own largest magnitude."""


class Result(NamedTuple):
    values: Tensor
    range: Range | None
    clipped: Tensor | None
    codes: CodeFields


def quantize(x: Tensor, job: Job) -> Result:
    if cuda.is_on_gpu(x) and not job.codes:
        try:
            return _on_gpu(x, job)
        except Unavailable as cause:
            cuda.warn_of_host_copy(None, cause)
    return _on_host(x, job)


def _on_host(x: Tensor, job: Job) -> Result:
    view = NativeView.of(x)
    out = np.empty(view.elements.shape, view.elements.dtype)
    clipped = np.empty(out.shape, np.bool_) if job.clipped else None
    peak = None if job.peak is None else to_numpy(job.peak)
    found, packed = _native.fake_quantize(
        view.elements, view.dtype, job.recipe, job.axis, job.codes, out, clipped, peak
    )
    codes: CodeFields = {}
    if packed:
        tensors, global_scale = packed
        arrays = [
            np.frombuffer(data, DTYPES[dtype]).reshape(shape) for dtype, shape, data in tensors
        ]
        codes = code_fields(x, job.recipe, arrays, global_scale)
    values = like(x, out.view(DTYPES[view.dtype]))
    return Result(
        values, _range_of(found, job), None if clipped is None else like(x, clipped), codes
    )


def _on_gpu(x: Tensor, job: Job) -> Result:
    if is_a(x, "torch", "Tensor"):
        x = detached(x).contiguous()
        out = x.new_empty(x.shape)
        clipped = x.new_empty(x.shape, dtype=sys.modules["torch"].bool) if job.clipped else None
    elif is_a(x, "cupy", "ndarray"):
        cupy = sys.modules["cupy"]
        with x.device:
            x = cupy.asarray(x, order="C")
            out, clipped = cupy.empty_like(x), None
    else:
        raise Unavailable("only PyTorch and CuPy lend memory that a kernel may write to")
    capsule, stream = cuda.lent_on_own_stream(x)
    arrays = [a if a is None else cuda.lent_on_own_stream(a)[0] for a in (out, clipped, job.peak)]
    found, _ = _native.fake_quantize_on_gpu(capsule, stream, job.recipe, job.axis, *arrays)
    return Result(out, _range_of(found, job), clipped, {})


def _range_of(fields: tuple[Any, ...] | None, job: Job) -> Range | None:
    if fields is None:
        return None
    dtypes = np.float32, np.float32, np.float32, np.int32
    by_channel = job.recipe.is_per_channel
    return Range(
        *(protos.per_channel(f, by_channel, t) for f, t in zip(fields, dtypes, strict=True))
    )
