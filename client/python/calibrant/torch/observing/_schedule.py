"""Which forward passes are observed, and at which step."""

import contextlib
import operator
import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import nn

from calibrant.errors import InvalidArgument, warn

# More than anyone accumulates, so the step has stopped counting.
_MANY_PASSES = 2000


class Schedule:
    """Observes the first pass, and then one in `every`. Thread-safe."""

    # Whether a module that never runs is a fault, which an export must not overlook.
    expects_every_module = True

    def __init__(self, every: int) -> None:
        if not isinstance(every, int) or every < 1:
            raise InvalidArgument(f"every must be 1 or more, not {every!r}")
        self.step: int | None = None
        self.is_training = False  # Whether the passes are those of a model that is learning.
        self.needs_whole_passes = every > 1
        self._every = every
        self._lock = threading.Lock()
        self._pass_counts: Counter[nn.Module] = Counter()  # By their outermost module.

    def set_step(self, step: int | None) -> None:
        self.step = step

    def begin_pass(self, outermost: nn.Module) -> bool:
        """Whether to observe it."""
        self.is_training = self.step is not None and outermost.training and torch.is_grad_enabled()
        return self._count_pass(outermost) % self._every == 0

    def _count_pass(self, outermost: nn.Module) -> int:
        """How many came before it."""
        with self._lock:
            self._pass_counts[outermost] += 1
            return self._pass_counts[outermost] - 1


class TrainingSchedule(Schedule):
    """Observes the training passes of one step in `every`, and no evaluation.

    A step is what the user has set, or else one of the optimizer's, or else one pass. `on_step` is
    called before the first observed pass of each.
    """

    expects_every_module = False

    def __init__(
        self, every: int, optimizer: torch.optim.Optimizer | None, on_step: Callable[[], None]
    ) -> None:
        super().__init__(every)
        self.step: int = 0
        self.is_training = self.needs_whole_passes = True
        self.trained_step: int | None = None  # Of the last training pass.
        self.hooks = contextlib.ExitStack()
        self._counts_passes = optimizer is None
        self._optimizer, self._on_step = optimizer, on_step
        self._passes_in_step = 0
        self._marks: dict[nn.Module, set[str]] = {}  # Of training, in its last such pass.
        self._probe: torch.Tensor | None = None  # One of the optimizer's parameters.
        self._has_gradients = False  # That the optimizer has yet to use.
        if optimizer is not None:
            self.hooks.enter_context(optimizer.register_step_post_hook(self._end_step))

    @property
    def observes_step(self) -> bool:
        return self.trained_step == self.step and self.step % self._every == 0

    def set_step(self, step: int | None) -> None:
        try:
            number = operator.index(step)  # type: ignore[arg-type]
        except TypeError:
            number = -1
        if not 0 <= number <= 1 << 62:
            raise InvalidArgument(f"step must be an integer from 0 to 2^62, not {step!r}")
        self.step, self._counts_passes, self._has_gradients = number, False, False

    def begin_pass(self, outermost: nn.Module) -> bool:
        if self._is_evaluation(outermost):
            return False
        if self._counts_passes:
            self.step = max(self.step, self._count_pass(outermost))
        elif self._was_skipped():
            self._end_step()
        self._passes_in_step = self._passes_in_step + 1 if self.trained_step == self.step else 1
        self.trained_step = self.step
        if self._passes_in_step == _MANY_PASSES:
            warn(
                f"{_MANY_PASSES:,} passes have counted as step {self.step}; set watch.step at each"
            )
        if self.observes_step and self._passes_in_step == 1:
            self._on_step()
        return self.observes_step

    def _end_step(self, *_: object) -> None:
        self.step, self._has_gradients = self.step + 1, False

    def _was_skipped(self) -> bool:
        """Whether gradients have been cleared unused, as after a loss scaler's overflow."""
        if self._probe is None and self._optimizer is not None:
            parameters = (
                each for group in self._optimizer.param_groups for each in group["params"]
            )
            self._probe = next(filter(is_learning, parameters), None)
            if self._probe is not None:
                hook = self._probe.register_post_accumulate_grad_hook(self._note_gradient)
                self.hooks.enter_context(hook)
        return self._has_gradients and self._probe is not None and self._probe.grad is None

    def _note_gradient(self, _: torch.Tensor) -> None:
        self._has_gradients = self.trained_step == self.step

    def _is_evaluation(self, outermost: nn.Module) -> bool:
        """Some models learn in eval mode, so a pass is judged by those that came before it."""
        held = {"train mode": outermost.training, "gradients": torch.is_grad_enabled()}
        marks = {mark for mark, holds in held.items() if holds}
        # If a whole step has gone by without a pass like those, the run learns in a new way.
        has_changed = held["gradients"] and self.step > (self.trained_step or 0) + 1
        if not marks or not (has_changed or marks >= self._marks.get(outermost, marks)):
            return True
        self._marks[outermost] = marks
        return False


def is_learning(parameter: torch.Tensor) -> bool:
    return parameter.requires_grad and not nn.parameter.is_lazy(parameter)
