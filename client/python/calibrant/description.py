"""What a tensor is, in its model."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

from calibrant import _native
from calibrant._base.record import Record

Role = Literal["input", "output", "weight", "key", "value", "gradient", "column"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Description(Record):
    """Exports and the dashboard read it. A field that is None is not known.

    A later description replaces the fields that it knows, but another role raises Conflict.
    """

    role: Role | None = None
    """What the tensor is to its module. The NaN of a table's "column" are no faults."""
    dtype: str | None = None
    """Its element type in the model, by NumPy's name, such as "bfloat16"."""
    module: str | None = None
    """The module's path. All calls of one module share it."""
    port: str | None = None
    """Which of the module's inputs or outputs it is, unless it is the first."""
    order: int | None = None
    """Its place in the order of execution, from 0."""
    graph_name: str | None = None
    """Its name in the ONNX graph that has computed it."""
    same_as: str | None = None
    """The name, in the same scope, that has the same values and holds their second moments."""
    scaled_by: str | None = None
    """The module whose weights can scale each of its channels, with no other effect."""
    sensitivity: float | None = None
    """The damage for each unit of mean squared error in its values. Damage is the KL divergence of
    the model's predictions from those of the float model."""
    damage: float | None = None
    """What quantizing its module was measured to do."""
    training: bool | None = None
    """Whether its model is learning. Its drift is then no alarm, and the overflows of a loss scaler
    and the infinities of a mask are no incidents."""

    def __post_init__(self) -> None:
        _native.check_description(self)

    def updated(self, newer: "Description") -> Self:
        """This description, with the fields that `newer` knows."""
        _native.check_agrees(self, newer)
        known = {field: value for field, value in vars(newer).items() if value is not None}
        return dataclasses.replace(self, **known)


class DescriptionArguments(TypedDict, total=False):
    """The fields of Description, as keyword arguments."""

    role: Role | None
    dtype: str | None
    module: str | None
    port: str | None
    order: int | None
    graph_name: str | None
    same_as: str | None
    scaled_by: str | None
    sensitivity: float | None
    damage: float | None
    training: bool | None
