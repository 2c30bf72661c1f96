"""Quantizing the layers of one chain, from their weights and their inputs' statistics."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from calibrant.results import SecondMoments
from calibrant.torch.compression import _rounding
from calibrant.torch.compression._activations import quantize_input, shifted_range
from calibrant.torch.compression._grid import LEVELS, Grid
from calibrant.torch.compression._plan import Group, Plan
from calibrant.torch.compression._rounding import Curvature
from calibrant.torch.compression._smoothing import (
    Channels,
    expected_peaks,
    find_divisors,
    made_up_tokens,
)
from calibrant.torch.linear._layers import weight_name


class Matrix(NamedTuple):
    """A quantized weight."""

    levels: Tensor
    """[outputs, inputs]."""
    scales: Tensor
    """[outputs, groups of inputs], in float32. Scales that outputs share are repeated."""
    global_scale: Tensor

    def values(self) -> Tensor:
        grouped = torch.unflatten(self.levels.float(), 1, (self.scales.shape[1], -1))
        return (grouped * self.scales[..., None]).flatten(1)


class Outcome(NamedTuple):
    """Of a layer."""

    peak: float
    """Of its input, once that is scaled, and from the middle of the levels."""
    zero_point: int
    estimated_damage: float | None
    fallback: str | None
    """Why it was only rounded to the nearest levels."""
    is_exact: bool
    lost_exactness: bool


@dataclass
class Scalings:
    """What smoothing does to the weights and biases of modules, by their paths."""

    of_inputs: dict[str, Tensor] = field(default_factory=dict)
    of_outputs: dict[str, Tensor] = field(default_factory=dict)

    def apply(self, key: str, x: Tensor) -> Tensor:
        """To a parameter, by its key in a state dict. The result is float32 if it differs."""
        path, _, kind = key.rpartition(".")
        if kind == "weight" and path in self.of_inputs:
            x = x * self.of_inputs[path].to(x.device)
        if kind in ("weight", "bias") and path in self.of_outputs:
            x = x * self.of_outputs[path].to(x.device).reshape(-1, *[1] * (x.ndim - 1))
        return x

    def update(self, other: "Scalings") -> None:
        self.of_inputs |= other.of_inputs
        self.of_outputs |= other.of_outputs


@dataclass
class Solution:
    """By the layers' paths, and on the host."""

    matrices: dict[str, Matrix] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    scalings: Scalings = field(default_factory=Scalings)


def solve(plan: Plan, chain: list[Group], read: Callable[[str], SecondMoments]) -> Solution:
    """`read` gives a tensor's second moments, and only one is held at a time."""
    solution = Solution()
    for group in chain:
        _GroupSolver(
            plan, group, solution, read(group.path) if group.needs_products else None
        ).run()
    return solution


