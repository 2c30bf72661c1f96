"""The handling of `check=` and `keep=` that `torch.compress` and `onnx.quantize` share.

*Damage* is the KL divergence of a quantized model's predictions from the unquantized model's.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from calibrant._base.names import join
from calibrant.errors import Error, InvalidArgument, NoData, warn
from calibrant.scope import Scope


class Measurement(NamedTuple):
    """The damage that was measured on the batches of `check`, and each layer's share of it."""

    divergence: float
    """The mean KL divergence of a prediction."""
    shares: dict[str, float]
    """Each layer's share of the divergence, by name. The shares add up to 1, or are all 0."""

    @classmethod
    def of(cls, total: float, count: int, blame: Mapping[str, float]) -> Self:
        """Takes the `total` divergence of `count` predictions, and layers' `blame` in any unit."""
        if count == 0:
            raise NoData("check has no batch with a prediction that counts")
        if math.isnan(total):
            raise InvalidArgument("the predictions for check hold NaN, so nothing was written")
        parts = {name: x if 0 < x < math.inf else 0 for name, x in blame.items()}
        whole = sum(parts.values()) or 1
        return cls(max(total / count, 0), {name: x / whole for name, x in parts.items()})


def keep_as(keep: int | str | Iterable[str]) -> tuple[int, list[str]]:
    """Splits `keep=` into how many of the worst layers to keep, and the patterns to keep."""
    if not isinstance(keep, int):
        return 0, [keep] if isinstance(keep, str) else list(keep)
    if keep < 0:
        raise InvalidArgument(f"keep must be 0 or more, not {keep}")
    return keep, []


def store_damage(scope: Scope, divergence: float, shares: Mapping[str, float]) -> None:
    """Records each layer's damage in the scope, in place of what an earlier check recorded."""
    try:
        earlier = (each.name for each in scope.list() if each.description.damage)
        cleared = {name.removeprefix(join(scope.path, "")): 0.0 for name in earlier}
        for name, share in {**cleared, **shares}.items():
            scope.declare(name, damage=share * divergence, reuse=True)
    except Error as error:
        warn(f"the model is written, but the scope did not store its damage: {error}")
