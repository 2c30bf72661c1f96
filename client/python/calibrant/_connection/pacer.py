"""Keeping a stream to the server's `send_limit_bytes`."""

import threading
from collections.abc import Iterable, Iterator


class Pacer:
    """Holds one stream's messages back until the server has room for them. Thread-safe."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._limit_bytes = 4 << 20  # Until the server raises it.
        self._is_over = False

    def paced(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        sent_bytes = 0
        for message in messages:
            with self._changed:
                while sent_bytes >= self._limit_bytes and not self._is_over:
                    self._changed.wait()
                if self._is_over:
                    return
            sent_bytes += len(message)
            yield message

    def allow(self, limit_bytes: int) -> None:
        with self._changed:
            if limit_bytes > self._limit_bytes:
                self._limit_bytes = limit_bytes
                self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._is_over = True
            self._changed.notify_all()
