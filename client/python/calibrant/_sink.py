"""Where the framework helpers put what they capture."""

import dataclasses
from typing import Unpack

import numpy as np

from calibrant import _merge
from calibrant._arrays import MAX_RANK, Tensor
from calibrant._names import full_name
from calibrant._protos import settings_of
from calibrant._selection import SelectionArguments
from calibrant.collector import Collector
from calibrant.errors import InvalidArgument, NotFound, Unavailable
from calibrant.scope import Scope
from calibrant.settings import Settings, SettingsArguments
from calibrant.v1.calibrant_pb2 import GetRequest
from calibrant.v1.stats_pb2 import Stats

# It has every axis and no values, so a batch of it only declares its name.
_NOTHING = np.empty((0,) * MAX_RANK, np.float32)


class Sink:
    """Sends tensors to a scope, or if `local` summarizes them here and merges each step.

    Either way the server ends up with the same names and statistics. Not thread-safe.
    """

    def __init__(self, scope: Scope, local: bool, settings: SettingsArguments) -> None:
        self._scope = scope
        self._local = local
        # Without any, a name that exists keeps its own.
        self._settings = Settings(**settings) if settings else None
        if local and settings.get("keep_last"):
            raise InvalidArgument("keep_last needs the batches themselves, so local must be false")
        self._found: dict[str, Settings] = {}
        self._collector = Collector()
        self._pending = 0  # Batches in the collector.
        self._step: int | None = None
        self._drops = scope._connection.options.on_full == "drop"
        self._patience = 0 if self._drops else None

    def declare(self, name: str) -> None:
        self._scope.observe(name, _NOTHING, settings=self._settings)

    def observe(
        self, name: str, x: Tensor, step: int | None, **where: Unpack[SelectionArguments]
    ) -> None:
        if not self._local:
            self._scope.observe(name, x, step=step, settings=self._settings, **where)
            return
        settings = self._settings or self._settings_of(name)
        # Without a step, each batch is its name's next, which only a window can tell.
        if step != self._step or (step is None and settings.window and name in self._collector):
            self._merge(self._patience)
        self._step = step
        if name not in self._collector:
            self._collector.declare(name, **vars(settings))
        self._collector.observe(name, x, **where)
        self._pending += 1

    def flush(self) -> None:
        """Makes all durable, and raises for refusals. A client that drops gives up if it must."""
        self._merge(patience=None)
        try:
            self._scope.flush()
        except Unavailable:
            if not self._drops:
                raise

    def _settings_of(self, name: str) -> Settings:
        """Those that the name has on the server, which a summary must be made under."""
        if name not in self._found:
            request = GetRequest(name=full_name(self._scope.path, name))
            try:
                stats = self._scope._connection.call("Get", request, Stats, self._patience)
                self._found[name] = dataclasses.replace(settings_of(stats.settings), recipe=None)
            except (NotFound, Unavailable) as error:
                if isinstance(error, Unavailable) and not self._drops:
                    raise
                self._found[name] = Settings()
        return self._found[name]

    def _merge(self, patience: float | None) -> None:
        if not self._pending:
            return
        connection = self._scope._connection
        # A merge that fails may have counted, so it is never sent again.
        collector, self._collector = self._collector, Collector()
        pending, self._pending = self._pending, 0
        try:
            _merge.merge(connection, self._scope.path, collector, None, self._step, patience)
        except Unavailable as error:
            if not self._drops:
                raise
            connection.ledger.note_dropped(pending, str(error))
