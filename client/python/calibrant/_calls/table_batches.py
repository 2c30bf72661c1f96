"""Turns tables into one batch for each column."""

import numpy as np

from calibrant import _native
from calibrant._base.arrays import NO_VALUES, Array
from calibrant._base.names import ErrorLabel, full_name, key_of
from calibrant._calls.summarizer import form_for
from calibrant._connection.connection import Connection
from calibrant._connection.known_settings import SummaryForm
from calibrant._tensors.columns import COLUMN, Columns
from calibrant._tensors.selection import selection
from calibrant._wire.batch import BatchHeader, OutgoingBatch, SummaryBatch, ValuesBatch
from calibrant.errors import Unavailable


class TableBatches:
    """Gathers the columns of one or more tables, and queues nothing until `send`."""

    def __init__(self, connection: Connection, scope: str, step: int | None) -> None:
        self._connection, self._scope, self._step = connection, scope, step
        self._columns: dict[str, _Column] = {}

    @property
    def names(self) -> list[str]:
        """In full."""
        return [column.header.name for column in self._columns.values()]

    def add(self, columns: Columns) -> None:
        for name, part in columns:
            if (column := self._columns.get(key_of(name))) is None:
                header = BatchHeader(full_name(self._scope, name), self._step, None, COLUMN)
                column = self._columns[key_of(name)] = _Column(header, self._form_for(header))
            with ErrorLabel(column.header.name):
                column.add(part)

    def send(self) -> None:
        for column in self._columns.values():
            with ErrorLabel(column.header.name):
                self._connection.observe(column.batch())

    def _form_for(self, header: BatchHeader) -> SummaryForm | None:
        """None if the values have to be sent."""
        connection = self._connection
        if connection.options.summarize == "server":
            return None
        try:
            form = form_for(connection.stream, connection.known, header, axis=None)
        except Unavailable:
            return None
        connection.known.remember(header.name, form)
        return form


class _Column:
    """The parts of one column that have been read so far.

    Given a SummaryForm it keeps only the summary of the parts. Without one it keeps their values.
    """

    def __init__(self, header: BatchHeader, form: SummaryForm | None) -> None:
        self.header = header
        self._form = form
        self._sum = _native.Accumulator(form.settings) if form else None
        self._parts: list[Array] = []
        self._size = 0
        self._row_shapes: set[tuple[int, ...]] = set()

    def add(self, part: Array) -> None:
        if part.size == 0:
            return
        self._size += part.size
        self._row_shapes.add(part.shape[1:])
        if self._sum:
            self._sum.add(selection(part).summarize(self._sum))
        else:
            self._parts.append(part)

    def batch(self) -> OutgoingBatch:
        if self._size == 0:
            return ValuesBatch(self.header, selection(NO_VALUES))
        row = next(iter(self._row_shapes)) if len(self._row_shapes) == 1 else (1,)
        if self._form and self._sum:
            opening, data = self.header.opening(None, self._form.settings), self._sum.encoded()
            shape = (self._size // int(np.prod(row)), *row)
            return SummaryBatch(self.header.name, opening, shape, lambda: data, len(data))
        first, *others = (part.reshape(-1, *row) for part in self._parts)
        values = np.concatenate([first, *others], dtype=np.float32) if others else first
        return ValuesBatch(self.header, selection(values))
