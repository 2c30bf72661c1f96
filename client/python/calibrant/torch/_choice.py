"""Which of a model's modules `attach` hooks."""

from collections.abc import Callable, Iterable
from typing import Literal

from torch import nn

from calibrant._patterns import matches
from calibrant.errors import InvalidArgument
from calibrant.torch import _kv_cache
from calibrant.torch._modules import Place, is_callable

Capture = Literal["output", "input", "kv_cache"]
Choice = str | type[nn.Module]
Include = Choice | Iterable[Choice] | Callable[[str, nn.Module], bool]


def choose(
    everywhere: list[Place], include: Include | None, capture: Capture
) -> dict[nn.Module, str]:
    """The modules to hook, and their names."""
    candidates = [place for place in everywhere if not place.is_wrapper]
    if capture == "kv_cache":
        candidates = [place for place in candidates if _kv_cache.is_attention(place.module)]
        if not candidates:
            raise InvalidArgument("the model has no attention module with a layer_idx")

    if include is None:
        chosen = candidates if capture == "kv_cache" else _layers(candidates)
    elif callable(include) and not isinstance(include, type):
        chosen = [place for place in candidates if include(place.path, place.module)]
    else:
        choices = [include] if isinstance(include, str | type) else list(include)
        if unmatched := [c for c in choices if not any(_fits(p, c) for p in candidates)]:
            raise InvalidArgument(f"include has {unmatched[0]!r}, which fits none of the modules")
        chosen = [place for place in candidates if any(_fits(place, c) for c in choices)]
    if not chosen:
        raise InvalidArgument("include fits none of the modules")
    # The model itself has no path.
    return {place.module: place.path or type(place.module).__name__ for place in chosen}


def _layers(candidates: list[Place]) -> list[Place]:
    """The innermost modules that compute on activations."""
    # A parametrization computes a weight, and MultiheadAttention never calls its `out_proj`.
    unseen = {
        inner
        for _, module, _ in candidates
        for name, child in module.named_children()
        if name == "parametrizations" or isinstance(module, nn.MultiheadAttention)
        for inner in child.modules()
    }
    return [
        place
        for place in candidates
        if place.module not in unseen
        and is_callable(place.module)
        and unseen.issuperset(place.module.children())
    ]


def _fits(place: Place, choice: Choice) -> bool:
    return (
        matches(place.path, [choice])
        if isinstance(choice, str)
        else isinstance(place.module, choice)
    )
