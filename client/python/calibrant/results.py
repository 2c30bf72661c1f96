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
    """A quantization range, with the scale and zero point that follow from it.

    Each field is a number, or for a recipe per channel an array with an entry for each channel.
    Given `min` and `max`, the op of the framework that the recipe's convention names produces the
    output that Calibrant does. For NVFP4, `scale` multiplies the scales of the blocks.
    """

    min: float | NDArray[np.float32]
    max: float | NDArray[np.float32]
    scale: float | NDArray[np.float32]
    zero_point: int | NDArray[np.int32]


@dataclass(frozen=True, eq=False, repr=False)
class ChannelStats(Record):
    """The statistics of each channel. Each field is the `Stats` field of that name, as an array."""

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
    """A tensor's non-empty bins: each bin's bfloat16 value, in ascending order, and its count."""

    values: NDArray[np.float32]
    counts: NDArray[np.float64]


@dataclass(frozen=True)
class Origin:
    """Where a batch or a merge came from: its client's labels, its step, and when it arrived."""

    labels: dict[str, str]
    step: int
    time: datetime


@dataclass(frozen=True)
class HistoryPoint:
    """The statistics of the values that arrived since the previous point of a tensor's history.

    `time` and `step` belong to the last batch that the point covers.
    """

    time: datetime
    step: int
    count: int
    """The number of values that counted. If it is 0, `min`, `max`, `mean` and `std` are NaN."""
    non_finite_count: int
    min: float
    max: float
    mean: float
    std: float


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Who sent a tensor's values, and when. It covers all time, whatever the tensor's window."""

    first_seen: datetime
    last_seen: datetime | None
    min: float | None
    max: float | None
    min_origin: Origin | None
    max_origin: Origin | None
    non_finite_origin: Origin | None
    """Who sent the first NaN or infinity."""
    history: tuple[HistoryPoint, ...] = field(repr=False)
    """At most 256 points, the oldest first."""


@dataclass(frozen=True, eq=False, repr=False)
class Trial(Record):
    """The measured error of one recipe in `Settings.trials`.

    Each batch was quantized by itself, as `fake_quantize` would do it.
    """

    recipe: Recipe
    count: float
    """The number of values measured, weighted under a decay window. If it is 0, `sqnr_db`,
    `mean_squared_error` and `bits_per_value` are None.
    """
    sqnr_db: float | None = None
    mean_squared_error: float | None = None
    bits_per_value: float | None = None
    """The bits that a value takes, including its share of the scales and zero points."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stats(Record):
    """The statistics of the values in a tensor's window, and the range that a recipe chooses.

    `count`, `mean`, `std`, `min` and `max` cover the values that are finite, not masked, and inside
    `valid_range`. If `count` is 0, then `mean`, `std`, `min` and `max` are NaN. `channels` is set
    for a tensor with a channel axis, and `histogram` and `trace` only if `get` was asked for them.
    """

    name: str
    """The tensor's full name, spelled as it was when the tensor was created."""
    count: int
    """The number of values that are finite, not masked, and inside `valid_range`."""
    mean: float
    std: float
    min: float
    max: float
    nan_count: int = 0
    """The number of NaN values, which includes a table's missing values."""
    inf_count: int = 0
    excluded_count: int = 0
    """The number of finite values outside `valid_range`."""
    late_count: int = 0
    """The number of batches that were left out because their step was too old for the window."""
    last_step: int | None = None
    range: Range | None = None
    """The range that `recipe` chooses. None without data, and for block recipes except NVFP4."""
    sqnr_db: float | None = None
    """The signal-to-quantization-noise ratio that the recipe would give. Only `get` and `list`
    estimate it. For a block recipe it is the figure that the recipe's trial measured, or None.
    """
    clipped_fraction: float | None = None
    """The fraction of the values that the recipe would clip. Only `get` and `list` estimate it."""
    estimated_damage: float | None = None
    """The KL divergence that quantizing the tensor would add to the model's predictions, as
    estimated from `sqnr_db` and the description's `sensitivity`.
    """
    trials: tuple[Trial, ...] = ()
    """The result for each recipe in `settings.trials`. Only `get` and `list` fill it in."""
    quantile_levels: tuple[float, ...] = ()
    """The levels that the call's `quantiles` argument asked for, from 0 to 1."""
    quantiles: tuple[float, ...] = ()
    """The value at each of `quantile_levels`, estimated from the histogram. NaN if `count` is 0."""
    channels: ChannelStats | None = field(default=None, repr=False)
    histogram: Histogram | None = field(default=None, repr=False)
    """Set only by `get(..., histogram=True)`."""
    trace: Trace | None = field(default=None, repr=False)
    """Set only by `get(..., trace=True)`."""
    settings: Settings = field(repr=False)
    description: Description = field(default=Description(), repr=False)
    """What the tensor is in its model, as far as that was recorded."""
    recipe: Recipe = field(repr=False)
    """The recipe that chose `range`."""

    def _repr_html_(self) -> str:
        return html_table(_native.stats_table([self]))


