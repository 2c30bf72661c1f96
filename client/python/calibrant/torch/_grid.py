"""The rules of kernels/scalar/quantize.h in PyTorch's ops, bit for bit and on any device."""

from typing import Any

import torch

from calibrant.recipe import Recipe

_FP8 = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


def quantize(x: torch.Tensor, grid: torch.Tensor, recipe: Recipe) -> torch.Tensor:
    """`grid` stacks lo, hi, scale and extra, each of which broadcasts against `x`."""
    y: torch.Tensor = _StraightThrough.apply(x, grid, recipe)  # type: ignore[no-untyped-call]
    return y


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, grid: torch.Tensor, recipe: Recipe) -> torch.Tensor:
        lo, hi, scale, extra = grid
        wide = x.float()
        rule = recipe.convention if recipe.format == "int" else recipe.format
        if rule == "tensorflow":
            unclamped = wide
        elif rule == "pytorch":
            unclamped = torch.round(wide * extra)
        else:
            unclamped = torch.round(wide / scale) if rule == "onnx" else wide / scale
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward((lo == hi) | ((lo <= unclamped) & (unclamped <= hi)))

        clamped = torch.clamp(unclamped, lo, hi)
        if rule == "tensorflow":
            levels = torch.floor((clamped - lo) / scale - extra + 0.5)
        elif rule in _FP8:
            levels = clamped.to(_FP8[rule]).float()
        else:
            levels = clamped + 0.0  # An integer has no -0.
        y: torch.Tensor = levels * scale
        if x.element_size() < 4:  # A level may lie past the type's largest number.
            y = y.clamp(torch.finfo(x.dtype).min, torch.finfo(x.dtype).max)
        return y.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (passes,) = ctx.saved_tensors
        return torch.where(passes, upstream, 0), None, None
