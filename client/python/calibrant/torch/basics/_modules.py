"""A model's modules as its author named them, and what state a forward pass is in."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

# Attributes by which torch.compile, FSDP and checkpoint_wrapper hold the module that they wrap.
_WRAPPED = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Place(NamedTuple):
    path: str
    module: nn.Module
    is_wrapper: bool


def _wraps(module: nn.Module, child: str) -> bool:
    parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    return child in _WRAPPED or (parallel and child == "module")


def places(model: nn.Module) -> Iterator[Place]:
    """Each module once, parents first, by its path without the segments that wrappers add."""
    seen = set()

    def walk(path: str, module: nn.Module) -> Iterator[Place]:
        if module in seen:
            return
        seen.add(module)
        children = list(module.named_children())
        yield Place(path, module, any(_wraps(module, name) for name, _ in children))
        for name, child in children:
            inner = path if _wraps(module, name) else f"{path}.{name}" if path else name
            yield from walk(inner, child)

    return walk("", model)


def is_callable(module: nn.Module) -> bool:
    """A ModuleList or a ModuleDict is not."""
    return (
        isinstance(module, torch.jit.ScriptModule) or type(module).forward is not nn.Module.forward
    )


def takes_ids(module: nn.Module) -> bool:
    """Whether its input is sure to be integers."""
    return type(module).forward in (nn.Embedding.forward, nn.EmbeddingBag.forward)


class _Eagerness:
    """Turns torch.compile off while it has a user. Its users may leave in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stance = contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._stance.enter_context(torch.compiler.set_stance("force_eager"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._stance.close()


running_eagerly = _Eagerness()


def is_recomputing() -> bool:
    """Whether gradient checkpointing is running this forward pass for the second time."""
    return torch._C._current_graph_task_id() != -1  # Only a backward pass has one.


def outside_dispatch_modes() -> contextlib.AbstractContextManager[object]:
    """Hides a hook's operations from selective checkpointing, which replays the model's by turn."""
    is_watched = torch._C._len_torch_dispatch_stack() > 0
    return _disable_current_modes() if is_watched else contextlib.nullcontext()


def is_tracing() -> bool:
    """Whether torch.jit or torch.export is running the model only to record its operations."""
    return torch._C._is_tracing() or torch.compiler.is_compiling()
