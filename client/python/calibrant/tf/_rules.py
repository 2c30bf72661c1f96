"""What both forms of fake quantization accept, and the type that they return."""

from typing import Any

import tensorflow as tf

from calibrant._base.arrays import Tensor
from calibrant.errors import InvalidArgument
from calibrant.recipe import Recipe, checked_recipe


def tensorflow_recipe(recipe: Recipe | None) -> Recipe:
    chosen = checked_recipe(recipe) or Recipe()
    if (chosen.format, chosen.convention) != ("int", "tensorflow"):
        raise InvalidArgument(
            f"TensorFlow's op has no grid for {chosen}; use a recipe with "
            'format="int" and convention="tensorflow"'
        )
    return chosen


def checked_input(x: Tensor) -> Any:
    tensor = tf.convert_to_tensor(x)
    if not tensor.dtype.is_floating:
        raise InvalidArgument(f"{tensor.dtype.name} cannot be quantized")
    return tensor


def cast(y: Any, dtype: Any) -> Any:
    if dtype.size < 4:  # A level may lie past the type's largest number.
        clipped = tf.clip_by_value(y, float(dtype.min), float(dtype.max))
        y = tf.where(tf.math.is_nan(y), y, clipped)  # In TensorFlow 2.18, XLA clips NaN too.
    return tf.cast(y, dtype)
