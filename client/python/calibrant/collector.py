"""Summaries made in this process, to send kilobytes in place of tensors."""

import dataclasses
import threading
from collections.abc import Iterator
from typing import NamedTuple, Unpack

from calibrant import _native
from calibrant._arrays import Tensor
from calibrant._names import Blame, full_name, key_of
from calibrant._selection import SelectionArguments, selection
from calibrant.errors import InvalidArgument
from calibrant.settings import Settings, SettingsArguments


class _Entry(NamedTuple):
    name: str  # As it was first spelled.
    settings: Settings
    accumulator: _native.Accumulator


class EncodedSummary(NamedTuple):
    name: str
    settings: Settings
    data: bytes  # Empty while the name has had no values.


def _declared(entry: _Entry | None, name: str, settings: Settings) -> _Entry:
    """What `entry` becomes when `settings` are declared for it."""
    if entry is None:
        return _Entry(name, settings, _native.Accumulator(settings))
    if settings is not entry.settings:
        _native.check_tracks_like(entry.settings, settings)
    return entry._replace(settings=settings) if settings.recipe else entry


class Collector:
    """Summarizes tensors with the service's own kernels, and needs no server until `Scope.merge`.

    Its names are relative to the scope that it is merged into, and all its data is one step. It is
    picklable and thread-safe, and works in a forked process. An error changes nothing.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}

    def declare(self, name: str, **settings: Unpack[SettingsArguments]) -> None:
        """Creates a name, or checks that it has these settings; otherwise raises Conflict."""
        key = key_of(full_name("", name))
        with Blame(name), self._lock:
            self._entries[key] = _declared(self._entries.get(key), name, Settings(**settings))

    def observe(self, name: str, x: Tensor, **where: Unpack[SelectionArguments]) -> None:
        """Adds `x` to the name's summary, on this thread and without the GIL.

        A contiguous tensor on the host is not copied; one on a GPU is copied to the host first.
        Raises InvalidArgument for a wrong type, axis, channel count or mask.
        """
        key = key_of(full_name("", name))
        with Blame(name):
            if "step" in where:
                raise InvalidArgument("a collector is one step; give the step to merge")
            chosen = selection(x, **where)
            entry = self._entries.get(key) or _declared(None, name, Settings(axis=chosen.axis))
            summary = entry.accumulator.summarize(
                chosen.values.elements,
                chosen.values.dtype,
                chosen.axis,
                chosen.mask.elements if chosen.mask else None,
                chosen.mask_axes,
                chosen.lengths,
                chosen.last_valid,
            )
            with self._lock:
                # Another thread may have made or replaced the entry meanwhile.
                if (current := self._entries.get(key, entry)) is not entry:
                    _declared(current, name, dataclasses.replace(entry.settings, recipe=None))
                current.accumulator.add(summary)
                self._entries[key] = current

    def merge(self, other: "Collector") -> None:
        """Adds all of `other`. Raises Conflict or InvalidArgument where a name does not fit."""
        if not isinstance(other, Collector):
            raise InvalidArgument(f"only a Collector can be merged, not {type(other).__name__}")
        with other._lock:
            parts = [(e.name, e.settings, e.accumulator.summary()) for e in other._entries.values()]
        self._add_all(parts)

    def clear(self) -> None:
        """Forgets the values, and keeps the names and their settings."""
        with self._lock:
            self._entries = {
                k: _declared(None, e.name, e.settings) for k, e in self._entries.items()
            }

    def __iter__(self) -> Iterator[str]:
        """The names, in the order in which they came."""
        with self._lock:
            return iter([entry.name for entry in self._entries.values()])

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: str) -> bool:
        return key_of(name) in self._entries

    def __repr__(self) -> str:
        with self._lock:
            count = sum(entry.accumulator.count() for entry in self._entries.values())
        return f"<Collector of {len(self):,} names and {count:,} values>"

    def __getstate__(self) -> dict[str, list[tuple[str, Settings, bytes]]]:
        return {"summaries": [(s.name, s.settings, s.data) for s in encode(self)]}

    def __setstate__(self, state: dict[str, list[tuple[str, Settings, bytes]]]) -> None:
        Collector.__init__(self)
        for name, settings, data in state["summaries"]:
            with Blame(name):
                self._add_all([(name, settings, _native.Summary.decode(data))])

    def _add_all(self, parts: list[tuple[str, Settings, _native.Summary]]) -> None:
        with self._lock:
            sums = {}
            for name, settings, summary in parts:
                with Blame(name):
                    entry = _declared(self._entries.get(key_of(name)), name, settings)
                    total = _native.Accumulator(entry.settings)
                    total.add(entry.accumulator.summary())
                    total.add(summary)
                sums[key_of(name)] = entry._replace(accumulator=total)
            self._entries.update(sums)


def encode(collector: Collector) -> list[EncodedSummary]:
    with collector._lock:
        entries = collector._entries.values()
        return [EncodedSummary(e.name, e.settings, e.accumulator.encoded()) for e in entries]
