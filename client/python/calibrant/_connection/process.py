"""What becomes of open streams when the process ends or forks."""

import ctypes
import dataclasses
import gc
import multiprocessing.util
import os
import sys
import weakref

from calibrant._connection.stream import BatchStream
from calibrant._connection.transport import Transport
from calibrant._connection.wait import FlushWait
from calibrant.errors import Error, warn

_streams: weakref.WeakSet[BatchStream] = weakref.WeakSet()
_transports: weakref.WeakSet[Transport] = weakref.WeakSet()  # Closed ones too.
_owner: int | None = None  # The process that first connected.


def has_forked() -> bool:
    """Whether this is a forked copy of a process that had connected."""
    return _owner is not None and _owner != os.getpid()


def check_not_forked() -> None:
    if has_forked():
        raise Error(
            "this process was forked from one that had connected to the server, and gRPC does not "
            "survive a fork. Start workers with spawn or forkserver, as in "
            "DataLoader(multiprocessing_context='spawn'), or give each a cb.Collector and merge "
            "those in the parent"
        )


def ends_without_notice() -> bool:
    """A multiprocessing.Pool kills its workers as soon as it has their results."""
    return "PoolWorker" in multiprocessing.current_process().name


def is_interrupted() -> bool:
    """Whether this thread is handling a Ctrl-C, or an error that followed from one."""
    return _follows_interrupt(sys.exception())


def _follows_interrupt(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def track(stream: BatchStream) -> None:
    global _owner
    if _owner is None:
        _owner = os.getpid()
        # Unlike atexit, this also runs at the end of a multiprocessing worker.
        multiprocessing.util.Finalize(None, _close_all, exitpriority=10)
    _streams.add(stream)
    _transports.add(stream.transport)


def untrack(stream: BatchStream) -> None:
    _streams.discard(stream)


def _close_all() -> None:
    ended_by = getattr(sys, "last_value", None)  # The exception that nothing caught.
    wait = FlushWait(
        is_closing=True, is_interrupted=is_interrupted() or _follows_interrupt(ended_by)
    )
    for stream in list(_streams):
        try:
            stream.close(wait)
            stream.ledger.give_warnings()
            if refusals := stream.ledger.take_refusals():
                raise refusals
        except Error as error:
            warn(f"closing a client at exit: {error}")
        except KeyboardInterrupt:
            wait = dataclasses.replace(wait, is_interrupted=True)


def _abandon_all() -> None:
    """A child must destroy none of its parent's channels and calls, whose threads are absent."""
    if _owner is None:
        return
    gc.freeze()  # Finished calls may be garbage that the parent has yet to collect.
    for inherited in (*_streams, *_transports):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
    _streams.clear()


os.register_at_fork(after_in_child=_abandon_all)
