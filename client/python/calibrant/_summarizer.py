"""Deciding where a batch is summarized, and summarizing it if that is here."""

from collections.abc import Callable
from typing import NamedTuple

from calibrant import _cuda, _native
from calibrant._batch import Header, OutgoingBatch, SummaryBatch
from calibrant._names import key_of
from calibrant._protos import settings_of
from calibrant._selection import Selection
from calibrant._stream import BatchStream
from calibrant.errors import Error, InvalidArgument, ResourceExhausted, Unavailable
from calibrant.options import Summarize
from calibrant.settings import Settings
from calibrant.v1.calibrant_pb2 import GetSettingsRequest, GetSettingsResponse

_PATIENCE_SECONDS = 2
_MAX_NAMES = 1 << 18


class _Form(NamedTuple):
    """Settings, and an accumulator that stays empty and only lends them to the native module."""

    settings: Settings
    accumulator: _native.Accumulator


def _form(settings: Settings) -> _Form:
    return _Form(settings, _native.Accumulator(settings))


class Summarizer:
    """Asks the server for each name's settings once, and again after a refusal. Thread-safe."""

    def __init__(self) -> None:
        self._forms: dict[str, _Form] = {}
        # After a question without an answer, the next waits until the stream has settled a batch.
        self._unanswered_at: int | None = None

    def forget(self, name: str | None = None) -> None:
        """For a name, or by default all, whose settings may have changed."""
        if name is None:
            self._forms.clear()
        else:
            self._forms.pop(key_of(name), None)

    def settings_of(self, stream: BatchStream, name: str) -> Settings | None:
        """None if there is no such name. Raises Unavailable."""
        form = self._forms.get(key_of(name)) or self._ask(stream, name)
        return form.settings if form else None

    def batch_of(
        self, stream: BatchStream, header: Header, chosen: Selection, where: Summarize
    ) -> OutgoingBatch | None:
        """A batch with the tensor's summary, or None if its values are to be sent.

        A batch that is wrong goes as values too, so that it is refused in one way wherever
        summaries are made: by the server, and at the next flush.
        """
        if where == "server":
            return None
        name, declared = header.name, header.settings
        on_gpu = _cuda.is_on_gpu(chosen.tensor)
        if where == "auto" and not on_gpu and chosen.values().is_small():
            return None
        try:
            form = self._form_for(stream, name, chosen, declared)
        except Unavailable as cause:
            if on_gpu:
                _cuda.warn_of_host_copy(name, cause)
            return None
        try:
            summary = self._on_gpu(name, chosen, form) if on_gpu else None
            summary = summary or self._on_host(chosen, form, where)
        except (InvalidArgument, ResourceExhausted):
            return None
        if summary is None:
            return None
        if declared is None:  # A batch's own settings may yet be refused.
            self._remember(name, form)
        size = form.accumulator.usual_summary_bytes(chosen.shape(), chosen.axis)
        return SummaryBatch(header, chosen, form.settings, summary, size)

    def _on_gpu(self, name: str, chosen: Selection, form: _Form) -> Callable[[], bytes] | None:
        try:
            with _cuda.lent(chosen) as batch:
                return batch.summarize_in_background(form.accumulator).wait
        except Unavailable as cause:
            _cuda.warn_of_host_copy(name, cause)
            return None

    def _on_host(
        self, chosen: Selection, form: _Form, where: Summarize
    ) -> Callable[[], bytes] | None:
        dtype = chosen.values().dtype
        if where == "auto" and not form.accumulator.is_worth_summarizing(
            chosen.shape(), dtype, chosen.axis
        ):
            return None
        encoded = chosen.summarize(form.accumulator).encoded()
        return lambda: encoded

    def _form_for(
        self, stream: BatchStream, name: str, chosen: Selection, declared: Settings | None
    ) -> _Form:
        """What the server will gather the batch under. Unavailable says why it needs the values."""
        if stream.takes_summaries is False:
            raise Unavailable("the server is an older release, which takes no summaries")
        form = self._forms.get(key_of(name))
        if form is None and not (declared and stream.takes_summaries):
            form = self._ask(stream, name)
        if declared is not None:
            form = _form(declared)
        elif form is None:
            try:
                form = _form(Settings(axis=chosen.axis))
            except InvalidArgument as error:
                raise Unavailable(str(error)) from None
        if form.settings.keep_last:
            raise Unavailable("keep_last needs its values")
        return form

    def _ask(self, stream: BatchStream, name: str) -> _Form | None:
        """It waits a second or two at most, and not at all while the server is lost."""
        settled_count = stream.settled_count
        if self._unanswered_at == settled_count:
            raise Unavailable("the server does not answer")
        try:
            # A batch that is still queued may be the one that creates the name.
            stream.drain_name(name, _PATIENCE_SECONDS)
            reply = stream.transport.call(
                "GetSettings", GetSettingsRequest(name=name), GetSettingsResponse, _PATIENCE_SECONDS
            )
        except Error as error:
            self._unanswered_at = settled_count
            raise Unavailable(f"the server did not give its settings: {error}") from None
        if not reply.HasField("settings"):
            return None
        form = _form(settings_of(reply.settings))
        self._remember(name, form)
        return form

    def _remember(self, name: str, form: _Form) -> None:
        if len(self._forms) >= _MAX_NAMES:
            self._forms.clear()
        self._forms.setdefault(key_of(name), form)
