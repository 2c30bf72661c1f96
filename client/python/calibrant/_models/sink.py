"""Where PyTorch's hooks and ONNX calibration send the batches that they capture."""

from typing import Unpack

from calibrant._base.arrays import NO_VALUES, Tensor
from calibrant._base.names import full_name
from calibrant._calls.summarizer import SummaryRoute
from calibrant._connection.known_settings import SummaryForm
from calibrant._tensors.selection import SelectionArguments, selection
from calibrant._wire.batch import BatchHeader
from calibrant.description import Description
from calibrant.errors import Error, InvalidArgument, Unavailable, warn
from calibrant.options import Summarize
from calibrant.scope import Scope
from calibrant.settings import Settings, SettingsArguments


class CaptureSink:
    """Observes a model's captured batches in a scope, with one set of settings for all tensors.

    `local` overrides the client's `summarize`: True stands for "client", and False for "server".
    """

    def __init__(self, scope: Scope, local: bool | None, settings: SettingsArguments) -> None:
        if local and settings.get("keep_last"):
            raise InvalidArgument("keep_last needs the batches themselves, so local must be false")
        self._scope, self._connection = scope, scope._connection
        self._drops = self._connection.options.on_full == "drop"
        self._where: Summarize | None = None if local is None else "client" if local else "server"
        # Without any, a tensor that exists keeps its own.
        self._settings = Settings(**settings) if settings else None

    def declare(self, name: str, description: Description | None = None) -> None:
        header = self._header(name, None, description)
        if self._settings is None:  # Its first batch may need them.
            self._connection.known.want(header.name)
        self._scope._observe(header, NO_VALUES, "server", {})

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
        """Raises Unavailable if only the server knows it, and has not said. The batch is lost."""
        if self._settings:
            return self._settings.axis
        connection, name = self._connection, full_name(self._scope.path, name)
        try:
            return connection.known.axis_of(connection.stream, name)
        except Unavailable as cause:
            if self._drops:
                connection.ledger.note_dropped(1, f"tensor {name} needs its channel axis: {cause}")
            raise

    def flush(self) -> None:
        """Makes all durable, and raises for refusals. A client that drops gives up if it must."""
        try:
            self._scope.flush()
        except Unavailable:
            if not self._drops:
                raise

    def finish(self) -> None:
        """Flushes at the end of a capture. A client that drops waits a second at most."""
        if self._drops:
            self._connection.flush_briefly()
        else:
            self._connection.flush()

    def _header(self, name: str, step: int | None, description: Description | None) -> BatchHeader:
        return BatchHeader(full_name(self._scope.path, name), step, self._settings, description)


class BystanderSink(CaptureSink):
    """The sink of `watch`, which must cost a training run little and never fail it.

    It sends summaries over the client's second connection, `Connection.bystander`, and turns that
    connection's errors into warnings.
    """

    def __init__(self, scope: Scope, settings: SettingsArguments) -> None:
        super().__init__(Scope(scope._connection.bystander(), scope.path), True, settings)
        self._form = SummaryForm.of(Settings(**settings))
        self._routes: dict[str, SummaryRoute] = {}
        self._has_warned = False

    def observe(
        self,
        name: str,
        x: Tensor,
        step: int | None,
        description: Description | None = None,
        **where: Unpack[SelectionArguments],
    ) -> None:
        route = self._routes.get(name)
        if route is None or route.description is not description:
            route = self._routes[name] = SummaryRoute(
                self._header(name, None, description), self._form
            )
        chosen = selection(x, **where)
        if step is not None and chosen.axis is None and (batch := route.summarized(chosen, step)):
            self._connection.observe(batch)
        else:
            super().observe(name, x, step, description, **where)

    def warn_of_trouble(self) -> None:
        """Says at once why batches are not counted, but only the first time. It never waits."""
        self._connection.ledger.give_warnings()
        if not self._has_warned and (failure := self._connection.take_failure()):
            self._has_warned = True
            warn(f"the run goes on, but is not fully watched: {failure}")

    def finish(self) -> None:
        try:
            super().finish()
        except Error as failure:
            warn(f"the run was not fully watched: {failure}")