@dataclass(frozen=True, eq=False, repr=False)
class SecondMoments(Record):
    """Sums over the rows of a matrix X, which has a column for each of a tensor's channels."""

    products: NDArray[np.float32]
    """The matrix XᵀX."""
    magnitudes: NDArray[np.float32]
    """Each channel's sum of |x|."""
    count: int
    """The number of rows in X."""
    full_count: int
    """The number of rows that count in all of `products`. The other rows were calibrated with
    `diagonal=True`, and count only in the blocks on the diagonal.
    """
    is_exact: bool = False
    """Whether the sums are independent, bit for bit, of how the rows were split among workers."""
    lost_exactness: bool = False
    """Whether some workers sent exact sums, but the total is not exact. That happens if their
    bounds differed, if others did not use `exact=True`, or if there are 2^23 rows or more.
    """


@dataclass(frozen=True, eq=False, repr=False)
class SparseTensor(Record, Generic[T]):
    """Some elements of a dense tensor, in row-major order."""

    indices: T
    """Integers, shaped [n, rank]."""
    values: T
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class FakeQuantized(Record, Generic[T]):
    """Values that were rounded to a recipe's levels, and the range that was used.

    `codes`, `scales`, `zero_points` and `global_scale` are set only if the call had `codes=True`.
    They have the layout of a compressed-tensors checkpoint.
    """

    values: T
    """The rounded values, with the input's framework, shape, dtype and device."""
    range: Range | None
    """None for block recipes except NVFP4, and for an empty batch of a tensor without data."""
    _: KW_ONLY
    codes: T | None = None
    scales: T | None = None
    zero_points: T | None = None
    """Set only for integer formats that are not symmetric."""
    global_scale: T | None = None
    """Set only for NVFP4: one float32, in the form that the recipe's convention stores."""


@dataclass(frozen=True, eq=False, repr=False)
class Quantized(FakeQuantized[T]):
    """What `Scope.quantize` returns: a `FakeQuantized`, with the tensor's statistics."""

    stats: Stats = field(repr=False)
    outliers: SparseTensor[T] | None = None
    """The input values that were clipped. Set only if the call had `outliers=True`."""


@dataclass(frozen=True, eq=False, repr=False)
class Gradients(Record, Generic[T]):
    """The gradients of fake quantization, for its input and for the two ends of its range.

    `min` and `max` are numbers, or for a recipe per channel arrays with an entry for each channel.
    """

    inputs: T
    min: float | NDArray[np.float32]
    max: float | NDArray[np.float32]
    range: Range | None


@dataclass(frozen=True, eq=False, repr=False)
class TopValues(Record, Generic[T]):
    """What `Ops.top_k` returns: the largest values, and their indices along the last axis."""

    values: T
    indices: T


@dataclass(frozen=True)
class Snapshot:
    """A saved state of a scope's tensors, which calls refer to by its `tag`."""

    scope: str
    tag: str
    create_time: datetime
    tensor_count: int


@dataclass(frozen=True)
class Comparison:
    """How far one tensor's distribution has drifted since a snapshot."""

    name: str
    drift: float | None
    """The Kolmogorov-Smirnov distance, from 0 to 1. None where either side has no data."""
    from_moments: bool = False
    """Whether the histograms were too coarse, so that `drift` is an estimate from the means and the
    standard deviations."""


@dataclass(frozen=True, kw_only=True)
class Incident:
    """One thing that went wrong in a run.

    A *symptom* is a sign of trouble in one tensor, such as a NaN or a spike. An incident joins the
    symptoms that have one cause, and describes the first of them, by step and then by order of
    execution. A *source* is a sender of batches, and is known by its client's labels.
    """

    kind: str
    """One of "non_finite", "spike", "collapse" and "divergent_source"."""
    name: str
    """The full name of the tensor that showed the first symptom."""
    step: int
    labels: dict[str, str]
    """The labels of the first source to report the symptom, such as its job, host and rank."""
    time: datetime
    finding: str
    """What was seen, as words that follow the name, such as "went to all zeros"."""
    source_count: int
    """How many sources showed this symptom in this tensor at this step."""
    affected_count: int
    """How many other tensors have had symptoms that follow from this incident."""
    last_step: int
    """The latest step so far with a symptom that belongs to this incident."""

    def __str__(self) -> str:
        return _native.incident_sentence(self)
