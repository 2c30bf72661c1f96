"""Registering hooks that a copy or a pickle of their module leaves behind."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

# PyTorch 2.6 cannot tell exporting from compiling.
_is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)


def before(
    module: nn.Module, method: Callable[..., None]
) -> contextlib.AbstractContextManager[int]:
    """Calls `method(module, args, kwargs)` before each call of the module."""
    handle = module.register_forward_pre_hook(_hook(module, method), with_kwargs=True)
    return _hidden(handle, module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs)


def after(
    module: nn.Module, method: Callable[..., None], *, first: bool = False
) -> contextlib.AbstractContextManager[int]:
    """Calls `method(module, args, output)` after each call. One that raised has no output."""
    handle = module.register_forward_hook(_hook(module, method), prepend=first, always_call=True)
    return _hidden(handle, module._forward_hooks, module._forward_hooks_always_called)


def _hook(module: nn.Module, method: Callable[..., None]) -> Callable[..., None]:
    uncompiled = torch.compiler.disable(method)

    def hook(caller: nn.Module, *arguments: Any) -> None:
        # A strict export allows no break in its graph.
        if torch.compiler.is_dynamo_compiling() and _is_exporting():
            return
        # DataParallel's replicas stand for the module, and other shallow copies do not.
        if caller is module or getattr(caller, "_is_replica", False):
            uncompiled(module, *arguments)

    return hook


class _Reducer:
    """The `__reduce_ex__` of one of a module's tables of hooks, which `copy` and `pickle` call.

    It is set on the table itself, because the handles of other hooks refer to that very object.
    """

    def __init__(self, table: dict[int, Any]) -> None:
        self._table = table
        self.hidden: set[int] = set()

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        others = [item for item in self._table.items() if item[0] not in self.hidden]
        return OrderedDict, (), None, None, iter(others)


@contextlib.contextmanager
def _hidden(handle: RemovableHandle, *tables: dict[int, Any]) -> Iterator[int]:
    """Gives the hook's key in its tables."""
    for table in tables:
        vars(table).setdefault("__reduce_ex__", _Reducer(table)).hidden.add(handle.id)
    try:
        yield handle.id
    finally:
        handle.remove()
        for table in tables:
            hidden = vars(table)["__reduce_ex__"].hidden
            hidden.remove(handle.id)
            if not hidden:
                del vars(table)["__reduce_ex__"]
