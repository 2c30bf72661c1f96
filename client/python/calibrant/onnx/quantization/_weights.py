"""Rounding weights to int8 so that their errors cancel.

A layer's inputs tend to have a mean other than zero, and neighbouring pixels tend to be alike. So
an output suffers most from the sum of its weights' errors, and then from that within each kernel.
Both stay under one step here, as in SQuant (Guo et al., 2022). It needs no data.
"""

from collections.abc import Container

import numpy as np
import onnx
from numpy.typing import NDArray

from calibrant.errors import InvalidArgument

_TOP_LEVEL = 127

Floats = NDArray[np.float64]


def round_weights(graph: onnx.GraphProto, op_types: Container[str], kept: Container[str]) -> None:
    """Moves them onto the grid that ONNX Runtime will find for each output channel."""
    axes: dict[str, set[int | None]] = {}
    for node in graph.node:
        is_quantized = node.op_type in op_types and node.name not in kept
        for position, name in enumerate(node.input):
            axis = _output_axis(node) if is_quantized and position == 1 else None
            axes.setdefault(name, set()).add(axis)
    for tensor in graph.initializer:
        axis, *others = axes.get(tensor.name, [None])
        if axis is None or others or tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        weights = onnx.numpy_helper.to_array(tensor)
        if not np.isfinite(weights).all():
            raise InvalidArgument(f"weight {tensor.name}: it is not finite")
        if weights.size and (weights.ndim == 2 or (weights.ndim > 2 and axis == 0)):
            rounded = balanced(weights.swapaxes(0, axis).astype(np.float64)).swapaxes(0, axis)
            tensor.CopyFrom(onnx.numpy_helper.from_array(rounded.astype(np.float32), tensor.name))


def _output_axis(node: onnx.NodeProto) -> int | None:
    is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
    return {"Conv": 0, "Gemm": 0 if is_transposed else 1, "MatMul": 1}.get(node.op_type)


def balanced(weights: Floats) -> Floats:
    """For [outputs, inputs, kernel...]. Each output's largest weight stays as it is."""
    kernels = weights.reshape(*weights.shape[:2], -1)
    steps = abs(kernels).max((1, 2), keepdims=True) / _TOP_LEVEL
    # Multiples of 2^-20 add up exactly.
    levels = np.round(kernels / np.where(steps > 0, steps, 1) * 2**20) / 2**20
    kernel_sums = _apportioned(levels.sum(2), levels.sum((1, 2)).round())
    rounded: Floats = _apportioned(levels, kernel_sums) * steps
    return rounded.reshape(weights.shape)


def _apportioned(x: Floats, sums: Floats) -> Floats:
    """Integers with these sums along the last axis. The largest remainders are rounded up."""
    floors = np.floor(x)
    ranks = (floors - x).argsort(kind="stable").argsort()
    integers: Floats = floors + (ranks < (sums - floors.sum(-1))[..., None])
    return integers
