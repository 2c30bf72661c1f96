"""python -m calibrant observe NAME FILE..."""

import argparse
import contextlib
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from calibrant import _native
from calibrant._base.names import full_name, key_of
from calibrant._calls.table_batches import TableBatches
from calibrant._command import tables
from calibrant._command.checkpoints import Checkpoint
from calibrant._command.formats import Format, format_of
from calibrant._tensors.columns import Columns
from calibrant.client import Client
from calibrant.errors import Error, InvalidArgument, NotFound
from calibrant.options import Tls


class _Input(NamedTuple):
    """A file that has been checked, and of which nothing has been sent."""

    names: list[str]  # In full.
    send: Callable[[], None]


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = _parser().parse_args(argv)
    warnings.showwarning = lambda message, *_: _say(str(message))
    try:
        with _connect(arguments) as client:
            print(_observe(client, arguments))
    except Error as error:
        _say(str(error))
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    def label(text: str) -> tuple[str, str]:
        key, value = text.split("=", 1)
        return key, value

    parser = argparse.ArgumentParser(
        "python -m calibrant",
        description="Reads the files that need Python's libraries. `calibrant` reads all others.",
        epilog="A token is taken from $CALIBRANT_TOKEN, where other users cannot see it.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add = commands.add_parser("observe", help="Add files to a scope's statistics").add_argument
    add("name", metavar="NAME", help="The scope for the file's columns or tensors")
    add(
        "files",
        metavar="FILE",
        nargs="+",
        type=Path,
        help="A Parquet or Arrow file, a folder of such files, or a file from torch.save",
    )
    add("--json", action="store_true", help="Print JSON")
    add("--columns", type=lambda text: text.split(","), help="The columns to read, by name")
    add("--step", type=int, help="The step that the data belongs to. Default: the next")
    add(
        "--label",
        type=label,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="A label that says who is sending. May be repeated",
    )
    add("--address", help="The server. Default: $CALIBRANT_ADDRESS, or else 127.0.0.1:7807")
    add("--timeout", type=float, default=30, help="Seconds to wait for a lost server. Default: 30")
    add("--tls", action="store_true", help="Use TLS. Any other --tls flag implies it")
    add("--tls-ca", metavar="FILE", help="The authority that signed the server's certificate")
    add("--tls-cert", metavar="FILE", help="This client's certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="The private key of this client's certificate")
    return parser


def _connect(arguments: argparse.Namespace) -> Client:
    files = {"ca": arguments.tls_ca, "cert": arguments.tls_cert, "key": arguments.tls_key}
    return Client(
        arguments.address,
        tls=Tls(**files) if any(files.values()) else arguments.tls,
        labels=dict(arguments.label),
        connect_timeout=3,
        reconnect_timeout=arguments.timeout,
        summarize="client",
    )


def _observe(client: Client, arguments: argparse.Namespace) -> str:
    with contextlib.suppress(NotFound):  # So that a missing server is known before a long read.
        client.get(full_name(arguments.name, "any"))
    inputs = [_open(client, path, arguments) for path in arguments.files]
    for each in inputs:
        each.send()
    client.flush()
    names = {key_of(name): name for each in inputs for name in each.names}
    results = [client.get(name) for name in names.values()]
    if arguments.json:
        return _native.stats_json(results, [*names.values()] != [arguments.name])
    return _native.aligned(_native.stats_table(results)).rstrip("\n")


def _open(client: Client, path: Path, arguments: argparse.Namespace) -> _Input:
    with _naming(path):
        if path.is_dir():
            found = _open_tables(client, path, tables.files_in(path), arguments)
        elif (format := format_of(path)) is None:
            raise InvalidArgument(
                "it is no Parquet, Arrow or PyTorch file, or is one inside gzip; `calibrant "
                "observe` reads .npy, .npz, .safetensors and text"
            )
        elif format.is_table:
            found = _open_tables(client, path, [path], arguments)
        else:
            found = _open_checkpoint(client, path, format, arguments)
        if not found.names:
            raise InvalidArgument("it holds no tensor, and no column of numbers")
        return found


def _open_tables(
    client: Client, given: Path, paths: list[Path], arguments: argparse.Namespace
) -> _Input:
    batches = TableBatches(client._connection, arguments.name, arguments.step)
    notes: dict[str, str] = {}  # By what was passed over.
    for path in paths:
        within = path.relative_to(given)
        with _naming(within) if within.parts else contextlib.nullcontext():
            if (format := format_of(path)) and format.is_table:
                with tables.opened(path, format, arguments.columns) as table:
                    batches.add(columns := Columns(table, arguments.columns))
                where = f", in {within}" if within.parts else ""
                for name, cause in columns.passed_over.items():
                    notes.setdefault(f"column {name!r}", cause + where)
            elif path.suffix in (".parquet", ".arrow", ".feather"):
                raise InvalidArgument("it is empty or damaged")
            else:
                notes[str(within)] = "in a folder, only Parquet and Arrow files are read"
        for name, equals, _ in (part.partition("=") for part in within.parent.parts):
            if equals:
                notes[f"column {name!r}"] = "it is only in the names of folders"
    for what, cause in notes.items():
        _say(f"{given}: passed over {what}: {cause}")
    return _Input(batches.names, batches.send)


def _open_checkpoint(
    client: Client, path: Path, format: Format, arguments: argparse.Namespace
) -> _Input:
    checkpoint = Checkpoint(path, format, arguments.name)
    for what in checkpoint.passed_over:
        _say(f"{path}: passed over {what}")

    def send() -> None:
        for name, tensor in checkpoint:
            client.observe(name, tensor, step=arguments.step)

    return _Input(checkpoint.names, send)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Error, OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise Error(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _say(message: str) -> None:
    print("calibrant:", _native.printable(message), file=sys.stderr)
