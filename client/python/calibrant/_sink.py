"""Where the framework helpers put what they capture."""

from typing import Unpack

import numpy as np

from calibrant._arrays import MAX_RANK, Tensor
from calibrant._batch import Header
from calibrant._names import full_name
from calibrant._selection import SelectionArguments
from calibrant.description import Description
from calibrant.errors import InvalidArgument, Unavailable
from calibrant.options import Summarize
from calibrant.scope import Scope
from calibrant.settings import Settings, SettingsArguments

# It has every axis and no values, so a batch of it only declares its name.
_NOTHING = np.empty((0,) * MAX_RANK, np.float32)


class Sink:
    """Observes tensors in a scope, all under one set of settings.

    `local` overrides the client's `summarize`: True is "client", and False is "server".
    """

    def __init__(self, scope: Scope, local: bool | None, settings: SettingsArguments) -> None:
        if local and settings.get("keep_last"):
            raise InvalidArgument("keep_last needs the batches themselves, so local must be false")
        self._scope = scope
        self._where: Summarize | None = None if local is None else "client" if local else "server"
        # Without any, a name that exists keeps its own.
        self._settings = Settings(**settings) if settings else None

    def declare(self, name: str, description: Description | None = None) -> None:
        self._scope._observe(self._header(name, None, description), _NOTHING, "server", {})

    def observe(
        self,
        name: str,
        x: Tensor,
        step: int | None,
        description: Description | None = None,
        **where: Unpack[SelectionArguments],
    ) -> None:
        self._scope._observe(self._header(name, step, description), x, self._where, where)

    def channel_axis(self, name: str) -> int | None:
        """Raises Unavailable if only the server knows it, and does not answer."""
        connection = self._scope._connection
        settings = self._settings or connection.summarizer.settings_of(
            connection.stream, full_name(self._scope.path, name)
        )
        return settings.axis if settings else None

    def flush(self) -> None:
        """Makes all durable, and raises for refusals. A client that drops gives up if it must."""
        try:
            self._scope.flush()
        except Unavailable:
            if self._scope._connection.options.on_full != "drop":
                raise

    def _header(self, name: str, step: int | None, description: Description | None) -> Header:
        return Header(full_name(self._scope.path, name), step, self._settings, description)
