"""A line on standard error that says how far a long call has come."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Prints lines about a long call on standard error, or nothing if `is_shown` is false."""

    def __init__(self, scope: str, is_shown: bool) -> None:
        self._scope, self._is_shown = scope, is_shown

    def say(self, text: str) -> None:
        if self._is_shown:
            print(f"calibrant: {self._scope or 'no scope'}: {text}", file=sys.stderr, flush=True)

    def over(self, items: Iterable[T], what: str, like: object = None) -> Iterator[T]:
        """The items, with a line every few seconds. `like` has their number, if they do not."""
        total = _total_of(items) or _total_of(like)
        began = said = time.monotonic()
        for done, item in enumerate(items, start=1):
            yield item
            if (now := time.monotonic()) - said >= _SECONDS_BETWEEN_LINES:
                self.say(f"{what}: {done:,}{total} after {now - began:.0f} s")
                said = now


def _total_of(items: object) -> str:
    try:
        return f" of {len(items):,}" if isinstance(items, Sized) else ""
    except TypeError:  # A DataLoader over a stream has the method, but no length.
        return ""
