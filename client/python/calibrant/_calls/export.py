"""The Export call, which streams a scope's ranges as another tool's file."""

from collections.abc import Mapping

from calibrant._base.names import checked_tag, full_name
from calibrant._connection.connection import Connection
from calibrant._wire import protos
from calibrant.errors import warn
from calibrant.recipe import Recipe
from calibrant.v1.scope_pb2 import ExportRequest, ExportResponse


def export(
    connection: Connection,
    scope: str,
    format: str,
    recipe: Recipe | None,
    snapshot: str | None,
    rename: Mapping[str, str],
    missing: str,
    levels: str | None = None,
    tensorrt_version: str | None = None,
) -> tuple[bytes, list[str]]:
    """Returns the file and the names that it leaves out, and passes on the server's warnings."""
    request = ExportRequest(
        scope=scope,
        format=protos.export_format(format),
        recipe=protos.recipe_message(recipe),
        snapshot=checked_tag(snapshot),
        rename={full_name("", old): full_name("", new) for old, new in rename.items()},
        missing=protos.export_missing(missing),
        levels=protos.export_levels(levels),
        tensorrt_version=tensorrt_version,
    )
    replies = connection.call_streaming(
        "Export", request, ExportResponse, lambda head, others: [head, *others]
    )
    for reply in replies:
        for warning in reply.warnings:
            warn(warning)
    skipped = [name for reply in replies for name in reply.skipped_names]
    return b"".join(reply.data for reply in replies), skipped
