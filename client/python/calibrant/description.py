"""What a tensor is, in its model."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

from calibrant import _native
from calibrant._base.record import Record

Role = Literal["input", "output", "weight", "key", "value", "gradient", "column"]


@dataclass(frozen=True, kw_only=True, repr=False)
class Description(Record):
    """What a tensor is in its model. Exports and the dashboard read it.

    A field that is None is not known. A later description of a tensor replaces the fields that it
    gives, except that a different role raises Conflict. A wrong field raises InvalidArgument.

    *Damage* is the KL divergence of the model's predictions from those of the unquantized model.

    Attributes:
        role: What the tensor is to its module, or "column" for a column of a table. In a column,
            NaN is a missing value and not a fault.
        dtype: The tensor's element type in the model, by NumPy's name, such as "bfloat16".
        module: The path of the tensor's module. All calls of one module share the path.
        port: Which of the module's inputs or outputs the tensor is. It is None for the first.
        order: The tensor's place in the order of execution, from 0.
        graph_name: The tensor's name in the ONNX graph that computed it.
        same_as: The name of a tensor in this scope that has identical values, and that holds the
            second moments for both.
        scaled_by: The module whose weights can scale each of the tensor's channels, with no other
            effect on the model.
        sensitivity: The damage for each unit of mean squared error in the tensor's values.
        damage: The damage that quantizing the tensor's module was measured to do.
        training: Whether the model is being trained. If so, drift raises no alarm, and neither a
            loss scaler's overflows nor a mask's infinities count as incidents.
    """

    role: Role | None = None
    dtype: str | None = None
    module: str | None = None
    port: str | None = None
    order: int | None = None
    graph_name: str | None = None
    same_as: str | None = None
    scaled_by: str | None = None
    sensitivity: float | None = None
    damage: float | None = None
    training: bool | None = None

    def __post_init__(self) -> None:
        _native.check_description(self)

    def updated(self, newer: "Description") -> Self:
        """Returns a copy in which each field that `newer` gives replaces this description's.

        Raises Conflict if the two descriptions have different roles.
        """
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
