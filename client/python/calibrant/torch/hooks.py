"""Observing a model's activations through hooks."""

import contextlib
import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

import torch
from torch import nn

from calibrant._arrays import Tensor
from calibrant._names import some_of
from calibrant._selection import SelectionArguments
from calibrant._sink import Sink
from calibrant.errors import Error, InvalidArgument, Unavailable, warn
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments
from calibrant.torch import _kv_cache
from calibrant.torch._choice import Capture, Include, choose
from calibrant.torch._modules import Place, is_callable, is_recomputing, places, running_eagerly


def attach(
    model: nn.Module,
    scope: Scope,
    *,
    include: Include | None = None,
    capture: Capture = "output",
    every: int = 1,
    local: bool | None = None,
    pool_calls: bool = False,
    eager: bool = True,
    **settings: Unpack[SettingsArguments],
) -> "Attachment":
    """Observes the floating-point tensors of a model's modules, until the `with` block ends.

    A tensor is named by its module's path, whatever wraps the model. A module's further tensors are
    `path:1`, `path:2`, and its further calls in one forward pass `path#1`, `path#2`.

    Args:
        include: Patterns of paths such as "layer1.*", module types, or a test of the path and the
            module. Default all modules without children, or for the KV cache all attention.
        capture: With "kv_cache", what a Hugging Face model writes to its cache, as `path.k` and
            `path.v`.
        every: Observe the first forward pass, and then one in so many.
        local: True summarizes every tensor in this process, and False sends its values. By default
            the client's `summarize` decides.
        pool_calls: Give all calls of a module one name, as a recurrent cell needs.
        eager: Have compiled code run uncompiled meanwhile. Otherwise each hook breaks the graph,
            and code that was compiled earlier ignores the hooks.
        **settings: For each name, as in `Scope.declare`.
    """
    if capture not in ("output", "input", "kv_cache"):
        raise InvalidArgument(f"capture {capture!r} is none of output, input, kv_cache")
    if not isinstance(every, int) or every < 1:
        raise InvalidArgument(f"every must be 1 or more, not {every!r}")
    everywhere = list(places(model))
    chosen = choose(everywhere, include, capture)
    return Attachment(
        everywhere, chosen, Sink(scope, local, settings), capture, every, pool_calls, eager
    )


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from _flatten(item)
    else:
        yield value


def _hook(method: Callable[..., None], module: nn.Module) -> Any:
    """A function and not a method, which copy.deepcopy(model) would try to copy."""

    def hook(caller: nn.Module, *arguments: Any) -> None:
        # DataParallel's replicas stand for the module, and other copies do not.
        if caller is module or getattr(caller, "_is_replica", False):
            method(module, *arguments)

    return torch.compiler.disable(hook)


class _Pass(threading.local):
    """The forward pass that a thread is in. It begins where the outermost module is called."""

    def __init__(self) -> None:
        self.is_observed = False
        self.calls: Counter[nn.Module] = Counter()
        # The modules that are running, with the name of each one's call and what to undo after it.
        self.stack: list[tuple[nn.Module, str | None, contextlib.ExitStack | None]] = []


