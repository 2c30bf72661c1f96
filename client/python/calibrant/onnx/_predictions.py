"""A graph's output as predictions, and how far another's lie from them."""

import numpy as np
from numpy.typing import NDArray

from calibrant._base.arrays import Array
from calibrant.errors import InvalidArgument

# Half a step of 8 bits. Any less is rounded to zero, whose divergence would be infinite.
_LEAST_PROBABILITY = 2**-9


class Predictions:
    """The float model's output is probabilities if it adds up to 1 along an axis, or else logits.

    Those have their classes on the last axis, or in an image on that of its channels. A single
    logit is a choice between yes and no.
    """

    def __init__(self, output: Array) -> None:
        x = np.atleast_1d(output).astype(np.float64)
        axes = [i for i in range(x.ndim) if x.shape[i] > 1 and np.allclose(x.sum(i), 1, atol=4e-3)]
        self._are_probabilities = bool(axes and (x >= 0).all())
        self._axis = axes[-1] if self._are_probabilities else 1 if x.ndim > 3 else -1
        self._shape = output.shape
        self._logs = self._logs_of(output)

    def __len__(self) -> int:
        return len(self._logs)

    def divergence_of(self, output: Array) -> float:
        """The sum of each prediction's KL divergence."""
        if output.shape != self._shape:
            raise InvalidArgument("the shape of the model's output depends on its values")
        possible = self._logs != -np.inf
        expected, got = self._logs[possible], self._logs_of(output)[possible]
        return float(np.exp(expected) @ (expected - got))

    def _logs_of(self, output: Array) -> NDArray[np.float64]:
        x = np.moveaxis(np.atleast_1d(output), self._axis, -1).astype(np.float64)
        logits = x.reshape(-1, x.shape[-1])
        if self._are_probabilities:
            logits = np.log(logits.clip(_LEAST_PROBABILITY))
        logits = np.pad(logits, ((0, 0), (0, int(logits.shape[1] == 1))))
        logs: NDArray[np.float64] = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        return logs
