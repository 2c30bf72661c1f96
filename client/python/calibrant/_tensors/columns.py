"""A table's columns as NumPy arrays, which share its memory where the layout allows."""

import importlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from calibrant import _native
from calibrant._base.arrays import BFLOAT16, Array, is_a
from calibrant._base.names import key_of, some_of
from calibrant.description import Description
from calibrant.errors import Error, InvalidArgument, warn

# A DataFrame of pandas or Polars, anything else that has Arrow's stream interface, or a mapping
# from names to arrays.
Table: TypeAlias = Any

COLUMN = Description(role="column")

_NO_ROWS = np.empty(0, np.float32)


class _NoNumbers(Exception):
    """Its text says what the column holds."""


class Columns:
    """The numeric columns of a table, as pairs of a column's name and an array.

    Iterating reads the table once. A column may come in several parts, each with the column's name.
    `passed_over` then has the columns that were skipped.
    """

    def __init__(self, table: Table, chosen: Iterable[str] | None = None) -> None:
        if isinstance(chosen, str):
            raise InvalidArgument(f"columns must be a list of names, not {chosen!r}")
        self._table = table
        self._chosen = None if chosen is None else {*map(_name_of, chosen)}
        self.passed_over: dict[str, str] = {}  # Each with its cause.
        self._repeated: set[str] = set()  # The keys that several columns have.

    def __iter__(self) -> Iterator[tuple[str, Array]]:
        # A part with only null lists does not show how long a row is, so it waits for the others.
        row_shapes: dict[str, tuple[int, ...]] = {}
        null_counts: Counter[str] = Counter()
        for name, column in self._parts():
            try:
                values = _numbers_in(column, takes_times=self._chosen is not None)
            except _NoNumbers as what:
                self._pass_over(name, str(what))
                continue
            if key_of(name) in self._repeated:
                raise InvalidArgument(f"two of the table's columns are both named {key_of(name)!r}")
            if values.shape[1:] == (1,) and getattr(column, "null_count", 0) == len(values):
                null_counts[name] += len(values)
                continue
            if values.size:
                row_shapes[name] = values.shape[1:]
            yield name, values
        for name, count in null_counts.items():
            yield name, np.full((count, *row_shapes.get(name, (1,))), np.nan, np.float32)

    def warn_of_others(self, named: set[str], prefix: str = "") -> None:
        """Names the columns that were passed over, unless `named` has them with that prefix."""
        new = {
            name: cause for name, cause in self.passed_over.items() if prefix + name not in named
        }
        named.update(prefix + name for name in new)
        if new:
            listed = some_of([f"{name!r} ({cause})" for name, cause in new.items()], limit=100)
            warn(f"passed over the columns {listed}; columns= chooses the ones to observe")

    def _parts(self) -> Iterator[tuple[str, Any]]:
        table = self._table
        # pandas' own export copies, adds the index, and fails whole for one column of mixed types.
        if is_a(table, "pandas", "DataFrame") or isinstance(table, Mapping):
            items = [(_name_of(label), column) for label, column in table.items()]
            yield from (items[i] for i in self._choose([name for name, _ in items]))
        elif hasattr(table, "__arrow_c_stream__"):
            yield from self._arrow_parts()
        else:
            raise InvalidArgument(
                "a table must be a DataFrame, an Arrow table or stream, or a dict of arrays, not "
                + type(table).__name__
            )

    def _arrow_parts(self) -> Iterator[tuple[str, Any]]:
        pa = arrow()
        try:
            reader = pa.RecordBatchReader.from_stream(_exportable(self._table))
            names, types = reader.schema.names, reader.schema.types
            index = (reader.schema.pandas_metadata or {}).get("index_columns", [])
            places = self._choose(names, index)
            yield from ((names[i], pa.nulls(0, types[i])) for i in places)  # There may be no batch.
            for batch in reader:
                yield from ((names[i], batch.column(i)) for i in places)
        except (pa.ArrowException, OSError) as error:
            raise InvalidArgument(f"the table cannot be read: {error}") from error

    def _choose(self, names: Sequence[str], index: Collection[object] = ()) -> list[int]:
        if missing := sorted((self._chosen or set()) - {*names}):
            raise InvalidArgument(
                f"the table has no column {missing[0]!r}; its columns are {some_of(names)}"
            )
        places = []
        for place, name in enumerate(names):
            if self._chosen is not None and name not in self._chosen:
                continue
            try:
                _native.check_name(name)
            except Error as cause:
                self._pass_over(name, str(cause))
                continue
            if self._chosen is None and name in index:
                self._pass_over(name, "pandas' index")
            else:
                places.append(place)
        counts = Counter(key_of(names[place]) for place in places)
        self._repeated = {key for key, count in counts.items() if count > 1}
        return places

    def _pass_over(self, name: str, cause: str) -> None:
        if self._chosen is not None:
            raise InvalidArgument(f"column {name!r} cannot be observed: {cause}")
        self.passed_over[name] = cause