class Attachment:
    """The hooks of `attach`, which are live until `detach` or the end of the `with` block."""

    def __init__(
        self,
        everywhere: list[Place],
        chosen: dict[nn.Module, str],
        sink: Sink,
        capture: Capture,
        every: int,
        pool_calls: bool,
        eager: bool,
    ) -> None:
        self.step: int | None = None
        """The step of the passes that follow. By default each is the next."""

        self._chosen, self._sink, self._capture = chosen, sink, capture
        self._every, self._pool_calls = every, pool_calls
        self._pass = _Pass()
        # Modules whose calls can be told apart only if the model itself is called.
        model = next(place.module for place in everywhere if not place.is_wrapper)
        counts_calls = is_callable(model) and (every > 1 or not pool_calls)
        self._inner = set(chosen) - {model} if counts_calls else set()
        self._mask: tuple[torch.Tensor, Sequence[int] | None] | None = None

        self._lock = threading.Lock()  # Guards the sink, and the next three.
        self._pass_counts: Counter[nn.Module] = Counter()  # By their outermost module.
        self._fired: set[nn.Module] = set()
        self._unmasked: dict[str, None] = {}

        for path in chosen.values():
            for name in [f"{path}.k", f"{path}.v"] if capture == "kv_cache" else [path]:
                sink.declare(name)

        self._undo: contextlib.ExitStack | None = contextlib.ExitStack()
        if eager:
            self._undo.enter_context(running_eagerly())
        for _, module, is_wrapper in everywhere:
            if not is_wrapper and any(inner in chosen for inner in module.modules()):
                before, after = (_hook(method, module) for method in (self._before, self._after))
                self._undo.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                self._undo.enter_context(module.register_forward_hook(after, always_call=True))

    def mask(
        self, mask: Tensor | None, axes: Sequence[int] | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Counts only the positions where `mask` is non-zero, in the passes that follow.

        It covers each tensor whose shape on `axes` is the mask's: by default the leading axes, or
        for the KV cache batch and time. Others count whole, and `detach` warns of them. As a
        context manager it ends with its block.
        """
        restore = contextlib.ExitStack()
        restore.callback(setattr, self, "_mask", self._mask)
        if axes is None and self._capture == "kv_cache":
            axes = _kv_cache.MASK_AXES
        self._mask = None if mask is None else (torch.as_tensor(mask) != 0, axes)
        return restore  # type: ignore[return-value]

    @property
    def unfired(self) -> list[str]:
        """The paths of the modules whose hooks have had no tensor yet."""
        with self._lock:
            return [path for module, path in self._chosen.items() if module not in self._fired]

    def flush(self) -> None:
        """Makes all that was observed durable, and raises for any batch that was refused."""
        with self._lock:
            self._sink.flush()

    def detach(self) -> None:
        """Removes the hooks and flushes. Warns of hooks that never fired."""
        if not self._remove_hooks():
            return
        self.flush()
        if unfired := self.unfired:
            warn(f"these hooks never had a floating-point tensor: {some_of(unfired)}")
        if strays := [
            self._chosen[module] for module in self._pass_counts if module in self._inner
        ]:
            warn(
                "these ran outside a call of the model, so each call counted as a forward pass; "
                f"call model(x), and not model.forward(x): {some_of(strays)}"
            )
        if self._unmasked:
            warn(f"the mask did not fit these, so they count whole: {some_of([*self._unmasked])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.detach()
        elif self._remove_hooks() and not isinstance(error, Unavailable | KeyboardInterrupt):
            try:
                self.flush()
            except Error as failure:  # It must not hide the block's own.
                warn(f"detaching: {failure}")

    def __repr__(self) -> str:
        return f"<Attachment to {len(self._chosen):,} modules, {len(self._fired):,} fired>"

    def _remove_hooks(self) -> bool:
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()
        return undo is not None

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._undo is None or is_recomputing():
            return
        now = self._pass
        # An interrupt runs no hooks, so a module can seem to be running still.
        if not now.stack or now.stack[0][0] is module:
            now.stack.clear()
            now.calls.clear()
            with self._lock:
                now.is_observed = self._pass_counts[module] % self._every == 0
                self._pass_counts[module] += 1

        name = self._name_of_call(module) if now.is_observed else None
        undo = contextlib.ExitStack() if name and self._capture == "kv_cache" else None
        now.stack.append((module, name, undo))
        if name and undo is not None:
            take = functools.partial(self._observe_cache, module, name)
            undo.enter_context(_kv_cache.watching([*args, *kwargs.values()], take))
        elif name and self._capture == "input":  # Now, before an in-place layer overwrites it.
            self._observe_all(module, name, (args, kwargs))

    def _after(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        stack = self._pass.stack
        if is_recomputing() or not stack or stack[-1][0] is not module:
            return
        _, name, undo = stack.pop()
        if undo is not None:
            undo.close()
        elif name and self._capture == "output":
            self._observe_all(module, name, output)

    def _name_of_call(self, module: nn.Module) -> str | None:
        if (path := self._chosen.get(module)) is None:
            return None
        calls = self._pass.calls
        calls[module] += 1
        return path if calls[module] == 1 or self._pool_calls else f"{path}#{calls[module] - 1}"

    def _observe_all(self, module: nn.Module, name: str, value: Any) -> None:
        for index, x in enumerate(_flatten(value)):
            if isinstance(x, torch.Tensor) and x.is_floating_point():
                self._observe(module, f"{name}:{index}" if index else name, x)

    def _observe_cache(
        self, module: nn.Module, name: str, keys: torch.Tensor, values: torch.Tensor
    ) -> None:
        self._observe(module, f"{name}.k", keys)
        self._observe(module, f"{name}.v", values)

    def _observe(self, module: nn.Module, name: str, x: torch.Tensor) -> None:
        with self._lock:
            self._fired.add(module)
            if x.is_nested:  # How TransformerEncoder leaves its padding out.
                self._sink.observe(name, torch.cat(x.unbind())[None], self.step)
            else:
                self._sink.observe(name, x, self.step, **self._selection(name, x))

    def _selection(self, name: str, x: torch.Tensor) -> SelectionArguments:
        if self._mask is None:
            return {}
        mask, axes = self._mask
        axes = range(mask.ndim) if axes is None else axes
        if tuple(x.shape[axis] for axis in axes if -x.ndim <= axis < x.ndim) == tuple(mask.shape):
            return {"mask": mask, "mask_axes": list(axes)}
        self._unmasked[name] = None
        return {}
