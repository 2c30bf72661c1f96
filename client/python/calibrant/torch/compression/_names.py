"""What a model's tensors are called in its files, which is not always what its modules say."""

from typing import Any

import torch
from torch import nn

from calibrant.torch.linear._layers import Layer


def _saved_as(model: Any, key: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """What `save_pretrained` would make of one tensor. Empty if it needs others for that."""
    from transformers.core_model_loading import revert_weight_conversion

    try:
        return dict(revert_weight_conversion(model, {key: tensor.detach().to("meta")}))
    except (KeyError, RuntimeError, ValueError):
        return {}


def saved_key(model: nn.Module, key: str, tensor: torch.Tensor) -> str:
    """Transformers also loads a tensor under its own key, which serves if it would be reshaped."""
    parts = _saved_as(model, key, tensor)
    is_renamed = [part.shape for part in parts.values()] == [tensor.shape]
    return next(iter(parts)) if is_renamed else key


def saved_experts(model: nn.Module, key: str) -> list[list[str]]:
    """The paths of a fused parameter's matrices: for each expert, in the order of their rows."""
    whole = model.get_parameter(key)
    paths: list[list[str]] = [[] for _ in whole]
    for name in _saved_as(model, key, whole):
        *_, expert, _, ending = name.split(".")
        if expert.isdigit() and ending == "weight":
            paths[int(expert)].append(name.removesuffix(".weight"))
    return paths


def has_separate_experts(model: nn.Module, path: str) -> bool:
    """Whether its files have three matrices for each expert. Only those can be quantized."""
    counts = [
        len(saved_experts(model, f"{path}.{name}")[0]) for name in ("gate_up_proj", "down_proj")
    ]
    return counts == [2, 1] and not getattr(model.get_submodule(path), "is_transposed", False)


def saved_paths(model: nn.Module, layers: list[Layer]) -> list[str]:
    """For all the layers of one parameter, in the order in which `linear_layers` gives them."""
    first = layers[0]
    if first.expert is None:
        return [saved_key(model, first.key, first.weight).removesuffix(".weight")]
    return [path for paths in saved_experts(model, first.key) for path in paths]
