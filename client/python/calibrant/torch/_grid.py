"""A range's levels and the rounding to them, in PyTorch's ops, bit for bit and on any device.

The rules are those of kernels/ranges/conventions.cc and kernels/scalar/quantize.h. Nothing here
branches on a tensor's values, so a compiled graph or a CUDA graph serves every range.
"""

from typing import NamedTuple

import torch

from calibrant.recipe import Recipe

_FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


class Grid(NamedTuple):
    """The levels run from `lowest * scale` to `highest * scale`."""

    scale: torch.Tensor
    lowest: torch.Tensor
    highest: torch.Tensor


def grid_of(low: torch.Tensor, high: torch.Tensor, recipe: Recipe) -> Grid:
    if recipe.format in _FP8:
        return _fp8_grid(high, torch.finfo(_FP8[recipe.format]).max)
    if recipe.convention == "tensorflow":
        return _tensorflow_grid(low, high, int(recipe.narrow_range), 2**recipe.bits - 1)
    if recipe.symmetric:
        qmin, qmax = recipe.narrow_range - 2 ** (recipe.bits - 1), 2 ** (recipe.bits - 1) - 1
    else:
        qmin, qmax = 0, 2**recipe.bits - 1
    rule = _pytorch_grid if recipe.convention == "pytorch" else _onnx_grid
    return rule(low, high, qmin, qmax)


def quantize(x: torch.Tensor, grid: Grid, recipe: Recipe) -> tuple[torch.Tensor, torch.Tensor]:
    """The nearest levels in float32, and where the straight-through gradient passes."""
    scale, lo, hi = grid
    rule = recipe.convention if recipe.format == "int" else recipe.format
    if rule == "tensorflow":
        unclamped, lo, hi = x.float(), lo * scale, hi * scale
    elif rule == "pytorch":
        unclamped = torch.round(x.float() * scale.reciprocal())
    else:
        unclamped = torch.round(x.float() / scale) if rule == "onnx" else x.float() / scale

    clamped = torch.clamp(unclamped, lo, hi)
    if rule == "tensorflow":
        levels = torch.floor((clamped - lo) / scale + grid.lowest + 0.5)
    elif rule in _FP8:
        levels = clamped.to(_FP8[rule]).float()
    else:
        levels = clamped + 0.0  # An integer has no -0.
    return levels * scale, (lo == hi) | (clamped == unclamped)


def straight_through(x: torch.Tensor, y: torch.Tensor, passes: torch.Tensor) -> torch.Tensor:
    """The values of `y`, with the gradient of `x` where it passes.

    torch.export would drop the gradient of an autograd.Function, and `x + (y - x).detach()` rounds.
    """
    result = torch.where(passes, x, 0)
    result.detach().copy_(y)
    return result


def cast(y: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype.itemsize < 4:  # A level may lie past the type's largest number.
        y = y.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    return y.to(dtype)


def _divide(x: torch.Tensor, divisor: float) -> torch.Tensor:
    """On a GPU, `x / divisor` multiplies by the reciprocal, which rounds differently."""
    return x / torch.full_like(x, divisor)


def _fp8_grid(high: torch.Tensor, greatest: float) -> Grid:
    scale = _divide(high, greatest)
    scale = torch.where(scale > 0, scale, 1)
    end = (high / scale).clamp(min=greatest)
    return Grid(scale, -end, end)


def _tensorflow_grid(low: torch.Tensor, high: torch.Tensor, qmin: int, qmax: int) -> Grid:
    scale = _divide(high - low, qmax - qmin)
    exact = (qmin - low / scale).clamp(qmin, qmax)
    zero_point = exact.floor() + (exact.frac() >= 0.5)  # torch.round would take a tie to even.
    has_width = scale > 0
    return Grid(
        torch.where(has_width, scale, 1),
        torch.where(has_width, qmin - zero_point, 0),
        torch.where(has_width, qmax - zero_point, 0),
    )


def _pytorch_grid(low: torch.Tensor, high: torch.Tensor, qmin: int, qmax: int) -> Grid:
    if qmin < 0:
        scale = _divide(high, (qmax - qmin) / 2).clamp(min=2**-23)
        zero_point = torch.zeros_like(scale)
    else:
        scale = _divide(high - low, qmax).clamp(min=2**-23)
        zero_point = torch.round(-low / scale).clamp(0, qmax)
    return Grid(scale, qmin - zero_point, qmax - zero_point)


def _onnx_grid(low: torch.Tensor, high: torch.Tensor, qmin: int, qmax: int) -> Grid:
    """ONNX Runtime computes it in float64, which Apple's GPUs lack."""
    device = low.device
    low, high = (end.to("cpu" if end.is_mps else device).double() for end in (low, high))
    scale = _divide(high if qmin < 0 else high - low, qmax)
    scale = torch.where(scale.float() > 0, scale, 1)
    zero_point = torch.zeros_like(scale) if qmin < 0 else torch.round(-low / scale)
    scale, zero_point = scale.float().to(device), zero_point.float().to(device)
    return Grid(scale, qmin - zero_point, qmax - zero_point)
