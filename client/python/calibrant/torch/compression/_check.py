"""Measuring how far a solved model's predictions lie from the float model's, and who is to blame.

Let t[i] scale the error that layer i makes. Near the float model the divergence D is a quadratic
form in t, so the terms t[i] * dD/dt[i] add up to 2 D, and each is twice that layer's Shapley value.
One backward pass through the quantized model gives them all.
"""

import contextlib
import copy
import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from calibrant._models.damage import Measurement
from calibrant.torch.basics import _kv_cache
from calibrant.torch.compression._activations import quantize_input, quantize_statically
from calibrant.torch.compression._solved import Entry, Solved
from calibrant.torch.linear._batches import (
    Batch,
    Call,
    choices_in,
    counted_rows,
    evaluating,
    logits_in,
)


def measure(solved: Solved, batches: Iterable[Batch]) -> Measurement:
    model = solved.plan.model
    total, count = 0.0, 0
    with evaluating(model), Simulation(solved) as simulation:
        for batch in batches:
            call = Call.of(model, batch)
            expected = _log_predictions(model, call)
            with torch.enable_grad():
                got = _log_predictions(simulation.model, call.in_dtype(solved.plan.dtype))
                terms = (expected.exp() * (expected - got)).where(expected > -torch.inf, 0)
                terms.sum().backward()
            total, count = total + terms.sum().item(), count + len(terms)
    return Measurement.of(total, count, {name: float(x) for name, x in simulation.slopes.items()})


def _log_predictions(model: nn.Module, call: Call) -> Tensor:
    logits = logits_in(call.run(model, use_cache=True))
    return choices_in(counted_rows(logits, call.mask_of_output())).log_softmax(-1)


class Simulation(contextlib.ExitStack):
    """`model` computes what Transformers will, once it has loaded the checkpoint.

    It shares the tensors that do not change with the float model. As in Transformers, the inputs of
    fused experts are not quantized.
    """

    def __init__(self, solved: Solved) -> None:
        super().__init__()
        self._solved = solved
        self.slopes: defaultdict[str, Tensor | float] = defaultdict(float)
        """What backward passes have found of t[i] * dD/dt[i]."""
        plan = solved.plan
        twins: dict[int, Any] = {id(buffer): buffer for buffer in plan.model.buffers()}
        for entry in solved.entries():
            if isinstance(entry.original, nn.Parameter):
                twins[id(entry.original)] = self._parameter_for(entry)
        self.model = copy.deepcopy(plan.model, twins)

        for group in solved.quantized_groups():
            for layer in group.layers if group.scheme.inputs and not group.are_experts else ():
                before = functools.partial(self._before_layer, layer.path)
                self.model.get_submodule(layer.path).register_forward_pre_hook(before)
        for path, peaks in plan.cache_peaks.items():
            replace = functools.partial(self._before_cache, path, peaks)
            self.enter_context(_kv_cache.watching_module(self.model.get_submodule(path), replace))

    def _parameter_for(self, entry: Entry) -> nn.Parameter:
        parameter = nn.Parameter(self._solved.loaded(entry), requires_grad=bool(entry.layers))
        if entry.layers:
            parameter.register_post_accumulate_grad_hook(
                functools.partial(self._blame_weights, entry)
            )
        return parameter

    def _blame_weights(self, entry: Entry, parameter: Any) -> None:
        errors = parameter.detach().float() - self._solved.unquantized(entry)
        terms, parameter.grad = errors.mul_(parameter.grad), None
        for layer, _ in entry.layers:
            self.slopes[layer.path] += layer.within(terms).sum()

    def _before_layer(self, path: str, _: nn.Module, args: Any) -> tuple[Any, ...]:
        scheme, outcome = self._solved.plan.scheme, self._solved.outcomes[path]
        quantized = quantize_input(scheme, outcome.peak, args[0].detach(), outcome.zero_point)
        return self._in_place_of(path, args[0], quantized), *args[1:]

    def _before_cache(self, path: str, peaks: tuple[float, float], *pair: Tensor) -> _kv_cache.Pair:
        keys, values = (
            self._in_place_of(f"{path}.{side}", x, quantize_statically("fp8", peak, x.detach()))
            for side, peak, x in zip("kv", peaks, pair, strict=True)
        )
        return keys, values

    def _in_place_of(self, name: str, x: Tensor, quantized: Tensor) -> Tensor:
        """`quantized`, whose gradient passes straight through to `x`."""
        if not torch.is_grad_enabled():
            return quantized
        errors = quantized - x.detach()

        def blame(gradient: Tensor) -> None:
            self.slopes[name] += (gradient.float() * errors).sum()

        result = (quantized + (x - x.detach())).requires_grad_()
        result.register_hook(blame)
        return result
