"""The gradient of `cb.fake_quantize`."""

import torch

from calibrant._base.arrays import Tensor
from calibrant._calls.quantizing import Result
from calibrant.recipe import Recipe
from calibrant.torch.quantizing import _grid


def with_gradient(x: Tensor, result: Result, recipe: Recipe, axis: int | None) -> torch.Tensor:
    """The result's values, through which the gradient of `x` passes where nothing is clipped."""
    if result.clipped is not None:
        return _grid.straight_through(x, result.values, ~result.clipped)
    if result.range is None:  # It has no values.
        return torch.clone(x)
    shape = [1] * x.ndim
    if recipe.is_per_channel:
        shape[axis or 0] = -1
    low, high = (
        torch.as_tensor(end, dtype=torch.float32, device=x.device).view(shape)
        for end in (result.range.min, result.range.max)
    )
    _, passes = _grid.quantize(x.detach(), _grid.grid_of(low, high, recipe, x.dtype), recipe)
    return _grid.straight_through(x, result.values, passes)
