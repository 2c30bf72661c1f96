"""What an attachment could not observe, or not as it was asked to."""

import threading
from collections import defaultdict

from calibrant._base.names import some_of
from calibrant.errors import warn

# Each reason is followed by the names that it holds for.
UNFIRED = "these hooks never had a floating-point tensor"
UNTRAINED = (
    "no training pass was seen, since passes in eval mode without gradients count as evaluation"
)
STRAY = (
    "these ran outside a call of the model, so each call counted as a forward pass; "
    "call model(x), and not model.forward(x)"
)
FUSED = "these weights of fused experts are not modules, so their own inputs and outputs are unseen"
SCRIPTED = "these are TorchScript modules, which take no hooks"
TRACED = "these were not observed while the model was being traced or exported"
MOVED = "these took another tensor's position in a tuple, so they are named by where they lie"
UNMASKED = "the mask did not fit these, so they count whole"
DOUBTFULLY_MASKED = (
    "the mask was applied to these, but may fit them by coincidence; "
    "say what it is for with include= and axes="
)
IN_DECODER = (
    "one mask fits both the encoder and the decoder, and was taken for the encoder's, so these "
    "count whole; give each its own with include="
)


class Unobservable(Exception):
    """A tensor has no values to count. The message completes "not observed, because"."""


def because(error: Exception) -> str:
    cause = error if isinstance(error, Unobservable) else f"of {type(error).__name__} ({error})"
    return f"these were not observed, because {' '.join(str(cause).split())}"


class Omissions:
    """Names by reason, each once and in the order of their first note. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._silenced: set[str] = set()

    def note(self, reason: str, *names: str) -> None:
        with self._lock:
            self._names[reason].update(dict.fromkeys(names))

    def withdraw(self, reason: str, name: str) -> None:
        with self._lock:
            self._names[reason].pop(name, None)

    def silence(self, reason: str) -> None:
        """Leaves it out of the report."""
        self._silenced.add(reason)

    def by_reason(self) -> dict[str, list[str]]:
        with self._lock:
            return {reason: list(names) for reason, names in self._names.items() if names}

    def report(self) -> None:
        """Gives one warning with a line for each reason, if there are any."""
        reasons = self.by_reason().items()
        if lines := [f"{r}: {some_of(names)}" for r, names in reasons if r not in self._silenced]:
            warn("\n".join(lines))
