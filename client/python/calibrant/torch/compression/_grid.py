"""The values that a scheme can give a matrix: an element's levels, times the scales that it stores.

Matrices here are [inputs, outputs], and their scales [groups of inputs, outputs].
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from calibrant.torch.linear._schemes import TILE, Element, Scheme


def _round_to_integers(largest: int, x: Tensor) -> Tensor:
    return x.round_().clamp_(-largest - 1, largest)


def _round_to_floats(largest: float, least_normal: float, mantissa_bits: int, x: Tensor) -> Tensor:
    """Adding a large enough power of two pushes out the bits that the element lacks."""
    binade = (x.clamp_(-largest, largest).view(torch.int32) & 0x7F800000).view(torch.float32)
    shift = binade.clamp_min_(least_normal).mul_(1.5 * 2 ** (23 - mantissa_bits))
    return x.add_(shift).sub_(shift)


class Levels(NamedTuple):
    round_: Callable[[Tensor], Tensor]
    """Rounds float32 values in place, with ties to even, and saturates."""
    reach: float
    """The magnitude that compressed-tensors maps a peak to."""
    dtype: torch.dtype
    """One byte that holds any level."""


LEVELS: dict[Element, Levels] = {
    "int4": Levels(functools.partial(_round_to_integers, 7), 7.5, torch.int8),
    "int8": Levels(functools.partial(_round_to_integers, 127), 127.5, torch.int8),
    "fp4": Levels(functools.partial(_round_to_floats, 6, 1, 1), 6, torch.float8_e4m3fn),
    "fp8": Levels(functools.partial(_round_to_floats, 448, 2**-6, 3), 448, torch.float8_e4m3fn),
}

# What the search multiplies a group's plain scale by. FP4's levels lie closer under 4 than near 6,
# and FP8's repeat in each octave.
_RATIOS: dict[Element, Sequence[float]] = {
    "int4": (1.07, 1.0, 0.94, 0.88, 0.82, 0.76, 0.7, 0.63),
    "int8": (1.0, 0.96, 0.9, 0.8),
    "fp4": (0.8, 0.9, 1.0, 1.1, 1.25, 1.4, 1.5),
    "fp8": tuple(2 ** (i / 8) for i in range(8)),
}
_RATIOS_OF_EXPONENTS = (0.5, 1.0, 2.0)


def nvfp4_scale(peak: Tensor) -> Tensor:
    """What takes the scale of a block with this peak to FP8's largest value."""
    scale = peak.reciprocal() * (LEVELS["fp8"].reach * LEVELS["fp4"].reach)
    return scale.float().nan_to_num(1, 1, 1).reshape(1)


class Grid:
    """For the layers that share an input, whose outputs lie side by side in `weights`.

    Runtimes fuse those layers, so they share any scale that is for a whole tensor.
    """

    def __init__(
        self, scheme: Scheme, dtype: torch.dtype, weights: Tensor, sizes: Sequence[int]
    ) -> None:
        self._scheme, self._dtype, self._sizes = scheme, dtype, list(sizes)
        self._levels = LEVELS[scheme.element]
        self.round_ = self._levels.round_
        self.group_size = scheme.group_size or len(weights)
        self.global_scale = weights.new_ones(1)
        if scheme.scales == "fp8":
            room = max(_RATIOS["fp4"]) if "search" in scheme.methods else 1
            self.global_scale = nvfp4_scale(room * weights.abs().max())

    @property
    def has_scales_by_output(self) -> bool:
        return self._scheme.weights not in ("tensor", "block")

    def grouped(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, 0, (-1, self.group_size))

    def levels(self, weights: Tensor, scales: Tensor) -> Tensor:
        return self.round_(self.grouped(weights) / scales[:, None]).flatten(0, 1)

    def values(self, levels: Tensor, scales: Tensor) -> Tensor:
        return (self.grouped(levels) * scales[:, None]).flatten(0, 1)

    def storable(self, scales: Tensor) -> Tensor:
        """The nearest that the checkpoint can hold. None is zero."""
        if self._scheme.scales == "fp8":
            stored = LEVELS["fp8"].round_(scales * self.global_scale).clamp_min_(2**-9)
            return stored / self.global_scale
        if self._scheme.scales == "exponent":
            return scales.clamp(2**-126, 2.0**127).log2_().round_().exp2_()
        least = torch.finfo(self._dtype).tiny * (2**-8 if self._dtype == torch.float16 else 2**30)
        return scales.abs().clamp_min_(least).copysign_(scales).to(self._dtype).float()

    def plain_scales(self, weights: Tensor) -> Tensor:
        """Those that clip no weight, or for a power of two the nearest to that."""
        peaks = self.grouped(weights).abs().amax(1)
        if self._scheme.weights == "tensor":
            peaks = peaks.max().expand_as(peaks)
        if self._scheme.weights == "block":
            tiles = [tile for layer in peaks.split(self._sizes, 1) for tile in layer.split(TILE, 1)]
            peaks = torch.cat([tile.amax(1, keepdim=True).expand_as(tile) for tile in tiles], 1)
        if self._scheme.scales == "exponent":  # As compressed-tensors, which rounds up from 1.75.
            top = 2 ** (int(self._levels.reach).bit_length() - 1)
            return self.storable((peaks / 1.75).log2_().floor_().exp2_() * (2 / top))
        return self.storable(peaks / self._levels.reach)

    def searched_scales(self, weights: Tensor, importance: Tensor) -> Tensor:
        """Those with the least squared error, where each input has its own `importance`."""
        best = plain = self.plain_scales(weights)
        if not self.has_scales_by_output:
            return plain
        groups, importance = self.grouped(weights), self.grouped(importance)[:, None]
        if self._scheme.element == "int4":
            # There is one more level below zero than above. The scale's sign gives it to the peak.
            plain = plain.where(groups.amax(1) < -groups.amin(1), -plain)
        is_exponent = self._scheme.scales == "exponent"
        least = torch.full_like(plain, torch.inf)
        for ratio in _RATIOS_OF_EXPONENTS if is_exponent else _RATIOS[self._scheme.element]:
            scales = self.storable(plain * ratio)
            levels = self.round_(groups / scales[:, None])
            along = (importance @ (levels * groups))[:, 0]
            length = (importance @ levels.square_())[:, 0]
            if not is_exponent:
                scales = self.storable((along / length).where(length > 0, scales))
            loss = scales * (scales * length - 2 * along)  # But for what all candidates share.
            best, least = scales.where(loss < least, best), least.minimum(loss)
        return best
