"""How a summary becomes a range and a grid."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from calibrant import _native
from calibrant._base.arrays import to_numpy
from calibrant._base.record import Record
from calibrant.errors import InvalidArgument

Method = Literal["sigma", "minmax", "percentile", "mse", "entropy", "smooth_l1", "fixed"]
Format = Literal[
    "int",
    "fp8_e4m3",
    "fp8_e5m2",
    "mxfp4",
    "mxfp6_e2m3",
    "mxfp6_e3m2",
    "mxfp8_e4m3",
    "mxfp8_e5m2",
    "nvfp4",
]
Convention = Literal["tensorflow", "pytorch", "onnx", "compressed-tensors", "torchao", "modelopt"]
ScaleRule = Literal["floor", "even", "rceil"]


@dataclass(frozen=True, repr=False)
class Recipe(Record):
    """Chosen on each request, never when collecting. A wrong one raises InvalidArgument.

    A block recipe gives every few values a scale of their own, which comes from the batch itself.
    It has an MX format or "nvfp4", or one of `group_size`, `block` and `per_token`.
    """

    method: Method | None = None
    """Default "sigma" for integers, and "minmax" for FP8, blocks and "compressed-tensors"."""
    _: KW_ONLY
    k: float = 3.0
    """For "sigma": standard deviations on each side of the mean."""
    percentile: float = 99.99
    min: ArrayLike | None = None
    """For "fixed": a number, or one for each channel. It is kept as a float or a tuple."""
    max: ArrayLike | None = None
    format: Format = "int"
    bits: int = 8
    narrow_range: bool = False
    symmetric: bool = False
    convention: Convention = "tensorflow"
    """Whose arithmetic to match bit for bit. TensorFlow has no blocks, so for them it stands for
    the default: "torchao" for MX, and otherwise "compressed-tensors"."""
    per_channel: bool = False
    decimals: int | None = None
    """Round the range to this many decimals."""
    scale_rule: ScaleRule | None = None
    """For MX: which power of two scales a block. Default "floor"."""
    group_size: int | None = None
    """A scale for every so many values along the last axis."""
    block: tuple[int, int] | None = None
    """A scale for each tile of so many rows and columns of the last two axes."""
    per_token: bool = False
    """A scale for each row along the last axis."""

    def __post_init__(self) -> None:
        for field in ("min", "max"):
            if (given := getattr(self, field)) is None:
                continue
            ends = to_numpy(given).astype(np.float64)
            if ends.ndim > 1:
                raise InvalidArgument(f"{field} must be a number or a vector, not {ends.shape}")
            object.__setattr__(self, field, tuple(ends.tolist()) if ends.ndim else float(ends))
        _native.check_recipe(self)
        if self.block is not None:
            object.__setattr__(self, "block", tuple(self.block))
        if self._spells_out_blocks:  # An older server overlooks them, but refuses this convention.
            object.__setattr__(self, "convention", "compressed-tensors")

    @property
    def _spells_out_blocks(self) -> bool:
        return bool(self.group_size or self.block or self.per_token)

    @property
    def has_blocks(self) -> bool:
        return self._spells_out_blocks or self.format.startswith(("mx", "nv"))

    @property
    def has_range(self) -> bool:
        """NVFP4's range gives its global scale. The other block recipes have none."""
        return self.format == "nvfp4" or not self.has_blocks

    @property
    def is_per_channel(self) -> bool:
        return self.per_channel or (isinstance(self.min, tuple) and len(self.min) > 1)


def checked_recipe(recipe: object) -> Recipe | None:
    if recipe is None or isinstance(recipe, Recipe):
        return recipe
    raise InvalidArgument(f"a recipe must be a cb.Recipe, not {recipe!r}")
