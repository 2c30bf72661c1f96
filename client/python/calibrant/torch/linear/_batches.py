"""A user's batches as calls of a model, and the predictions that come back."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from calibrant.errors import InvalidArgument
from calibrant.torch.basics._modules import places, running_eagerly

Batch: TypeAlias = Mapping[str, Any] | tuple[Any, ...] | list[Any] | torch.Tensor

_BY_TOKEN = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}


@dataclass(frozen=True)
class Call:
    """A batch on its model's device. Its arguments go by name, as far as `forward` names them."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, model: nn.Module, batch: Batch) -> Self:
        args: tuple[Any, ...]
        if isinstance(batch, Mapping):
            args, kwargs = (), {name: x for name, x in batch.items() if name != "labels"}
            if "labels" in batch:
                kwargs = _decoder_inputs(unwrapped(model), batch["labels"]) | kwargs
        elif isinstance(batch, tuple | list | torch.Tensor):
            given = [batch] if isinstance(batch, torch.Tensor) else list(batch)
            parameters = _parameters_of(model).values()
            names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
            if not any(p.kind is p.VAR_POSITIONAL for p in parameters):
                del given[len(names) :]  # They are labels, as a DataLoader gives them.
            is_named = len(given) <= len(names) and model is unwrapped(model)
            args, kwargs = tuple(given), {}
            if is_named or "attention_mask" in names[: len(given)]:
                args, kwargs = (), dict(zip(names, given, strict=False))
        else:
            raise InvalidArgument(
                f"a batch must be a dict of model inputs, a tuple or a tensor, not a "
                f"{type(batch).__name__}; text needs the model's tokenizer first"
            )
        if not any(isinstance(x, torch.Tensor) for x in tree_leaves((args, kwargs))):
            raise InvalidArgument('a batch holds no tensor; a tokenizer needs return_tensors="pt"')
        if (ids := kwargs.get("input_ids")) is not None and ids.ndim == 1:
            kwargs |= {name: kwargs[name][None] for name in _BY_TOKEN & kwargs.keys()}
        device = next(model.parameters()).device
        return cls(*tree_map_only(torch.Tensor, lambda x: x.to(device), (args, kwargs)))

    def mask(self, name: str = "attention_mask") -> torch.Tensor | None:
        """Which tokens count, as [batch, time]."""
        mask: torch.Tensor | None = self.kwargs.get(name)
        if mask is not None and mask.ndim != 2:
            raise InvalidArgument(
                f"{name} has shape {list(mask.shape)}, and only one of [batch, time] tells which "
                "tokens are padding"
            )
        if mask is not None and ((mask != 0) & (mask != 1)).any():
            raise InvalidArgument(
                f"{name} holds other values than 0 and 1; if a batch is a tuple of tokens and "
                "labels, make it a dict"
            )
        return None if mask is None else mask != 0

    def mask_of_output(self) -> torch.Tensor | None:
        has_decoder = "decoder_input_ids" in self.kwargs
        return self.mask("decoder_attention_mask" if has_decoder else "attention_mask")

    def excerpts(self, tokens: int) -> list[Self]:
        """Text's longest sequence, in parts of so many tokens. Any other batch stays whole."""
        if self.args or "input_ids" not in self.kwargs or self.kwargs.keys() - _BY_TOKEN:
            return [self]
        mask = self.mask()
        counted = (
            torch.ones_like(self.kwargs["input_ids"], dtype=torch.bool) if mask is None else mask
        )
        row = int(counted.sum(1).argmax())
        whole = {k: x.expand_as(counted)[row, counted[row]][None] for k, x in self.kwargs.items()}
        return [
            replace(self, kwargs={k: x[:, start : start + tokens] for k, x in whole.items()})
            for start in range(0, int(counted[row].sum()), tokens)
        ] or [self]

    def in_dtype(self, dtype: torch.dtype) -> Self:
        def convert(x: torch.Tensor) -> torch.Tensor:
            return x.to(dtype) if x.is_floating_point() else x

        return type(self)(*tree_map_only(torch.Tensor, convert, (self.args, self.kwargs)))

    def run(self, model: nn.Module, **wishes: object) -> Any:
        """`wishes` are arguments to add, if the model takes them and the batch lacks them."""
        known = _parameters_of(model)
        return model(*self.args, **{k: v for k, v in wishes.items() if k in known} | self.kwargs)


def unwrapped(model: nn.Module) -> nn.Module:
    return next(place.module for place in places(model) if not place.is_wrapper)


def _decoder_inputs(model: Any, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    """What an encoder with a decoder makes of labels, in which -100 is padding."""
    if not hasattr(model, "prepare_decoder_input_ids_from_labels"):
        return {}
    return {
        "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(labels),
        "decoder_attention_mask": (labels != -100).long(),
    }


def _parameters_of(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(unwrapped(model).forward).parameters


def logits_in(output: Any) -> torch.Tensor:
    """What a model calls its logits, or else its first floating-point tensor."""
    for each in [getattr(output, "logits", None), *tree_leaves(output)]:
        if isinstance(each, torch.Tensor) and each.is_floating_point():
            return each
    raise InvalidArgument("the model's output holds no floating-point tensor")


def choices_in(logits: torch.Tensor) -> torch.Tensor:
    """As float32. A single logit is a choice between yes and no."""
    return nn.functional.pad(logits.float(), (0, 1)) if logits.shape[-1] == 1 else logits.float()


def counted_rows(x: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """`x` as [rows, channels], without padding if it has a row for each token of `mask`."""
    rows = x.reshape(-1, x.shape[-1])
    if mask is None or x.shape[:-1] not in (mask.shape, (mask.numel(),)):
        return rows
    return rows[mask.flatten().to(x.device)]


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """The model predicts, uncompiled and without gradients. Each module gets its mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad(), running_eagerly():
            model.eval()
            yield
    finally:
        for module, is_training in modes:
            module.training = is_training
