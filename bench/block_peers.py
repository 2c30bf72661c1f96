"""The block formats as torchao, compressed-tensors and Model Optimizer compute them on a CPU.

Each function takes a matrix, and returns it fake-quantized. The tests use them as their oracles.
"""

from collections.abc import Callable
from typing import Any

import torch
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.quantization.qtensor import MXFP8QTensor, NVFP4QTensor
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

import calibrant as cb

Peer = Callable[[torch.Tensor, cb.Recipe], Any]

MX_ELEMENTS: dict[str, Any] = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8_e4m3": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
}


def torchao_codes(x: torch.Tensor, recipe: cb.Recipe) -> Any:
    if recipe.format == "nvfp4":
        scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
        return nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale)
    rule = mx_tensor.ScaleCalculationMode(recipe.scale_rule or "floor")
    return mx_tensor.MXTensor.to_mx(x, MX_ELEMENTS[recipe.format], 32, rule)


def by_torchao(x: torch.Tensor, recipe: cb.Recipe) -> Any:
    return torchao_codes(x, recipe).dequantize(x.dtype)


def by_modelopt(x: torch.Tensor, recipe: cb.Recipe) -> Any:
    if recipe.format == "nvfp4":
        codes, scales, global_scale = NVFP4QTensor.quantize(x, 16)
        return codes.dequantize(scale=scales, double_scale=global_scale, block_sizes={-1: 16})
    codes, scales = MXFP8QTensor.quantize(x)
    return codes.dequantize(scale=scales)


def compressed_arguments(recipe: cb.Recipe) -> Any:
    is_integer = recipe.format == "int"
    fields: dict[str, Any] = {
        "num_bits": recipe.bits if is_integer else int(recipe.format.partition("fp")[2][0]),
        "type": "int" if is_integer else "float",
        "symmetric": recipe.symmetric or not is_integer,
    }
    if recipe.format == "nvfp4":
        fields |= {"strategy": "tensor_group", "group_size": 16, "scale_dtype": torch.float8_e4m3fn}
    elif recipe.format in MX_ELEMENTS:
        fields |= {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}
    elif recipe.group_size:
        fields |= {"strategy": "group", "group_size": recipe.group_size}
    elif recipe.block:
        fields |= {"strategy": "block", "block_structure": list(recipe.block)}
    elif recipe.per_token:
        fields |= {"strategy": "token", "dynamic": True}
    else:
        fields |= {"strategy": "channel" if recipe.per_channel else "tensor"}
    return ct.QuantizationArgs(**fields)


def compressed_scales(x: torch.Tensor, arguments: Any) -> tuple[Any, Any, Any]:
    """The scales, the zero points and any global scale, from the extremes of each block."""
    if arguments.block_structure:
        rows, columns = arguments.block_structure
        padded = torch.nn.functional.pad(x, (0, -x.shape[1] % columns, 0, -x.shape[0] % rows))
        blocks = padded.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
        low, high = blocks.amin((1, 3)), blocks.amax((1, 3))
    elif arguments.strategy == "tensor":
        low, high = x.min().view(1), x.max().view(1)
    else:
        blocks = x.unflatten(1, (-1, arguments.group_size or x.shape[1]))
        low, high = blocks.amin(2), blocks.amax(2)
    is_nvfp4 = arguments.strategy == "tensor_group"
    global_scale = generate_gparam(low.min(), high.max()) if is_nvfp4 else None
    scales, zero_points = calculate_qparams(low, high, arguments, global_scale)
    return scales, zero_points, global_scale


def by_compressed_tensors(x: torch.Tensor, recipe: cb.Recipe) -> Any:
    arguments = compressed_arguments(recipe)
    scales, zero_points, global_scale = compressed_scales(x, arguments)
    return ct.fake_quantize(x, scales, zero_points, arguments, global_scale)


def library_of(recipe: cb.Recipe) -> Peer:
    """The one whose arithmetic the recipe has."""
    if recipe.convention == "modelopt":
        return by_modelopt
    is_usual_mx = recipe.format in MX_ELEMENTS and recipe.convention == "tensorflow"
    return by_torchao if is_usual_mx or recipe.convention == "torchao" else by_compressed_tensors


def peers_of(recipe: cb.Recipe) -> dict[str, Peer]:
    """All that have the recipe's format, under any rule."""
    peers: dict[str, Peer] = {}
    if recipe.format not in ("mxfp6_e3m2", "mxfp8_e5m2"):
        peers["compressed-tensors"] = by_compressed_tensors
    if recipe.format in (*MX_ELEMENTS, "nvfp4"):
        peers["torchao"] = by_torchao
    if recipe.format in ("nvfp4", "mxfp8_e4m3"):
        peers["Model Optimizer"] = by_modelopt
    return peers
