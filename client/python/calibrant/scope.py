"""The calls that observe, read and manage the tensors under one path."""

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
    """The tensors under one path on a server, and the calls that work on them.

    Get a scope from `Client.scope`. The names that its calls take are relative to its `path`. A
    scope is thread-safe and picklable.

    Each batch counts exactly once, even if the connection breaks or the server restarts. A call
    sees all the writes that its client made before it. A call that is given no recipe uses the
    recipe in the tensor's settings, or else `Recipe()`. A call that is given a `snapshot` tag reads
    that snapshot instead of the current statistics, and raises NotFound if it is absent.

    Besides the errors that it lists, any call can raise:
        InvalidArgument: An argument is wrong.
        Unavailable: The server has been lost for the client's timeout.
        PermissionDenied: The server does not accept the client for this call.
        ResourceExhausted: The call would exceed one of the server's limits.
    """

    def __init__(self, connection: Connection, path: str) -> None:
        _native.check_scope(path)
        self._connection = connection
        self.path = path

    def __repr__(self) -> str:
        return f"<Scope {self.path!r} at {self._connection.options.address}>"

    def scope(self, path: str) -> "Scope":
        """Returns the scope at `path` inside this scope. It shares this scope's connection."""
        return Scope(self._connection, join(self.path, path))

    @property
    def ops(self) -> Ops:
        """The tensor operations that the server runs, as in `scope.ops.top_k(x, 5)`."""
        return Ops(self._connection, self.path)

    @property
    def dropped_count(self) -> int:
        """How many batches the client has dropped, under `on_full="drop"` or in `torch.watch`."""
        return self._connection.dropped_count

    def declare(
        self, name: str, *, reuse: bool | None = None, **settings: Unpack[DeclareArguments]
    ) -> None:
        """Creates a tensor with the given settings, or checks that an existing tensor has them.

        Args:
            reuse: True requires that the tensor exists, and False requires that it does not.
            **settings: The fields of `Settings`, such as `axis=1`, and the fields of `Description`,
                such as `role="input"`. If only description fields are given, an existing tensor
                keeps its settings.

        Raises:
            Conflict: The tensor has other settings or another role, or exists despite
                `reuse=False`.
            NotFound: The tensor does not exist, and `reuse` is True.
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
        """Adds the batch `x` to a tensor's statistics, and creates the tensor if it is new.

        The call queues `x` or its summary, and returns at once unless the queue is full or `x` is
        too large for it. You may then overwrite `x`. If `x` is on a GPU, overwrite it only by later
        work on its framework's current stream.

        If the server refuses the batch, the next `flush` or `close` raises the error.

        Args:
            x: A NumPy array, a PyTorch, TensorFlow, JAX or CuPy tensor, or nested lists.
            step: The step that the batch belongs to, such as a training step. Windows are measured
                in steps. The default is the step after the tensor's newest.
            settings: Declares the tensor with these settings, together with the batch.
            **where: `axis` is the channel axis of this batch. `mask` counts only the positions
                where it is not zero, and must match `x` on `mask_axes`, by default the leading
                axes. `lengths` gives each row's length in a right-padded [batch, time, ...], and
                `last_valid=True` then counts only the last valid position of each row.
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
        """Observes each numeric column of a table as one batch of the tensor named after it.

        A column of lists of numbers counts as numeric, and nulls count in `nan_count`. Other
        columns are skipped, with one warning.

        Args:
            table: A DataFrame of pandas or Polars, any other object with Arrow's stream interface,
                or a dict of arrays.
            columns: Observe only these columns.
            step: The step that the batches belong to, as in `observe`.

        Raises:
            InvalidArgument: The table cannot be read, or a column in `columns` is missing or cannot
                be observed. Nothing is queued in that case.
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
        """Observes `x`, and fake-quantizes it by the tensor's range, which then reflects `x`.

        To fake-quantize is to round each value to the nearest level of the recipe's format, and
        return it as a floating-point number. The returned values carry no gradient.

        Args:
            update: False uses the current range, and observes nothing.
            snapshot: Use the range in this snapshot, and observe nothing.
            outliers: Also return the values that were clipped.
            codes: Also return the packed codes and their scales.
            step, settings, **where: As in `observe`.

        Raises:
            NotFound: The call observes nothing, and the tensor does not exist.
            NoData: The tensor has no values to choose a range from.
            Conflict: The tensor exists with other settings than `settings`.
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
        """Returns the gradients of fake-quantizing `x` by the tensor's range. It observes nothing.

        `upstream` is the gradient with respect to the quantized values, and `axis` is the channel
        axis of `x`. Raises NotFound if the tensor does not exist, and NoData if it has no values to
        choose a range from.
        """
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
        """Adds a collector's summaries to the scope. Either all of them count, or none does.

        The summaries are durable when the call returns. The collector is left unchanged.

        Args:
            key: Identifies the merge, so that a task that is retried counts once. If the scope has
                already taken this key, the call adds nothing and returns False. If a scope inside
                this one has since lost the merge to a restore or a delete, only that inner scope's
                tensors are added again.
            step: The step that the summaries belong to, as in `observe`.

        Raises:
            Conflict: A tensor on the server differs from the collector's in its `trials`,
                `histogram`, `valid_range` or role, or only one of the two has an `axis`.
        """
        return merge.merge(self._connection, self.path, collector, key, step)

    def flush(self) -> None:
        """Waits until all the batches that the client has queued would survive a power loss.

        If the server has refused any batches since the last flush, it then raises one error that
        describes them, and that has the type of the first refusal.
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
        """Returns a tensor's statistics, and the range that the recipe chooses from them.

        Args:
            histogram: Also return the tensor's histogram.
            trace: Also return who sent the tensor's values, and when.
            quantiles: Levels from 0 to 1. The result's `quantiles` has the value at each level.

        Raises:
            NotFound: The tensor does not exist. The message suggests similar names.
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
        """Returns the statistics of the scope's tensors, in the byte order of their full names.

        Args:
            match: A shell pattern, such as "layer*", that the part of a name after the scope must
                match.
            quantiles: Levels from 0 to 1, as in `get`.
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
        """Returns where and when the runs in the scope went wrong, the earliest incident first."""
        request = incident_pb2.ListIncidentsRequest(scope=self.path)
        pages = self._connection.call_paged(
            "ListIncidents", request, incident_pb2.ListIncidentsResponse
        )
        return Rows(Incident, (protos.incident_of(x) for page in pages for x in page.incidents))

    def value(self, name: str, *, snapshot: str | None = None) -> Array:
        """Returns the newest batch of a tensor that has `keep_last`, as a NumPy array.

        Raises NotFound if the tensor does not exist, and NoData if it has no kept batch.
        """
        return self._connection.call_streaming(
            "Value",
            calibrant_pb2.ValueRequest(
                name=full_name(self.path, name), snapshot=checked_tag(snapshot)
            ),
            calibrant_pb2.ValueResponse,
            lambda head, others: Assembler([head.tensor]).finish(others)[0],
        )

    def second_moments(self, name: str, *, snapshot: str | None = None) -> SecondMoments:
        """Returns the sums of products of a layer's input channels, from all workers.

        `cb.torch.calibrate` collects these second moments. Raises NotFound if the tensor does not
        exist, and NoData if it has no second moments or a worker has sent only part of its share.
        """
        name = full_name(self.path, name)
        with ErrorLabel(name):
            return tiles.read(self._connection, name, snapshot)

    def delete(self, name: str, *, recursive: bool = False) -> int:
        """Deletes a tensor, and returns how many tensors were deleted.

        With `recursive`, it deletes every tensor under the path `name` too, along with the
        snapshots and merge keys of the scopes there, and returns 0 if there was nothing to delete.
        Without `recursive`, it raises NotFound if the tensor does not exist.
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
        """Saves the current state of the scope's tensors under `tag`.

        Raises Conflict if the tag is taken, and NotFound if the scope has no tensors.
        """
        request = scope_pb2.CreateSnapshotRequest(scope=self.path, tag=checked_tag(tag))
        reply = self._connection.call_once("CreateSnapshot", request, scope_pb2.Snapshot)
        return protos.snapshot_of(reply)

    def snapshots(self) -> Rows[Snapshot]:
        """Returns the scope's snapshots, the oldest first."""
        request = scope_pb2.ListSnapshotsRequest(scope=self.path)
        pages = self._connection.call_paged(
            "ListSnapshots", request, scope_pb2.ListSnapshotsResponse
        )
        return Rows(Snapshot, (protos.snapshot_of(x) for page in pages for x in page.snapshots))

    def delete_snapshot(self, tag: str) -> None:
        """Deletes a snapshot, and leaves the scope's tensors as they are.

        Raises NotFound if the scope has no snapshot with this tag.
        """
        request = scope_pb2.DeleteSnapshotRequest(scope=self.path, tag=checked_tag(tag))
        self._connection.call_once("DeleteSnapshot", request, scope_pb2.DeleteSnapshotResponse)

    def restore(self, tag: str) -> int:
        """Rolls the scope back to a snapshot, and returns how many tensors it then holds.

        Raises NotFound if the scope has no snapshot with this tag.
        """
        request = scope_pb2.RestoreRequest(scope=self.path, tag=checked_tag(tag))
        try:
            reply = self._connection.call_once("Restore", request, scope_pb2.RestoreResponse)
        finally:
            self._connection.known.forget()
        return reply.tensor_count

    def compare(self, tag: str) -> Rows[Comparison]:
        """Returns how far the distribution of each tensor has drifted since a snapshot.

        Raises NotFound if the scope has no snapshot with this tag.
        """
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
        """Returns the contents of a file that gives the scope's ranges to another tool.

        Every format except "imatrix" needs a recipe, either from this call or from each tensor's
        settings. The call warns if the file may not do what was meant, as when no method was
        chosen.

        Args:
            rename: Maps names, relative to the scope, to the names to write in the file.
            missing: "skip" leaves out, with a warning, each tensor that has no data or that the
                format cannot express.
            levels: For "pytorch": "signed" suits a qint8 quantizer, and "unsigned" a quint8 one.
                The default is "signed" for a symmetric recipe, and otherwise "unsigned".
            tensorrt_version: For "tensorrt": the `tensorrt.__version__` that will read the file.
                The default is "8.6.1".

        Raises:
            NoData: A tensor has no data, and `missing` is "error".
            InvalidArgument: The format cannot express a tensor, and `missing` is "error".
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
