"""Watching what a Hugging Face model writes to its KV cache."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

# Of the keys and values, which are [batch, heads, time, features].
MASK_AXES = (0, 2)

Pair = tuple[torch.Tensor, torch.Tensor]


def is_attention(module: nn.Module) -> bool:
    """Transformers gives each attention module the index of its layer in the cache."""

    def has_index(each: nn.Module) -> bool:
        return isinstance(getattr(each, "layer_idx", None), int)

    return has_index(module) and not any(map(has_index, list(module.modules())[1:]))


def _caches(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        if hasattr(argument, "cross_attention_cache"):
            yield from (argument.self_attention_cache, argument.cross_attention_cache)
        elif hasattr(argument, "update") and hasattr(argument, "get_seq_length"):
            yield argument


@contextlib.contextmanager
def watching(
    arguments: Iterable[Any], take: Callable[[torch.Tensor, torch.Tensor], Pair | None]
) -> Iterator[None]:
    """Gives `take` the keys and values of each write to a cache that is among `arguments`.

    Those are the new positions only, after any rotary embedding: just what would be quantized.
    If it returns a pair, the cache gets that in their place.
    """

    def watched(update: Callable[..., Any]) -> Callable[..., Any]:
        def spy(
            key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
        ) -> Any:
            pair = take(key_states, value_states) or (key_states, value_states)
            return update(*pair, *args, **kwargs)

        return spy

    caches = [(cache, vars(cache).get("update")) for cache in _caches(arguments)]
    for cache, _ in caches:
        cache.update = watched(cache.update)
    try:
        yield
    finally:
        for cache, own in reversed(caches):
            del cache.update
            if own is not None:
                cache.update = own


@contextlib.contextmanager
def watching_module(
    attention: nn.Module, take: Callable[[torch.Tensor, torch.Tensor], Pair | None]
) -> Iterator[None]:
    """The same for every call of one attention module."""
    with contextlib.ExitStack() as hooks, contextlib.ExitStack() as call:

        def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            call.enter_context(watching([*args, *kwargs.values()], take))

        hooks.enter_context(attention.register_forward_pre_hook(before, with_kwargs=True))
        hooks.enter_context(attention.register_forward_hook(lambda *_: call.close()))
        yield
