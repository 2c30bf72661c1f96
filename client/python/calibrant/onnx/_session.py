"""An ONNX Runtime session that gives out a graph's intermediate tensors."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import onnxruntime

from calibrant._base.arrays import Array

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(bfloat16)": "bfloat16",
    "tensor(double)": "float64",
}
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Session:
    """Computes the floating-point tensors among `names`. It adds them to the model's outputs.

    Attributes:
        inputs: What a feed must hold.
        dtypes: The NumPy type of each tensor that `run` gives, in the order of `names`.
        unreadable: The names that hold floating-point values in a form that `run` cannot give.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        names: Sequence[str],
        data_folder: Path | None,
        providers: Sequence[Provider] | None,
        options: onnxruntime.SessionOptions | None,
    ) -> None:
        if providers is None and not (options and options.has_providers()):
            providers = ["CPUExecutionProvider"]
        present = {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in names if x not in present)

        with _for_calibration(options, data_folder) as options:
            # Only a session knows every type: ONNX's own inference stops at a custom operator.
            self._session = _start(model, options, providers)
            types = {each.name: each.type for each in self._session.get_outputs()}
            self.dtypes = {name: _DTYPES[types[name]] for name in names if types[name] in _DTYPES}
            # ONNX Runtime cannot hand bfloat16 to NumPy, and float32 holds each value exactly.
            self._outputs = [
                _add_float32_output(model.graph, name) if dtype == "bfloat16" else name
                for name, dtype in self.dtypes.items()
            ]
            if "bfloat16" in self.dtypes.values():
                del self._session
                self._session = _start(model, options, providers)

        self.inputs: list[onnxruntime.NodeArg] = self._session.get_inputs()
        self.unreadable = [
            name
            for name in names
            if name not in self.dtypes and ("float" in types[name] or "double" in types[name])
        ]

    def run(self, feed: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
        """Each tensor with its name. It lets go of one before it gives the next."""
        results = self._session.run(self._outputs, feed)[::-1]
        for name in self.dtypes:
            yield name, results.pop()


def _default_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    # It would plan and keep a buffer for each shape.
    options.enable_mem_pattern = False
    # Its threads would spin while this one summarizes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@contextlib.contextmanager
def _for_calibration(
    given: onnxruntime.SessionOptions | None, data_folder: Path | None
) -> Iterator[onnxruntime.SessionOptions]:
    """Options to start a session with. The user's cannot be copied, so they are changed back."""
    options = given or _default_options()
    level = options.graph_optimization_level
    # Fusing nodes would change the numbers between them.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if data_folder:
        options.add_session_config_entry(_DATA_FOLDER, str(data_folder))
    try:
        yield options
    finally:
        options.graph_optimization_level = level
        # ONNX Runtime logs a warning for each entry that is set again.
        if given and data_folder:
            options.add_session_config_entry(_DATA_FOLDER, "")


def _start(
    model: onnx.ModelProto,
    options: onnxruntime.SessionOptions,
    providers: Sequence[Provider] | None,
) -> onnxruntime.InferenceSession:
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    # After a failed run it would start again, with options that have been changed back.
    session.disable_fallback()
    return session


def _add_float32_output(graph: onnx.GraphProto, name: str) -> str:
    output = uuid.uuid4().hex
    graph.node.append(onnx.helper.make_node("Cast", [name], [output], to=onnx.TensorProto.FLOAT))
    graph.output.add(name=output)
    return output
