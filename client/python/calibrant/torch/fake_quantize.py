"""A quantizer for training, whose range is the whole fleet's."""

import weakref
from collections.abc import Callable
from typing import Any, Self, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from calibrant._base.arrays import Tensor
from calibrant._base.names import ErrorLabel, full_name
from calibrant._tensors.selection import SelectionArguments
from calibrant.collector import Collector
from calibrant.description import Description, DescriptionArguments
from calibrant.errors import InvalidArgument, warn
from calibrant.recipe import Recipe, checked_recipe
from calibrant.scope import Scope
from calibrant.settings import TrackingArguments, declaration
from calibrant.torch.basics import _dense
from calibrant.torch.basics._modules import is_recomputing, is_tracing
from calibrant.torch.basics._omissions import Unobservable
from calibrant.torch.quantizing import _blocks, _dtensor, _grid, _onnx_export, _range_buffer


class QuantizerArguments(TrackingArguments, DescriptionArguments, total=False):
    """The keyword arguments of `Scope.declare`, without the recipe."""


class FakeQuantize(nn.Module):
    """A module for quantization-aware training, whose range comes from the data of all workers.

    It rounds its input to the recipe's levels on the input's device, with the straight-through
    gradient. In training mode it also summarizes its input there. The module never calls the
    server: `sync` sends the summaries and sets the range. Until it has a range, the module passes
    its input through. A block recipe other than NVFP4 needs no range, and so quantizes from the
    start.

    Args:
        scope, name: The tensor that holds the statistics of the module's input.
        recipe: The default is `Recipe()`. It becomes the recipe in the tensor's settings, which
            exports then use.
        channels: The number of channels, for a recipe per channel. By default the first range
            decides it, which is too late for loading a distributed checkpoint.
        **settings: The tensor's settings and description, as in `Scope.declare`. A recipe per
            channel needs `axis`.

    Attributes:
        range: The only buffer. It holds `min` and `max` in a form that can be cast and averaged.
        observing: Whether the module summarizes its input in training mode.

    Raises:
        InvalidArgument: The name, the recipe, `channels` or a setting is wrong.
    """

    range: torch.Tensor

    def __init__(
        self,
        scope: Scope,
        name: str,
        recipe: Recipe | None = None,
        *,
        channels: int | None = None,
        **settings: Unpack[QuantizerArguments],
    ) -> None:
        super().__init__()
        self.scope, self.name = scope, name
        self.full_name = full_name(scope.path, name)
        with ErrorLabel(self.full_name):
            self.recipe = checked_recipe(recipe) or Recipe()
            self.settings, self.description = declaration({**settings, "recipe": self.recipe})
            if channels is not None and (channels < 1 or not self.recipe.is_per_channel):
                raise InvalidArgument("channels must be positive, and needs a recipe per channel")
        self.observing = True
        self._spelled_recipe = _blocks.spelled(self.recipe)
        self.collector = self._new_collector()
        self._create_range(channels)

    @property
    def min(self) -> torch.Tensor:
        """The range's lower end in float32: empty, or one entry, or one for each channel."""
        return self._ends()[0]

    @property
    def max(self) -> torch.Tensor:
        """The range's upper end, shaped as `min`."""
        return self._ends()[1]

    def forward(self, x: torch.Tensor, mask: Tensor | None = None) -> torch.Tensor:
        """Returns `x` fake-quantized, and in training mode adds `x` to the statistics.

        `mask` covers the leading axes of `x`, and its zeros keep padding out of the statistics.
        Raises InvalidArgument if `x` is not floating-point, or lacks the range's channel count.
        """
        if not x.is_floating_point():
            raise InvalidArgument(f"tensor {self.full_name}: {x.dtype} cannot be quantized")
        shape = self._shape_of_range_for(x)
        if torch.onnx.is_in_onnx_export():
            return self._export_to_onnx(x)
        x = _dtensor.summed(x)
        if self.training and self.observing:
            self._observe(x, mask)
        if shape is None:
            return x
        if self.recipe.has_blocks:
            return self._quantize_blocks(x)

        rows = _range_buffer.decode(_dtensor.local(self.range).to(x.device))
        low, high, is_set = (row.view(shape) for row in rows)
        grid = _grid.grid_of(low, high, self.recipe, x.dtype)
        grid = _grid.Grid(*(_dtensor.replicated(part, like=x) for part in grid))
        is_set = _dtensor.replicated(is_set, like=x)
        y, passes = _grid.quantize(x.detach(), grid, self.recipe)
        y = torch.where(is_set, _grid.cast(y, x.dtype), x.detach())
        return _grid.straight_through(x, y, passes | ~is_set)

    def set_range(self, min: ArrayLike | torch.Tensor, max: ArrayLike | torch.Tensor) -> None:
        """Sets the range to the ends of a `Range` that was chosen for this module's recipe.

        Raises InvalidArgument if the range has another number of channels than `channels`.
        """
        with ErrorLabel(self.full_name):
            new = self._make_room_for(_range_buffer.encode(min, max, self.range.dtype))
        if self.range.is_meta:
            self.range = new
        elif self.range.is_inference():
            self.range = new.to(self.range.device)
        else:
            _dtensor.local(self.range).copy_(new)  # A CUDA graph goes on reading the same memory.

    def reset_parameters(self) -> None:
        """Forgets the range. FSDP calls this on a model that was made on the meta device."""
        self.range.zero_()

    def extra_repr(self) -> str:
        return f"{self.full_name!r}, {self.recipe}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without the values that wait for `sync`, or they would count twice."""
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, "collector": self._new_collector()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "grid" in self._buffers:  # The first release had the buffers min, max and grid.
            old = state["_buffers"]
            self._buffers, self._non_persistent_buffers_set = {}, set()
            self.description = Description()
            self._create_range(None, old["min"].device)
            self.set_range(old["min"], old["max"])
        self._copies.add(self)

    def _quantize_blocks(self, x: torch.Tensor) -> torch.Tensor:
        axes = 2 if self.recipe.block else 1
        if not self.recipe.has_range:
            y, clipped = _blocks.quantize(x.detach(), self._spelled_recipe, None, axes)
            return _grid.straight_through(x, y, ~clipped)
        _, peak, is_set = _range_buffer.decode(_dtensor.local(self.range).to(x.device))
        y, clipped = _blocks.quantize(x.detach(), self._spelled_recipe, peak, axes)
        is_set = _dtensor.replicated(is_set.view(()), like=x)
        return _grid.straight_through(x, torch.where(is_set, y, x.detach()), ~(clipped & is_set))

    def _new_collector(self) -> Collector:
        collector = Collector()
        collector.declare(self.name, **vars(self.settings), **vars(self.description))
        return collector

    def _create_range(self, channels: int | None, device: torch.device | None = None) -> None:
        self.channels = channels if self.recipe.is_per_channel else 1
        self._copies = _Copies([self])
        self.register_buffer("range", _range_buffer.unset(self.channels or 0, device))

    def _ends(self) -> tuple[torch.Tensor, torch.Tensor]:
        low, high, is_set = _range_buffer.decode(_dtensor.local(self.range))
        return (low[:0], high[:0]) if is_set.is_meta else (low[is_set], high[is_set])

    def _shape_of_range_for(self, x: torch.Tensor) -> list[int] | None:
        """How the range broadcasts against `x`, or None if there is nothing to quantize."""
        shape, axis, count = [1] * x.ndim, self.settings.axis or 0, self.range.shape[-1]
        if not self.recipe.is_per_channel:
            return shape
        if count == 0 or x.numel() == 0:
            return None
        if not -x.ndim <= axis < x.ndim or x.shape[axis] != count:
            raise InvalidArgument(
                f"tensor {self.full_name}: shape {list(x.shape)} does not have the range's "
                f"{count} channels on axis {axis}"
            )
        shape[axis] = count
        return shape

    def _make_room_for(self, new: torch.Tensor) -> torch.Tensor:
        """Resizes the buffer if it must and may, and returns `new` in the buffer's shape."""
        count = new.shape[-1]
        if count == 0:
            return _range_buffer.unset(self.range.shape[-1], new.device)
        if self.channels not in (None, count):
            raise InvalidArgument(f"the range has {count} channels, not {self.channels}")
        if count != self.range.shape[-1]:
            # An averaged model is a copy, whose buffers must have the shapes of the original's.
            for each in {self, *(copy for copy in self._copies if copy.range.numel() == 0)}:
                with torch.inference_mode(False):
                    each.range = _range_buffer.unset(count, each.range.device)
        return new

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _observe(self, x: torch.Tensor, mask: Tensor | None) -> None:
        if is_recomputing() or is_tracing() or x.is_meta:
            return
        where: SelectionArguments = {}
        if mask is not None:
            where = {"mask": mask, "mask_axes": range(np.ndim(mask))}
        with torch._C._DisableFuncTorch():
            try:
                batch = _dense.dense(x, where, lambda: self.settings.axis)
            except Unobservable as cause:
                message = f"tensor {self.full_name}: its values cannot be observed, because {cause}"
                raise InvalidArgument(message) from None
            if batch:
                self.collector.observe(self.name, batch[0], **batch[1])

    def _export_to_onnx(self, x: torch.Tensor) -> torch.Tensor:
        with ErrorLabel(self.full_name):
            quantize = _onnx_export.frozen(self.range, self.recipe, self.settings.axis or 0, x)
        if quantize is None:
            warn(f"tensor {self.full_name}: it has no range yet, so it is exported unquantized")
            return x
        return _grid.cast(quantize(x.float()), x.dtype)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follows the model to a device, but not to a type, nor to uninitialized memory."""
        old, device = self.range, fn(self.range).device
        self.range = torch.zeros_like(old, device=device) if old.is_meta else old.to(device)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        key, old_keys = f"{prefix}range", (f"{prefix}min", f"{prefix}max")
        with ErrorLabel(self.full_name):
            if all(old in state_dict for old in old_keys):  # As the first release wrote it.
                low, high = (state_dict.pop(old) for old in old_keys)
                state_dict[key] = _range_buffer.encode(low, high).to(low.device)
            if key in state_dict:
                new = self._make_room_for(_dtensor.local(state_dict[key]))
                state_dict[key] = _dtensor.replicated(new, like=self.range)
        super()._load_from_state_dict(state_dict, prefix, *args)


class _Copies(weakref.WeakSet[FakeQuantize]):
    """A quantizer and its deep copies, which learn their channel count together."""

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()
