"""Converts any framework's tensor to a NumPy array, and back. It imports no framework."""

import functools
import sys
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from calibrant import _native
from calibrant.errors import Error, InvalidArgument

Array: TypeAlias = NDArray[Any]

# A NumPy array, a PyTorch, TensorFlow, JAX or CuPy tensor, or nested lists of numbers.
Tensor: TypeAlias = Any

MAX_RANK = 8

# It has every axis and no values, so a batch of it only declares its name.
NO_VALUES = np.empty((0,) * MAX_RANK, np.float32)

_IN_CAPTURE = "a CUDA graph cannot capture a copy of it to the host"

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

# By their numbers on the wire.
_CODES: list[Any] = [
    "f4",
    "f2",
    BFLOAT16,
    "f8",
    "i1",
    "u1",
    "i2",
    "u2",
    "i4",
    "u4",
    "i8",
    "u8",
    "?",
]
DTYPES = {number: np.dtype(code) for number, code in enumerate(_CODES, start=1)}
_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def is_a(x: object, module: str, *classes: str) -> bool:
    kind: type = type(x)
    return _is_subclass(kind, module, classes)


@functools.lru_cache(maxsize=1024)
def _is_subclass(kind: type, module: str, classes: tuple[str, ...]) -> bool:
    """A type that exists before the module is loaded never derives from one of its classes."""
    loaded = sys.modules.get(module)
    return loaded is not None and issubclass(kind, tuple(getattr(loaded, c, ()) for c in classes))


def detached(x: Any) -> Any:
    """A dense PyTorch tensor's plain values, on its own device."""
    torch = sys.modules["torch"]
    if hasattr(x, "to_local"):
        raise InvalidArgument("it is a DTensor; pass its to_local() or its full_tensor()")
    if x.layout != torch.strided or x.is_nested or x.is_quantized or x.is_meta:
        raise InvalidArgument("it is a sparse, nested, quantized or meta tensor; pass a dense one")
    return x.detach().resolve_neg()


def _from_torch(x: Any) -> Array:
    torch = sys.modules["torch"]
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Error(_IN_CAPTURE)
    x = detached(x).cpu()
    array: Array = (
        x.view(torch.int16).numpy().view(BFLOAT16) if x.dtype == torch.bfloat16 else x.numpy()
    )
    return array


def _from_cupy(x: Any) -> Any:
    if sys.modules["cupy"].cuda.get_current_stream().is_capturing():
        raise Error(_IN_CAPTURE)
    return x.get()


def to_numpy(x: Tensor) -> Array:
    """An array of a type that the service takes. It shares the memory of a tensor on the host."""
    if type(x) is not np.ndarray:
        if is_a(x, "numpy.ma", "MaskedArray"):
            raise InvalidArgument("it is a masked array; pass its data, with mask=~x.mask")
        try:
            if is_a(x, "torch", "Tensor"):
                x = _from_torch(x)
            else:
                x = _from_cupy(x) if is_a(x, "cupy", "ndarray") else np.asarray(x)
        except (RuntimeError, TypeError) as error:
            raise InvalidArgument(f"its values cannot be read: {error}") from error
    array: Array = x
    if not (array.dtype.isnative and array.flags.aligned):
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in _NUMBERS:
        raise InvalidArgument(f"dtype {array.dtype} is not supported; cast it to float32")
    if array.ndim > MAX_RANK:
        raise InvalidArgument(f"it has {array.ndim} axes; at most {MAX_RANK} are allowed")
    return array


def like(original: Tensor, array: Array) -> Tensor:
    """`array` as a tensor of the same framework and device as `original`."""
    if is_a(original, "torch", "Tensor"):
        torch = sys.modules["torch"]
        if array.dtype.type.__module__ == ml_dtypes.__name__:  # PyTorch has it under the same name.
            bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
            return bits.view(getattr(torch, array.dtype.name)).to(original.device)
        return torch.from_numpy(array).to(original.device)
    if is_a(original, "tensorflow", "Tensor", "Variable"):
        tf = sys.modules["tensorflow"]
        with tf.device(original.device):
            return tf.convert_to_tensor(array)
    if is_a(original, "cupy", "ndarray"):
        with original.device:
            return sys.modules["cupy"].asarray(array)
    if is_a(original, "jax", "Array"):
        alike = array.shape == original.shape or len(original.devices()) == 1
        return sys.modules["jax"].device_put(array, original.sharding if alike else None)
    return array


@dataclass(frozen=True, slots=True)
class NativeView:
    """An array in the form that the native module takes.

    `elements` views the values as unsigned integers of equal width, and `dtype` is the number that
    their real type has on the wire.
    """

    elements: Array
    dtype: int

    @classmethod
    def of(cls, x: Tensor) -> Self:
        array = to_numpy(x)
        return cls(array.view(f"u{array.itemsize}"), _NUMBERS[array.dtype])

    @classmethod
    def of_bytes(cls, data: bytes) -> Self:
        return cls.of(np.frombuffer(data, np.uint8))

    def is_small(self) -> bool:
        """Whether sending the values is quicker than summarizing them, under any settings."""
        return self.elements.nbytes < _native.LEAST_SUMMARIZED_BYTES

    def read(self, offset: int, size: int, prefix: bytes = b"") -> bytes:
        """`prefix`, and then a copy of `size` bytes from `offset`, in row-major order."""
        width = self.elements.itemsize
        return _native.read(self.elements, self.dtype, offset // width, size // width, prefix)
