"""The range that each tensor of a graph is quantized to."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import calibrate as ort

from calibrant._base.names import join, some_of
from calibrant.errors import InvalidArgument, NoData, warn
from calibrant.onnx._graph import PRODUCTS, outer_tensors
from calibrant.onnx.quantization._layers import Layers
from calibrant.recipe import Recipe
from calibrant.scope import Scope


class Ranges:
    """Raises if the scope's statistics are not those of `graph`."""

    def __init__(
        self, graph: onnx.GraphProto, scope: Scope, recipe: Recipe, snapshot: str | None
    ) -> None:
        if recipe.format != "int" or recipe.bits != 8 or recipe.per_channel:
            raise InvalidArgument("the recipe must be for 8-bit integers, per tensor")
        found = scope.list(replace(recipe, convention="onnx"), snapshot=snapshot)
        self._stats = {name: x for x in found if (name := x.description.graph_name)}
        self._scope = scope
        self.has_float16 = any(x.description.dtype == "float16" for x in self._stats.values())

        places = {name: order for order, name in enumerate(outer_tensors(graph))}
        for name, stats in self._stats.items():
            if places.get(name) != stats.description.order:
                raise InvalidArgument(
                    f"tensor {stats.name}: the model has none in its place, so the statistics are "
                    "another model's; calibrate this model in a scope of its own"
                )
        if spoiled := [name for name, x in self._stats.items() if x.nan_count]:
            warn(f"scope {scope.path}: NaN are left out of the ranges of {some_of(spoiled, 3)}")
        self._activations = places.keys()

    def require(self, graph: onnx.GraphProto, excluded: list[str]) -> None:
        for node in graph.node:
            if node.op_type in PRODUCTS and node.name not in excluded:
                for name in self._activations & {*node.input, *node.output} - self._stats.keys():
                    raise self.lacking(name)

    def lacking(self, tensor: str) -> NoData:
        return NoData(
            f"tensor {tensor}: scope {self._scope.path} has no statistics of it; run "
            "cb.onnx.calibrate on this model with that scope, or name it in keep="
        )

    def name_in_scope(self, tensor: str) -> str | None:
        stats = self._stats.get(tensor)
        return stats.name.removeprefix(join(self._scope.path, "")) if stats else None

    def save(self, layers: Layers, path: Path) -> None:
        """As ONNX Runtime's cache."""
        ends = {}
        for name, own in self._stats.items():
            stats = self._stats.get(layers.survivors_of(name), own)
            if stats.range is None:
                pair = [0.0, 0.0]
            elif layers.is_last(name):  # Clipping would make the top classes equal.
                pair = [stats.min, stats.max]
            else:
                pair = [float(stats.range.min), float(stats.range.max)]
            dtype = np.float16 if own.description.dtype == "float16" else np.float32
            limit = np.finfo(dtype).max
            ends[name] = tuple(np.clip(pair, -limit, limit).astype(dtype)[:, None])
        ort.save_tensors_data(ort.TensorsData(ort.CalibrationMethod.MinMax, ends), path)
