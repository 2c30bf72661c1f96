"""Fake quantization that XLA compiles: a Keras layer whose range is held in a variable."""

import dataclasses
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from calibrant import _native
from calibrant._base.names import ErrorLabel
from calibrant.errors import InvalidArgument, NoData
from calibrant.recipe import Recipe
from calibrant.scope import Scope
from calibrant.tf._rules import cast, checked_input, tensorflow_recipe

# The scope and the step of the call to `observe` that is running.
_observing: ContextVar[tuple[Scope, int | None] | None] = ContextVar("observing", default=None)


@tf.keras.utils.register_keras_serializable("calibrant")
class FakeQuantize(tf.keras.layers.Layer):  # type: ignore[misc]
    """A Keras layer that fake-quantizes its input, with the straight-through gradient.

    It passes its input through until `load` or `set_range` gives it a range. It uses only
    TensorFlow's ops, so a model that contains it can be compiled by XLA and saved, and a compiled
    function follows each new range.

    Args:
        tensor: The name of the layer's input, in the scope that is given to `observe` and `load`.
        recipe: A recipe for integers in the "tensorflow" convention. The default is `Recipe()`.
        axis: The channel axis. For a recipe per channel, the default is the last axis.
        **kwargs: The arguments of any Keras layer.

    Raises:
        InvalidArgument: The recipe has another format or convention.
    """

    def __init__(
        self, tensor: str, recipe: Recipe | None = None, *, axis: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        with ErrorLabel(tensor):
            self.tensor, self.recipe = tensor, tensorflow_recipe(recipe)
        self.axis = -1 if axis is None and self.recipe.is_per_channel else axis
        self.supports_masking = True

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        channels, trailing = 1, 0
        if self.axis is not None and self.recipe.is_per_channel:
            rank = len(input_shape)
            if not -rank <= self.axis < rank or not (count := input_shape[self.axis]):
                raise InvalidArgument(
                    f"tensor {self.tensor}: shape {input_shape} has no channel count on axis "
                    f"{self.axis}"
                )
            channels, trailing = count, rank - 1 - self.axis % rank
            self.input_spec = tf.keras.layers.InputSpec(ndim=rank, axes={self.axis: channels})
        self._broadcast = (channels, *[1] * trailing) if self.recipe.is_per_channel else ()
        # The fields of Grid in kernels/scalar/quantize.h. A scale of zero means no range.
        self.grid = self.add_weight(
            name="grid",
            shape=(4, channels),
            dtype="float32",
            initializer="zeros",
            trainable=False,
            autocast=False,
        )

    def call(self, x: Any, mask: Any = None) -> Any:
        """Returns `x` fake-quantized. Keras passes `mask`, to keep padding out of the statistics.

        Raises InvalidArgument if `x` is not floating-point.
        """
        with ErrorLabel(self.tensor):
            x = checked_input(x)
        if (observing := _observing.get()) and tf.executing_eagerly():
            scope, step = observing
            scope.observe(self.tensor, x, step=step, axis=self.axis, mask=mask)
        return _quantize(x, tf.reshape(self.grid, (4, *self._broadcast)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def set_range(self, min: ArrayLike, max: ArrayLike) -> None:
        """Sets the range to the ends of a `Range` that was chosen for this layer's recipe.

        Raises InvalidArgument if the layer is not built, or has another number of channels.
        """
        self.grid.assign(_grid_for(self, min, max))

    def get_config(self) -> dict[str, Any]:
        own = {"tensor": self.tensor, "recipe": dataclasses.asdict(self.recipe), "axis": self.axis}
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "recipe": Recipe(**config["recipe"])})


def observe(model: Any, scope: Scope, inputs: Any, *, step: int | None = None) -> None:
    """Runs the model once, uncompiled, and observes the input of each FakeQuantize layer in it.

    Raises InvalidArgument if the model has no such layer. Batches are queued as in `Scope.observe`,
    so the next `flush` raises for any that the server refuses.
    """
    _layers_of(model)  # Raises if there are none.
    was_eager, token = tf.config.functions_run_eagerly(), _observing.set((scope, step))
    tf.config.run_functions_eagerly(True)
    try:
        model(inputs, training=False)
    finally:
        tf.config.run_functions_eagerly(was_eager)
        _observing.reset(token)


def load(model: Any, scope: Scope, *, snapshot: str | None = None) -> None:
    """Sets the range of each FakeQuantize layer in a model that has been built.

    If the call raises, the model is unchanged.

    Raises:
        InvalidArgument: The model has no FakeQuantize layer, or a layer is not built or has another
            number of channels than its range.
        NotFound: A layer's tensor does not exist in the scope.
        NoData: A layer's tensor has no data.
    """
    grids = []
    for layer in _layers_of(model):
        stats = scope.get(layer.tensor, layer.recipe, snapshot=snapshot)
        if stats.range is None:
            raise NoData(f"tensor {stats.name} has no data")
        grids.append((layer, _grid_for(layer, stats.range.min, stats.range.max)))
    for layer, grid in grids:
        layer.grid.assign(grid)


def _layers_of(model: Any) -> list[FakeQuantize]:
    if not isinstance(model, tf.keras.layers.Layer):
        raise InvalidArgument(f"a model must be a Keras model or layer, not {type(model).__name__}")
    # `model.layers` does not reach into custom layers, and Keras has no public way to.
    layers = [layer for layer in model._flatten_layers() if isinstance(layer, FakeQuantize)]
    if not layers:
        raise InvalidArgument("the model has no cb.tf.FakeQuantize")
    return layers


def _grid_for(layer: FakeQuantize, min: ArrayLike, max: ArrayLike) -> Any:
    ends = list(zip(np.ravel(min).tolist(), np.ravel(max).tolist(), strict=True))
    with ErrorLabel(layer.tensor):
        if not layer.built:
            raise InvalidArgument("its layer has no variables yet; build or call the model first")
        if len(ends) != layer.grid.shape[1]:
            raise InvalidArgument(f"the range has {len(ends)} channels, not {layer.grid.shape[1]}")
    return np.array(_native.grids(layer.recipe, ends), np.float32).T


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _quantize(x: Any, grid: Any) -> Any:
    """The arithmetic of TensorFlow's CPU op, from which XLA's version of that op departs."""
    lo, hi, scale, below_zero = tf.unstack(grid)
    wide = tf.cast(x, tf.float32)
    clamped = tf.where(wide < lo, lo, tf.where(wide > hi, hi, wide))  # NaN stays NaN.
    # XLA may multiply by the reciprocal. In float64 that still rounds to the true float32 quotient.
    steps = tf.cast(tf.cast(clamped - lo, tf.float64) / tf.cast(scale, tf.float64), tf.float32)
    y = tf.floor(steps - below_zero + 0.5) * scale

    def gradient(upstream: Any) -> tuple[Any, None]:
        passes = tf.equal(lo, hi) | tf.equal(clamped, wide)
        return tf.where(passes, upstream, tf.zeros_like(upstream)), None

    return tf.where(scale > 0, cast(y, x.dtype), x), gradient
