"""Packed codes as tensors of the caller's framework."""

from collections.abc import Sequence
from typing import TypedDict

import ml_dtypes
import numpy as np

from calibrant._base.arrays import Array, Tensor, like
from calibrant.recipe import Recipe

_FP8 = {
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
}


class CodeFields(TypedDict, total=False):
    """The fields of FakeQuantized that `codes=True` sets."""

    codes: Tensor
    scales: Tensor
    zero_points: Tensor
    global_scale: Tensor


def code_fields(
    x: Tensor, recipe: Recipe, arrays: Sequence[Array], global_scale: float | None
) -> CodeFields:
    """`arrays` are the elements, the scales and any zero points, with FP8 as uint8."""
    elements, scales, *zero_points = arrays
    if recipe.format in _FP8:
        elements = elements.view(_FP8[recipe.format])
    if recipe.format == "nvfp4":
        scales = scales.view(ml_dtypes.float8_e4m3fn)
    fields: CodeFields = {"codes": like(x, elements), "scales": like(x, scales)}
    if zero_points:
        fields["zero_points"] = like(x, zero_points[0])
    if global_scale is not None:
        fields["global_scale"] = like(x, np.array([global_scale], np.float32))
    return fields
