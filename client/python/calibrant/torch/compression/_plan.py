"""What to do with each layer of a model, checked against a scope before any work."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from calibrant._base.names import join, some_of
from calibrant._base.patterns import matches
from calibrant.errors import InvalidArgument, NoData, warn
from calibrant.results import Stats
from calibrant.scope import Scope
from calibrant.torch.basics import _kv_cache
from calibrant.torch.compression._names import has_separate_experts
from calibrant.torch.linear._layers import Layer, feeding_channels, linear_layers, weight_name
from calibrant.torch.linear._schemes import Scheme, scheme_named

# Twice what rounding to bfloat16 can change.
_SAME_WEIGHT = 2**-7

_CACHE_PROJECTIONS = "k_proj", "v_proj", "qkv_proj", "kv_b_proj"


@dataclass(eq=False)
class Group:
    """Layers that take one input. They are solved together, and kept or quantized together."""

    layers: list[Layer]
    scheme: Scheme
    input: Stats
    source: str | None = None
    """The module that scales the input's channels, if that is done."""
    source_channels: torch.Tensor | None = None

    @property
    def path(self) -> str:
        """That of the layer whose name holds the second moments."""
        return self.layers[0].path

    @property
    def are_experts(self) -> bool:
        return self.layers[0].expert is not None

    @property
    def needs_products(self) -> bool:
        return bool(self.scheme.methods) and self.input.count > 0

    def peaks(self) -> torch.Tensor:
        """Each input channel's largest magnitude."""
        if (channels := self.input.channels) is None:
            return torch.zeros(self.layers[0].weight.shape[1])
        return torch.tensor(-channels.min).maximum(torch.tensor(channels.max)).nan_to_num(0)


@dataclass
class Plan:
    model: nn.Module
    scheme: Scheme
    dtype: torch.dtype
    """The checkpoint's."""
    groups: list[Group] = field(default_factory=list)
    """In the order of execution."""
    kept: set[Group] = field(default_factory=set)
    cache_peaks: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Of the keys and the values, by attention module."""
    sensitivities: dict[str, float] = field(default_factory=dict)

    def chains(self) -> list[list[Group]]:
        """Groups that depend on each other. One that scales another's outputs comes before it."""
        chain_of: dict[str | None, list[Group]] = {}
        chains: list[list[Group]] = []
        for group in self.groups:
            if group in self.kept:
                continue
            if (chain := chain_of.get(group.source)) is None:
                chains.append(chain := [])
            chain.insert(0, group)
            chain_of.update({layer.path: chain for layer in group.layers})
        return chains


def make_plan(
    model: nn.Module,
    scope: Scope,
    snapshot: str | None,
    scheme: Scheme,
    experts: Scheme,
    kv_cache: bool,
    keep: Sequence[str],
) -> Plan:
    layers = _quantizable_layers(model)
    dtype = torch.bfloat16 if scheme.needs_bfloat16 else layers[0].weight.dtype
    if any(layer.expert is not None for layer in layers):
        dtype = torch.bfloat16 if experts.needs_bfloat16 else dtype
        if experts.experts != experts.name:
            warn(
                f"Transformers cannot load fused experts in {experts.name}, or loads them wrongly; "
                f'it can with experts="{experts.experts}"'
            )
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise InvalidArgument(
            f"the model is in {dtype}; convert it to float32, float16 or bfloat16"
        )
    prefix = join(scope.path, "")
    known = {each.name.removeprefix(prefix): each for each in scope.list(snapshot=snapshot)}
    for layer in layers:
        _check_statistics(layer, known, scope)

    plan = Plan(model, scheme, dtype)
    plan.sensitivities = {name: each.description.sensitivity or 0 for name, each in known.items()}
    sharers: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in sorted(layers, key=lambda each: known[each.path].description.order or 0):
        sharers[known[layer.path].description.same_as or layer.path].append(layer)
    plan.groups = [
        Group(own, scheme if own[0].expert is None else experts, known[path])
        for path, own in sharers.items()
    ]
    plan.kept = _groups_named(plan.groups, keep)
    if kv_cache:
        plan.cache_peaks = _cache_peaks(model, known, scope)
    for group in plan.groups:
        if group not in plan.kept:
            _check_group(group)
            _find_source(plan, group)
    if spoiled := [g.path for g in plan.groups if g.input.nan_count or g.input.inf_count]:
        warn(
            f"scope {scope.path}: values that were not finite are left out of {some_of(spoiled, 3)}"
        )
    return plan


def scheme_of_experts(scheme: Scheme, wanted: str | None) -> Scheme:
    """With the methods of `scheme`, and its group size if they are the same."""
    chosen = scheme_named(wanted or scheme.experts)
    return scheme if chosen.name == scheme.name else replace(chosen, methods=scheme.methods)


