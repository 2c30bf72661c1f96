"""What became of batches after their calls had returned."""

import threading
from collections.abc import Iterable

from calibrant.errors import Error, warn

_REFUSALS_SHOWN = 10

# A watched run is late in all its tensors at once, and is told only of the first.
_RERUN_ADVICE = (
    ". Other tensors may be losing batches too. Number steps across epochs. Before a run repeats "
    "any steps, restore or delete its scope"
)


class BatchLedger:
    """Records the batches that were refused, late or dropped after `observe` had returned.

    Any thread may add a note. The notes become warnings and errors later, on a caller's thread.
    Thread-safe.
    """

    def __init__(self, is_bystander: bool = False) -> None:
        self.dropped_count = 0
        self._is_bystander = is_bystander
        self._lock = threading.Lock()
        self._refusals: list[Error] = []  # The first few of `_refusal_count`.
        self._refusal_count = 0
        self._late_names: set[str] = set()
        self._warnings: list[str] = []

    def note_refusal(self, refusal: Error) -> None:
        with self._lock:
            self._refusal_count += 1
            if len(self._refusals) < _REFUSALS_SHOWN:
                self._refusals.append(refusal)

    def note_late(self, names: Iterable[str]) -> None:
        for name in names:
            with self._lock:
                if name in self._late_names or (self._is_bystander and self._late_names):
                    continue
                self._late_names.add(name)
                self._warnings.append(
                    f"tensor {name}: a batch was older than the window's open steps, and was left "
                    f"out{_RERUN_ADVICE * self._is_bystander}"
                )

    def note_dropped(self, count: int, cause: str) -> None:
        with self._lock:
            if count and not self.dropped_count:
                self._warnings.append(f"dropping batches, which dropped_count counts: {cause}")
            self.dropped_count += count

    def give_warnings(self) -> None:
        if not self._warnings:
            return
        with self._lock:
            messages, self._warnings = self._warnings, []
        for message in messages:
            warn(message)

    def take_refusals(self) -> Error | None:
        """Returns the refusals since the last call, as one error of the first refusal's type."""
        with self._lock:
            shown, count = self._refusals, self._refusal_count
            self._refusals, self._refusal_count = [], 0
        if count <= 1:
            return shown[0] if shown else None
        lines = [
            f"{count} batches were refused:",
            *map(str, shown),
            *["..."] * (count > len(shown)),
        ]
        return type(shown[0])("\n  ".join(lines))

    def __del__(self) -> None:
        if refusals := self.take_refusals():
            warn(f"a client was never flushed or closed: {refusals}")
