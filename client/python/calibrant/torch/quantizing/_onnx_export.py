"""What a quantizer computes while torch.onnx.export traces it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch._subclasses.fake_tensor import FakeTensor

from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe
from calibrant.torch.quantizing import _grid, _range_buffer

_Function = Callable[[torch.Tensor], torch.Tensor]


def frozen(buffer: torch.Tensor, recipe: Recipe, axis: int, like: torch.Tensor) -> _Function | None:
    """Quantizes float32 tensors by the present range, or is None if there is no range.

    Runtimes fuse QuantizeLinear only if its scale and zero point are constants. Both exporters
    record every op of their own thread, so the constants are computed on another.
    """
    if recipe.has_blocks or recipe.convention == "compressed-tensors":
        raise InvalidArgument(f"ONNX has no operator that computes {recipe}")
    if recipe.format != "int" and _is_torchscript():
        raise InvalidArgument("the TorchScript exporter has no FP8; export with dynamo=True")
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_freeze, _real(buffer), recipe, axis, like.ndim, like.device).result()


def _real(buffer: torch.Tensor) -> torch.Tensor:
    """torch.export replaces each buffer by a fake, and only its converter knows the original."""
    if not isinstance(buffer, FakeTensor):
        return buffer
    converter = buffer.fake_mode.fake_tensor_converter.meta_converter
    ids = converter.describer.lookup_tensor
    real: torch.Tensor = next(x for x, id in ids.items() if converter.tensor_memo.get(id) is buffer)
    return real


def _is_torchscript() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _freeze(
    buffer: torch.Tensor, recipe: Recipe, axis: int, rank: int, device: torch.device
) -> _Function | None:
    low, high, is_set = _range_buffer.decode(buffer.to(device))
    if not is_set.any():
        return None
    shape = [-1, *[1] * (rank - 1 - axis % rank)] if recipe.is_per_channel else []
    grid = _grid.grid_of(low.view(shape), high.view(shape), recipe)
    if recipe.format != "int" or recipe.bits > 8:  # Only int8 and uint8 are in every opset.
        return lambda x: _grid.quantize(x, grid, recipe)[0]

    scale, lowest, highest = (each.flatten() if shape else each for each in grid)
    if recipe.symmetric and lowest.min() >= -128 and highest.max() <= 127:
        zero_point = torch.zeros_like(lowest, dtype=torch.int8)
    else:
        zero_point = (-lowest).to(torch.uint8)
    pair = _LinearPair(scale, zero_point, axis % rank if shape else None)
    if (highest - lowest == 255).all():
        return pair
    ends = grid.lowest * grid.scale, grid.highest * grid.scale
    return lambda x: pair(x.clamp(*ends))


class _LinearPair:
    """QuantizeLinear and then DequantizeLinear, as the running exporter needs them spelled."""

    def __init__(self, scale: torch.Tensor, zero_point: torch.Tensor, axis: int | None) -> None:
        self._scale, self._zero_point, self._axis = scale, zero_point, axis
        self._wide_zero_point = zero_point.int()

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        return self._for_torchscript(x) if _is_torchscript() else self._for_dynamo(x)

    def _for_torchscript(self, x: torch.Tensor) -> torch.Tensor:
        levels = torch.iinfo(self._zero_point.dtype)
        inputs = x, self._scale, self._wide_zero_point
        if self._axis is None:
            return torch.fake_quantize_per_tensor_affine(*inputs, levels.min, levels.max)
        return torch.fake_quantize_per_channel_affine(*inputs, self._axis, levels.min, levels.max)

    def _for_dynamo(self, x: torch.Tensor) -> torch.Tensor:
        """PyTorch's fake_quantize ops cannot be traced with dynamic shapes."""
        for op, dtype in ("QuantizeLinear", self._zero_point.dtype), ("DequantizeLinear", x.dtype):
            x = torch.onnx.ops.symbolic(
                op,
                (x, self._scale, self._zero_point),
                None if self._axis is None else {"axis": self._axis},
                dtype=dtype,
                shape=x.shape,
            )
        return x
