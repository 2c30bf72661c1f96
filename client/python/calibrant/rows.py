"""Lists of results, which show as tables."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

from calibrant import _native
from calibrant._base.html import html_table
from calibrant.results import Comparison, Incident, Snapshot, Stats

if TYPE_CHECKING:
    import pandas

T = TypeVar("T", bound=Stats | Comparison | Incident | Snapshot)

_ROWS_SHOWN = 200

# The columns of a Stats. Those of its quantiles stand between the two groups.
_RANGE_FIELDS = {
    "range_min": "min",
    "range_max": "max",
    "scale": "scale",
    "zero_point": "zero_point",
}
_BEFORE_QUANTILES = ("name", "count", "mean", "std", "min")
_COUNTS = ("nan_count", "inf_count", "excluded_count", "late_count")
_AFTER_QUANTILES = ("max", *_COUNTS, "last_step", *_RANGE_FIELDS, "sqnr_db", "clipped_fraction")


class Rows(list[T]):
    """A list that prints as a table, shows as one in a notebook, and converts to a DataFrame."""

    def __init__(self, kind: type[T], rows: Iterable[T] = ()) -> None:
        super().__init__(rows)
        self._kind: type[T] = kind

    def to_pandas(self) -> "pandas.DataFrame":
        """Returns a pandas DataFrame with a row for each result. It needs pandas to be installed.

        The columns of quantiles have headings such as "50%", as in `DataFrame.describe`.
        """
        import pandas

        records = [_record_of(row) for row in self]
        return pandas.DataFrame(records, columns=None if records else self._headings())

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Rows[T]": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "T | Rows[T]":
        if isinstance(index, slice):
            return Rows(self._kind, super().__getitem__(index))
        return super().__getitem__(index)

    def __str__(self) -> str:
        return _native.aligned(self._cells(len(self))).rstrip("\n")

    def __repr__(self) -> str:
        return (_native.aligned(self._cells(_ROWS_SHOWN)) + self._rest()).rstrip("\n")

    def _repr_html_(self) -> str:
        return html_table(self._cells(_ROWS_SHOWN), self._rest())

    def _headings(self) -> list[str]:
        if self._kind is Stats:
            return [*_BEFORE_QUANTILES, *_AFTER_QUANTILES]
        return [field.name for field in dataclasses.fields(self._kind)]

    def _cells(self, count: int) -> list[list[str]]:
        shown: list[Any] = self[:count]
        if self._kind is Stats:
            return _native.stats_table(shown)
        headings = [heading.upper().replace("_", " ") for heading in self._headings()]
        return [headings, *([*map(_text_of, _record_of(row).values())] for row in shown)]

    def _rest(self) -> str:
        return f"and {len(self) - _ROWS_SHOWN:,} more" if len(self) > _ROWS_SHOWN else ""


def _record_of(row: Stats | Comparison | Incident | Snapshot) -> dict[str, Any]:
    if not isinstance(row, Stats):
        return dataclasses.asdict(row)
    quantiles = zip(map(_native.quantile_label, row.quantile_levels), row.quantiles, strict=True)
    return _fields(row, _BEFORE_QUANTILES) | dict(quantiles) | _fields(row, _AFTER_QUANTILES)


def _fields(stats: Stats, headings: Iterable[str]) -> dict[str, Any]:
    ends = {heading: getattr(stats.range, field, None) for heading, field in _RANGE_FIELDS.items()}
    return {each: ends[each] if each in ends else getattr(stats, each) for each in headings}


def _text_of(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4f}"
        case datetime():
            return f"{value:%Y-%m-%dT%H:%M:%SZ}"
        case dict():
            return " ".join(f"{key}={each}" for key, each in value.items())
    return str(value)
