"""A range's levels and the rounding to them, in PyTorch's ops, bit for bit and on any device.

The rules are those of kernels/ranges/conventions.cc and kernels/scalar/quantize.h. Nothing here
branches on a tensor's values, so a compiled graph or a CUDA graph serves every range.
"""

from typing import NamedTuple

import torch

from calibrant.recipe import Recipe

_FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}

# The greatest value that still rounds to E4M3's greatest, 448.
_E4M3_REACH = 464


class Grid(NamedTuple):
    """The levels run from `lowest * scale` to `highest * scale`."""

    scale: torch.Tensor
    lowest: torch.Tensor
    highest: torch.Tensor


def grid_of(
    low: torch.Tensor, high: torch.Tensor, recipe: Recipe, dtype: torch.dtype = torch.float32
) -> Grid:
    """Only the grids of compressed-tensors depend on the tensor's type."""
    if recipe.convention == "compressed-tensors":
        return _compressed_grid(low, high, recipe, dtype)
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
    if recipe.convention == "compressed-tensors":
        return _quantize_compressed(x, grid, recipe)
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


def _rounded(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """As an op on tensors of that type would round. The compiler drops a cast there and back."""
    if dtype.itemsize >= 4:
        return x
    info = torch.finfo(dtype)
    binade = (x.view(torch.int32) & 0x7F800000).view(torch.float32).clamp(info.tiny, 2.0**127)
    step = binade * info.eps
    rounded = torch.round(x / step) * step
    return torch.where(rounded.abs() > info.max, rounded * torch.inf, rounded)


def _compressed_scale(
    low: torch.Tensor,
    high: torch.Tensor,
    levels: tuple[int, int],
    symmetric: bool,
    dtype: torch.dtype,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and the zero point."""
    qmin, qmax = levels
    below, above = _rounded(-low, dtype), _rounded(high, dtype)
    if symmetric:
        scale = _rounded(_divide(above, (qmax - qmin) / 2), dtype)
        zero_point = torch.zeros_like(scale)
    else:
        scale = _rounded(_divide(_rounded(above + below, dtype), qmax - qmin), dtype)
        exact = _rounded(qmin + _rounded(below / scale, dtype), dtype)
        zero_point = exact.nan_to_num(0).clamp(max=qmax).round()
    return torch.where(scale == 0, max(torch.finfo(dtype).eps, 2**-23), scale), zero_point


def _compressed_grid(
    low: torch.Tensor, high: torch.Tensor, recipe: Recipe, dtype: torch.dtype
) -> Grid:
    is_integer = recipe.format == "int"
    qmax = 2 ** (recipe.bits - 1) - 1 if is_integer else 448
    qmin = -qmax - is_integer
    arguments = low, high, (qmin, qmax), recipe.symmetric or not is_integer
    scale, zero_point = _compressed_scale(*arguments, dtype)
    if dtype == torch.float16:  # The range may be wider than it holds.
        wide_scale, wide_zero_point = _compressed_scale(*arguments, torch.float32)
        zero_point = torch.where(scale.isinf(), wide_zero_point, zero_point)
        scale = torch.where(scale.isinf(), wide_scale, scale)
    if is_integer:
        return Grid(scale, qmin - zero_point, qmax - zero_point)
    end = _rounded(high / scale, dtype).clamp(qmax, _E4M3_REACH)
    return Grid(scale, -end, end)


def _quantize_compressed(
    x: torch.Tensor, grid: Grid, recipe: Recipe
) -> tuple[torch.Tensor, torch.Tensor]:
    scale, lo, hi = grid
    quotient = _rounded(x.float() / scale, x.dtype)
    if recipe.format == "int":
        zero_point = 2 ** (recipe.bits - 1) - 1 - hi
        unclamped = torch.round(_rounded(quotient + zero_point, x.dtype)) - zero_point
    else:
        unclamped = quotient + 0.0
    clamped = torch.clamp(unclamped, lo, hi)
    levels = clamped if recipe.format == "int" else clamped.to(torch.float8_e4m3fn).float()
    return levels * scale, clamped == unclamped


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
