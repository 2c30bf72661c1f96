"""Decides whether the client or the server summarizes a batch, and makes the client's summaries."""

from collections.abc import Callable

from calibrant._connection.known_settings import KnownSettings, SummaryForm
from calibrant._connection.stream import BatchStream
from calibrant._tensors import cuda
from calibrant._tensors.selection import Selection
from calibrant._wire.batch import BatchHeader, OutgoingBatch, SummaryBatch, at_step
from calibrant.errors import InvalidArgument, ResourceExhausted, Unavailable
from calibrant.options import Summarize
from calibrant.settings import Settings


def summarized(
    stream: BatchStream,
    known: KnownSettings,
    header: BatchHeader,
    chosen: Selection,
    where: Summarize,
) -> OutgoingBatch | None:
    """A batch with the tensor's summary, or None if its values are to be sent.

    A batch that is wrong goes as values too, so that it is refused in one way wherever summaries
    are made: by the server, and at the next flush.
    """
    if where == "server":
        return None
    name, declared = header.name, header.settings
    on_gpu = cuda.is_on_gpu(chosen.tensor)
    if where == "auto" and not on_gpu and chosen.values().is_small():
        return None
    try:
        form = form_for(stream, known, header, chosen.axis)
    except Unavailable as cause:
        if on_gpu:
            cuda.warn_of_host_copy(name, cause)
        return None
    if (summary := _summary(name, chosen, form, on_gpu, where)) is None:
        return None
    if declared is None:  # A batch's own settings may yet be refused.
        known.remember(name, form)
    return _batch(name, header.opening(chosen.axis, form.settings), chosen, form, summary)


class SummaryRoute:
    """Makes the summary batches of one tensor, for hooks that observe it at every step.

    It encodes the tensor's header once, so that each batch adds only its step and its summary.
    """

    def __init__(self, header: BatchHeader, form: SummaryForm) -> None:
        self.description = header.description
        self._name, self._form = header.name, form
        self._opening = header.opening(None, form.settings)

    def summarized(self, chosen: Selection, step: int) -> OutgoingBatch | None:
        """Returns a batch with the summary of `chosen`, or None if the values must be sent.

        `chosen` must not have a channel axis of its own.
        """
        name, form = self._name, self._form
        summary = _summary(name, chosen, form, cuda.is_on_gpu(chosen.tensor), "client")
        return summary and _batch(name, at_step(self._opening, step), chosen, form, summary)


def _summary(
    name: str, chosen: Selection, form: SummaryForm, on_gpu: bool, where: Summarize
) -> Callable[[], bytes] | None:
    try:
        return (_on_gpu(name, chosen, form) if on_gpu else None) or _on_host(chosen, form, where)
    except (InvalidArgument, ResourceExhausted):
        return None


def _batch(
    name: str, opening: bytes, chosen: Selection, form: SummaryForm, summary: Callable[[], bytes]
) -> SummaryBatch:
    shape = chosen.shape()
    size = form.accumulator.usual_summary_bytes(shape, chosen.axis)
    return SummaryBatch(name, opening, shape, summary, size)


def _on_gpu(name: str, chosen: Selection, form: SummaryForm) -> Callable[[], bytes] | None:
    try:
        with cuda.lent(chosen) as batch:
            return batch.summarize_in_background(form.accumulator).wait
    except Unavailable as cause:
        cuda.warn_of_host_copy(name, cause)
        return None


def _on_host(chosen: Selection, form: SummaryForm, where: Summarize) -> Callable[[], bytes] | None:
    dtype = chosen.values().dtype
    if where == "auto" and not form.accumulator.is_worth_summarizing(
        chosen.shape(), dtype, chosen.axis
    ):
        return None
    encoded = chosen.summarize(form.accumulator).encoded()
    return lambda: encoded


def form_for(
    stream: BatchStream, known: KnownSettings, header: BatchHeader, axis: int | None
) -> SummaryForm:
    """Returns the settings that the server would summarize the batch under.

    Raises Unavailable, with the reason, if the values must be sent instead of a summary.
    """
    takes_summaries, declared = stream.takes_summaries, header.settings
    if takes_summaries is False:
        raise Unavailable("the server is an older release, which takes no summaries")
    form = known.get(header.name)
    if form is None and not (declared and takes_summaries):
        form = known.ask(stream, header.name)
    if declared is not None:
        form = SummaryForm.of(declared)
    elif form is None:
        try:
            form = SummaryForm.of(Settings(axis=axis))
        except InvalidArgument as error:
            raise Unavailable(str(error)) from None
    if form.settings.keep_last:
        raise Unavailable("keep_last needs its values")
    return form
