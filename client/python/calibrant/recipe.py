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
    """How to quantize: a number format, and a method that chooses the range from the statistics.

    A recipe does not affect what is collected, so each request may bring a different one. A wrong
    recipe raises InvalidArgument when it is constructed.

    A *block recipe* gives every few values a scale of their own, which comes from the batch itself.
    A recipe is a block recipe if its format is an MX format or "nvfp4", or if it sets `group_size`,
    `block` or `per_token`.

    Attributes:
        method: How to choose the range. "sigma" takes the mean ± `k` standard deviations, "minmax"
            the extremes, and "percentile" clips the tails. "mse", "smooth_l1" and "entropy" search
            for the range with the least loss. "fixed" takes `min` and `max`. The default is
            "minmax" for FP8, block recipes and "compressed-tensors", and otherwise "sigma".
        k: For "sigma": the number of standard deviations on each side of the mean.
        percentile: For "percentile": the percentage of the values that the range holds.
        min, max: For "fixed": the ends of the range. Each is a number, or has one number for each
            channel, and is kept as a float or a tuple.
        format: The number format to quantize to.
        bits: For the format "int": the number of bits, from 2 to 16.
        narrow_range: Leave the lowest integer level unused.
        symmetric: Centre the range on zero.
        convention: The framework whose arithmetic to match bit for bit. TensorFlow has no block
            formats, so in a block recipe "tensorflow" stands for "torchao" with an MX format, and
            otherwise for "compressed-tensors".
        per_channel: Choose a range for each channel. The tensor needs a channel axis.
        decimals: Round the ends of the range to this many decimals.
        scale_rule: For MX formats: how to choose the power of two that scales a block. The default
            is "floor".
        group_size: Give a scale to each group of this many values along the last axis.
        block: Give a scale to each tile of this many rows and columns of the last two axes.
        per_token: Give a scale to each row along the last axis.
    """

    method: Method | None = None
    _: KW_ONLY
    k: float = 3.0
    percentile: float = 99.99
    min: ArrayLike | None = None
    max: ArrayLike | None = None
    format: Format = "int"
    bits: int = 8
    narrow_range: bool = False
    symmetric: bool = False
    convention: Convention = "tensorflow"
    per_channel: bool = False
    decimals: int | None = None
    scale_rule: ScaleRule | None = None
    group_size: int | None = None
    block: tuple[int, int] | None = None
    per_token: bool = False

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
        """Whether this is a block recipe, which gives every few values a scale of their own."""
        return self._spells_out_blocks or self.format.startswith(("mx", "nv"))

    @property
    def has_range(self) -> bool:
        """Whether the recipe needs a range. The only block recipe that does is NVFP4."""
        return self.format == "nvfp4" or not self.has_blocks

    @property
    def is_per_channel(self) -> bool:
        """Whether each channel has its own range, by `per_channel` or by a vector for `min`."""
        return self.per_channel or (isinstance(self.min, tuple) and len(self.min) > 1)


def checked_recipe(recipe: object) -> Recipe | None:
    if recipe is None or isinstance(recipe, Recipe):
        return recipe
    raise InvalidArgument(f"a recipe must be a cb.Recipe, not {recipe!r}")
