"""What calls return."""

from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from calibrant import _native
from calibrant._base.html import html_table
from calibrant._base.record import Record
from calibrant.description import Description
from calibrant.recipe import Recipe
from calibrant.settings import Settings

# The type of the tensor that the call was given.
T = TypeVar("T", covariant=True)


@dataclass(frozen=True, eq=False, repr=False)
class Range(Record):
    """Numbers, or arrays with an entry for each channel.

    Given `min` and `max`, the convention's own op produces the same output as the service. For
    NVFP4, `scale` is what multiplies the scales of the blocks.
    """

    min: float | NDArray[np.float32]
    max: float | NDArray[np.float32]
    scale: float | NDArray[np.float32]
    zero_point: int | NDArray[np.int32]


@dataclass(frozen=True, eq=False, repr=False)
class ChannelStats(Record):
    """The fields of Stats of the same names, with an entry for each channel."""

    count: NDArray[np.int64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    min: NDArray[np.float32]
    max: NDArray[np.float32]
    nan_count: NDArray[np.int64]
    inf_count: NDArray[np.int64]
    excluded_count: NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Histogram(Record):
    """The non-empty bins: each one's bfloat16 value, ascending, and its count."""

    values: NDArray[np.float32]
    counts: NDArray[np.float64]


@dataclass(frozen=True)
class Origin:
    """A batch or a merge: its client's labels, its step, and when a server took it."""

    labels: dict[str, str]
    step: int
    time: datetime


@dataclass(frozen=True)
class HistoryPoint:
    """The values since the point before, with the time and step of the last of them."""

    time: datetime
    step: int
    count: int
    """While it is 0 the last four are NaN."""
    non_finite_count: int
    min: float
    max: float
    mean: float
    std: float


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Who sent a name's values and when: of all time, whatever its window."""

    first_seen: datetime
    last_seen: datetime | None
    min: float | None
    max: float | None
    min_origin: Origin | None
    max_origin: Origin | None
    non_finite_origin: Origin | None
    """Of the first NaN or infinity."""
    history: tuple[HistoryPoint, ...] = field(repr=False)
    """Oldest first, and at most 256."""


@dataclass(frozen=True, eq=False, repr=False)
class Trial(Record):
    """A recipe's measured error. Each batch was quantized as `fake_quantize` would have done."""

    recipe: Recipe
    count: float
    """Of the values measured, weighted under decay. While it is 0 the figures below are None."""
    sqnr_db: float | None = None
    mean_squared_error: float | None = None
    bits_per_value: float | None = None
    """With each value's share of the scales and zero points."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stats(Record):
    """The statistics of one name's window, and what a recipe makes of them."""

    name: str
    """In full, spelled as when it was created."""
    count: int
    """Of the values that are finite, unmasked and valid. While it is 0 the next four are NaN."""
    mean: float
    std: float
    min: float
    max: float
    nan_count: int = 0
    """With a table's missing values."""
    inf_count: int = 0
    excluded_count: int = 0
    """Of the finite values outside `valid_range`."""
    late_count: int = 0
    """Of the batches that were older than the window's open steps."""
    last_step: int | None = None
    range: Range | None = None
    """None until there is data, and for a block recipe other than NVFP4."""
    sqnr_db: float | None = None
    """What the recipe would cost, like the next. Only `get` and `list` estimate it. A block recipe
    has the figure of its trial, or None."""
    clipped_fraction: float | None = None
    estimated_damage: float | None = None
    """From `sqnr_db` and the description's `sensitivity`."""
    trials: tuple[Trial, ...] = ()
    """From `get` and `list`: one for each of `settings.trials`."""
    quantile_levels: tuple[float, ...] = ()
    """The `quantiles` that were asked for, from 0 to 1."""
    quantiles: tuple[float, ...] = ()
    """The value at each of those, estimated from the histogram. NaN while `count` is 0."""
    channels: ChannelStats | None = field(default=None, repr=False)
    histogram: Histogram | None = field(default=None, repr=False)
    """When it was asked for."""
    trace: Trace | None = field(default=None, repr=False)
    """Likewise."""
    settings: Settings = field(repr=False)
    description: Description = field(default=Description(), repr=False)
    """What the tensor is, as far as that was recorded."""
    recipe: Recipe = field(repr=False)
    """The one that gave `range`."""

    def _repr_html_(self) -> str:
        return html_table(_native.stats_table([self]))


@dataclass(frozen=True, eq=False, repr=False)
class SecondMoments(Record):
    """Sums over the rows of a matrix X, whose columns are a name's channels."""

    products: NDArray[np.float32]
    """XᵀX."""
    magnitudes: NDArray[np.float32]
    """Each channel's sum of |x|."""
    count: int
    """Of the rows."""
    full_count: int
    """Of the rows that are in all the products. The others are only in the diagonal blocks."""
    is_exact: bool = False
    """Whether any split of the same rows among workers would have given the same bits."""
    lost_exactness: bool = False
    """Whether some workers sent the exact form, but under other bounds than the rest."""


@dataclass(frozen=True, eq=False, repr=False)
class SparseTensor(Record, Generic[T]):
    """Some elements of a dense tensor, in row-major order."""

    indices: T
    """Integers, shaped [n, rank]."""
    values: T
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class FakeQuantized(Record, Generic[T]):
    """The last four are set by `codes=True`, in the layout of a compressed-tensors checkpoint."""

    values: T
    """In the input's type, shape and dtype, and on its device."""
    range: Range | None
    """None for a block recipe other than NVFP4, and for an empty tensor without other data."""
    _: KW_ONLY
    codes: T | None = None
    scales: T | None = None
    zero_points: T | None = None
    """For integers that are not symmetric."""
    global_scale: T | None = None
    """For NVFP4: one float32, as the recipe's convention holds it."""


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(FakeQuantized[T]):
    stats: Stats = field(repr=False)
    outliers: SparseTensor[T] | None = None
    """The values that were clipped, when they were asked for."""


@dataclass(frozen=True, eq=False, repr=False)
class Gradients(Record, Generic[T]):
    """Of the input, and of the two ends of the range: numbers, or an array of channels."""

    inputs: T
    min: float | NDArray[np.float32]
    max: float | NDArray[np.float32]
    range: Range | None


@dataclass(frozen=True, eq=False, repr=False)
class TopValues(Record, Generic[T]):
    values: T
    indices: T


@dataclass(frozen=True)
class Snapshot:
    scope: str
    tag: str
    create_time: datetime
    tensor_count: int


@dataclass(frozen=True)
class Comparison:
    name: str
    drift: float | None
    """The Kolmogorov-Smirnov distance, from 0 to 1. None where either side has no data."""
    from_moments: bool = False
    """Whether the histograms were too coarse, so that `drift` is an estimate from the means and the
    standard deviations."""


@dataclass(frozen=True, kw_only=True)
class Incident:
    """One cause: the first of some symptoms, by step and then by order of execution."""

    kind: str
    """One of "non_finite", "spike", "collapse" and "divergent_source"."""
    name: str
    """In full, of the tensor that showed it first."""
    step: int
    labels: dict[str, str]
    """The source, such as its job, host and rank."""
    time: datetime
    finding: str
    """What was seen, as words that follow the name, such as "went to all zeros"."""
    source_count: int
    """How many sources showed the same there and then. `labels` are of the first to report it."""
    affected_count: int
    """How many other tensors have had symptoms that follow from it."""
    last_step: int
    """The last step with such a symptom, so far."""

    def __str__(self) -> str:
        def others(count: int, what: str) -> str:
            return f"{count} other {what}{'s' * (count != 1)}"

        text = f"{self.name} {self.finding} at step {self.step}"
        if self.labels:
            text += " on " + " ".join(f"{key}={value}" for key, value in self.labels.items())
        if self.source_count > 1:
            text += f", as on {others(self.source_count - 1, 'source')}"
        if self.affected_count > 0:
            text += f", and {others(self.affected_count, 'tensor')} followed"
        return text + "."
