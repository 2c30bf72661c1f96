"""Joining and checking names, and putting them into errors."""

from collections.abc import Sequence
from types import TracebackType

from calibrant import _native
from calibrant.errors import Error, InvalidArgument


def join(scope: str, name: str) -> str:
    """`name` inside `scope`, which may be empty or end in a slash."""
    if not isinstance(name, str):
        raise InvalidArgument(f"a name must be a str, not {type(name).__name__}")
    return scope + name if not scope or scope.endswith("/") else f"{scope}/{name}"


def full_name(scope: str, name: str) -> str:
    joined = join(scope, name)
    with ErrorLabel(joined):
        _native.check_name(joined)
    return joined


def key_of(name: str) -> str:
    """What identifies a name: `b` and `b:0` are one tensor."""
    return name.removesuffix(":0")


def checked_tag(tag: str | None, kind: str = "snapshot") -> str:
    """The tag as the wire has it, where an empty one stands for none."""
    if tag is None:
        return ""
    if not isinstance(tag, str):
        raise InvalidArgument(f"a {kind} must be a str, not {type(tag).__name__}")
    with ErrorLabel(tag, kind):
        _native.check_tag(tag)
    return tag


def some_of(names: Sequence[str], limit: int = 10) -> str:
    """A list for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(_native.printable, names[:limit])) + rest


class ErrorLabel:
    """A context manager that starts the message of each SDK error with "tensor NAME: ".

    `kind` replaces the word "tensor". A TypeError, ValueError or OverflowError in the block is
    taken for a bad argument, and is raised as an InvalidArgument with the label.
    """

    def __init__(self, name: str, kind: str = "tensor") -> None:
        self._name, self._kind = name, kind

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        _: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if not isinstance(error, Error | TypeError | ValueError | OverflowError):
            return
        label = f"{self._kind} {_native.printable(self._name) or 'without a name'}"
        if not isinstance(error, Error):
            raise InvalidArgument(f"{label}: {error}") from error
        if not str(error).startswith(label):
            error.args = (f"{label}: {error}",)
