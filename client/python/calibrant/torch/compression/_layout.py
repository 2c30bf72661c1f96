"""A solved model as the tensors and the config of a compressed-tensors checkpoint."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from calibrant.torch.compression._activations import static_scale
from calibrant.torch.compression._grid import nvfp4_scale
from calibrant.torch.compression._names import saved_key, saved_paths
from calibrant.torch.compression._solve import Matrix
from calibrant.torch.compression._solved import Solved
from calibrant.torch.linear._schemes import TILE, Scheme

_FP4_MAGNITUDES = 0, 0.5, 1, 1.5, 2, 3, 4, 6
_SCALE_DTYPES = {"fp8": "torch.float8_e4m3fn", "exponent": "torch.uint8"}
_FUSED_EXPERTS = r"re:.*\.experts\.\d+\..*"


def tensors_of(solved: Solved) -> Iterator[dict[str, Tensor]]:
    """A few at a time. Those that come together belong in one file."""
    plan, has_zero_points = solved.plan, solved.has_zero_points()
    for entry in solved.entries():
        if not entry.layers:
            yield {saved_key(plan.model, entry.key, entry.original): solved.unquantized(entry)}
            continue
        paths = saved_paths(plan.model, [layer for layer, _ in entry.layers])
        # An expert without tokens takes the widest range of the others.
        widest = max(solved.outcomes[layer.path].peak for layer, _ in entry.layers)
        for path, (layer, group) in zip(paths, entry.layers, strict=True):
            peak, zero_point, *_ = solved.outcomes[layer.path]
            parts = _parts_of(group.scheme, plan.dtype, solved.matrix(layer), peak or widest)
            if has_zero_points and group.scheme.may_shift_inputs:
                parts["input_zero_point"] = torch.tensor([zero_point], dtype=torch.int8)
            yield {f"{path}.{name}": part for name, part in parts.items()}
    for path, peaks in plan.cache_peaks.items():
        scales = (static_scale("fp8", peak, plan.dtype) for peak in peaks)
        yield {f"{path}.{side}_scale": scale for side, scale in zip("kv", scales, strict=True)}


def _parts_of(scheme: Scheme, dtype: torch.dtype, matrix: Matrix, peak: float) -> dict[str, Tensor]:
    levels, scales, global_scale = matrix
    if scheme.format == "pack-quantized":
        bits = 4 if scheme.element == "int4" else 8
        codes = levels.view(torch.uint8) + 2 ** (bits - 1)  # It wraps around.
        packed = nn.functional.pad(codes, (0, -codes.shape[1] % (32 // bits)))
        packed = _two_in_a_byte(packed) if bits == 4 else packed
        parts = {
            "weight_packed": packed.view(torch.int32),
            "weight_shape": torch.tensor(codes.shape),
        }
    elif scheme.element == "fp4":
        values = levels.float()
        indices = torch.bucketize(values.abs(), torch.tensor(_FP4_MAGNITUDES))
        parts = {"weight_packed": _two_in_a_byte((indices + 8 * (values < 0)).to(torch.uint8))}
    else:
        parts = {"weight": levels}

    if scheme.scales == "fp8":
        parts["weight_scale"] = (scales * global_scale).to(torch.float8_e4m3fn)
        parts["weight_global_scale"] = global_scale
        parts["input_global_scale"] = nvfp4_scale(torch.tensor(peak).to(dtype))
    elif scheme.scales == "exponent":
        parts["weight_scale"] = (scales.view(torch.int32) >> 23).to(torch.uint8)
    else:
        distinct = {"tensor": scales[0], "block": scales[::TILE]}.get(scheme.weights, scales)
        parts["weight_scale"] = distinct.to(dtype)
    if scheme.inputs == "tensor":
        parts["input_scale"] = static_scale(scheme.element, peak, dtype)
    return parts


def _two_in_a_byte(codes: Tensor) -> Tensor:
    return codes[:, 0::2] | codes[:, 1::2] << 4


def config_of(solved: Solved) -> Any:
    """The model's own, with the description of its quantization."""
    plan, groups = solved.plan, solved.quantized_groups()
    has_zero_points = solved.has_zero_points()
    schemes = {"group_0": _scheme_config(plan.scheme, "Linear", has_zero_points)}
    experts = next((group.scheme for group in groups if group.are_experts), plan.scheme)
    if experts != plan.scheme:
        schemes["group_1"] = _scheme_config(experts, _FUSED_EXPERTS, has_zero_points)

    # Other runtimes know modules by their names in the files, and take a router for a Linear.
    quantized = {layer.owner for group in groups for layer in group.layers}
    ignored = []
    for path, module in plan.model.named_modules():
        weight = getattr(module, "weight", None)
        is_matrix = isinstance(weight, Tensor) and weight.ndim == 2
        if is_matrix and path not in quantized and not isinstance(module, nn.Embedding):
            saved = saved_key(plan.model, f"{path}.weight", module.get_parameter("weight"))
            ignored += [path, saved.removesuffix(".weight")]

    config: Any = copy.deepcopy(plan.model.config)
    config.dtype, config.architectures = plan.dtype, [type(plan.model).__name__]
    config.quantization_config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": plan.scheme.format if experts.format == plan.scheme.format else "mixed-precision",
        "config_groups": schemes,
        "ignore": list(dict.fromkeys(ignored)),
    }
    if plan.cache_peaks:
        kv_cache = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}
        config.quantization_config["kv_cache_scheme"] = kv_cache | {"dynamic": False}
    return config


def _scheme_config(scheme: Scheme, target: str, has_zero_points: bool) -> dict[str, Any]:
    def arguments(strategy: str, dynamic: bool | str, symmetric: bool) -> dict[str, Any]:
        kind = "int" if scheme.element.startswith("int") else "float"
        given = {"num_bits": int(scheme.element[-1]), "type": kind, "strategy": strategy}
        given |= {"symmetric": symmetric, "dynamic": dynamic}
        if strategy.endswith("group"):
            given["group_size"] = scheme.group_size
        if strategy == "block":
            given["block_structure"] = [TILE, TILE]
        if scheme.scales in _SCALE_DTYPES:
            given["scale_dtype"] = _SCALE_DTYPES[scheme.scales]
        return given

    dynamic: bool | str = "local" if scheme.inputs == "tensor_group" else scheme.inputs != "tensor"
    is_shifted = has_zero_points and scheme.may_shift_inputs
    return {
        "targets": [target],
        "format": scheme.format,
        "weights": arguments(scheme.weights, False, True),
        "input_activations": scheme.inputs and arguments(scheme.inputs, dynamic, not is_shifted),
    }
