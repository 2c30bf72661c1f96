"""Parquet and Arrow files, as streams that hold a few megabytes at a time."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from calibrant._command.formats import Format
from calibrant._tensors.columns import Table, arrow, is_numeric
from calibrant.errors import InvalidArgument

_VALUES_IN_BATCH = 1 << 22
_BUFFER_BYTES = 1 << 16  # For each column.


def files_in(folder: Path) -> list[Path]:
    """A data set's files, without the markers and checksums that Spark and others leave there."""
    if any(any(folder.glob(log)) for log in ("_delta_log", ".hoodie", "metadata/*.metadata.json")):
        raise InvalidArgument(
            "it is a Delta, Hudi or Iceberg table, whose files may hold rows that were removed; "
            "read it with its own library, and give that to observe_table"
        )
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )


@contextlib.contextmanager
def opened(path: Path, format: Format, chosen: Sequence[str] | None) -> Iterator[Table]:
    pa = arrow()
    with pa.OSFile(str(path)) as file:
        if format is Format.ARROW_STREAM:
            yield pa.ipc.open_stream(file)
        elif format is Format.ARROW_FILE:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            yield pa.RecordBatchReader.from_batches(reader.schema, batches)
        else:
            parquet = arrow("pyarrow.parquet").ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
            )
            yield pa.RecordBatchReader.from_batches(
                parquet.schema_arrow, _batches_of(parquet, chosen)
            )


def _batches_of(parquet: Table, chosen: Sequence[str] | None) -> Iterator[Table]:
    """Columns that will not be observed are not read either, and come as nulls."""
    pa, schema = arrow(), parquet.schema_arrow
    wanted = chosen or [field.name for field in schema if is_numeric(field.type)]
    for number in range(parquet.num_row_groups if wanted else 0):
        group = parquet.metadata.row_group(number)
        # A row of embeddings holds many values.
        values = sum(group.column(i).num_values for i in range(group.num_columns))
        rows = max(_VALUES_IN_BATCH * group.num_rows // max(values, 1), 1)
        for batch in parquet.iter_batches(rows, [number], wanted, use_threads=False):
            read = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = [read.get(each.name) or pa.nulls(len(batch), each.type) for each in schema]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
