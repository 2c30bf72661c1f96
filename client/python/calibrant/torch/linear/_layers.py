"""A model's linear layers, with each of its fused experts' matrices as one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from calibrant.errors import InvalidArgument
from calibrant.torch.basics._modules import places
from calibrant.torch.basics._shards import is_distributed

# What mixtures of experts call the layers that weigh their experts. Runtimes never quantize them.
_ROUTERS = {"gate", "router", "shared_expert_gate"}


@dataclass(frozen=True, eq=False)
class Layer:
    path: str
    """An expert's ends as "experts.3.up_proj" does."""
    owner: str
    """The path of `module`."""
    module: nn.Module
    parameter: str = "weight"
    expert: int | None = None
    rows: slice | None = None
    """An expert's share of a matrix that holds both its gate and its up projection."""

    @property
    def key(self) -> str:
        """Of its parameter, in a state dict."""
        return f"{self.owner}.{self.parameter}"

    @property
    def weight(self) -> torch.Tensor:
        """A view, as [outputs, inputs]."""
        return self.within(self.module.get_parameter(self.parameter).detach())

    def within(self, whole: torch.Tensor) -> torch.Tensor:
        """Its part of a tensor that is shaped as its parameter is."""
        matrix = whole if self.expert is None else whole[self.expert]
        matrix = matrix.T if is_transposed(self.module) else matrix
        return matrix if self.rows is None else matrix[self.rows]


def is_transposed(module: nn.Module) -> bool:
    """GPT-2's Conv1D and some experts keep a linear layer's weight as [inputs, outputs]."""
    return type(module).__name__ == "Conv1D" or getattr(module, "is_transposed", False) is True


def is_fused_experts(module: nn.Module) -> bool:
    """Whether it has the form that Transformers gives to the experts of most models."""
    matrices = {name for name, p in module.named_parameters(recurse=False) if p.ndim == 3}
    return (
        matrices == {"gate_up_proj", "down_proj"}
        and getattr(module, "is_concatenated", False) is True
        and getattr(module, "has_bias", True) is False
    )


def linear_layers(model: nn.Module) -> list[Layer]:
    """All but routers, a language model's head, and layers whose weight is tied to another's."""
    for name, parameter in model.named_parameters():
        if parameter.is_meta or is_distributed(parameter):
            raise InvalidArgument(
                f"parameter {name}: it is sharded or offloaded; load the whole model"
            )
    modules = {path: module for path, module, is_wrapper in places(model) if not is_wrapper}
    head = getattr(modules[""], "get_output_embeddings", lambda: None)()
    uses = Counter(p for module in modules.values() for p in module.parameters(recurse=False))
    layers: list[Layer] = []
    for path, module in modules.items():
        parent, _, name = path.rpartition(".")
        if is_fused_experts(module):
            layers += _experts_of(path, module)
        elif isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D":
            own = dict(module.named_parameters(recurse=False))
            is_untied = "weight" in own and uses[own["weight"]] == 1
            is_router = name in _ROUTERS and hasattr(modules[parent], "experts")
            if is_untied and not is_router and module is not head:
                layers.append(Layer(path or type(module).__name__, path, module))
    return layers


def _experts_of(path: str, module: nn.Module) -> Iterator[Layer]:
    down = module.get_parameter("down_proj")
    width = down.shape[1 if is_transposed(module) else 2]
    for i in range(len(down)):
        yield Layer(f"{path}.{i}.gate_proj", path, module, "gate_up_proj", i, slice(width))
        yield Layer(f"{path}.{i}.up_proj", path, module, "gate_up_proj", i, slice(width, None))
        yield Layer(f"{path}.{i}.down_proj", path, module, "down_proj", i)


def weight_name(path: str) -> str:
    """A layer's input has the layer's path as its name, and its weight has this."""
    return f"{path}:weight"


def feeding_channels(source: nn.Module, parent: nn.Module, width: int) -> torch.Tensor | None:
    """Which output channel of `source` each channel of a layer's input would come from.

    `parent` holds that layer, which takes `width` channels. Fused layers put values and the up
    projection last, and attention may repeat each head of values. None if `source` is too narrow.
    """
    channels = torch.arange(width)
    if not isinstance(source, nn.Linear):
        return channels
    if (repeats := getattr(parent, "num_key_value_groups", 1)) > 1:
        head = getattr(parent, "head_dim", width)
        channels = channels // (head * repeats) * head + channels % head
    first = source.out_features - 1 - int(channels.max())
    return channels + first if first >= 0 else None
