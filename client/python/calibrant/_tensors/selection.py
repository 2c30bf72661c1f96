"""Which values of a batch count, and where its channels lie."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from calibrant import _native
from calibrant._base.arrays import Array, NativeView, Tensor, to_numpy
from calibrant._base.names import ErrorLabel
from calibrant.errors import InvalidArgument


class SelectionArguments(TypedDict, total=False):
    """The keyword arguments that choose a batch's channel axis and the values that count."""

    axis: int | None
    """This batch's channel axis. The default is the axis in the tensor's settings."""
    mask: Tensor | None
    """Values count where the mask is non-zero. Its shape must equal the batch's on `mask_axes`."""
    mask_axes: Sequence[int] | None
    """The batch's axis for each axis of the mask. The default is the leading axes."""
    lengths: Tensor | None
    """Each row's valid length, for a right-padded [batch, time, ...]."""
    last_valid: bool
    """With `lengths`: count only each row's last valid position."""


@dataclass(slots=True)
class Selection:
    """A batch, with the channel axis, mask and lengths that were given for it.

    Neither the batch nor its mask is copied from a GPU until a method needs it on the host.
    """

    tensor: Tensor
    axis: int | None
    given_mask: Tensor | None
    mask_axes: list[int]
    lengths: list[int]
    last_valid: bool
    _values: NativeView | None = None
    _mask: Array | None = None

    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape) if self._values is None else self._values.elements.shape

    def values(self) -> NativeView:
        if self._values is None:
            self._values = NativeView.of(self.tensor)
        return self._values

    def host_mask(self) -> Array | None:
        if self._mask is None and self.given_mask is not None:
            with ErrorLabel("mask", "its"):
                self._mask = to_numpy(self.given_mask).astype(bool, copy=False)
        return self._mask

    def summarize(self, accumulator: _native.Accumulator) -> _native.Summary:
        """On the host, and under the accumulator's settings. It adds nothing."""
        values = self.values()
        return accumulator.summarize(values.elements, values.dtype, self.host_mask(), self)


def selection(
    x: Tensor,
    *,
    axis: int | None = None,
    mask: Tensor | None = None,
    mask_axes: Sequence[int] | None = None,
    lengths: Tensor | None = None,
    last_valid: bool = False,
) -> Selection:
    if lengths is not None and len(lengths) == 0 and 0 not in np.shape(x):
        raise InvalidArgument("lengths is empty, and needs one for each row")
    return Selection(
        x,
        None if axis is None else operator.index(axis),
        mask,
        [] if mask_axes is None else _integers("mask_axes", mask_axes),
        [] if lengths is None else _integers("lengths", lengths),
        bool(last_valid),
    )


def _integers(what: str, given: Tensor) -> list[int]:
    array = to_numpy(given)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InvalidArgument(
            f"{what} must be a vector of integers, not {array.dtype} {array.shape}"
        )
    return list(array.tolist())
