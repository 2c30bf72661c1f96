"""Quantizing in this process, with no server."""

import operator
import sys
from typing import TypeVar

from calibrant._base.arrays import Tensor, is_a
from calibrant._calls import quantizing
from calibrant.recipe import Recipe, checked_recipe
from calibrant.results import FakeQuantized

T = TypeVar("T")


def fake_quantize(
    x: T, recipe: Recipe | None = None, *, axis: int | None = None, codes: bool = False
) -> FakeQuantized[T]:
    """Gives what `Scope.quantize` would for a name's first batch: the range is that of `x` itself.

    A PyTorch or CuPy tensor on a GPU is quantized there, on its framework's current stream, and the
    call waits for the GPU only if the recipe needs a range. Other tensors go through the host, and
    so do all that `codes` is asked of. PyTorch's gradient passes straight through where a value is
    not clipped.

    Raises InvalidArgument, or NoData if the recipe needs a range and `x` has no finite value.

    Args:
        recipe: Default `Recipe()`.
        axis: The channel axis, for a recipe by channel.
        codes: Also return the packed codes and their scales.
    """
    recipe = checked_recipe(recipe) or Recipe()
    axis = None if axis is None else operator.index(axis)
    trains = _is_trained(x)
    result = quantizing.quantize(
        x, quantizing.Job(recipe, axis, codes, trains and recipe.has_blocks)
    )
    values = result.values
    if trains:
        from calibrant.torch._gradient import with_gradient

        values = with_gradient(x, result, recipe, axis)
    return FakeQuantized(values, result.range, **result.codes)


def _is_trained(x: Tensor) -> bool:
    return is_a(x, "torch", "Tensor") and x.requires_grad and sys.modules["torch"].is_grad_enabled()
