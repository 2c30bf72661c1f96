"""Where a thread is in a forward pass."""

import contextlib
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from calibrant.torch.observing import _ports

# What cross-attention, and the decoder around it, call the argument with the encoder's output.
_MEMORY = (
    "encoder_hidden_states",
    "key_value_states",
    "cross_attention_states",
    "memory",
    "context",
)


@dataclass(slots=True)
class Call:
    """One call of a module that has not returned yet."""

    module: nn.Module
    name: str | None  # None unless its tensors are to be observed.
    is_given_memory: bool = False  # Beside its main input, as cross-attention is.
    is_on_memory: bool = False  # As its main input, as cross-attention's key projection is.
    distributed_output: torch.Tensor | None = None  # Before other hooks have made it local.
    undo: contextlib.ExitStack | None = None


class Pass(threading.local):
    """The forward pass that a thread is in. It begins where the outermost module is called."""

    def __init__(self) -> None:
        self.stack: list[Call] = []
        self.reset()

    def reset(self) -> None:
        while self.stack:  # These calls were interrupted.
            self.end_call()
        self.is_observed = False
        self.call_counts: Counter[nn.Module] = Counter()
        # The encoder's output, and the first module that was given it beside its own input.
        self.memory: torch.Tensor | None = None
        self.decoder: nn.Module | None = None
        # The axis along which the latest tensor-parallel layer has split its output among ranks.
        self.split_axis: int | None = None

    def end_call(self) -> None:
        if (undo := self.stack.pop().undo) is not None:
            undo.close()

    def follow_width(self, x: torch.Tensor, whole_width: int) -> None:
        """Notes whether the features at a tensor-parallel layer are split among ranks."""
        if x.shape[-1] != whole_width:
            self.split_axis = -1
        elif self.split_axis == -1:
            self.split_axis = None

    def follow_memory(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Notes whether the newest call takes the encoder's output, whose positions are its own."""
        call, main = self.stack[-1], args[0] if args else None
        is_inside = len(self.stack) > 1 and self.stack[-2].is_on_memory
        call.is_on_memory = is_inside or (main is not None and main is self.memory)

        arguments = dict(zip(_ports.parameters(call.module), args, strict=False)) | kwargs
        for memory in map(arguments.get, _MEMORY):
            if isinstance(memory, torch.Tensor) and memory is not main:
                call.is_given_memory, self.memory = True, memory
                if self.decoder is None:
                    self.decoder = call.module
