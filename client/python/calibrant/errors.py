"""What the SDK raises, and what it warns with."""

import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base of the SDK's errors. A message names the tensor or scope, and the cause."""


class InvalidArgument(Error, ValueError):
    """A name, shape, type, mask, setting, recipe or other argument is wrong."""


class NotFound(Error):
    """The tensor, scope or snapshot does not exist."""


class Conflict(Error):
    """The call contradicts what exists, such as a tensor's settings or a snapshot's tag."""


class NoData(Error):
    """There are no values to answer from, as when a tensor is declared but never observed."""


class Unavailable(Error):
    """No server could be reached in time, or none was able to do the work."""


class Aborted(Unavailable):
    """The call conflicted with another server's work and had no effect, so it can be retried."""


class PermissionDenied(Error):
    """The server does not accept this client, or does not allow it this call on this scope."""


class ResourceExhausted(Error):
    """The call would exceed one of the server's limits."""


class AddressFault(Unavailable):
    """Something answers at this address but cannot serve, and waiting is unlikely to help."""


class ServerFull(ResourceExhausted, AddressFault):
    """The server has too many streams open. Queued batches are kept, as when it is lost."""


class DataLoss(Error):
    """Stored or pickled state is damaged, or it cannot be known whether some batches counted."""


class CalibrantWarning(UserWarning):
    """No call has failed, but some data was left out or was not treated as intended."""


# By the number of the gRPC status code.
_ERRORS: dict[int, type[Error]] = {
    1: Unavailable,  # CANCELLED
    2: Unavailable,  # UNKNOWN
    3: InvalidArgument,
    4: Unavailable,  # DEADLINE_EXCEEDED
    5: NotFound,
    6: Conflict,  # ALREADY_EXISTS
    7: PermissionDenied,
    8: ResourceExhausted,
    9: NoData,  # FAILED_PRECONDITION
    10: Aborted,
    13: Unavailable,  # INTERNAL
    14: Unavailable,
    15: DataLoss,
    16: PermissionDenied,  # UNAUTHENTICATED
}


def from_status(code: int, message: str) -> Error:
    return _ERRORS.get(code, Error)(message)


def from_failed_call(code: int, message: str) -> Error:
    """For the status that ended a call. The error's type decides how the call is retried."""
    if code in (2, 12, 13):  # UNKNOWN, UNIMPLEMENTED and INTERNAL
        return AddressFault(message)
    error = from_status(code, message)
    is_full = isinstance(error, ResourceExhausted) and "--max-streams" in message
    return ServerFull(message) if is_full else error


def warn(message: str) -> None:
    """Warns at the nearest line that is not the SDK's own."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "calibrant":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CalibrantWarning, stacklevel=level)
