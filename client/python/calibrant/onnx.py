"""Calibrating ONNX models, with ONNX Runtime."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import onnx
import onnxruntime

from calibrant._arrays import Tensor, to_numpy
from calibrant._names import Blame, some_of
from calibrant._patterns import matches
from calibrant._sink import Sink
from calibrant.errors import InvalidArgument, NoData
from calibrant.scope import Scope
from calibrant.settings import SettingsArguments

__all__ = ["calibrate"]

_FLOATS = {"tensor(float)", "tensor(float16)", "tensor(double)"}

Model = onnx.ModelProto | bytes | str | os.PathLike[str]


def calibrate(
    model: Model,
    batches: Iterable[Mapping[str, Tensor] | Tensor],
    scope: Scope,
    *,
    include: str | Iterable[str] | Callable[[str], bool] | None = None,
    local: bool = True,
    providers: Sequence[str] = ("CPUExecutionProvider",),
    **settings: Unpack[SettingsArguments],
) -> list[str]:
    """Runs the model, observes its floating-point inputs and nodes' outputs, and flushes.

    Returns their names, which are the model's own. Tensors inside subgraphs are out of reach. It
    holds one batch's tensors at a time, and shapes may change from one batch to the next.

    Args:
        model: A model, its bytes or its file. It is not changed.
        batches: Each maps the inputs' names to tensors, or lists the tensors in their order, or is
            the only input's. A DataLoader will do, and so will a CalibrationDataReader.
        include: Patterns such as "/layer1/*", or a test of the name. Default all.
        local: Summarize in this process, or else send the tensors.
        **settings: For each name, as in `Scope.declare`.
    """
    if include is not None and not callable(include):
        patterns = [include] if isinstance(include, str) else list(include)
        include = lambda name: matches(name, patterns)  # noqa: E731
    wanted = include or (lambda name: True)
    session = _session_with_outputs(model, wanted, providers)
    required = [each.name for each in session.get_inputs()]
    inputs, outputs = (
        [each.name for each in side if each.type in _FLOATS and wanted(each.name)]
        for side in (session.get_inputs(), session.get_outputs())
    )
    outputs = [name for name in outputs if name not in inputs]
    if not inputs + outputs:
        raise InvalidArgument("include matches none of the model's floating-point tensors")

    sink = Sink(scope, local, settings)
    count = 0
    for count, batch in enumerate(batches, start=1):
        with Blame(str(count), "batch"):
            feed = _feed(batch, required)
        results = session.run(outputs, feed) if outputs else []
        for name in inputs:
            sink.observe(name, feed[name], None)
        for name in reversed(outputs):
            sink.observe(name, results.pop(), None)
    if count == 0:
        raise NoData(f"scope {scope.path}: there were no batches to calibrate with")
    sink.flush()
    return inputs + outputs


def _feed(batch: Mapping[str, Tensor] | Tensor, required: list[str]) -> dict[str, Tensor]:
    if not isinstance(batch, Mapping):
        is_several = isinstance(batch, tuple | list) and all(hasattr(x, "shape") for x in batch)
        batch = dict(zip(required, batch if is_several else [batch], strict=False))
    if missing := [name for name in required if name not in batch]:
        raise InvalidArgument(f"it must map each input to a tensor, and lacks {some_of(missing)}")
    # ONNX Runtime takes NumPy's arrays, of strings too, and lists.
    as_is = (list, dict, np.ndarray)
    return {name: x if isinstance(x, as_is) else to_numpy(x) for name, x in batch.items()}


def _session_with_outputs(
    model: Model, wanted: Callable[[str], bool], providers: Sequence[str]
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Fusing nodes would change the numbers between them.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # It would plan and keep a buffer for each shape.
    options.enable_mem_pattern = False
    # Its threads would spin while this one summarizes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if isinstance(model, onnx.ModelProto):
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
    elif isinstance(model, bytes):
        exposed = onnx.load_from_string(model)
    else:
        # Weights in files of their own stay there, so a model may be over 2 GiB.
        exposed = onnx.load(model, load_external_data=False)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path",
            str(Path(model).absolute().parent),
        )
    graph = exposed.graph
    present = {"", *(output.name for output in graph.output)}
    for node in graph.node:
        for name in node.output:
            if name not in present and wanted(name):
                graph.output.add(name=name)
    return onnxruntime.InferenceSession(exposed.SerializeToString(), options, list(providers))
