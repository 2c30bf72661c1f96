"""Watching a training run for incidents."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple, Unpack

import torch
from torch import nn

from calibrant._models.sink import BystanderSink
from calibrant.description import Description
from calibrant.errors import InvalidArgument, warn
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments, last
from calibrant.torch.basics import _omissions
from calibrant.torch.basics._modules import Place
from calibrant.torch.basics._shards import is_distributed
from calibrant.torch.hooks import Attachment
from calibrant.torch.observing._choice import Capture, Include, reusable
from calibrant.torch.observing._schedule import TrainingSchedule, is_learning

_WINDOW = last(16)

# These zero whole samples by design, and now and then a whole batch.
_DROPS_SAMPLES = ("DropPath", "StochasticDepth")

_NUMERIC_ERROR = re.compile(r"\b(nans?|infs?)\b|finite", re.IGNORECASE)


def watch(
    model: nn.Module,
    scope: Scope,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    gradients: bool = False,
    weights: bool = False,
    include: Include | None = None,
    every: int = 1,
    pool_calls: bool = False,
    eager: bool = True,
    **settings: Unpack[SettingsArguments],
) -> "Watch":
    """Sends a summary of each layer's output at every training step, for `scope.incidents()`.

    Use the result in a `with` block around the training loop. It works as `attach` does, with
    defaults for training: each batch is summarized on its own device, the window is the last 16
    steps, and evaluation passes are left out. A server that is slow or lost never holds up or fails
    the run. Batches are dropped instead, with a warning.

    Args:
        optimizer: Each `optimizer.step()` ends a step. Without an optimizer, set the result's
            `step` yourself, or else each forward pass counts as a step.
        gradients: Also observe each parameter's gradient, under a name such as `fc1.weight:grad`.
            The gradient is this rank's own, from before the ranks average their gradients.
        weights: Also observe each parameter when a step begins, under a name such as `fc1.weight`.
        include: The modules to observe, as in `attach`. It also limits which parameters are
            observed.
        every: Observe only the steps that are multiples of this number.
        pool_calls: Give all calls of a module one name, as a recurrent cell needs.
        eager: Run all of the process's compiled code uncompiled while watching, as in `attach`.
        **settings: The settings of each tensor, as in `Scope.declare`.

    Raises:
        InvalidArgument: An argument is wrong, or `include` matches no module.
    """
    optimizer = getattr(optimizer, "optimizer", optimizer)  # Accelerate and Lightning wrap theirs.
    if not isinstance(optimizer, torch.optim.Optimizer | None):
        raise InvalidArgument(f"optimizer must be PyTorch's, not {type(optimizer).__name__}")
    if eager and any(map(_is_compiled, model.modules())):
        warn("compiled code runs uncompiled while it is watched; pass eager=False to compile it")
    settings.setdefault("window", _WINDOW)
    sink = BystanderSink(scope, settings)
    include = None if include is None else reusable(include)
    return Watch(model, sink, optimizer, gradients, weights, include, every, pool_calls, eager)


class _Parameter(NamedTuple):
    name: str
    path: str  # Of its module.
    value: nn.Parameter


class Watch(Attachment):
    """The hooks of `watch`, which are live until `detach` or the end of the `with` block."""

    _schedule: TrainingSchedule
    _sink: BystanderSink

    def __init__(
        self,
        model: nn.Module,
        sink: BystanderSink,
        optimizer: torch.optim.Optimizer | None,
        gradients: bool,
        weights: bool,
        include: Include | None,
        every: int,
        pool_calls: bool,
        eager: bool,
    ) -> None:
        schedule = TrainingSchedule(every, optimizer, self._begin_step)
        try:
            super().__init__(model, sink, include, "output", schedule, pool_calls, eager)
        except BaseException:
            schedule.hooks.close()
            raise
        if include is None:  # Fused kernels pass some layers by, and so do idle experts.
            self._omissions.silence(_omissions.UNFIRED)
        self._model_name = type(model).__name__
        self._omissions.note(_omissions.UNTRAINED, self._model_name)

        inside = {each for module in self._chosen for each in module.modules()}
        places = [each for each in self._everywhere if include is None or each.module in inside]
        parameters = list(_parameters_of(places))
        self._weights = parameters if weights else []
        self._frozen = parameters if gradients else []  # Their gradients have no hooks yet.
        self._learning: list[_Parameter] = []

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, FloatingPointError) or _NUMERIC_ERROR.search(str(error)):
            self._send_gradient_norms()
        super().__exit__(kind, error, trace)

    def _choose(self, include: Include | None, capture: Capture) -> dict[nn.Module, str]:
        return {
            module: path
            for module, path in super()._choose(include, capture).items()
            if include is not None or not type(module).__name__.endswith(_DROPS_SAMPLES)
        }

    def _begin_step(self) -> None:
        self._sink.warn_of_trouble()
        self._omissions.withdraw(_omissions.UNTRAINED, self._model_name)
        self._tracker.run_last()
        if thawed := [each for each in self._frozen if is_learning(each.value)]:
            self._frozen = [each for each in self._frozen if not is_learning(each.value)]
            self._learning += thawed
        for each in thawed:
            take = functools.partial(self._take_gradient, each)
            self._schedule.hooks.enter_context(each.value.register_post_accumulate_grad_hook(take))
        for name, path, value in self._weights:
            if not nn.parameter.is_lazy(value):
                self._recorder.record_whole(name, value, path, "weight")

    def _take_gradient(self, parameter: _Parameter, value: torch.Tensor) -> None:
        if self._schedule.observes_step and value.grad is not None:
            name = f"{parameter.name}:grad"
            self._recorder.record_whole(name, value.grad, parameter.path, "gradient")

    # An overflow counts once it has done harm. These two show the harm of the run's last step. They
    # suppress errors, since the one that ends the run may have left the device unusable.

    def _send_gradient_norms(self) -> None:
        with contextlib.suppress(Exception):
            gradients = [e.value.grad for e in self._learning if not is_distributed(e.value)]
            if norms := [each.float().norm() for each in gradients if each is not None]:
                description = Description(role="gradient")
                self._sink.observe("gradient_norms", torch.stack(norms), self.step, description)

    def _send_ruined_weight(self) -> None:
        with contextlib.suppress(Exception):
            for name, path, value in self._learning:
                # A DTensor would need the other ranks.
                if not is_distributed(value) and not value.isfinite().all():
                    self._schedule.step = (self._schedule.trained_step or 0) + 1
                    self._recorder.record_whole(name, value, path, "weight")
                    return

    def _unhook(self) -> bool:
        self._schedule.hooks.close()
        if had_hooks := super()._unhook():
            self._send_ruined_weight()
        return had_hooks


def _parameters_of(places: list[Place]) -> Iterator[_Parameter]:
    """Each floating-point parameter once, under its first name."""
    seen = set()
    for path, module, _ in places:
        for name, value in module.named_parameters(recurse=False):
            if value not in seen and value.is_floating_point():
                seen.add(value)
                yield _Parameter(f"{path}.{name}" if path else name, path, value)


def _is_compiled(module: nn.Module) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None
