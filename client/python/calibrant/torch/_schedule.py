"""Which forward passes are observed, and at which step."""

import threading
from collections import Counter
from collections.abc import Callable

import torch
from torch import nn

from calibrant.errors import InvalidArgument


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

    def __init__(self, every: int, has_optimizer: bool, on_step: Callable[[], None]) -> None:
        super().__init__(every)
        self.step: int = 0
        self.is_training = self.needs_whole_passes = True
        self._counts_passes = not has_optimizer
        self._on_step = on_step
        self._begun_step: int | None = None
        self._marks: dict[nn.Module, set[str]] = {}  # Of training, in its passes so far.

    @property
    def observes_step(self) -> bool:
        return self.step % self._every == 0

    def set_step(self, step: int | None) -> None:
        if step is None or not 0 <= step <= 1 << 62:
            raise InvalidArgument(f"step must be 0 to 2^62, not {step!r}")
        self.step, self._counts_passes = int(step), False

    def end_optimizer_step(self) -> None:
        self.step += 1

    def begin_pass(self, outermost: nn.Module) -> bool:
        if self._is_evaluation(outermost):
            return False
        if self._counts_passes:
            self.step = max(self.step, self._count_pass(outermost))
        if self.observes_step and self._begun_step != self.step:
            self._begun_step = self.step
            self._on_step()
        return self.observes_step

    def _is_evaluation(self, outermost: nn.Module) -> bool:
        """Some models learn in eval mode, so a pass is judged by those that came before it."""
        held = {"train mode": outermost.training, "gradients": torch.is_grad_enabled()}
        marks = {mark for mark, holds in held.items() if holds}
        if not marks or not marks >= self._marks.get(outermost, marks):
            return True
        self._marks[outermost] = marks
        return False
