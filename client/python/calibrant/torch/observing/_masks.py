"""Which mask is for a tensor, and where on the tensor it lies."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn

from calibrant._tensors.selection import SelectionArguments
from calibrant.torch.basics import _omissions
from calibrant.torch.basics._modules import Place
from calibrant.torch.observing._passes import Pass

_FEATURES_LAST = (nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Embedding)


class Mask(NamedTuple):
    keep: torch.Tensor | None  # None counts every position.
    axes: Sequence[int] | None
    is_scoped: bool

    def on(self, shape: Sequence[int]) -> SelectionArguments:
        """How to apply it to a tensor of this shape. Empty if it does not fit."""
        if self.keep is None:
            return {}
        leading = list(range(self.keep.ndim))
        axes, rank = leading if self.axes is None else list(self.axes), len(shape)
        if tuple(shape[axis] for axis in axes if -rank <= axis < rank) == self.keep.shape:
            return {"mask": self.keep, "mask_axes": axes}
        if axes == leading and rank == 2 and shape[0] == self.keep.numel():
            return {"mask": self.keep.flatten(), "mask_axes": [0]}
        return {}


_NO_MASK = Mask(None, None, is_scoped=False)


class Masks:
    """The live masks. A tensor takes that of the innermost running module that has one."""

    def __init__(self, everywhere: list[Place], omissions: _omissions.Omissions) -> None:
        self._omissions = omissions
        self._parents = {
            child: module for _, module, _ in reversed(everywhere) for child in module.children()
        }
        self._parents.pop(everywhere[0].module, None)
        # An expert gets some of the tokens, in the router's order, and at times as many as all.
        self._routed = {
            module
            for path, module, _ in everywhere
            if not {"experts", "local_experts"}.isdisjoint(path.split(".")[:-1])
        }
        self._live: dict[nn.Module | None, Mask] = {}  # The key None is the whole model.
        self._certain: set[str] = set()  # Names that a mask has fitted in only one way.

    def __bool__(self) -> bool:
        return bool(self._live)

    def set(
        self,
        keep: torch.Tensor | None,
        axes: Sequence[int] | None,
        modules: Iterable[nn.Module] | None,
    ) -> contextlib.ExitStack:
        """Closing the result brings back the masks that were live before."""
        restore = contextlib.ExitStack()
        restore.callback(setattr, self, "_live", self._live)
        if modules is not None:
            self._live = self._live | dict.fromkeys(modules, Mask(keep, axes, is_scoped=True))
        elif keep is not None:
            self._live = self._live | {None: Mask(keep, axes, is_scoped=False)}
        else:
            self._live = {}
        return restore

    def select(
        self, now: Pass, name: str, shape: Sequence[int], is_on_memory: bool
    ) -> SelectionArguments:
        """The positions that count, of a tensor of the newest call. Notes what is amiss."""
        module = now.stack[-1].module
        around = [call.module for call in reversed(now.stack)]
        around += self._ancestors(around[-1])
        encoders = self._encoders_mask(now)
        mask = encoders if is_on_memory and encoders is not None else self._innermost(around)
        if mask.keep is None:
            return {}

        where = mask.on(shape)
        if not where or (module in self._routed and where["mask"] is not mask.keep):
            self._omissions.note(_omissions.UNMASKED, name)
            return {}
        may_be_encoders = not mask.is_scoped and (encoders is None or encoders is mask)
        if may_be_encoders and not is_on_memory and self._fits_memory(mask, now):
            self._omissions.note(_omissions.IN_DECODER, name)
            return {}

        if mask.axes is None and name not in self._certain:
            if mask.is_scoped:
                is_guess = is_on_memory and encoders is None
            else:
                is_guess = now.memory is None and len(self._live) == 1 and _is_in_decoder(around)
            if is_guess or _fits_otherwise(module, shape, where):
                self._omissions.note(_omissions.DOUBTFULLY_MASKED, name)
            else:
                self._certain.add(name)
                self._omissions.withdraw(_omissions.DOUBTFULLY_MASKED, name)
        return where

    def _ancestors(self, module: nn.Module) -> Iterator[nn.Module]:
        while module in self._parents:
            module = self._parents[module]
            yield module

    def _innermost(self, modules: Iterable[nn.Module]) -> Mask:
        live = self._live
        return next((live[each] for each in modules if each in live), live.get(None, _NO_MASK))

    def _encoders_mask(self, now: Pass) -> Mask | None:
        """None unless a decoder has begun, and an `encoder` lies beside it."""
        for parent in () if now.decoder is None else self._ancestors(now.decoder):
            if (encoder := parent._modules.get("encoder")) is not None:
                # A pattern such as "encoder.*" fits only what is inside.
                last_layers = reversed(list(encoder.children()))
                return self._innermost([encoder, *last_layers, *self._ancestors(encoder)])
        return None

    @staticmethod
    def _fits_memory(mask: Mask, now: Pass) -> bool:
        assert mask.keep is not None
        if now.memory is None or now.memory.is_nested:
            return False
        return sorted(now.memory.shape[:-1]) == sorted(mask.keep.shape)


def _is_in_decoder(around: list[nn.Module]) -> bool:
    return any(
        "encoder" in each._modules and each._modules.get("decoder") in around for each in around
    )


def _fits_otherwise(module: nn.Module, shape: Sequence[int], where: SelectionArguments) -> bool:
    """Whether the shape alone leaves it open that the mask's axes are the tensor's leading ones."""
    count = len(where["mask_axes"] or ())
    if count == len(shape) > 1:  # Then what looks like time may be the features.
        return True
    rivals = list(shape[:-1] if isinstance(module, _FEATURES_LAST) else shape)
    return any(size > 1 and rivals.count(size) > 1 for size in shape[:count])
