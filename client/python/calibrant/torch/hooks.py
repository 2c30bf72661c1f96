"""Observing a model's activations through hooks."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Self, Unpack

import torch
from torch import nn

from calibrant._base.arrays import Tensor
from calibrant._models.sink import CaptureSink
from calibrant.errors import Error, InvalidArgument, Unavailable, warn
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments
from calibrant.torch.basics import _kv_cache, _omissions
from calibrant.torch.basics._modules import places
from calibrant.torch.observing._choice import (
    Capture,
    Include,
    choose,
    fused_weights,
    matching,
    reusable,
)
from calibrant.torch.observing._masks import Masks
from calibrant.torch.observing._recorder import Recorder
from calibrant.torch.observing._schedule import Schedule
from calibrant.torch.observing._tracker import Tracker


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
    """Hooks a model's modules, and observes their floating-point tensors in each forward pass.

    The hooks last until the end of the `with` block, or until `detach`. A tensor is named by its
    module's path, whatever wraps the model. If a module has several tensors, each after the first
    is named by position as `path:1`, or by key as `path:logits`. If a module is called again in one
    forward pass, the later calls are named `path#1`, `path#2` and so on. A tensor that cannot be
    observed does not fail the pass, and one warning at the end names all such tensors.

    Args:
        include: The modules to observe: patterns of paths such as "layer1.*", module types, or a
            function that tests a path and its module. The default is the innermost modules, or for
            the KV cache a decoder's attention modules.
        capture: Whether to observe each module's "output" or its "input". "kv_cache" observes what
            a Hugging Face model writes to its cache, as `path.k` and `path.v`.
        every: Observe the first forward pass, and then one in every so many.
        local: True summarizes every batch in this process, and False sends its values. By default
            the client's `summarize` decides.
        pool_calls: Give all calls of a module one name, as a recurrent cell needs.
        eager: Run compiled code uncompiled while the hooks are attached. With False each hook
            breaks the graph, and code that was compiled earlier ignores the hooks.
        **settings: The settings of each tensor, as in `Scope.declare`.

    Raises:
        InvalidArgument: An argument is wrong, or `include` matches no module.
    """
    if capture not in ("output", "input", "kv_cache"):
        raise InvalidArgument(f"capture {capture!r} is none of output, input, kv_cache")
    schedule, sink = Schedule(every), CaptureSink(scope, local, settings)
    include = None if include is None else reusable(include)
    return Attachment(model, sink, include, capture, schedule, pool_calls, eager)


class Attachment:
    """The hooks of `attach`, which are live until `detach` or the end of the `with` block."""

    def __init__(
        self,
        model: nn.Module,
        sink: CaptureSink,
        include: Include | None,
        capture: Capture,
        schedule: Schedule,
        pool_calls: bool,
        eager: bool,
    ) -> None:
        self._everywhere = everywhere = list(places(model))
        self._chosen = chosen = self._choose(include, capture)
        self._sink, self._capture, self._schedule = sink, capture, schedule

        self._omissions = omissions = _omissions.Omissions()
        omissions.note(_omissions.UNFIRED, *chosen.values())
        if capture != "kv_cache":
            omissions.note(_omissions.FUSED, *fused_weights(everywhere, chosen, include))
        self._masks = masks = Masks(everywhere, omissions)
        self._recorder = recorder = Recorder(sink, chosen, schedule, masks, omissions)
        self._tracker = Tracker(chosen, capture, schedule, pool_calls, recorder, masks, omissions)
        self._tracker.hook(everywhere, eager)
        # Hooks that are never detached end with their model, or with the program.
        self._report = weakref.finalize(self._tracker, omissions.report)

    @property
    def step(self) -> int | None:
        """The step that the following passes belong to. By default each pass is a new step."""
        return self._schedule.step

    @step.setter
    def step(self, step: int | None) -> None:
        self._schedule.set_step(step)

    def mask(
        self,
        mask: Tensor | None,
        axes: Sequence[int] | None = None,
        *,
        include: Include | None = None,
    ) -> contextlib.AbstractContextManager[None]:
        """Counts only the positions where `mask` is non-zero, in the passes that follow.

        The mask applies to each tensor whose shape on `axes` equals the mask's shape, and to tokens
        flattened to `[batch * time, width]`. Any other tensor counts whole, and `detach` warns of
        it. In a `with` statement, the mask ends with the block. `mask(None)` ends all masks.

        Args:
            axes: The tensor axes that the mask covers. The default is the leading axes, or for the
                KV cache the batch and time axes.
            include: Apply the mask only to these modules, chosen as in `attach`, and to all that
                they call. Other modules keep their masks. What cross-attention computes from the
                encoder's output takes the mask of the module named `encoder`.

        Raises:
            InvalidArgument: `include` matches no module.
        """
        if axes is None and self._capture == "kv_cache":
            axes = _kv_cache.MASK_AXES
        keep = None if mask is None else torch.as_tensor(mask) != 0
        modules = (
            None if include is None else [p.module for p in matching(self._everywhere, include)]
        )
        return self._masks.set(keep, axes, modules)  # type: ignore[return-value]

    @property
    def unfired(self) -> list[str]:
        """The paths of the modules whose hooks have had no tensor yet."""
        return self.omissions.get(_omissions.UNFIRED, [])

    @property
    def omissions(self) -> dict[str, list[str]]:
        """What `detach` would warn of now. It maps each reason to the names that it applies to."""
        return self._omissions.by_reason()

    def flush(self) -> None:
        """Waits until all observed batches are durable, and raises as `Scope.flush` does.

        With `on_full="drop"`, a lost server raises nothing.
        """
        self._tracker.declare_idle()
        self._sink.flush()

    def detach(self) -> None:
        """Removes the hooks, flushes, and gives one warning that lists all the `omissions`.

        It raises as `Scope.flush` does. A client with `on_full="drop"` waits at most a second, and
        leaves the remaining batches queued for a later flush.
        """
        if self._unhook():
            try:
                self._finish()
            finally:
                self._report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.detach()
            return
        self._report.detach()  # A block that was cut short leaves much unobserved, and says why.
        if self._unhook() and not isinstance(error, Unavailable | KeyboardInterrupt):
            try:
                self._finish()
            except Error as failure:  # It must not hide the block's own.
                warn(f"detaching: {failure}")

    def __repr__(self) -> str:
        count = len(self._chosen)
        return f"<{type(self).__name__} to {count:,} modules, {count - len(self.unfired):,} fired>"

    def _choose(self, include: Include | None, capture: Capture) -> dict[nn.Module, str]:
        return choose(self._everywhere, include, capture)

    def _unhook(self) -> bool:
        """Whether there were hooks to remove."""
        return self._tracker.unhook()

    def _finish(self) -> None:
        self._tracker.declare_idle()
        self._sink.finish()
