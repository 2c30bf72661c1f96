"""The C++ kernels and rules. Failures raise calibrant.Error, without the tensor's name.

`elements` is an aligned array of unsigned integers, with any strides, that stands for values of the
wire's type `dtype`. Work on more than a few kilobytes releases the GIL.
"""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from calibrant.recipe import Recipe
from calibrant.settings import Settings

def printable(text: str, /) -> str: ...
def check_name(name: str, /) -> None: ...
def check_scope(scope: str, /) -> None: ...
def check_tag(tag: str, /) -> None: ...
def check_recipe(recipe: Recipe, /) -> None: ...
def check_settings(settings: Settings, /) -> None: ...
def check_tracks_like(existing: Settings, wanted: Settings, /) -> None: ...
def read(elements: NDArray[Any], dtype: int, first: int, count: int, prefix: bytes, /) -> bytes:
    """`prefix`, and then `count` elements from the row-major position `first`."""

def grids(
    recipe: Recipe, ranges: Sequence[tuple[float, float]], /
) -> list[tuple[float, float, float, float]]:
    """The lo, hi, scale and extra of kernels/scalar/quantize.h, for each final range."""

class Summary:
    @staticmethod
    def decode(data: bytes, /) -> Summary: ...

class Accumulator:
    """See common/accumulator.h."""

    def __init__(self, settings: Settings, /) -> None: ...
    def summarize(
        self,
        elements: NDArray[Any],
        dtype: int,
        axis: int | None,
        mask: NDArray[Any] | None,
        mask_axes: Sequence[int],
        lengths: Sequence[int],
        last_valid: bool,
    ) -> Summary: ...
    def add(self, summary: Summary, /) -> None: ...
    def summary(self) -> Summary: ...
    def count(self) -> int: ...
    def encoded(self) -> bytes: ...
