"""Which layers share an input, and which module can scale it. Both are found by experiment."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from calibrant.torch.basics._modules import places
from calibrant.torch.calibration._inputs import first_argument
from calibrant.torch.linear._batches import Call, logits_in
from calibrant.torch.linear._layers import Layer, feeding_channels


class Wiring(NamedTuple):
    """By the layers' paths."""

    order: dict[str, int]
    same_as: dict[str, str]
    """The first layer to take a layer's input, unless that is the layer itself."""
    scaled_by: dict[str, str]


class _Link(NamedTuple):
    """A guess: scaling the weights of `source` scales the input of `layers`, and nothing else."""

    source: str
    layers: list[Layer]
    channels: torch.Tensor


def find_wiring(model: nn.Module, layers: Sequence[Layer], call: Call, scaling: bool) -> Wiring:
    modules = {path: module for path, module, is_wrapper in places(model) if not is_wrapper}
    trace = _Trace(modules, layers)
    with trace.hooks:
        output = call.run(model)

    wiring = Wiring({}, {}, {})
    for layer in sorted(layers, key=lambda each: trace.order.get(each.module, len(modules))):
        wiring.order[layer.path] = len(wiring.order)
        if layer.expert is not None and layer.path.endswith(".up_proj"):
            wiring.same_as[layer.path] = layer.path.removesuffix("up_proj") + "gate_proj"
    groups = [[each for each in group if each not in trace.repeated] for group in trace.groups]
    for first, *others in filter(None, groups):
        wiring.same_as.update({other.path: first.path for other in others})
    if not scaling:
        return wiring

    # A model repeats its blocks, so a guess is tried on all of them at once.
    guesses: defaultdict[tuple[str, ...], list[_Link]] = defaultdict(list)
    for link in _guesses(trace, modules):
        guesses[tuple(re.sub(r"\d+", "", p) for p in (link.layers[0].path, link.source))].append(
            link
        )
    expected = logits_in(output).float()
    noise = torch.dist(logits_in(call.run(model)).float(), expected)  # Some GPU kernels have any.
    for links in guesses.values():
        taken = set(wiring.scaled_by.values())
        links = [
            k for k in links if k.layers[0].path not in wiring.scaled_by and k.source not in taken
        ]
        if links and torch.dist(_run_scaled(model, modules, call, links), expected) <= 4 * noise:
            wiring.scaled_by.update({link.layers[0].path: link.source for link in links})
    return wiring


class _Trace:
    """Follows one pass, while its `hooks` last."""

    def __init__(self, modules: dict[str, nn.Module], layers: Sequence[Layer]) -> None:
        self.order: dict[nn.Module, int] = {}
        self.groups: list[list[Layer]] = []  # Of layers that took one tensor.
        self.repeated: set[Layer] = set()  # Layers that ran twice, with other inputs perhaps.
        self.norms: dict[Layer, str] = {}  # The normalization whose output a layer took.
        # Each holds its tensor, so that no later one can have the same identity.
        self._last_input = self._last_normalized = torch.empty(0)
        self._last_version, self._last_norm = 0, ""

        self.hooks = contextlib.ExitStack()
        for module, layer in {layer.module: layer for layer in layers}.items():
            before = functools.partial(self._before, layer)
            self.hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
        for path, module in modules.items():
            if getattr(dict(module.named_parameters(recurse=False)).get("weight"), "ndim", 0) == 1:
                after = functools.partial(self._after_norm, path)
                self.hooks.enter_context(module.register_forward_hook(after))

    def _before(self, layer: Layer, module: nn.Module, *arguments: Any) -> None:
        if module in self.order:
            self.repeated.add(layer)
            return
        self.order[module] = len(self.order)
        if layer.expert is not None or "experts" in layer.path.split("."):
            return
        x = first_argument(*arguments)
        version = 0 if x.is_inference() else x._version
        if x is not self._last_input or version != self._last_version:
            self.groups.append([])
        self.groups[-1].append(layer)
        self._last_input, self._last_version = x, version
        if x.data_ptr() == self._last_normalized.data_ptr():
            self.norms[layer] = self._last_norm

    def _after_norm(self, path: str, module: nn.Module, args: Any, output: Any) -> None:
        """Only a module whose output doubles with its parameters will do. Gemma's adds 1 first."""
        if not args or not isinstance(output, torch.Tensor):
            return
        own = {name: 2 * p for name, p in module.named_parameters() if name in ("weight", "bias")}
        twin = _bare_copy(module, own)
        if torch.allclose(twin.forward(*args), 2 * output, rtol=1e-3, atol=1e-6):
            self._last_normalized, self._last_norm = output, path


def _bare_copy(module: nn.Module, parameters: dict[str, torch.Tensor]) -> nn.Module:
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), _parameters=module._parameters | parameters)
    vars(twin).pop("forward", None)  # A wrapper's, which is bound to the original.
    return twin


def _guesses(trace: _Trace, modules: dict[str, nn.Module]) -> Iterable[_Link]:
    """A group's input comes from a normalization, or from a linear layer beside it."""
    earlier: defaultdict[str, list[str]] = defaultdict(list)
    for group in trace.groups:
        first, parent = group[0], group[0].path.rpartition(".")[0]
        sources = [trace.norms[first]] if first in trace.norms else earlier[parent][::-1]
        for source in sources if trace.repeated.isdisjoint(group) else ():
            channels = feeding_channels(modules[source], modules[parent], first.weight.shape[1])
            if channels is not None:
                yield _Link(source, group, channels)
        earlier[parent] += [each.path for each in group if isinstance(each.module, nn.Linear)]


def _run_scaled(
    model: nn.Module, modules: dict[str, nn.Module], call: Call, links: list[_Link]
) -> torch.Tensor:
    """Doubles some channels of each source, and halves them again for its layers. That is exact."""
    random = torch.Generator().manual_seed(0)
    with contextlib.ExitStack() as hooks:
        for source, layers, channels in links:
            factors = torch.ones(len(modules[source].get_parameter("weight")))
            scaled = channels.unique()
            factors[scaled] += torch.randint(2, scaled.shape, generator=random)
            after = functools.partial(_scale_output, factors)
            hooks.enter_context(modules[source].register_forward_hook(after))
            for layer in layers:
                before = functools.partial(_scale_input, 1 / factors[channels])
                hooks.enter_context(layer.module.register_forward_pre_hook(before))
        return logits_in(call.run(model)).float()


def _scale_output(factors: torch.Tensor, _: nn.Module, args: Any, y: torch.Tensor) -> torch.Tensor:
    return y * factors.to(y) if y.shape[-1] == len(factors) else y


def _scale_input(factors: torch.Tensor, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    return (args[0] * factors.to(args[0]), *args[1:]) if args else args
