"""Scaling a layer's input channels, which moves error between its input and its weights.

Channel j of the input is divided by s[j], and its weights are multiplied by it. SmoothQuant and AWQ
each give a family of such s. The member with the least estimated error in the outputs is taken.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from calibrant.torch.compression._activations import quantize_input
from calibrant.torch.compression._grid import Grid
from calibrant.torch.linear._schemes import TILE, Scheme

# So many of a matrix's outputs, and so many made-up tokens, stand for them all.
_SAMPLED_OUTPUTS = TILE
_SAMPLED_TOKENS = 32

_POWERS = 0.2, 0.35, 0.5, 0.65, 0.8, 0.95

# No channel is scaled by more, either way. float16 must hold the result.
_MAX_DIVISOR = 256


class Channels(NamedTuple):
    """What is known of each channel of an input."""

    peaks: Tensor
    magnitudes: Tensor
    """The mean of |x|."""
    importance: Tensor
    """What a squared error in one of its weights adds to that of an output, for each token."""
    sources: Tensor
    """The output of the module before that it comes from. Those of one source share a divisor."""


def expected_peaks(peaks: Tensor) -> Tensor:
    """On other text. A channel that was quiet in calibration may yet go as far as the loud ones."""
    return peaks.hypot(0.6 * peaks.quantile(0.9)) * 1.15


def made_up_tokens(magnitudes: Tensor) -> Tensor:
    """Normal values with the real ones' mean of |x|, which a rare huge token hardly moves."""
    random = torch.Generator().manual_seed(0)
    normal = torch.randn(_SAMPLED_TOKENS, len(magnitudes), generator=random, dtype=torch.float32)
    return normal.to(magnitudes.device) * magnitudes * math.sqrt(math.pi / 2)


def find_divisors(
    scheme: Scheme, dtype: torch.dtype, weights: Tensor, sizes: Sequence[int], channels: Channels
) -> Tensor:
    """`weights` are [inputs, outputs], of layers with so many outputs each."""
    # Each layer counts by its relative error, since their outputs are in different units.
    layers = weights.split(list(sizes), 1)
    worth = torch.cat([(1 / x.square().sum().clamp_min(1e-30)).expand(x.shape[1]) for x in layers])
    chosen = torch.linspace(0, len(worth) - 1, min(len(worth), _SAMPLED_OUTPUTS)).long()
    sample, sample_worth = weights[:, chosen], worth[chosen] * (len(worth) / len(chosen))
    gains = weights.square() @ worth  # Of an error in each channel of the input.
    tokens = made_up_tokens(channels.magnitudes)

    def loss(divisors: Tensor) -> float:
        scaled = sample * divisors[:, None]
        grid = Grid(scheme, dtype, scaled, [len(chosen)])
        scales = grid.plain_scales(scaled)
        errors = grid.values(grid.levels(scaled, scales), scales).sub_(scaled)
        total = (channels.importance / divisors.square()) @ errors.square_() @ sample_worth
        if scheme.inputs is not None:
            x, peak = tokens / divisors, float((channels.peaks / divisors).max())
            noise = (quantize_input(scheme, peak, x) - x).square_().mean(0)
            total += (noise * divisors.square()) @ gains
        return float(total.nan_to_num(torch.inf))

    return min(_candidates(scheme, weights, channels), key=loss)


def _candidates(scheme: Scheme, weights: Tensor, channels: Channels) -> Iterator[Tensor]:
    def logarithm(x: Tensor, pool: str) -> Tensor:
        pooled = x.new_zeros(int(channels.sources.max()) + 1)
        x = pooled.scatter_reduce_(0, channels.sources, x, pool, include_self=False)[
            channels.sources
        ]
        return x.clamp_min(x.median() / _MAX_DIVISOR).clamp_min(1e-30).log()

    yield torch.ones_like(channels.peaks)
    families = []
    if "smoothquant" in scheme.methods:
        families += [(logarithm(channels.peaks, "amax"), logarithm(weights.abs().amax(1), "amax"))]
    if "awq" in scheme.methods:
        typical = logarithm(
            (weights / weights.abs().mean(0).clamp_min(1e-30)).abs_().mean(1), "mean"
        )
        families += [
            (logarithm(channels.magnitudes, "mean"), typical),
            (logarithm(channels.importance, "mean") / 2, typical),
        ]
    for (of_inputs, of_weights), power in itertools.product(families, _POWERS):
        exponents = power * of_inputs - (1 - power) * of_weights
        yield (exponents - exponents.median()).exp().clamp(1 / _MAX_DIVISOR, _MAX_DIVISOR)