def arrow(module: str = "pyarrow") -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Error(
            "this table needs pyarrow, which the extra calibrant[tables] installs"
        ) from error


def _exportable(table: Table) -> Table:
    """Arrow has no type for the 128-bit integers of Polars."""
    if not is_a(table, "polars", "DataFrame"):
        return table
    return table.with_columns(x.cast(float) for x in table if str(x.dtype).endswith("Int128"))


def _name_of(label: object) -> str:
    """The levels of a MultiIndex become scopes."""
    return "/".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _numbers_in(column: Any, *, takes_times: bool) -> Array:
    if is_a(getattr(column, "dtype", None), "pandas", "SparseDtype"):
        column = np.asarray(column)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and (dtype.kind in "fiub" or dtype == BFLOAT16):
        if np.ma.isMaskedArray(column) or dtype == np.longdouble:
            return np.asarray(np.ma.asarray(column, np.float32).filled(np.nan))
        return np.asarray(column)
    pa = arrow()
    try:
        array = column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        raise _NoNumbers("mixed or unknown types") from None
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks() if array.num_chunks != 1 else array.chunk(0)
    if takes_times and pa.types.is_temporal(array.type):
        return _seconds_of(array)
    if not is_numeric(array.type):
        raise _NoNumbers(array.type)
    return _values_of(array)


def _seconds_of(times: Any) -> Array:
    """Since 1970, unless they are durations."""
    values = times.to_numpy(zero_copy_only=False)
    if values.dtype.kind not in "Mm":
        raise _NoNumbers(times.type)
    spans = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return np.asarray(spans / np.timedelta64(1, "s"))


def _is_encoded(kind: Any) -> bool:
    return bool(arrow().types.is_dictionary(kind) or arrow().types.is_run_end_encoded(kind))


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field") and not arrow().types.is_map(kind)


def is_numeric(kind: Any) -> bool:
    types = arrow().types
    if storage := getattr(kind, "storage_type", None):  # A tensor is a list, and a period is not.
        return _is_list(storage) and is_numeric(storage)
    if _is_list(kind) or _is_encoded(kind):
        return is_numeric(kind.value_type)
    tests = types.is_floating, types.is_integer, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def _values_of(array: Any) -> Array:
    """Nulls become NaN."""
    pa, kind = arrow(), array.type
    if len(array) == 0:
        return _NO_ROWS
    if hasattr(kind, "storage_type"):
        values, shape = _values_of(array.storage), getattr(kind, "shape", [None])
        is_whole = None not in shape and values.size == len(array) * np.prod(shape)
        return values.reshape(len(array), *shape) if is_whole else values
    if _is_list(kind):
        return _rows_of(array)
    if _is_encoded(kind):
        decode = "dictionary_decode" if pa.types.is_dictionary(kind) else "run_end_decode"
        return _values_of(arrow("pyarrow.compute").call_function(decode, [array]))
    if pa.types.is_decimal(kind):
        array = array.cast(pa.float64())
    elif array.null_count and not pa.types.is_floating(kind):
        array = array.cast(pa.float32(), safe=False)
    numbers: Array = array.to_numpy(zero_copy_only=False)
    return numbers


def _rows_of(lists: Any) -> Array:
    """Shaped [rows, length], or [values, 1] if the lengths differ. A null is a row of NaN."""
    values = _values_of(lists.flatten())
    lengths = arrow("pyarrow.compute").list_value_length(lists).drop_null().unique().to_pylist()
    (length, *others) = lengths or [getattr(lists.type, "list_size", 1)]
    present = len(lists) - lists.null_count
    if others or len(values) != present * length:
        gaps = np.full(lists.null_count, np.nan, np.float32)
        return (np.append(values, gaps) if len(gaps) else values).reshape(-1, 1)
    values = values.reshape(present, length, *values.shape[1:])
    if lists.null_count == 0:
        return values
    rows = np.full((len(lists), *values.shape[1:]), np.nan, np.float32)
    rows[lists.is_valid().to_numpy(zero_copy_only=False)] = values
    return rows