def _quantizable_layers(model: nn.Module) -> list[Layer]:
    if not hasattr(getattr(model, "config", None), "save_pretrained"):
        raise InvalidArgument(
            f"a {type(model).__name__} is no model of Transformers, which a checkpoint is for; "
            "export it to ONNX and use cb.onnx.quantize"
        )
    if getattr(model.config, "quantization_config", None):
        raise InvalidArgument("the model is quantized already; load the float one")
    layers = linear_layers(model)
    fused = {layer.owner: layer.module for layer in layers if layer.expert is not None}
    unfit = {path for path, module in fused.items() if not has_separate_experts(model, path)}
    unfit |= {layer.owner for layer in layers if type(layer.module).__name__ == "Conv1D"}
    if not (layers := [layer for layer in layers if layer.owner not in unfit]):
        raise InvalidArgument(
            "the model has no nn.Linear to quantize, and compressed-tensors cannot load other "
            "layers, such as GPT-2's Conv1D"
        )
    covered = {layer.key for layer in layers}
    missed = sorted(unfit) + [
        name
        for name, parameter in model.named_parameters()
        if parameter.ndim == 3
        and "experts" in name
        and name not in covered
        and name.rpartition(".")[0] not in unfit
    ]
    if missed:
        warn(
            f"the checkpoint has no quantized form for {some_of(missed, 3)}, which stay as they are"
        )
    return layers


def _check_statistics(layer: Layer, known: Mapping[str, Stats], scope: Scope) -> None:
    taken, seen = known.get(layer.path), known.get(weight_name(layer.path))
    if taken is None or seen is None:
        raise NoData(
            f"layer {layer.path}: scope {scope.path} has no statistics of it; run "
            "cb.torch.calibrate on this model with that scope"
        )
    weight = layer.weight.float()
    if not weight.isfinite().all():
        raise InvalidArgument(f"layer {layer.path}: its weight is not finite")
    figures = zip(
        (*weight.aminmax(), weight.std(correction=0)), (seen.min, seen.max, seen.std), strict=True
    )
    is_same = all(math.isclose(a, b, rel_tol=_SAME_WEIGHT, abs_tol=2**-24) for a, b in figures)
    width = weight.shape[1] if taken.channels is None else len(taken.channels.count)
    if not is_same or width != weight.shape[1] or seen.count % weight.numel():
        raise InvalidArgument(
            f"layer {layer.path}: scope {scope.path} was calibrated with another weight, so its "
            "statistics are another model's; calibrate this model in a scope of its own"
        )


def _groups_named(groups: Iterable[Group], patterns: Sequence[str]) -> set[Group]:
    """A pattern names layers, or modules around them."""
    kept = set()
    for pattern in patterns:
        found = [
            g for g in groups if any(matches(x.path, [pattern, f"{pattern}.*"]) for x in g.layers)
        ]
        if not found and pattern != "lm_head":
            raise InvalidArgument(f"keep has {pattern!r}, which fits none of the quantized layers")
        if experts := [group.path for group in found if group.are_experts]:
            raise InvalidArgument(
                f"layer {experts[0]}: Transformers loads all of a model's fused experts in one "
                'scheme, so keep cannot have some; experts="w8a16" gives them all more bits'
            )
        kept.update(found)
    return kept


def _check_group(group: Group) -> None:
    scheme, width = group.scheme, group.layers[0].weight.shape[1]
    if width % (scheme.group_size or 1):
        fitting = [size for size in (128, 64, 32, 16, 8) if width % size == 0]
        way_out = (
            f"pass group_size={fitting[0]}"
            if fitting and scheme.element == "int4"
            else "choose another scheme"
        )
        raise InvalidArgument(
            f"layer {group.path}: groups of {scheme.group_size} do not divide its {width} inputs; "
            f"{way_out}, or name the layer in keep="
        )
    if scheme.needs_peak and not group.input.count and not group.are_experts:
        raise NoData(
            f"layer {group.path}: no token has reached it, and {scheme.name} needs the range of "
            "its input; calibrate with batches that use it, or name it in keep="
        )


def _find_source(plan: Plan, group: Group) -> None:
    source = group.input.description.scaled_by
    if source is None or not group.scheme.scales_channels or not group.input.count:
        return
    module, parent = plan.model.get_submodule(source), group.path.rpartition(".")[0]
    # Scaling the values would move them out of the range that their cache was calibrated for.
    if not (parent in plan.cache_peaks and isinstance(module, nn.Linear)):
        width = group.layers[0].weight.shape[1]
        group.source_channels = feeding_channels(module, plan.model.get_submodule(parent), width)
        group.source = source


def _cache_peaks(
    model: nn.Module, known: Mapping[str, Stats], scope: Scope
) -> dict[str, tuple[float, float]]:
    def peak_of(name: str) -> float:
        if (stats := known.get(name)) is None or not stats.count:
            raise NoData(
                f"tensor {join(scope.path, name)}: it has no values, and kv_cache=True needs them; "
                'calibrate with "kv_cache" among the schemes, or with them all'
            )
        return max(-stats.min, stats.max)

    paths = [
        path
        for path, module in model.named_modules()
        if _kv_cache.is_attention(module) and any(hasattr(module, x) for x in _CACHE_PROJECTIONS)
    ]
    if not paths:
        raise InvalidArgument(
            "kv_cache=True needs attention with a cache and one of the layers "
            f"{', '.join(_CACHE_PROJECTIONS)}, since compressed-tensors quantizes no other"
        )
    return {path: (peak_of(f"{path}.k"), peak_of(f"{path}.v")) for path in paths}
