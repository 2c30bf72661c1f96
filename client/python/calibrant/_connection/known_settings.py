"""A client's cache of the settings that tensors have on the server.

A client needs a tensor's settings to summarize a batch as the server would.
"""

import threading
import time
from typing import NamedTuple, Self

from calibrant import _native
from calibrant._base.names import key_of
from calibrant._connection.retries import fail_over
from calibrant._connection.stream import BatchStream
from calibrant._wire.protos import settings_of
from calibrant.errors import AddressFault, Error, Unavailable
from calibrant.settings import Settings
from calibrant.v1.calibrant_pb2 import GetSettingsRequest, GetSettingsResponse

_PATIENCE_SECONDS = 2
_MAX_NAMES = 1 << 18

# In the background, the next question comes this long after one without an answer.
_PAUSE_SECONDS = 1


class SummaryForm(NamedTuple):
    """The settings that a summary is made under, in both their Python and their native form.

    The accumulator stays empty. It only carries the settings into the native module.
    """

    settings: Settings
    accumulator: _native.Accumulator

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings, _native.Accumulator(settings))


class KnownSettings:
    """Asks the server for each tensor's settings once, and again after a batch is refused.

    If `may_wait` is false, it asks on a thread of its own, and callers go on without the settings
    until the answer has come. Thread-safe.
    """

    def __init__(self, may_wait: bool) -> None:
        self._may_wait = may_wait
        # After a question without an answer, the next waits until the stream has settled a batch.
        self._unanswered_at: int | None = None

        self._lock = threading.Lock()  # For changing all below.
        self._forms: dict[str, SummaryForm] = {}
        self._absent: set[str] = set()  # Names that the server did not have when it was asked.
        self._wanted: set[str] = set()  # Names to ask about in the background.
        self._is_asking = False
        self._generation = 0  # An answer that was on its way during a `forget` may be stale.

    def get(self, name: str) -> SummaryForm | None:
        return self._forms.get(key_of(name))

    def remember(self, name: str, form: SummaryForm) -> None:
        if key_of(name) not in self._forms:
            self._note(name, form, self._generation)

    def forget(self, name: str | None = None) -> None:
        """Drops the cached settings of one tensor, or by default of all, as they may be stale."""
        with self._lock:
            self._generation += 1
            if name is None:
                self._forms.clear()
                self._absent.clear()
            else:
                self._forms.pop(key_of(name), None)
                self._absent.discard(key_of(name))

    def ask(self, stream: BatchStream, name: str) -> SummaryForm | None:
        """None if there is no such name. It waits a few seconds at most, and raises Unavailable."""
        if not self._may_wait:
            self.want(name)
            raise Unavailable("a client that drops does not wait for a tensor's settings")
        settled_count = stream.settled_count
        if self._unanswered_at == settled_count:
            raise Unavailable("the server does not answer")
        try:
            # A batch that is still queued may be the one that creates the tensor.
            stream.drain_name(name, _PATIENCE_SECONDS)
            return self._fetch(stream, name)
        except Error as error:
            self._unanswered_at = settled_count
            raise Unavailable(f"the server did not give its settings: {error}") from None

    def axis_of(self, stream: BatchStream, name: str) -> int | None:
        """Returns the tensor's channel axis. Raises Unavailable if the server has not told it."""
        try:
            form = self.get(name) or self.ask(stream, name)
        except Unavailable:
            if self._may_wait or key_of(name) not in self._absent:
                self.ask_in_background(stream)
                raise
            return None
        return form.settings.axis if form else None

    def want(self, name: str) -> None:
        """Notes a tensor for `ask_in_background`, unless callers may wait for their answers."""
        with self._lock:
            if not self._may_wait and len(self._wanted) < _MAX_NAMES:
                self._wanted.add(name)

    def ask_in_background(self, stream: BatchStream) -> None:
        """Call it after queueing a batch, since that batch may create its name."""
        if not self._wanted:
            return
        with self._lock:
            was_asking, self._is_asking = self._is_asking, True
        if not was_asking:
            threading.Thread(target=self._run, args=[stream], name="calibrant", daemon=True).start()

    def _run(self, stream: BatchStream) -> None:
        while names := self._take_wanted():
            try:
                stream.drain_quietly()
                for name in names:
                    if self.get(name) is None:
                        self._fetch_or_fail_over(stream, name)
            except Error:  # The names' next batches will want them again.
                time.sleep(_PAUSE_SECONDS)

    def _take_wanted(self) -> set[str]:
        with self._lock:
            names, self._wanted = self._wanted, set()
            self._is_asking = bool(names)
        return names

    def _fetch_or_fail_over(self, stream: BatchStream, name: str) -> None:
        replica = stream.transport.replica
        try:
            self._fetch(stream, name)
        except Unavailable as error:
            if not isinstance(error, AddressFault):  # An older release lacks only this call.
                fail_over(stream.transport, replica, error)
            raise

    def _fetch(self, stream: BatchStream, name: str) -> SummaryForm | None:
        generation = self._generation
        reply = stream.transport.call(
            "GetSettings", GetSettingsRequest(name=name), GetSettingsResponse, _PATIENCE_SECONDS
        )
        form = SummaryForm.of(settings_of(reply.settings)) if reply.HasField("settings") else None
        self._note(name, form, generation)
        return form

    def _note(self, name: str, form: SummaryForm | None, generation: int) -> None:
        with self._lock:
            if generation != self._generation:
                return
            if len(self._forms) + len(self._absent) >= _MAX_NAMES:
                self._forms.clear()
                self._absent.clear()
            if form is None:
                self._absent.add(key_of(name))
            else:
                self._absent.discard(key_of(name))
                self._forms.setdefault(key_of(name), form)
