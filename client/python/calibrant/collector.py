"""Summaries made in this process, to send kilobytes in place of tensors."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, Unpack

from calibrant import _native
from calibrant._base.arrays import Tensor
from calibrant._base.names import ErrorLabel, full_name, key_of
from calibrant._calls.questions import answer, checked_levels, checked_pattern
from calibrant._tensors import cuda
from calibrant._tensors.columns import COLUMN, Columns, Table
from calibrant._tensors.selection import Selection, SelectionArguments, selection
from calibrant.description import Description
from calibrant.errors import InvalidArgument, NotFound, Unavailable
from calibrant.recipe import Recipe
from calibrant.results import Stats
from calibrant.rows import Rows
from calibrant.settings import DeclareArguments, Settings, declaration, only_describes

T = TypeVar("T")

_UNDESCRIBED = Description()


class _Entry(NamedTuple):
    name: str  # As it was first spelled.
    settings: Settings
    description: Description
    accumulator: _native.Accumulator


class EncodedSummary(NamedTuple):
    name: str
    settings: Settings
    description: Description
    data: bytes  # Empty while the tensor has had no values.


def _declared(
    entry: _Entry | None, name: str, settings: Settings, description: Description = _UNDESCRIBED
) -> _Entry:
    """What `entry` becomes when `settings` and `description` are declared for it."""
    if entry is None:
        return _Entry(name, settings, description, _native.Accumulator(settings))
    if settings is not entry.settings:
        _native.check_tracks_like(entry.settings, settings)
    entry = entry._replace(description=entry.description.updated(description))
    return entry._replace(settings=settings) if settings.recipe else entry


class Collector:
    """Adds up batches in this process, and answers `get` and `list` without a server.

    A collector keeps one summary for each tensor, made by the code that the server uses.
    `Scope.merge` sends the summaries to a server, where their names are relative to that scope and
    all of a tensor's batches count as one step.

    A collector is picklable and thread-safe. It works in a forked process unless it holds values
    from CUDA tensors. A call that raises changes nothing. The exception is DataLoss, which means
    that a GPU has lost a tensor's values: reading the collector then raises until `clear`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._named_columns: set[str] = set()  # Passed over, and warned of.

    def declare(self, name: str, **settings: Unpack[DeclareArguments]) -> None:
        """Creates a tensor with the given settings, or checks that an existing tensor has them.

        It takes the fields of `Settings` and `Description`, as `Scope.declare` does. Raises
        InvalidArgument for a wrong setting, and Conflict if the tensor exists with settings or a
        role that do not agree.
        """
        key = key_of(full_name("", name))
        with ErrorLabel(name), self._lock:
            entry, (wanted, description) = self._entries.get(key), declaration(settings)
            if entry and only_describes(settings):
                wanted = entry.settings
            self._entries[key] = _declared(entry, name, wanted, description)

    def observe(self, name: str, x: Tensor, **where: Unpack[SelectionArguments]) -> None:
        """Adds the batch `x` to a tensor's summary, and creates the tensor if it is new.

        `where` takes the axis, mask and lengths that `Scope.observe` describes.

        A batch in host memory is summarized on this thread, without the GIL. For a CUDA batch one
        kernel is queued, and the summary stays on the GPU until it is read. Once the tensor has had
        a batch from that GPU, a CUDA graph may capture the call, and each replay then counts.

        Raises InvalidArgument for a wrong type, axis, channel count or mask.
        """
        key = key_of(full_name("", name))
        with ErrorLabel(name):
            if "step" in where:
                raise InvalidArgument("a collector is one step; give the step to merge")
            chosen = selection(x, **where)
            if cuda.is_on_gpu(x) and self._added_on_gpu(key, name, chosen):
                return
            entry = self._entry_for(key, name, chosen)
            summary = chosen.summarize(entry.accumulator)
            with self._lock:
                # Another thread may have made or replaced the entry meanwhile.
                if (current := self._entries.get(key, entry)) is not entry:
                    _declared(current, name, dataclasses.replace(entry.settings, recipe=None))
                current.accumulator.add(summary)
                self._entries[key] = current

    def observe_table(self, table: Table, *, columns: Iterable[str] | None = None) -> None:
        """Adds each numeric column of a table to the tensor named after it.

        It takes the tables that `Scope.observe_table` takes. Raises InvalidArgument if the table
        cannot be read, or if a column in `columns` is missing or cannot be observed.
        """
        found = Columns(table, columns)
        parts: dict[str, _Entry] = {}
        for name, values in found:
            with ErrorLabel(name):
                if name not in parts:
                    entry = self._entries.get(key_of(name))
                    settings = (
                        dataclasses.replace(entry.settings, recipe=None) if entry else Settings()
                    )
                    parts[name] = _declared(None, name, settings, COLUMN)
                if values.size:
                    accumulator = parts[name].accumulator
                    accumulator.add(selection(values).summarize(accumulator))
        found.warn_of_others(self._named_columns)
        self._add_all(
            [(e.name, e.settings, COLUMN, e.accumulator.summary()) for e in parts.values()]
        )

    def get(
        self,
        name: str,
        recipe: Recipe | None = None,
        *,
        histogram: bool = False,
        quantiles: Iterable[float] = (),
    ) -> Stats:
        """Returns a tensor's statistics and range, as `Scope.get` would after a merge.

        Raises NotFound if the tensor does not exist, and InvalidArgument for a wrong argument.
        """
        key = key_of(full_name("", name))
        with ErrorLabel(name):
            levels = checked_levels(quantiles)
            if key not in self._entries:
                nearest = " or ".join(_native.nearest_names(key, [*self._entries]))
                raise NotFound("there is no such name" + (nearest and f"; did you mean {nearest}?"))
        (found,) = self._read(_native.Accumulator.summary, [key])
        return answer(*found, recipe, levels, histogram=histogram)

    def list(
        self,
        recipe: Recipe | None = None,
        *,
        match: str | None = None,
        quantiles: Iterable[float] = (),
    ) -> Rows[Stats]:
        """Returns the statistics of the tensors in name order, as `Scope.list` would after a merge.

        Raises InvalidArgument for a wrong argument.
        """
        pattern, levels = checked_pattern(match), checked_levels(quantiles)
        keys = sorted(key_of(name) for name in self if _native.matches(name, pattern))
        found = self._read(_native.Accumulator.summary, keys)
        return Rows(Stats, (answer(*each, recipe, levels) for each in found))

    def merge(self, other: "Collector") -> None:
        """Adds all the summaries of `other` to this collector, and leaves `other` unchanged.

        Raises Conflict or InvalidArgument if the two disagree on a tensor's settings, role or
        channel count.
        """
        self._add_all(checked_collector(other)._read(_native.Accumulator.summary))

    def clear(self) -> None:
        """Forgets all values, but keeps the tensors and their settings.

        A CUDA graph that has captured `observe` goes on adding to the collector.
        """
        self._read(_native.Accumulator.clear)

    def __iter__(self) -> Iterator[str]:
        """Yields the tensors' names, in the order in which the tensors were created."""
        with self._lock:
            return iter([entry.name for entry in self._entries.values()])

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: str) -> bool:
        return key_of(name) in self._entries

    def __repr__(self) -> str:
        count = sum(count for *_, count in self._read(_native.Accumulator.count))
        return f"<Collector of {len(self):,} names and {count:,} values>"

    def __getstate__(self) -> dict[str, Any]:
        summaries = encode(self)
        return {
            "summaries": [(s.name, s.settings, s.data) for s in summaries],
            "descriptions": {s.name: s.description for s in summaries},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Collector.__init__(self)
        descriptions = state.get("descriptions", {})  # The first release's pickles have none.
        for name, settings, data in state["summaries"]:
            with ErrorLabel(name):
                description = descriptions.get(name, _UNDESCRIBED)
                self._add_all([(name, settings, description, _native.Summary.decode(data))])

    def _entry_for(self, key: str, name: str, chosen: Selection) -> _Entry:
        return self._entries.get(key) or _declared(None, name, Settings(axis=chosen.axis))

    def _added_on_gpu(self, key: str, name: str, chosen: Selection) -> bool:
        try:
            with cuda.lent(chosen) as batch, self._lock:
                entry = self._entry_for(key, name, chosen)
                entry.accumulator.add_on_gpu(batch)
                self._entries[key] = entry
        except Unavailable as cause:
            cuda.warn_of_host_copy(name, cause)
            return False
        return True

    def _read(
        self, read: Callable[[_native.Accumulator], T], keys: Iterable[str] | None = None
    ) -> Sequence[tuple[str, Settings, Description, T]]:
        """Entries, by default all, with what `read` gives of each. They wait for GPUs at once."""
        results = []
        with self._lock:
            entries = [self._entries[key] for key in (self._entries if keys is None else keys)]
            for entry in entries:
                entry.accumulator.start_collecting()
            for name, settings, description, accumulator in entries:
                with ErrorLabel(name):
                    results.append((name, settings, description, read(accumulator)))
        return results

    def _add_all(self, parts: Sequence[tuple[str, Settings, Description, _native.Summary]]) -> None:
        with self._lock:
            entries = []
            for name, settings, description, summary in parts:
                with ErrorLabel(name):
                    entry = self._entries.get(key_of(name))
                    entries.append(_declared(entry, name, settings, description))
                    entries[-1].accumulator.check_add(summary)
            for entry, (name, *_, summary) in zip(entries, parts, strict=True):
                entry.accumulator.add(summary)
                self._entries[key_of(name)] = entry


def checked_collector(given: object) -> Collector:
    if not isinstance(given, Collector):
        raise InvalidArgument(f"only a Collector can be merged, not {type(given).__name__}")
    return given


def encode(collector: Collector) -> list[EncodedSummary]:
    return [EncodedSummary(*each) for each in collector._read(_native.Accumulator.encoded)]
