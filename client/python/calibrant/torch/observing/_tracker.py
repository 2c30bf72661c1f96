"""The hooks themselves, which follow each forward pass and hand its tensors to a Recorder."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from calibrant.errors import CalibrantWarning, Unavailable
from calibrant.torch.basics import _kv_cache, _omissions, _shards
from calibrant.torch.basics._modules import (
    Place,
    is_callable,
    is_recomputing,
    is_tracing,
    running_eagerly,
    takes_ids,
)
from calibrant.torch.observing import _ports, _registration
from calibrant.torch.observing._choice import Capture
from calibrant.torch.observing._masks import Masks
from calibrant.torch.observing._passes import Call, Pass
from calibrant.torch.observing._recorder import Recorder
from calibrant.torch.observing._schedule import Schedule


class Tracker:
    """Names each call of the chosen modules, in the passes that are observed. Thread-safe."""

    def __init__(
        self,
        chosen: dict[nn.Module, str],
        capture: Capture,
        schedule: Schedule,
        pool_calls: bool,
        recorder: Recorder,
        masks: Masks,
        omissions: _omissions.Omissions,
    ) -> None:
        self._chosen, self._capture = chosen, capture
        self._schedule, self._pool_calls = schedule, pool_calls
        self._recorder, self._masks, self._omissions = recorder, masks, omissions
        self._pass = Pass()
        self._undo: contextlib.ExitStack | None = None  # Removes the hooks.
        self._output_hooks: list[tuple[nn.Module, int]] = []  # With their keys in its table.
        # Modules whose calls can be told apart only if the model itself is called.
        self._inner: set[nn.Module] = set()
        # Modules that have neither been called nor had their names declared.
        self._undeclared = {each for each in chosen if capture != "input" or not takes_ids(each)}
        if not schedule.expects_every_module:
            self._undeclared.clear()

    def hook(self, everywhere: list[Place], eager: bool) -> None:
        """Hooks the chosen modules and those around them. If it raises, it leaves no hooks."""
        modules = [place.module for place in everywhere if not place.is_wrapper]
        if is_callable(modules[0]) and (self._schedule.needs_whole_passes or not self._pool_calls):
            self._inner = set(self._chosen) - {modules[0]}
        self._declare(self._has_known_name)
        with contextlib.ExitStack() as undo:
            if eager:
                undo.enter_context(running_eagerly())
            for module in modules:
                self._hook_module(module, undo)
            self._undo = undo.pop_all()

    def unhook(self) -> bool:
        """Whether there were hooks to remove."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()
            self._pass.reset()
        return undo is not None

    def run_last(self) -> None:
        """Puts its hooks behind those that were added since, which may change the outputs."""
        for module, key in self._output_hooks:
            if len(module._forward_hooks) > 1:
                module._forward_hooks[key] = module._forward_hooks.pop(key)

    def declare_idle(self) -> None:
        """Gives a module that has not run its name, so that an export cannot overlook it."""
        self._declare(lambda module: True)

    def _hook_module(self, module: nn.Module, undo: contextlib.ExitStack) -> None:
        if isinstance(module, torch.jit.ScriptModule):
            if module in self._chosen:
                self._omissions.note(_omissions.SCRIPTED, self._chosen[module])
            return
        is_parallel = any(map(_shards.is_distributed, module.parameters(recurse=False)))
        if is_parallel and module._forward_hooks:  # By which PyTorch makes the output local.
            undo.enter_context(_registration.after(module, self._peek, first=True))
        if is_parallel or any(inner in self._chosen for inner in module.modules()):
            undo.enter_context(_registration.before(module, self._before))
            key = undo.enter_context(_registration.after(module, self._after))
            self._output_hooks.append((module, key))

    def _has_known_name(self, module: nn.Module) -> bool:
        """Whether it is sure to fill the name `path` when it runs, as PyTorch's own layers are."""
        passes_anything = isinstance(
            module, nn.Identity | nn.Sequential | nn.Flatten | nn.Unflatten
        )
        is_pytorchs = type(module).__module__.startswith("torch.nn.modules.")
        return is_pytorchs and not passes_anything

    def _declare(self, is_due: Callable[[nn.Module], bool]) -> None:
        for module, path in self._chosen.items():
            if module in self._undeclared and is_due(module):
                if self._capture == "kv_cache":
                    self._recorder.declare(f"{path}.k", module, "key")
                    self._recorder.declare(f"{path}.v", module, "value")
                else:
                    self._recorder.declare(path, module, self._capture)
                self._undeclared.discard(module)

    def _before(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._undo is None or is_recomputing():
            return
        if is_tracing():
            if module in self._chosen:
                self._omissions.note(_omissions.TRACED, self._chosen[module])
            return
        now = self._pass
        # An interrupt runs no hooks, so a module can seem to be running still.
        if not now.stack or now.stack[0].module is module:
            self._begin_pass(module)
        now.stack.append(Call(module, self._name_of_call(module) if now.is_observed else None))
        if now.is_observed:
            self._guarded(self._take_inputs, args, kwargs)

    def _peek(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if self._is_newest(module) and _shards.is_distributed(output):
            self._pass.stack[-1].distributed_output = output

    def _after(self, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        if not self._is_newest(module):
            return
        now = self._pass
        try:
            if now.is_observed:
                self._guarded(self._take_output, output)
        finally:
            now.end_call()
            if not now.stack:
                now.reset()

    def _is_newest(self, module: nn.Module) -> bool:
        stack = self._pass.stack
        return bool(stack) and stack[-1].module is module and not is_recomputing()

    def _begin_pass(self, outermost: nn.Module) -> None:
        self._pass.reset()
        self._pass.is_observed = self._schedule.begin_pass(outermost)
        if outermost in self._inner:
            self._omissions.note(_omissions.STRAY, self._chosen[outermost])

    def _name_of_call(self, module: nn.Module) -> str | None:
        if (path := self._chosen.get(module)) is None:
            return None
        self._undeclared.discard(module)
        counts = self._pass.call_counts
        counts[module] += 1
        return path if counts[module] == 1 or self._pool_calls else f"{path}#{counts[module] - 1}"

    def _guarded(self, take: Callable[..., None], *arguments: Any) -> None:
        call = self._pass.stack[-1]
        try:
            take(call, *arguments)
        except (Unavailable, CalibrantWarning):
            raise
        except Exception as error:  # The model's own containers may raise anything.
            name = call.name or type(call.module).__name__
            self._omissions.note(_omissions.because(error), name)

    def _take_inputs(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        now = self._pass
        args, kwargs = _ports.with_first_positional(call.module, args, kwargs)
        if args and _shards.is_parallel_linear(call.module):
            now.follow_width(args[0], call.module.in_features)
        if self._masks:
            now.follow_memory(args, kwargs)
        if call.name and self._capture == "input":  # Now, before an in-place layer overwrites it.
            self._recorder.record_leaves(now, _ports.of_inputs(args, kwargs), "input")
        elif call.name and self._capture == "kv_cache":
            take = functools.partial(self._take_cache_write, call)
            call.undo = contextlib.ExitStack()
            call.undo.enter_context(_kv_cache.watching([*args, *kwargs.values()], take))

    def _take_cache_write(self, call: Call, keys: torch.Tensor, values: torch.Tensor) -> None:
        now, is_cross = self._pass, call.is_given_memory
        self._recorder.record(now, f"{call.name}.k", keys, "key", None, is_cross)
        self._recorder.record(now, f"{call.name}.v", values, "value", None, is_cross)

    def _take_output(self, call: Call, output: Any) -> None:
        if call.distributed_output is not None and not _shards.is_distributed(output):
            output = _shards.as_distributed(output, call.distributed_output)
        elif isinstance(output, torch.Tensor) and _shards.is_parallel_linear(call.module):
            self._pass.follow_width(output, call.module.out_features)
            if self._pass.split_axis == -1 and not _shards.is_distributed(output):
                output = _shards.as_columns(output, call.module.weight)
        if _shards.is_distributed(output):
            self._pass.split_axis = _shards.split_axis(output)
        if call.name and self._capture == "output":
            self._recorder.record_leaves(self._pass, _ports.of_output(output), "output")
