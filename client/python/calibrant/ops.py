"""Tensor ops that the server runs."""

from typing import Any

from calibrant._base.arrays import Array, NativeView, Tensor, like
from calibrant._base.names import ErrorLabel, full_name
from calibrant._connection.connection import Connection
from calibrant._wire.chunks import Assembler, chunks_of, put_head
from calibrant.results import SparseTensor, TopValues
from calibrant.v1.ops_pb2 import Op, RunOpRequest, RunOpResponse


class Ops:
    """Tensor operations that run on the server. Get them from `Scope.ops`.

    An operand is an array of any framework, or the name of a tensor with `keep_last`, which stands
    for that tensor's newest batch. Results have the framework and device of the first operand, and
    are NumPy arrays if the first operand is a name.

    Every operation raises InvalidArgument for operands that do not suit it, NotFound for a name
    that does not exist, and NoData for a tensor without a kept batch.
    """

    def __init__(self, connection: Connection, scope: str) -> None:
        self._connection, self._scope = connection, scope

    def repeat(self, x: Tensor, repeats: int, axis: int | None = None) -> Tensor:
        """Repeats each element `repeats` times along `axis`, as `numpy.repeat` does."""
        return like(x, *self._run("repeat", x, repeats=repeats, axis=axis))

    def flatten3d(self, x: Tensor) -> Tensor:
        """Reshapes [a, b, ...] to [a, b, the product of the other axes]."""
        return like(x, *self._run("flatten3d", x))

    def dense_to_sparse(self, x: Tensor, mask: Tensor | None = None) -> SparseTensor[Tensor]:
        """Returns the non-zero values of `x`, or the values where `mask` is non-zero."""
        operands = [x] if mask is None else [x, mask]
        indices, values, shape = self._run("dense_to_sparse", *operands)
        return SparseTensor(like(x, indices), like(x, values), tuple(shape.tolist()))

    def smooth_l1_loss(self, predicted: Tensor, expected: Tensor) -> Tensor:
        """Returns each element's loss: d * d / 2 if d < 1, and otherwise d - 0.5.

        Here d is |predicted - expected|.
        """
        return like(predicted, *self._run("smooth_l1_loss", predicted, expected))

    def last_valid_features(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Returns x[i, lengths[i] - 1] for each row i of a [batch, time, features] input."""
        return like(x, *self._run("last_valid_features", x, lengths))

    def argwhere(self, x: Tensor) -> Tensor:
        """Returns the indices of the non-zero elements, as `numpy.argwhere` does."""
        return like(x, *self._run("argwhere", x))

    def top_k(self, x: Tensor, k: int) -> TopValues[Tensor]:
        """Returns the `k` largest values along the last axis and their indices, largest first.

        The lower index wins a tie, and NaN counts as the largest value.
        """
        values, indices = self._run("top_k", x, k=k)
        return TopValues(like(x, values), like(x, indices))

    def convert_layout(self, x: Tensor, source: str, target: str) -> Tensor:
        """Reorders the axes from one layout to another, such as from "NCHW" to "NHWC"."""
        return like(x, *self._run("convert_layout", x, source=source, target=target))

    def _run(self, op: str, *operands: Tensor, **arguments: Any) -> list[Array]:
        views = []
        with ErrorLabel(op, "op"):
            request = RunOpRequest(op=Op(**{op: arguments}))
            for operand in operands:
                if isinstance(operand, str):
                    request.operands.add(name=full_name(self._scope, operand))
                else:
                    views.append(NativeView.of(operand))
                    put_head(views[-1], request.operands.add().tensor)
        return self._connection.call_streaming(
            "RunOp",
            request,
            RunOpResponse,
            lambda head, others: Assembler(head.results).finish(others),
            lambda: chunks_of(views, RunOpRequest.CHUNK_FIELD_NUMBER),
        )
