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
    """Rounds `x` to the levels of a recipe's format, in this process and without a server.

    The range comes from `x` alone, so the result is what `Scope.quantize` gives for a tensor's
    first batch. PyTorch's gradient passes straight through wherever a value is not clipped.

    A PyTorch or CuPy tensor on a GPU is quantized there, on its framework's current stream, and the
    call waits for the GPU only if the recipe needs a range. Any other input is quantized on the
    host, as is every input when `codes` is True.

    Args:
        recipe: The default is `Recipe()`.
        axis: The channel axis, for a recipe per channel.
        codes: Also return the packed codes and their scales.

    Raises:
        InvalidArgument: The type, shape or axis of `x` does not suit the recipe.
        NoData: The recipe needs a range, and `x` has no finite value.
    """
    recipe = checked_recipe(recipe) or Recipe()
    axis = None if axis is None else operator.index(axis)
    trains = _is_trained(x)
    result = quantizing.quantize(
        x, quantizing.Job(recipe, axis, codes, trains and recipe.has_blocks)
    )
    values = result.values
    if trains:
        from calibrant.torch.quantizing._gradient import with_gradient

        values = with_gradient(x, result, recipe, axis)
    return FakeQuantized(values, result.range, **result.codes)


def _is_trained(x: Tensor) -> bool:
    return is_a(x, "torch", "Tensor") and x.requires_grad and sys.modules["torch"].is_grad_enabled()
