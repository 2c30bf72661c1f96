"""How much an error in each layer's input or weight would move the model's predictions.

Small independent errors of variance v in a tensor give a KL divergence of v/2 times the trace of
the Fisher information for that tensor. One backward pass from a random direction, whose covariance
is the Fisher information of the logits, estimates all those traces at once.
"""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from calibrant.torch.linear._batches import Call, choices_in, counted_rows, logits_in
from calibrant.torch.linear._layers import weight_name


def find_sensitivities(
    model: nn.Module, modules: Mapping[str, nn.Module], calls: Iterable[Call]
) -> dict[str, float]:
    """By the names of the modules' inputs and weights. Raises RuntimeError if autograd does."""
    traces: defaultdict[str, float] = defaultdict(float)
    inputs: list[torch.Tensor] = []
    random = torch.Generator().manual_seed(0)

    def before(path: str, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not args:
            return args
        # A copy of its own, so that its gradient is that of this module alone.
        x = args[0].clone().requires_grad_()
        x.register_hook(functools.partial(add_input, path, x.detach() != 0))
        inputs.append(x)
        return x, *args[1:]

    def add_input(name: str, is_nonzero: torch.Tensor, gradient: torch.Tensor) -> None:
        # Zeros are quantized without error, so the others have all of the mean squared error.
        share = is_nonzero.float().mean().clamp_min(1e-9)
        traces[name] += float((gradient.float() * is_nonzero).square().sum() / share)

    def after(path: str, module: nn.Module, args: tuple[Any, ...], y: torch.Tensor) -> None:
        if args and module.get_parameter("weight").ndim == 2:
            energy = args[0].detach().float().square().sum(-1).flatten()
            y.register_hook(functools.partial(add_weight, weight_name(path), energy))

    def add_weight(name: str, energy: torch.Tensor, gradient: torch.Tensor) -> None:
        traces[name] += float(gradient.float().square().sum(-1).flatten() @ energy)

    def run_backward(call: Call) -> int:
        output = logits_in(call.run(model, use_cache=False))
        logits = choices_in(counted_rows(output, call.mask_of_output()))
        if inputs:
            direction = _direction(logits.detach(), random)
            torch.autograd.grad(logits, inputs, direction, allow_unused=True)
        inputs.clear()
        return len(logits)

    with contextlib.ExitStack() as hooks, torch.enable_grad():
        for path, module in modules.items():
            hooks.enter_context(module.register_forward_pre_hook(functools.partial(before, path)))
            hooks.enter_context(module.register_forward_hook(functools.partial(after, path)))
        row_count = sum(map(run_backward, calls))
    found = {name: trace / (2 * max(row_count, 1)) for name, trace in traces.items()}
    return {name: value for name, value in found.items() if value < torch.inf}


def _direction(logits: torch.Tensor, random: torch.Generator) -> torch.Tensor:
    """Each row has the covariance diag(p) - ppᵀ."""
    p = logits.softmax(-1)
    signs = torch.randint(2, p.shape, generator=random, dtype=torch.int8)
    noise = p.sqrt() * (2 * signs.to(p.device) - 1)
    return noise - p * noise.sum(-1, keepdim=True)
