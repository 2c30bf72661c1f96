"""Which of a model's modules `attach` hooks."""

from collections.abc import Callable, Iterable
from typing import Literal

from torch import nn

from calibrant._base.patterns import matches
from calibrant.errors import InvalidArgument
from calibrant.torch.basics import _kv_cache
from calibrant.torch.basics._modules import Place, is_callable, takes_ids

Capture = Literal["output", "input", "kv_cache"]
Choice = str | type[nn.Module]
Include = Choice | Iterable[Choice] | Callable[[str, nn.Module], bool]


def reusable(include: Include) -> Include:
    """The same choice, even if it came as an iterator that can be read only once."""
    return include if isinstance(include, str) or callable(include) else list(include)


def choose(
    everywhere: list[Place], include: Include | None, capture: Capture
) -> dict[nn.Module, str]:
    """The modules to hook, and their names."""
    candidates = [place for place in everywhere if not place.is_wrapper]
    if capture == "kv_cache":
        candidates = [place for place in candidates if _kv_cache.is_attention(place.module)]
        if not candidates:
            raise InvalidArgument("the model has no attention module with a layer_idx")

    if include is not None:
        chosen = matching(candidates, include)
    elif capture == "kv_cache":
        chosen = _outside_encoders(candidates)
    else:
        chosen = [p for p in _layers(candidates) if capture == "output" or not takes_ids(p.module)]
    if not chosen:
        raise InvalidArgument(f"the model has no layer with a floating-point {capture}")
    # The model itself has no path.
    return {place.module: place.path or type(place.module).__name__ for place in chosen}


def matching(everywhere: list[Place], include: Include) -> list[Place]:
    """Raises InvalidArgument if `include`, or any one of its choices, fits nothing."""
    include = reusable(include)
    candidates = [place for place in everywhere if not place.is_wrapper]
    for choice in _choices(include):
        if not any(_fits(place, choice) for place in candidates):
            raise InvalidArgument(f"include has {choice!r}, which fits none of the modules")
    if found := [place for place in candidates if _is_included(place, include)]:
        return found
    raise InvalidArgument("include fits none of the modules")


def fused_weights(
    everywhere: list[Place], chosen: dict[nn.Module, str], include: Include | None
) -> list[str]:
    """The weights of fused experts that are chosen, or that would be if they were linear layers."""
    return [
        weight
        for path, module, _ in everywhere
        for weight in (f"{path}.{name}".removeprefix(".") for name in _expert_weights(module))
        if module in chosen or (include is not None and _would_include_linear(weight, include))
    ]


def _would_include_linear(path: str, include: Include) -> bool:
    try:
        return _is_included(Place(path, nn.Linear(1, 1, device="meta"), False), include)
    except (LookupError, AttributeError):  # The user's test knows only the real modules.
        return False


def _expert_weights(module: nn.Module) -> list[str]:
    """Fused experts keep each layer of all experts in one [expert, rows, columns] parameter."""
    if not (hasattr(module, "num_experts") or "Expert" in type(module).__name__):
        return []
    return [name for name, each in module.named_parameters(recurse=False) if each.ndim == 3]


def _outside_encoders(attentions: list[Place]) -> list[Place]:
    """An encoder writes no cache, unless it is all that the model has, as in BERT's decoder."""
    return [place for place in attentions if "encoder" not in place.path.split(".")] or attentions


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
        and (unseen.issuperset(place.module.children()) or _expert_weights(place.module))
    ]


def _choices(include: Include) -> list[Choice]:
    if isinstance(include, str | type):
        return [include]
    return [] if callable(include) else list(include)


def _is_included(place: Place, include: Include) -> bool:
    if callable(include) and not isinstance(include, type):
        return include(place.path, place.module)
    return any(_fits(place, choice) for choice in _choices(include))


def _fits(place: Place, choice: Choice) -> bool:
    return (
        matches(place.path, [choice])
        if isinstance(choice, str)
        else isinstance(place.module, choice)
    )
