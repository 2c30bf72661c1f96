"""Watching a training run for incidents."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple, Unpack

import torch
from torch import nn

from calibrant._sink import BystanderSink
from calibrant.description import Description
from calibrant.errors import InvalidArgument
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments, last
from calibrant.torch import _omissions
from calibrant.torch._choice import Capture, Include, reusable
from calibrant.torch._modules import Place
from calibrant.torch._schedule import TrainingSchedule
from calibrant.torch.hooks import Attachment

_WINDOW = last(16)

# These zero whole samples by design, and now and then a whole batch.
_DROPS_SAMPLES = ("DropPath", "StochasticDepth")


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

    It is `attach` with defaults for training. Tensors are summarized on their own device, the
    window is the last 16 steps, and evaluation passes are left out. Whatever becomes of the server,
    the run is neither held up nor failed: batches are then dropped, with a warning.

    Args:
        optimizer: Each of its steps ends a step. Without it, set `step`, or else each forward pass
            is one.
        gradients: Also observe each parameter's gradient, as `path.weight:grad`. It is this rank's
            own, from before ranks average theirs.
        weights: Also observe each parameter, as `path.weight`, when a step begins.
        include: As in `attach`, like the rest. It chooses the parameters too.
        every: Observe only the steps that are multiples of this.
    """
    if not isinstance(optimizer, torch.optim.Optimizer | None):
        raise InvalidArgument(f"optimizer must be PyTorch's, not {type(optimizer).__name__}")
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
        schedule = TrainingSchedule(every, optimizer is not None, self._begin_step)
        self._undo = contextlib.ExitStack()
        super().__init__(model, sink, include, "output", schedule, pool_calls, eager)
        if optimizer is not None:
            hook = optimizer.register_step_post_hook(lambda *_: schedule.end_optimizer_step())
            self._undo.enter_context(hook)

        if include is None:  # Fused kernels pass some layers by, and so do idle experts.
            self._omissions.silence(_omissions.UNFIRED)
        self._model_name = type(model).__name__
        self._omissions.note(_omissions.UNTRAINED, self._model_name)

        inside = {each for module in self._chosen for each in module.modules()}
        places = [each for each in self._everywhere if include is None or each.module in inside]
        parameters = list(_parameters_of(places))
        self._weights = parameters if weights else []
        self._learning = [each for each in parameters if gradients and each.value.requires_grad]
        for each in self._learning:
            take = functools.partial(self._take_gradient, each)
            self._undo.enter_context(each.value.register_post_accumulate_grad_hook(take))

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            self._send_last_gradient_norms()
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
        for name, path, value in self._weights:
            self._recorder.record_whole(name, value, path, "weight")

    def _take_gradient(self, parameter: _Parameter, value: torch.Tensor) -> None:
        if self._schedule.observes_step and value.grad is not None:
            name = f"{parameter.name}:grad"
            self._recorder.record_whole(name, value.grad, parameter.path, "gradient")

    def _send_last_gradient_norms(self) -> None:
        """An overflow counts once it does harm. A run that raises at it never gets that far."""
        with contextlib.suppress(Exception):  # The error may have left the device unusable.
            gradients = [each.value.grad for each in self._learning]
            if norms := [each.float().norm() for each in gradients if each is not None]:
                description = Description(role="gradient")
                self._sink.observe("gradient_norms", torch.stack(norms), self.step, description)

    def _unhook(self) -> bool:
        self._undo.close()
        return super()._unhook()


def _parameters_of(places: list[Place]) -> Iterator[_Parameter]:
    """Each floating-point parameter once, under its first name."""
    seen = set()
    for path, module, _ in places:
        for name, value in module.named_parameters(recurse=False):
            if value not in seen and value.is_floating_point():
                seen.add(value)
                yield _Parameter(f"{path}.{name}" if path else name, path, value)
