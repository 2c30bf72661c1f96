"""The service's verbs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypeVar, Unpack

from calibrant import _native
from calibrant._base.arrays import Array, NativeView, Tensor, like
from calibrant._base.names import ErrorLabel, checked_tag, full_name, join, some_of
from calibrant._calls import export, merge, tiles
from calibrant._calls.questions import checked_levels, checked_pattern
from calibrant._calls.summarizer import summarized
from calibrant._calls.table_batches import TableBatches
from calibrant._connection.connection import Connection
from calibrant._tensors.codes import code_fields
from calibrant._tensors.columns import Columns, Table
from calibrant._tensors.selection import SelectionArguments, selection
from calibrant._wire import protos
from calibrant._wire.batch import BatchHeader, ValuesBatch
from calibrant._wire.chunks import Assembler, chunks_of, put_head
from calibrant.collector import Collector
from calibrant.errors import Error, NotFound, warn
from calibrant.ops import Ops
from calibrant.options import Summarize
from calibrant.recipe import Recipe
from calibrant.results import (
    Comparison,
    Gradients,
    Incident,
    Quantized,
    SecondMoments,
    Snapshot,
    SparseTensor,
    Stats,
)
from calibrant.rows import Rows
from calibrant.settings import DeclareArguments, Settings, declaration, only_describes
from calibrant.v1 import calibrant_pb2, incident_pb2, ops_pb2, scope_pb2, stats_pb2, stream_pb2

T = TypeVar("T")

ExportFormat = Literal[
    "json", "onnxruntime", "pytorch", "tensorrt", "compressed-tensors", "imatrix"
]


def _stats_for(levels: Sequence[float], reply: stats_pb2.Stats) -> Stats:
    if len(reply.quantiles) != len(levels):
        raise Error(f"tensor {reply.name}: the server is an older release, which has no quantiles")
    return protos.stats_of(reply)


class Scope:
    """A client's calls, with names relative to `path`. Thread-safe and picklable.

    Each batch counts exactly once, through broken connections and restarts of the server. A call
    sees all the writes that its client made before it. Beside what its description says, any call
    raises InvalidArgument for a wrong argument, and Unavailable once the server has been lost for
    the client's timeout. Without a recipe, a call uses the name's, or else `Recipe()`.
    """

    def __init__(self, connection: Connection, path: str) -> None:
        _native.check_scope(path)
        self._connection = connection
        self.path = path

    def __repr__(self) -> str:
        return f"<Scope {self.path!r} at {self._connection.options.address}>"

    def scope(self, path: str) -> "Scope":
        """A scope inside this one, on the same connection."""
        return Scope(self._connection, join(self.path, path))

    @property
    def ops(self) -> Ops:
        return Ops(self._connection, self.path)

    @property
    def dropped_count(self) -> int:
        """How many batches the client has given up on, under `on_full="drop"` or in a `watch`."""
        return self._connection.dropped_count

    def declare(
        self, name: str, *, reuse: bool | None = None, **settings: Unpack[DeclareArguments]
    ) -> None:
        """Creates a name, or checks that it has these settings; otherwise raises Conflict.

        It also takes the fields of `Description`, such as `role="input"`, and records them.
        Given only those, a name that exists keeps its settings.
        With `reuse=True` it must exist, or NotFound is raised; with False it must not.
        """
        name = full_name(self.path, name)
        with ErrorLabel(name):
            message = protos.settings_message(*declaration(settings))
            if only_describes(settings):
                asked = calibrant_pb2.GetSettingsRequest(name=name)
                reply = self._connection.call(
                    "GetSettings", asked, calibrant_pb2.GetSettingsResponse
                )
                message.MergeFrom(reply.settings)
            request = calibrant_pb2.DeclareRequest(name=name, settings=message)
            if reuse is not None:
                request.reuse = reuse
        call = self._connection.call_once if reuse is False else self._connection.call
        try:
            call("Declare", request, calibrant_pb2.DeclareResponse)
        finally:
            self._connection.known.forget(name)

    def observe(
        self,
        name: str,
        x: Tensor,
        *,
        step: int | None = None,
        settings: Settings | None = None,
        **where: Unpack[SelectionArguments],
    ) -> None:
        """Queues `x`, or its summary, and returns unless the queue is full.

        `x` may then be overwritten: if it is on a GPU, by later work on its framework's current
        stream. `step` is by default the one after the name's newest. `settings` declares the name
        together with the batch. If the server refuses the batch, `flush` raises.
        """
        self._observe(BatchHeader(full_name(self.path, name), step, settings), x, None, where)

    def _observe(
        self, header: BatchHeader, x: Tensor, summarize: Summarize | None, where: SelectionArguments
    ) -> None:
        connection = self._connection
        with ErrorLabel(header.name):
            chosen = selection(x, **where)
            summarize = summarize or connection.options.summarize
            summary = summarized(connection.stream, connection.known, header, chosen, summarize)
            connection.observe(summary or ValuesBatch(header, chosen))
        connection.ledger.give_warnings()

    def observe_table(
        self, table: Table, *, columns: Iterable[str] | None = None, step: int | None = None
    ) -> None:
        """Observes each numeric column of a table as the tensor of that name, all as one step.

        `table` is a DataFrame of pandas or Polars, anything else with Arrow's stream interface, or
        a dict of arrays. A column of lists is a tensor too, and nulls count in `nan_count`. Other
        columns are passed over, with one warning. `columns` chooses the ones to observe instead.
        Nothing is queued unless the whole table can be read.
        """
        found = Columns(table, columns)
        batches = TableBatches(self._connection, self.path, step)
        batches.add(found)
        found.warn_of_others(self._connection.named_columns, join(self.path, ""))
        batches.send()
        self._connection.ledger.give_warnings()

    def quantize(
        self,
        name: str,
        x: T,
        recipe: Recipe | None = None,
        *,
        update: bool = True,
        snapshot: str | None = None,
        outliers: bool = False,
        codes: bool = False,
        step: int | None = None,
        settings: Settings | None = None,
        **where: Unpack[SelectionArguments],
    ) -> Quantized[T]:
        """Observes `x` as `observe` does, and fake-quantizes it by the range that results.

        With `update=False` or a `snapshot` it observes nothing, and raises NotFound or NoData if
        there is no range. The values that come back carry no gradient. With `codes`, the result
        also has the packed codes and their scales.
        """
        name = full_name(self.path, name)
        with ErrorLabel(name):
            options = stream_pb2.QuantizeOptions(
                recipe=protos.recipe_message(recipe),
                update=update and snapshot is None,
                snapshot=checked_tag(snapshot),
                outliers=outliers,
                codes=codes,
            )
            batch = ValuesBatch(BatchHeader(name, step, settings), selection(x, **where), options)
            answer = self._connection.stream.quantize(batch)
        self._connection.ledger.give_warnings()
        stats = protos.stats_of(answer.stats)
        values, *others = answer.arrays
        clipped = None
        if outliers:
            indices, originals, *others = others
            clipped = SparseTensor(like(x, indices), like(x, originals), values.shape)
        if codes and not others:
            raise Error(f"tensor {name}: the server is an older release, which has no codes")
        fields = code_fields(x, stats.recipe, others, answer.global_scale) if codes else {}
        return Quantized(like(x, values), stats.range, stats, clipped, **fields)

    def gradient(
        self,
        name: str,
        x: T,
        upstream: Tensor,
        recipe: Recipe | None = None,
        *,
        axis: int | None = None,
        snapshot: str | None = None,
    ) -> Gradients[T]:
        """The gradients of quantizing `x`. Observes nothing; raises NotFound or NoData."""
        name = full_name(self.path, name)
        with ErrorLabel(name):
            request = ops_pb2.GradientRequest(
                name=name,
                recipe=protos.recipe_message(recipe),
                axis=axis,
                snapshot=checked_tag(snapshot),
            )
            views = NativeView.of(x), NativeView.of(upstream)
            put_head(views[0], request.tensor)
            put_head(views[1], request.upstream)
        reply, (inputs,) = self._connection.call_streaming(
            "Gradient",
            request,
            ops_pb2.GradientResponse,
            lambda head, others: (head, Assembler([head.inputs]).finish(others)),
            lambda: chunks_of(views, ops_pb2.GradientRequest.CHUNK_FIELD_NUMBER),
        )
        low, high = (
            protos.per_channel(ends or [0.0], reply.range.per_channel)
            for ends in (reply.min, reply.max)
        )
        return Gradients(like(x, inputs), low, high, protos.range_of(reply.range))

    def merge(self, collector: Collector, key: str | None = None, step: int | None = None) -> bool:
        """Adds a collector's summaries: all or none, once, and durably. It keeps them.

        Returns False, and adds nothing, if the scope has had `key`. If a scope inside it has lost
        that merge to a restore or a delete, the names of that scope alone are added again. Raises
        Conflict where a name exists with other trials, another histogram, valid_range or role, or
        with an axis on one side only.
        """
        return merge.merge(self._connection, self.path, collector, key, step)

    def flush(self) -> None:
        """Waits until the client's batches survive power loss.

        Then raises for those that were refused since the last flush, as the first one's error.
        """
        self._connection.flush()

    def get(
        self,
        name: str,
        recipe: Recipe | None = None,
        *,
        snapshot: str | None = None,
        histogram: bool = False,
        trace: bool = False,
        quantiles: Iterable[float] = (),
    ) -> Stats:
        """A name's statistics and range. Raises NotFound, with the nearest names.

        `quantiles` are levels from 0 to 1. The result's `quantiles` has their values, in order.
        """
        name = full_name(self.path, name)
        with ErrorLabel(name):
            request = calibrant_pb2.GetRequest(
                name=name,
                recipe=protos.recipe_message(recipe),
                snapshot=checked_tag(snapshot),
                include_histogram=histogram,
                include_trace=trace,
                quantiles=checked_levels(quantiles),
            )
        return _stats_for(request.quantiles, self._connection.call("Get", request, stats_pb2.Stats))

    def list(
        self,
        recipe: Recipe | None = None,
        *,
        snapshot: str | None = None,
        match: str | None = None,
        quantiles: Iterable[float] = (),
    ) -> Rows[Stats]:
        """The statistics of the scope's names, in the byte order of their full names.

        `match` is a shell's pattern, such as "layer*", for the part of a name after the scope.
        """
        request = calibrant_pb2.ListRequest(
            scope=self.path,
            recipe=protos.recipe_message(recipe),
            snapshot=checked_tag(snapshot),
            match=checked_pattern(match),
            quantiles=checked_levels(quantiles),
        )
        pages = self._connection.call_paged("List", request, calibrant_pb2.ListResponse)
        found = (_stats_for(request.quantiles, stats) for page in pages for stats in page.tensors)
        start = len(join(self.path, ""))  # Release 041b711 overlooks the pattern.
        return Rows(Stats, (s for s in found if _native.matches(s.name[start:], request.match)))

    def incidents(self) -> Rows[Incident]:
        """Where the runs in the scope went wrong, the earliest first."""
        request = incident_pb2.ListIncidentsRequest(scope=self.path)
        pages = self._connection.call_paged(
            "ListIncidents", request, incident_pb2.ListIncidentsResponse
        )
        return Rows(Incident, (protos.incident_of(x) for page in pages for x in page.incidents))

    def value(self, name: str, *, snapshot: str | None = None) -> Array:
        """The newest batch of a name that has `keep_last`. Raises NotFound or NoData."""
        return self._connection.call_streaming(
            "Value",
            calibrant_pb2.ValueRequest(
                name=full_name(self.path, name), snapshot=checked_tag(snapshot)
            ),
            calibrant_pb2.ValueResponse,
            lambda head, others: Assembler([head.tensor]).finish(others)[0],
        )

    def second_moments(self, name: str, *, snapshot: str | None = None) -> SecondMoments:
        """What `cb.torch.calibrate` has collected of a layer's input, from all workers.

        Raises NotFound, or NoData if the name has none or a worker has sent only a part of its own.
        """
        name = full_name(self.path, name)
        with ErrorLabel(name):
            return tiles.read(self._connection, name, snapshot)

    def delete(self, name: str, *, recursive: bool = False) -> int:
        """Returns how many names were deleted, and raises NotFound if there is no such name.

        With `recursive` there need be none. The names under `name` then go too, and those scopes'
        snapshots and merge keys.
        """
        name = self.scope(name).path if recursive else full_name(self.path, name)
        request = calibrant_pb2.DeleteRequest(name=name, recursive=recursive)
        try:
            reply = self._connection.call_once("Delete", request, calibrant_pb2.DeleteResponse)
        except NotFound:
            if recursive:
                return 0
            raise
        finally:
            self._connection.known.forget(None if recursive else name)
        return reply.deleted_count

    def snapshot(self, tag: str) -> Snapshot:
        """Copies the scope's state. Raises Conflict for a taken tag, NotFound for no names."""
        request = scope_pb2.CreateSnapshotRequest(scope=self.path, tag=checked_tag(tag))
        reply = self._connection.call_once("CreateSnapshot", request, scope_pb2.Snapshot)
        return protos.snapshot_of(reply)

    def snapshots(self) -> Rows[Snapshot]:
        """Oldest first."""
        request = scope_pb2.ListSnapshotsRequest(scope=self.path)
        pages = self._connection.call_paged(
            "ListSnapshots", request, scope_pb2.ListSnapshotsResponse
        )
        return Rows(Snapshot, (protos.snapshot_of(x) for page in pages for x in page.snapshots))

    def delete_snapshot(self, tag: str) -> None:
        """Raises NotFound if the scope has no such snapshot, like the next two."""
        request = scope_pb2.DeleteSnapshotRequest(scope=self.path, tag=checked_tag(tag))
        self._connection.call_once("DeleteSnapshot", request, scope_pb2.DeleteSnapshotResponse)

    def restore(self, tag: str) -> int:
        """Rolls the scope back to a snapshot, and returns how many names it then holds."""
        request = scope_pb2.RestoreRequest(scope=self.path, tag=checked_tag(tag))
        try:
            reply = self._connection.call_once("Restore", request, scope_pb2.RestoreResponse)
        finally:
            self._connection.known.forget()
        return reply.tensor_count

    def compare(self, tag: str) -> Rows[Comparison]:
        """Each name's drift since a snapshot."""
        request = scope_pb2.CompareRequest(scope=self.path, tag=checked_tag(tag))
        pages = self._connection.call_paged("Compare", request, scope_pb2.CompareResponse)
        return Rows(
            Comparison, (protos.comparison_of(x) for page in pages for x in page.comparisons)
        )

    def export(
        self,
        format: ExportFormat,
        recipe: Recipe | None = None,
        *,
        snapshot: str | None = None,
        rename: Mapping[str, str] | None = None,
        missing: Literal["error", "skip"] = "error",
        levels: Literal["signed", "unsigned"] | None = None,
        tensorrt_version: str | None = None,
    ) -> bytes:
        """The scope's ranges as another tool's file.

        Each format but "imatrix" needs a recipe, given or declared. Raises NoData or
        InvalidArgument for a name without data, or that the format cannot express. `missing="skip"`
        leaves those out with a warning. It also warns where the file may not do what was meant, as
        when no method was chosen.

        Args:
            levels: For "pytorch": "signed" suits a qint8 quantizer, and "unsigned" a quint8 one.
                Default "signed" for a symmetric recipe, and otherwise "unsigned".
            tensorrt_version: For "tensorrt": the reader's `tensorrt.__version__`. Default "8.6.1".
        """
        data, skipped = export.export(
            self._connection,
            self.path,
            format,
            recipe,
            snapshot,
            rename or {},
            missing,
            levels,
            tensorrt_version,
        )
        if skipped:
            warn(f"the export left out {some_of(skipped)}")
        return data
