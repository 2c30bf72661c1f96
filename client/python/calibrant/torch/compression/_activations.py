"""Quantizing a layer's input, or a cache's keys and values, as the loaded checkpoint will."""

import torch
from torch import Tensor

from calibrant._calls import quantizing
from calibrant.recipe import Recipe
from calibrant.torch.compression._grid import LEVELS
from calibrant.torch.linear._schemes import Element, Scheme

_DYNAMIC = {
    "w8a8_dynamic": Recipe(symmetric=True, per_token=True),
    "fp8_dynamic": Recipe(format="fp8_e4m3", per_token=True),
    "fp8_block": Recipe(format="fp8_e4m3", group_size=128),
    "nvfp4": Recipe(format="nvfp4", convention="compressed-tensors"),
    "mxfp4": Recipe(format="mxfp4", convention="compressed-tensors"),
    "mxfp8": Recipe(format="mxfp8_e4m3", convention="compressed-tensors"),
}


def static_scale(element: Element, peak: float, dtype: torch.dtype) -> Tensor:
    scale = torch.tensor([peak / LEVELS[element].reach]).to(dtype)
    return scale.where(scale > 0, torch.finfo(dtype).eps)


def shifted_range(low: float, high: float) -> tuple[float, int]:
    """The peak that gives the scale, and the zero point, of a static int8 input.

    One that is mostly on one side of zero, as after a GELU, gains up to a bit. The short side gets
    twice the room that it has needed.
    """
    peak = max(-low, high)
    below, above = (min(2 * max(side, 0), peak) for side in (-low, high))
    if below == above:
        return peak, 0
    return (below + above) / 2, round(255 * below / (below + above)) - 128


def quantize_statically(element: Element, peak: float, x: Tensor, zero_point: int = 0) -> Tensor:
    scale = static_scale(element, peak, x.dtype).to(x.device)
    levels = LEVELS[element].round_((x / scale + zero_point).float())
    return (levels.to(x.dtype) - zero_point) * scale


def quantize_input(scheme: Scheme, peak: float, x: Tensor, zero_point: int = 0) -> Tensor:
    """`peak` is the largest magnitude that calibration has seen, from the middle of the levels."""
    if scheme.inputs == "tensor":
        return quantize_statically(scheme.element, peak, x, zero_point)
    known = torch.tensor([peak], device=x.device) if scheme.needs_peak else None
    values: Tensor = quantizing.quantize(
        x, quantizing.Job(_DYNAMIC[scheme.name], peak=known)
    ).values
    return values
