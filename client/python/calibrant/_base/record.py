"""Equality and reprs for dataclasses that hold arrays."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from calibrant._base.arrays import is_a, to_numpy


def _show(value: object) -> str:
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    if isinstance(value, tuple):
        return f"({', '.join(map(_show, value))}{',' * (len(value) == 1)})"
    shape = getattr(value, "shape", None)
    if shape is None or isinstance(value, Record):
        return repr(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.size <= 4:
        return f"[{', '.join(map(_show, value.tolist()))}]"
    dtype = getattr(value, "dtype", "")
    return f"<{getattr(dtype, 'name', dtype)} {list(shape)}>"


def _as_array(tensor: Any) -> object:
    """The service takes no FP8, but codes have it."""
    if "float8" not in str(tensor.dtype):
        return to_numpy(tensor)
    return to_numpy(tensor.float()) if is_a(tensor, "torch", "Tensor") else np.asarray(tensor)


def _same(a: object, b: object) -> bool:
    if isinstance(a, float | np.ndarray) and isinstance(b, float | np.ndarray):
        return np.array_equal(a, b, equal_nan=True)
    if hasattr(a, "dtype") and hasattr(b, "dtype") and not isinstance(a, Record):  # Tensors.
        return _same(_as_array(a), _as_array(b))
    if isinstance(a, tuple) and isinstance(b, tuple):
        return a == b or (len(a) == len(b) and all(map(_same, a, b)))
    return type(a) is type(b) and a == b


class Record:
    """A base for dataclasses that hold arrays, which gives them equality and a short repr.

    Records are compared by value, and NaN equals NaN. The repr leaves out fields at their defaults.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __repr__(self) -> str:
        shown = [
            f"{field.name}={_show(value)}"
            for field in dataclasses.fields(self)
            if field.repr and not _same(value := getattr(self, field.name), field.default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, field.name), getattr(other, field.name))
            for field in dataclasses.fields(self)
        )
