"""Choosing a matrix's levels so that the errors of its inputs' weights cancel.

With H = XᵀX, errors E in a matrix of [inputs, outputs] cost its outputs trace(EᵀHE).
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from calibrant.torch.compression._grid import Grid

# Inputs whose errors reach the others in one matrix product.
_BLOCK = 128

# H is an estimate, whose entries off the diagonal are mostly noise unless there were many more
# tokens than channels. So its diagonal grows by this share, and by this for each channel per token.
_DAMPING = 0.01
_DAMPING_FOR_FEW_TOKENS = 0.7
_FLOOR = 0.01  # Of the median, for channels that were all but dead.

_REFINEMENTS = 1


class Curvature(NamedTuple):
    """H, damped, with its inputs in the order in which they are rounded."""

    order: Tensor
    matrix: Tensor
    factor: Tensor
    """Upper triangular, with factor @ factor.T == matrix."""

    @classmethod
    def of(cls, products: Tensor, count: int) -> Self | None:
        """None if it does not factor. It overwrites `products`."""
        diagonal = products.diagonal()
        if not (diagonal > 0).any():
            return None
        floor = _FLOOR * diagonal[diagonal > 0].median()
        order = diagonal.argsort(descending=True, stable=True)
        diagonal *= 1 + _DAMPING + _DAMPING_FOR_FEW_TOKENS * len(products) / count
        diagonal += floor
        backwards = products[order.flip(0)][:, order.flip(0)]
        lower, failure = torch.linalg.cholesky_ex(backwards)
        if failure or not lower.diagonal().isfinite().all():
            return None
        return cls(order, backwards.flip(0, 1), lower.flip(0, 1))

    def importance(self, compensated: bool) -> Tensor:
        """The cost of an error in each input: alone, or once later inputs have made up for it."""
        costs = self.factor.diagonal().square() if compensated else self.matrix.diagonal()
        return costs[self.order.argsort()]

    def cost(self, errors: Tensor) -> Tensor:
        """For each output."""
        return (self.factor.T @ errors[self.order]).square().sum(0)

    def divide(self, divisors: Tensor) -> None:
        """Makes it that of inputs that are divided so."""
        ordered = divisors[self.order]
        self.matrix.div_(ordered).div_(ordered[:, None])
        self.factor.div_(ordered[:, None])


def gptq(grid: Grid, weights: Tensor, scales: Tensor, curvature: Curvature) -> Tensor:
    """Rounds one input at a time, towards what makes up for the errors of those before it."""
    feedback = (curvature.factor / curvature.factor.diagonal()).T
    return _sweep(grid, weights, scales, curvature.order, feedback, None)


def refine(
    grid: Grid, weights: Tensor, levels: Tensor, scales: Tensor, curvature: Curvature
) -> tuple[Tensor, Tensor]:
    """Coordinate descent on the scales and the levels. No step can raise the cost."""
    feedback = curvature.matrix / curvature.matrix.diagonal()[:, None]
    for _ in range(_REFINEMENTS):
        scales = _refit(grid, weights, levels, scales, curvature)
        errors = weights - grid.values(levels, scales)
        levels = _sweep(grid, weights, scales, curvature.order, feedback, errors)
    return levels, scales


def _sweep(
    grid: Grid,
    weights: Tensor,
    scales: Tensor,
    order: Tensor,
    feedback: Tensor,
    errors: Tensor | None,
) -> Tensor:
    """Gives each input in turn the levels nearest to its weights plus `feedback` @ errors.

    Without `errors` there are none yet, and an input gets no feedback from those after it.
    """
    weights, groups = weights[order], order // grid.group_size
    known = 0 if errors is None else len(weights)
    errors = torch.zeros_like(weights) if errors is None else errors[order]
    feedback.fill_diagonal_(0)
    for start in range(0, len(weights), _BLOCK):
        block, known = slice(start, start + _BLOCK), max(known, start)
        steps = scales[groups[block]]
        targets = torch.addmm(weights[block], feedback[block, :known], errors[:known])
        changes = weights[block] - errors[block]  # Each row until its turn holds the old values.
        earlier = feedback[block, block].tril(-1)
        for target, pull, step, change in zip(targets, earlier, steps, changes, strict=True):
            grid.round_(target.addmv_(changes.T, pull).div_(step))
            change.addcmul_(target, step, value=-1)
        errors[block] += changes
        weights[block] = targets  # They have become the levels.
    return weights[order.argsort()]


def _refit(
    grid: Grid, weights: Tensor, levels: Tensor, scales: Tensor, curvature: Curvature
) -> Tensor:
    """Moves each group's scales in turn to where they cost the least, for these levels."""
    if not grid.has_scales_by_output:
        return scales
    errors, scales = weights - grid.values(levels, scales), scales.clone()
    places = curvature.order.argsort()
    for group, (own_places, own_levels, own_errors) in enumerate(
        zip(grid.grouped(places), grid.grouped(levels), grid.grouped(errors), strict=True)
    ):
        rows = curvature.matrix[own_places][:, places]
        slope = (own_levels * (rows @ errors)).sum(0)
        bend = (own_levels * (grid.grouped(rows.T)[group] @ own_levels)).sum(0)
        moved = grid.storable(scales[group] + (slope / bend).where(bend > 0, 0))
        own_errors.addcmul_(own_levels, scales[group] - moved)
        scales[group] = moved
    return scales
