"""Hooks that hand over each layer's input, as rows without padding."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from calibrant.torch.linear._batches import Call, counted_rows, unwrapped
from calibrant.torch.linear._layers import Layer

Take = Callable[[str, torch.Tensor], None]


def first_argument(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    x: torch.Tensor = next(itertools.chain(args, kwargs.values()))
    return x


class Inputs:
    """Gives `take` a layer's path and rows. The model must be run through `run`."""

    def __init__(self, model: nn.Module, layers: Sequence[Layer], take: Take) -> None:
        self._model, self._layers, self._take = model, layers, take
        self._has_decoder = getattr(
            getattr(unwrapped(model), "config", None), "is_encoder_decoder", False
        )
        self._masks: dict[str, torch.Tensor | None] = {}
        self._memory = 0  # The address of the encoder's output.

    def run(self, call: Call, **wishes: object) -> None:
        for side, name in ("encoder", "attention_mask"), ("decoder", "decoder_attention_mask"):
            mask = call.mask(name)
            self._masks[side] = None if mask is None or mask.all() else mask
        call.run(self._model, **wishes)

    def mask_for(self, path: str, x: torch.Tensor | None = None) -> torch.Tensor | None:
        is_on_memory = x is not None and x.data_ptr() == self._memory
        in_decoder = self._has_decoder and "decoder" in path.split(".") and not is_on_memory
        return self._masks["decoder" if in_decoder else "encoder"]

    @contextlib.contextmanager
    def hooked(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            if self._has_decoder:
                encoder = unwrapped(self._model).get_encoder()  # type: ignore[operator]
                hooks.enter_context(encoder.register_forward_hook(self._note_memory))
            for module, group in itertools.groupby(self._layers, lambda layer: layer.module):
                layers = list(group)
                before = self._before_linear if layers[0].expert is None else self._before_experts
                hook = functools.partial(before, layers)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            yield

    def _note_memory(self, _: nn.Module, args: Any, output: Any) -> None:
        self._memory = output[0].data_ptr()

    def _before_linear(self, layers: list[Layer], _: nn.Module, *arguments: Any) -> None:
        path, x = layers[0].path, first_argument(*arguments)
        # An expert that is a module of its own gets its tokens in the router's order.
        is_routed = "experts" in path.split(".")
        self._take(path, counted_rows(x, None if is_routed else self.mask_for(path, x)))

    def _before_experts(
        self, layers: list[Layer], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """No hook reaches inside fused experts, so their first half is computed again here."""
        x, routes, *_ = *args, *kwargs.values()
        mask = self.mask_for(layers[0].path)
        x, routes = counted_rows(x, mask), counted_rows(routes, mask)
        for expert, group in itertools.groupby(layers, lambda layer: layer.expert):
            rows = x[(routes == expert).any(1)]
            for layer in group if len(rows) else ():
                if layer.parameter == "down_proj":
                    both = module.gate_up_proj[expert]
                    hidden = rows @ (both if module.is_transposed else both.T)
                    self._take(layer.path, module._apply_gate(hidden))
                else:
                    self._take(layer.path, rows)
