"""A quantizer for training, whose range is the whole fleet's."""

from collections.abc import Callable
from typing import Any, Self, Unpack

import torch
from numpy.typing import ArrayLike
from torch import nn

from calibrant import _native
from calibrant._arrays import Tensor
from calibrant._names import Blame, full_name
from calibrant.collector import Collector
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe, checked_recipe
from calibrant.scope import Scope
from calibrant.settings import Settings, TrackingArguments
from calibrant.torch import _grid
from calibrant.torch._modules import is_recomputing


class FakeQuantize(nn.Module):
    """Fake-quantizes on the tensor's own device, with the straight-through gradient.

    In training mode it also summarizes its input, on that same device. It never calls the server:
    `sync` sends those summaries and sets the range. Until then it passes its input through.

    Args:
        recipe: Default `Recipe()`. It becomes the name's own, which exports then use.
        **settings: For the name, as in `Scope.declare`. A recipe per channel needs `axis`.

    Attributes:
        min, max: The range, in the state dict: empty, or one entry, or one for each channel.
        observing: Whether training mode summarizes.
    """

    min: torch.Tensor
    max: torch.Tensor
    grid: torch.Tensor

    def __init__(
        self,
        scope: Scope,
        name: str,
        recipe: Recipe | None = None,
        **settings: Unpack[TrackingArguments],
    ) -> None:
        super().__init__()
        self.scope, self.name = scope, name
        self.full_name = full_name(scope.path, name)
        with Blame(self.full_name):
            self.recipe = checked_recipe(recipe) or Recipe()
            self.settings = Settings(recipe=self.recipe, **settings)
        self.observing = True
        self.collector = self._new_collector()
        self.register_buffer("min", torch.empty(0, dtype=torch.float32))
        self.register_buffer("max", torch.empty(0, dtype=torch.float32))
        self.register_buffer("grid", torch.empty(4, 0, dtype=torch.float32), persistent=False)

    def forward(self, x: torch.Tensor, mask: Tensor | None = None) -> torch.Tensor:
        """`mask` covers the leading axes, and keeps padding out of the statistics."""
        if not x.is_floating_point():
            raise InvalidArgument(f"tensor {self.full_name}: {x.dtype} cannot be quantized")
        if self.training and self.observing:
            self._observe(x, mask)
        if self.grid.numel() == 0 or x.numel() == 0:
            return x
        shape = [1] * x.ndim
        if self.recipe.is_per_channel:
            axis, count = self.settings.axis or 0, self.grid.shape[1]
            if not -x.ndim <= axis < x.ndim or x.shape[axis] != count:
                raise InvalidArgument(
                    f"tensor {self.full_name}: shape {list(x.shape)} does not have the range's "
                    f"{count} channels on axis {axis}"
                )
            shape[axis] = count
        return _grid.quantize(x, self.grid.to(x.device).view(4, *shape), self.recipe)

    def set_range(self, min: ArrayLike | torch.Tensor, max: ArrayLike | torch.Tensor) -> None:
        """Takes the ends of a Range that the service gave for this recipe."""
        device = self.min.device
        self.min, self.max = (
            torch.as_tensor(end, dtype=torch.float32).to(device, copy=True).reshape(-1)
            for end in (min, max)
        )
        grids = _native.grids(
            self.recipe, list(zip(self.min.tolist(), self.max.tolist(), strict=True))
        )
        grid = torch.tensor(grids, dtype=torch.float32, device=device).view(-1, 4).T.contiguous()
        if grid.shape == self.grid.shape and not (grid.is_meta or self.grid.is_inference()):
            self.grid.copy_(grid)  # A CUDA graph goes on reading the same memory.
        else:
            self.grid = grid

    def extra_repr(self) -> str:
        return f"{self.full_name!r}, {self.recipe}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts without the values that wait for `sync`, or they would count twice."""
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, "collector": self._new_collector()}

    def _new_collector(self) -> Collector:
        collector = Collector()
        collector.declare(self.name, **vars(self.settings))
        return collector

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _observe(self, x: torch.Tensor, mask: Tensor | None) -> None:
        if not is_recomputing():
            self.collector.observe(self.name, x, mask=mask)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follows the model to a device, but not to a type: `half()` would move the levels."""
        device = fn(self.min).device
        self.min, self.max, self.grid = (
            torch.empty_like(x, device=device) if x.is_meta else x.to(device)
            for x in (self.min, self.max, self.grid)
        )
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if f"{prefix}min" in state_dict and f"{prefix}max" in state_dict:
            self.set_range(state_dict[f"{prefix}min"], state_dict[f"{prefix}max"])
        super()._load_from_state_dict(state_dict, prefix, *args)
