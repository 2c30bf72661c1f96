"""How far a quantized model's predictions lie from the float model's, and who is to blame.

A layer's part is what it does alone. One session measures them all: it runs the float graph with
the quantized one's rounding spliced in, behind a switch for each layer.
"""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_graph, make_node, make_tensor_value_info

from calibrant._base.names import ErrorLabel
from calibrant._models.damage import Measurement
from calibrant.errors import InvalidArgument
from calibrant.onnx._feeds import Batch, feed_of
from calibrant.onnx._graph import interpose
from calibrant.onnx._predictions import Predictions
from calibrant.onnx.quantization._layers import Layers

# ONNX Runtime names each such node after the tensor that it stands for.
_DEQUANTIZER = "_DequantizeLinear"


def dequantizers(model: onnx.ModelProto, layers: Layers) -> dict[str, onnx.NodeProto]:
    """By the float model's names, which leaves out the copies that a shared bias gets."""
    nodes = (node for node in model.graph.node if node.op_type == "DequantizeLinear")
    found = {node.name.removesuffix(_DEQUANTIZER): node for node in nodes}
    return {name: node for name, node in found.items() if name in layers}


def measure(
    original: onnx.ModelProto, layers: Layers, path: Path, batches: Iterable[Batch], scratch: Path
) -> Measurement:
    """`path` is the quantized model's."""
    switched, switches = _with_switches(original, onnx.load(path), layers)
    onnx.save(switched, scratch / "switched.onnx", save_as_external_data=True)
    simulation, real = _session(scratch / "switched.onnx"), _session(path)
    off = {switch: np.array(False) for switch in switches.values()}
    floats = [i for i, x in enumerate(real.get_outputs()) if x.type.startswith("tensor(float")]
    if not floats:
        raise InvalidArgument("check needs a model with a floating-point output")

    def predict(session: onnxruntime.InferenceSession, feed: Mapping[str, Any]) -> Any:
        return session.run([session.get_outputs()[floats[0]].name], feed)[0]

    total, count, alone = 0.0, 0, dict.fromkeys(switches, 0.0)
    for number, batch in enumerate(batches, start=1):
        with ErrorLabel(str(number), "check's batch"):
            feed = feed_of(batch, real.get_inputs())
        expected = Predictions(predict(simulation, feed | off))
        total += expected.divergence_of(predict(real, feed))
        count += len(expected)
        for layer, switch in switches.items():
            got = predict(simulation, feed | off | {switch: np.array(True)})
            alone[layer] += expected.divergence_of(got)
    return Measurement.of(total, count, alone)


def _with_switches(
    original: onnx.ModelProto, quantized: onnx.ModelProto, layers: Layers
) -> tuple[onnx.ModelProto, dict[str, str]]:
    """And the name of each layer's switch, which is a new input."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, mark = model.graph, uuid.uuid4().hex
    constants = {each.name: each for each in quantized.graph.initializer}
    weights = {each.name for each in graph.initializer}
    switches: dict[str, str] = {}
    splices: dict[str, onnx.NodeProto] = {}
    for name, node in dequantizers(quantized, layers).items():
        switch = switches.setdefault(layers.of(name), f"{mark} switch {len(switches)}")
        levels, *grid = (f"{mark} {len(splices)} {each}" for each in node.input)
        for new, old in zip((levels, *grid), node.input, strict=True):
            if old in constants:
                graph.initializer.append(constants[old])
                graph.initializer[-1].name = new
        rounding = [make_node("DequantizeLinear", [levels, *grid], [f"{levels} rounded"])]
        rounding[0].attribute.extend(node.attribute)
        if name not in weights:
            rounding.insert(0, make_node("QuantizeLinear", [name, *grid], [levels]))
        splices[name] = make_node(
            "If",
            [switch],
            [f"{mark} {name}"],
            then_branch=_branch(*rounding),
            else_branch=_branch(make_node("Identity", [name], [f"{levels} unchanged"])),
        )
    interpose(graph, splices)
    graph.input.extend(
        make_tensor_value_info(switch, onnx.TensorProto.BOOL, []) for switch in switches.values()
    )
    return model, switches


def _branch(*nodes: onnx.NodeProto) -> onnx.GraphProto:
    return make_graph(nodes, "branch", [], [onnx.ValueInfoProto(name=nodes[-1].output[0])])


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Its integer kernels would overflow, on processors without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
