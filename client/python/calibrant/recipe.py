"""How a summary becomes a range and a grid."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from calibrant import _native
from calibrant._arrays import to_numpy
from calibrant._record import Record
from calibrant.errors import InvalidArgument

Method = Literal["sigma", "minmax", "percentile", "mse", "entropy", "smooth_l1", "fixed"]
Format = Literal["int", "fp8_e4m3", "fp8_e5m2"]
Convention = Literal["tensorflow", "pytorch", "onnx"]


@dataclass(frozen=True, repr=False)
class Recipe(Record):
    """Chosen on each request, never when collecting. A wrong one raises InvalidArgument."""

    method: Method | None = None
    """Default "sigma" for integers, and "minmax" for FP8."""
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
    """Whose integer arithmetic to match bit for bit."""
    per_channel: bool = False
    decimals: int | None = None
    """Round the range to this many decimals."""

    def __post_init__(self) -> None:
        for field in ("min", "max"):
            if (given := getattr(self, field)) is None:
                continue
            ends = to_numpy(given).astype(np.float64)
            if ends.ndim > 1:
                raise InvalidArgument(f"{field} must be a number or a vector, not {ends.shape}")
            object.__setattr__(self, field, tuple(ends.tolist()) if ends.ndim else float(ends))
        _native.check_recipe(self)

    @property
    def is_per_channel(self) -> bool:
        return self.per_channel or (isinstance(self.min, tuple) and len(self.min) > 1)


def checked_recipe(recipe: object) -> Recipe | None:
    if recipe is None or isinstance(recipe, Recipe):
        return recipe
    raise InvalidArgument(f"a recipe must be a cb.Recipe, not {recipe!r}")
