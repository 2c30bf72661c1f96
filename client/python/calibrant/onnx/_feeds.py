"""A user's batches, as ONNX Runtime takes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, cast, runtime_checkable

import numpy as np
import onnx
import onnxruntime

from calibrant._base.arrays import BFLOAT16, Tensor, to_numpy
from calibrant._base.names import some_of
from calibrant.errors import InvalidArgument

Batch: TypeAlias = Mapping[str, Tensor] | Tensor


@runtime_checkable
class Reader(Protocol):
    """What ONNX Runtime counts as a CalibrationDataReader."""

    def get_next(self) -> Mapping[str, Tensor] | None: ...


def each_batch(batches: Iterable[Batch] | Reader) -> Iterator[Batch]:
    # TensorFlow's iterators have a get_next too, which raises at the end.
    if not isinstance(batches, Reader) or hasattr(batches, "element_spec"):
        yield from cast(Iterable[Batch], batches)
        return
    while (batch := batches.get_next()) is not None:
        if isinstance(batch, Mapping) and not batch:  # ONNX Runtime's calibrator stops here too.
            return
        yield batch


def feed_of(batch: Batch, inputs: Sequence[onnxruntime.NodeArg]) -> dict[str, Any]:
    if not isinstance(batch, Mapping):
        is_several = isinstance(batch, tuple | list) and all(hasattr(x, "shape") for x in batch)
        names = (each.name for each in inputs)
        batch = dict(zip(names, batch if is_several else [batch], strict=False))
    required = (each.name for each in inputs if not each.type.startswith("optional"))
    if missing := [name for name in required if name not in batch]:
        raise InvalidArgument(f"it must map each input to a tensor, and lacks {some_of(missing)}")
    return {name: _value_of(x) for name, x in batch.items()}


def _value_of(x: Tensor) -> Any:
    if x is None or isinstance(x, list | dict | onnxruntime.OrtValue):
        return x
    # An array may hold strings, which to_numpy refuses.
    array = x if isinstance(x, np.ndarray) else to_numpy(x)
    if array.dtype != BFLOAT16:
        return array
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
        np.require(array, requirements="C").view(np.uint16), onnx.TensorProto.BFLOAT16
    )
