"""Fake quantization that asks the service for the range on every run."""

from typing import Any

import numpy as np
import tensorflow as tf

from calibrant._base.arrays import Array, Tensor
from calibrant._base.names import ErrorLabel, full_name
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe
from calibrant.scope import Scope
from calibrant.tf._rules import cast, checked_input, tensorflow_recipe


def fake_quant(
    x: Tensor,
    scope: Scope,
    name: str,
    recipe: Recipe | None = None,
    *,
    update: bool = True,
    snapshot: str | None = None,
    step: Tensor | None = None,
    axis: int | None = None,
) -> Any:
    """Observes `x`, and fake-quantizes it by the tensor's range with TensorFlow's own op.

    The result has that op's gradient. Inside `tf.function` the server is asked on every run, and
    its errors surface as TensorFlow's. Such a function calls into Python, so it cannot be compiled
    by XLA or saved. Use the layer `FakeQuantize` for that.

    Args:
        recipe: A recipe for integers in the "tensorflow" convention. The op's levels are fixed when
            the function is traced, so the default is always `Recipe()`, which takes the mean ± 3σ,
            and never the recipe in the tensor's settings.
        update, snapshot: As in `Scope.quantize`.
        step: A number, or a TensorFlow tensor or variable that is read on each run.
        axis: The channel axis of `x`. For a recipe per channel, the default is the last axis.

    Raises:
        InvalidArgument: The recipe has another format or convention, `x` is not floating-point, or
            XLA is compiling the call.
    """
    with ErrorLabel(full_name(scope.path, name)):
        chosen, x = tensorflow_recipe(recipe), checked_input(x)
        if tf.__internal__.get_enclosing_xla_context() is not None:
            raise InvalidArgument(
                "XLA cannot compile fake_quant, which calls the service; use the layer "
                "cb.tf.FakeQuantize, or pass jit_compile=False"
            )
    if chosen.is_per_channel and axis is None:
        axis = -1

    def find_range(values: Array, at: Array | None = None) -> tuple[Array, Array]:
        found = scope.quantize(
            name,
            values,
            chosen,
            update=update,
            snapshot=snapshot,
            step=None if at is None else int(at),
            axis=axis,
        ).range
        if found is None:  # There are no values, so any will do.
            zeros = np.zeros(values.shape[axis or 0] if chosen.is_per_channel else (), np.float32)
            return zeros, zeros
        return np.asarray(found.min, np.float32), np.asarray(found.max, np.float32)

    wide = tf.cast(x, tf.float32)
    arguments = [tf.stop_gradient(wide), *([] if step is None else [tf.cast(step, tf.int64)])]
    low, high = tf.numpy_function(find_range, arguments, [tf.float32] * 2, stateful=True)

    grid = {"num_bits": chosen.bits, "narrow_range": chosen.narrow_range}
    if chosen.is_per_channel:
        low, high = tf.ensure_shape(low, [None]), tf.ensure_shape(high, [None])
        swap = tf.experimental.numpy.swapaxes
        op = tf.quantization.fake_quant_with_min_max_vars_per_channel
        y = swap(op(swap(wide, axis, -1), low, high, **grid), axis, -1)
    else:
        low, high = tf.ensure_shape(low, []), tf.ensure_shape(high, [])
        y = tf.quantization.fake_quant_with_min_max_vars(wide, low, high, **grid)
    return tf.ensure_shape(cast(y, x.dtype), x.shape)
