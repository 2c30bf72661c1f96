"""The C++ kernels and rules. Failures raise calibrant.Error, without the tensor's name.

`elements` is an aligned array of unsigned integers, with any strides, that stands for values of the
wire's type `dtype`. Work on more than a few kilobytes releases the GIL.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from calibrant._tensors.selection import Selection
from calibrant.description import Description
from calibrant.recipe import Recipe
from calibrant.results import Incident, Stats
from calibrant.settings import Settings

def printable(text: str, /) -> str: ...
def check_name(name: str, /) -> None: ...
def check_scope(scope: str, /) -> None: ...
def check_tag(tag: str, /) -> None: ...
def check_text(text: str, /) -> None: ...
def check_quantiles(levels: Sequence[float], /) -> None: ...
def matches(name: str, pattern: str, /) -> bool: ...
def nearest_names(name: str, candidates: Sequence[str], /) -> list[str]: ...
def check_recipe(recipe: Recipe, /) -> None: ...
def check_settings(settings: Settings, /) -> None: ...
def check_description(description: Description, /) -> None: ...
def check_agrees(existing: Description, newer: Description, /) -> None: ...
def check_tracks_like(existing: Settings, wanted: Settings, /) -> None: ...
def read(elements: NDArray[Any], dtype: int, first: int, count: int, prefix: bytes, /) -> bytes:
    """`prefix`, and then `count` elements from the row-major position `first`."""

def grids(
    recipe: Recipe, ranges: Sequence[tuple[float, float]], /
) -> list[tuple[float, float, float, float]]:
    """The lo, hi, scale and extra of kernels/scalar/quantize.h, for each final range."""

_RangeFields: TypeAlias = tuple[list[float], list[float], list[float], list[int]]
_CodesFields: TypeAlias = tuple[list[tuple[int, list[int], bytearray]], float | None]

def fake_quantize(
    elements: NDArray[Any],
    dtype: int,
    recipe: Recipe,
    axis: int | None,
    codes: bool,
    out: NDArray[Any],
    clipped: NDArray[Any] | None,
    peak: NDArray[Any] | None,
    /,
) -> tuple[_RangeFields | None, _CodesFields | None]:
    """See common/fake_quantize.h. The last three are its FakeQuantizeArrays, and are row-major.

    Each tensor of the codes comes as its type, its shape and its bytes.
    """

def fake_quantize_on_gpu(
    x: object,
    stream: int,
    recipe: Recipe,
    axis: int | None,
    out: object,
    clipped: object,
    peak: object,
    /,
) -> tuple[_RangeFields | None, None]:
    """The same for DLPack capsules, which must outlast the stream's work."""

def side_stream(ordinal: int, /) -> int:
    """A stream of our own on that GPU. Raises Unavailable if there is no driver."""

def await_side_stream(ordinal: int, /) -> None: ...

LEAST_SUMMARIZED_BYTES: int

class Summary:
    @staticmethod
    def decode(data: bytes, /) -> Summary: ...
    def encoded(self) -> bytes: ...

def answer(
    summary: Summary,
    name: str,
    settings: Settings,
    description: Description,
    recipe: Recipe | None,
    histogram: bool,
    quantiles: Sequence[float],
) -> dict[str, Any]:
    """See common/answers.h. It gives the fields of a Stats, as plain lists and dicts."""

def quantile_label(level: float, /) -> str: ...
def stats_table(stats: Sequence[Stats], /) -> list[list[str]]:
    """Like the next three, this is the C++ command's own code: see common/stats_table.h."""

def aligned(rows: Sequence[Sequence[str]], /) -> str: ...
def stats_json(stats: Sequence[Stats], as_array: bool, /) -> str: ...
def incident_sentence(incident: Incident, /) -> str: ...

class Accumulator:
    """See common/accumulator.h. Reading the summary waits for the GPUs, and may raise DataLoss."""

    def __init__(self, settings: Settings, /) -> None: ...
    def summarize(
        self, elements: NDArray[Any], dtype: int, mask: NDArray[Any] | None, selection: Selection
    ) -> Summary: ...
    def is_worth_summarizing(self, shape: Sequence[int], dtype: int, axis: int | None) -> bool: ...
    def usual_summary_bytes(self, shape: Sequence[int], axis: int | None) -> int: ...
    def check_add(self, summary: Summary, /) -> None: ...
    def add(self, summary: Summary, /) -> None: ...
    def add_on_gpu(self, batch: CudaBatch, /) -> None: ...
    def start_collecting(self) -> None: ...
    def clear(self) -> None: ...
    def summary(self) -> Summary: ...
    def count(self) -> int: ...
    def encoded(self) -> bytes: ...

class CudaBatch:
    """See common/batch_view.h. Each shard is a DLPack capsule, its stream and its origin.

    The mask is a capsule or a NumPy array. With `hold`, they are all kept until the GPU has read
    them; otherwise the caller must keep them until the batch has been added.
    """

    def __init__(
        self,
        shape: Sequence[int],
        shards: Sequence[tuple[object, int, Sequence[int]]],
        hold: bool,
        mask: object,
        selection: Selection,
    ) -> None: ...
    def summarize_in_background(self, like: Accumulator, /) -> FutureSummary:
        """See common/background_drain.h. It uses only the settings of `like`."""

class FutureSummary:
    def wait(self) -> bytes: ...
