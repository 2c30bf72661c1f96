"""The steps of `quantize`."""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType, quantize_static
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from calibrant._base.progress import Progress
from calibrant._models.damage import Measurement, keep_as, store_damage
from calibrant.errors import InvalidArgument, NoData
from calibrant.onnx._feeds import Batch, Reader, each_batch
from calibrant.onnx._graph import PRODUCTS
from calibrant.onnx._model import Model, load
from calibrant.onnx.quantization._check import dequantizers, measure
from calibrant.onnx.quantization._layers import Layers
from calibrant.onnx.quantization._ranges import Ranges
from calibrant.onnx.quantization._weights import round_weights
from calibrant.recipe import Recipe
from calibrant.reports import LayerReport, Report
from calibrant.scope import Scope

# The first in which each channel of a weight can have its own scale.
_LEAST_OPSET = 13
_LEAST_OPSET_FOR_FLOAT16 = 19

_RECIPE = Recipe("mse")


def quantize(
    model: Model,
    scope: Scope,
    path: str | os.PathLike[str],
    *,
    recipe: Recipe = _RECIPE,
    op_types: Iterable[str] | None = None,
    check: Iterable[Batch] | Reader | None = None,
    keep: int | str | Iterable[str] = (),
    snapshot: str | None = None,
    progress: bool = True,
) -> Report:
    """Writes an int8 copy of the model, from the statistics that `calibrate` stored in the scope.

    The copy has the QDQ form, with pairs of QuantizeLinear and DequantizeLinear nodes. The model
    does not run unless `check` is given. The file appears whole or not at all. If the model keeps
    its weights in separate files, the copy keeps them in `path` + ".data".

    Args:
        recipe: How to choose the activations' ranges. Activations become int8 if the recipe is
            symmetric, and otherwise uint8.
        op_types: The operators to quantize. The default is all that ONNX Runtime can quantize, or
            in a model with attention only the inputs of convolutions and matrix products.
        check: Batches that calibration has not seen. The report then gives the KL divergence of the
            copy's predictions from the model's, and each layer's share of it. The scope stores each
            layer's part as the `damage` in its description. Each batch runs once for each layer.
        keep: The layers to leave in floating point, along with the nodes that read them: patterns
            of the names of nodes or tensors, or with `check` how many of the most damaging.
        snapshot: Use the statistics in this snapshot instead of the current ones.
        progress: Print the progress of `check` on standard error.

    Raises:
        InvalidArgument: An argument is wrong, the model is already quantized, nothing is left to
            quantize, or the scope was calibrated with another model.
        NoData: The scope lacks the statistics of a tensor, or `check` has no batches.
        Unavailable: The server has been lost for the client's timeout.
    """
    worst, patterns = keep_as(keep)
    if worst and check is None:
        raise InvalidArgument(f"keep={worst} needs check=, to find the worst layers")
    if isinstance(check, Mapping):
        raise InvalidArgument("check is a single batch; put it in a list")
    batches = None if check is None else list(each_batch(check))
    if batches == []:
        raise NoData("check has no batches")
    target = Path(path)
    if isinstance(model, str | os.PathLike) and target.exists() and target.samefile(model):
        raise InvalidArgument(f"model {target}: it would replace the float one; name another file")

    writer = _Writer(model, scope, recipe, op_types, snapshot)
    kept = [layer for pattern in patterns for layer in writer.layers.named(pattern)]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as scratch:

        def attempt() -> tuple[Path, Measurement | None]:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            writer.write(draft := folder / target.name, kept, Path(scratch))
            if batches is None:
                return draft, None
            shown = Progress(scope.path, progress).over(batches, "checking, batches")
            return draft, measure(writer.model, writer.layers, draft, shown, Path(scratch))

        draft, measured = attempt()
        before_keeping = measured
        if worst and measured:
            kept += sorted(measured.shares, key=measured.shares.__getitem__, reverse=True)[:worst]
            draft, measured = attempt()
        quantized = dequantizers(onnx.load(draft, load_external_data=False), writer.layers)
        if not quantized:
            raise InvalidArgument("op_types and keep leave nothing to quantize in the model")
        files = sorted(draft.parent.iterdir(), key=lambda file: file == draft)
        size = sum(file.stat().st_size for file in files)
        for file in files:
            file.replace(target.with_name(file.name))

    schemes = {writer.layers.of(name): "int8" for name in quantized} | dict.fromkeys(kept)
    layers = [
        LayerReport(name, scheme, measured and measured.shares.get(name, 0.0))
        for name, scheme in schemes.items()
    ]
    layers.sort(key=lambda layer: -(layer.share or 0))
    if before_keeping:
        shares = {writer.ranges.name_in_scope(k): x for k, x in before_keeping.shares.items()}
        store_damage(scope, before_keeping.divergence, {k: x for k, x in shares.items() if k})
    methods = (recipe.method or "sigma", "balanced rounding")
    return Report(target, "int8", methods, size, True, measured and measured.divergence, (*layers,))


class _Writer:
    def __init__(
        self,
        model: Model,
        scope: Scope,
        recipe: Recipe,
        op_types: Iterable[str] | None,
        snapshot: str | None,
    ) -> None:
        self.model, self._data_folder = load(model)
        if any(node.op_type == "DequantizeLinear" for node in self.model.graph.node):
            raise InvalidArgument("the model is quantized already; load the float one")
        self.ranges = Ranges(self.model.graph, scope, recipe, snapshot)
        opset = max(x.version for x in self.model.opset_import if x.domain in ("", "ai.onnx"))
        if opset < (least := _LEAST_OPSET_FOR_FLOAT16 if self.ranges.has_float16 else _LEAST_OPSET):
            self.model = onnx.version_converter.convert_version(self.model, least)
        if self._data_folder:
            onnx.load_external_data_for_model(self.model, str(self._data_folder))
        self.layers = Layers(self.model.graph)

        self._is_symmetric = bool(recipe.symmetric)
        self._op_types = [op_types] if isinstance(op_types, str) else list(op_types or ())
        # No 8 bits hold both attention's scores and their mask, or a transformer's residual stream.
        self._inputs_only = op_types is None and self.layers.has_attention()
        if self._inputs_only:
            self._op_types = list(PRODUCTS)

    def write(self, path: Path, kept: list[str], scratch: Path) -> None:
        excluded = self.layers.nodes_around(kept)
        self.ranges.require(self.model.graph, excluded)
        self.ranges.save(self.layers, cache := scratch / "ranges.json")
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        round_weights(model.graph, self._op_types or PRODUCTS, set(excluded))
        # Or it would advise fusing nodes, whose tensors the statistics are of.
        add_pre_process_metadata(model)
        try:
            quantize_static(
                model,
                path,
                calibration_cache_path=cache,
                per_channel=True,
                activation_type=QuantType.QInt8 if self._is_symmetric else QuantType.QUInt8,
                op_types_to_quantize=self._op_types,
                nodes_to_exclude=excluded,
                use_external_data_format=self._data_folder is not None,
                extra_options={
                    "ActivationSymmetric": self._is_symmetric,
                    "OpTypesToExcludeOutputQuantization": list(PRODUCTS) * self._inputs_only,
                },
            )
        except ValueError as error:
            if missing := re.search(r"not specified for param (.*)\. In static", str(error)):
                raise self.ranges.lacking(missing[1]) from None
            raise
