"""Where the framework helpers put what they capture."""

from typing import Unpack

import numpy as np

from calibrant._arrays import MAX_RANK, Tensor
from calibrant._selection import SelectionArguments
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

    def declare(self, name: str) -> None:
        self._scope._observe(name, _NOTHING, None, self._settings, "server", {})

    def observe(
        self, name: str, x: Tensor, step: int | None, **where: Unpack[SelectionArguments]
    ) -> None:
        self._scope._observe(name, x, step, self._settings, self._where, where)

    def flush(self) -> None:
        """Makes all durable, and raises for refusals. A client that drops gives up if it must."""
        try:
            self._scope.flush()
        except Unavailable:
            if self._scope._connection.options.on_full != "drop":
                raise