class _GroupSolver:
    def __init__(
        self, plan: Plan, group: Group, solution: Solution, moments: SecondMoments | None
    ) -> None:
        self._plan, self._group, self._solution = plan, group, solution
        self._scheme = group.scheme
        self._sizes = [len(layer.weight) for layer in group.layers]
        self._device = device = group.layers[0].weight.device
        self._peaks = group.peaks().to(device)
        self._is_exact = moments is None or moments.is_exact
        self._lost_exactness = moments is not None and moments.lost_exactness
        self._curvature, self._fallback = None, None
        if moments is not None:
            self._magnitudes = torch.from_numpy(moments.magnitudes).to(device) / moments.count
            products = torch.from_numpy(moments.products).to(device).div_(moments.count)
            self._curvature = Curvature.of(products, moments.full_count or moments.count)
            if self._curvature is None:
                self._fallback = "its second moments do not factor"
        elif self._scheme.methods:
            self._fallback = "it has had no tokens"

    def run(self) -> None:
        curvature, methods = self._curvature, self._scheme.methods
        if curvature is not None and self._group.source is not None:
            self._smooth(curvature)
        scalings = self._solution.scalings
        peak, zero_point = float(self._peaks.max()), 0
        if self._scheme.may_shift_inputs and peak and self._group.path not in scalings.of_inputs:
            peak, zero_point = shifted_range(self._group.input.min, self._group.input.max)
        weights = _side_by_side([scalings.apply(x.key, x.weight) for x in self._group.layers])
        grid = Grid(self._scheme, self._plan.dtype, weights, self._sizes)

        if curvature is not None and "search" in methods:
            scales = grid.searched_scales(weights, curvature.importance("gptq" in methods))
        else:
            scales = grid.plain_scales(weights)
        if curvature is not None and "gptq" in methods:
            levels = _rounding.gptq(grid, weights, scales, curvature)
        else:
            levels = grid.levels(weights, scales)
        if curvature is not None and "refine" in methods:
            levels, scales = _rounding.refine(grid, weights, levels, scales, curvature)

        errors = grid.values(levels, scales).sub_(weights)
        levels = levels.to(LEVELS[self._scheme.element].dtype)
        parts = zip(*(x.split(self._sizes, 1) for x in (levels, scales, errors)), strict=True)
        for layer, (own_levels, own_scales, own_errors) in zip(
            self._group.layers, parts, strict=True
        ):
            tensors = own_levels.T, own_scales.T, grid.global_scale.clone()
            self._solution.matrices[layer.path] = Matrix(*(x.contiguous().cpu() for x in tensors))
            self._solution.outcomes[layer.path] = Outcome(
                peak,
                zero_point,
                self._estimate(layer.path, own_errors, peak),
                self._fallback,
                self._is_exact,
                self._lost_exactness,
            )

    def _smooth(self, curvature: Curvature) -> None:
        group, scalings = self._group, self._solution.scalings
        assert group.source is not None
        assert group.source_channels is not None
        importance = curvature.importance("gptq" in self._scheme.methods)
        sources = group.source_channels.to(self._device)
        weights = _side_by_side([layer.weight for layer in group.layers])
        self._peaks = expected_peaks(self._peaks)
        channels = Channels(self._peaks, self._magnitudes, importance, sources)
        divisors = find_divisors(self._scheme, self._plan.dtype, weights, self._sizes, channels)

        factors = torch.ones(len(self._plan.model.get_parameter(f"{group.source}.weight")))
        factors[group.source_channels] = 1 / divisors.cpu()
        scalings.of_outputs[group.source] = factors
        scalings.of_inputs |= {layer.path: divisors.cpu() for layer in group.layers}
        curvature.divide(divisors)
        self._peaks, self._magnitudes = self._peaks / divisors, self._magnitudes / divisors

    def _estimate(self, path: str, errors: Tensor, peak: float) -> float | None:
        """The sensitivities are to errors of one size everywhere, in the float model's units."""
        plan, scalings = self._plan, self._solution.scalings
        if self._curvature is None or not plan.sensitivities.get(path):
            return None
        divisors = scalings.of_inputs.get(path, torch.ones(1)).to(self._device)
        errors = errors / scalings.of_outputs.get(path, torch.ones(1)).to(self._device)
        cost = self._curvature.cost(errors[:, :: max(errors.shape[1] // 64, 1)]).mean()
        of_even_errors = (self._curvature.importance(False) * divisors.square()).sum()
        damage = plan.sensitivities.get(weight_name(path), 0) * float(cost / of_even_errors)
        if self._scheme.inputs is not None:
            x = made_up_tokens(self._magnitudes)
            noise = (quantize_input(self._scheme, peak, x) - x) * divisors
            damage += plan.sensitivities[path] * float(noise.square().mean())
        return damage


def _side_by_side(weights: list[Tensor]) -> Tensor:
    """As float32 [inputs, outputs]."""
    return torch.cat([weight.T.float() for weight in weights], 1).contiguous()
