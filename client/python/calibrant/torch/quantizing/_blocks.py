"""The kernels of the block formats as an operator, which compiled and exported graphs can hold."""

import functools
import json
from typing import Any

import torch

from calibrant._calls import quantizing
from calibrant.recipe import Recipe
from calibrant.torch.basics._shards import is_distributed


def spelled(recipe: Recipe) -> str:
    """An operator takes no objects of ours, so it is given a recipe as this text."""
    return json.dumps(vars(recipe), default=lambda number: number.item())


def quantize(
    x: Any, recipe: str, peak: torch.Tensor | None, axes: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The quantized values and which were clipped. Blocks cover so many of the last axes."""
    if not is_distributed(x):
        results: tuple[torch.Tensor, torch.Tensor] = _quantize(x, recipe, peak)
        return results
    from torch.distributed.tensor import Replicate

    # A block may lie on several ranks.
    whole = [Replicate() if p.is_shard() and p.dim >= x.ndim - axes else p for p in x.placements]
    values, clipped = (
        type(x)
        .from_local(each, x.device_mesh, whole, shape=x.shape, stride=_strides_of(x))
        .redistribute(placements=x.placements)
        for each in _quantize(x.redistribute(placements=whole).to_local(), recipe, peak)
    )
    return values, clipped


def _strides_of(x: torch.Tensor) -> tuple[int, ...]:
    return torch.empty(x.shape, device="meta").stride()


@functools.cache
def _recipe_of(text: str) -> Recipe:
    return Recipe(**json.loads(text))


@torch.library.custom_op("calibrant::quantize_blocks", mutates_args=())
def _quantize(
    x: torch.Tensor, recipe: str, peak: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    result = quantizing.quantize(x, quantizing.Job(_recipe_of(recipe), clipped=True, peak=peak))
    assert result.clipped is not None
    return result.values, result.clipped


@_quantize.register_fake
def _shapes(
    x: torch.Tensor, recipe: str, peak: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.bool)
