"""How much an error in each product's input would move the model's predictions.

ONNX Runtime takes no gradients. So the model runs once for each such tensor, with noise in it.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node, make_tensor_value_info, np_dtype_to_tensor_dtype

from calibrant.onnx._graph import interpose
from calibrant.onnx._predictions import Predictions
from calibrant.onnx._session import Session

_SAMPLES = 4

# Of the tensor's root mean square. It is about the error of 8 bits, and well above float16's.
_NOISE = 0.02


@np.errstate(all="ignore")  # What is not finite is left out.
def find_sensitivities(
    model: onnx.ModelProto,
    dtypes: Mapping[str, str],
    feed: Mapping[str, Any],
    start: Callable[[onnx.ModelProto, Sequence[str]], Session],
) -> dict[str, float]:
    """For the tensors in `dtypes`. It changes the model, and gives it to `start` to run."""
    graph, mark = model.graph, uuid.uuid4().hex
    inputs = {name: f"{mark} {name}" for name in dtypes}
    interpose(graph, {x: make_node("Add", [x, y], [f"{y} added"]) for x, y in inputs.items()})
    outputs = [each.name for each in graph.output]
    silence = {inputs[name]: np.zeros((), dtype) for name, dtype in dtypes.items()}
    graph.input.extend(
        make_tensor_value_info(name, np_dtype_to_tensor_dtype(zero.dtype), None)
        for name, zero in silence.items()
    )
    session = start(model, [*outputs, *dtypes])
    feed = _first_samples(feed, session.inputs) | silence
    clean = dict(session.run(feed))
    output = next((name for name in outputs if name in clean), None)
    if output is None or not clean[output].size:
        return {}

    expected = Predictions(clean[output])
    random, found = np.random.default_rng(0), {}
    for name, dtype in dtypes.items():
        x = clean[name]
        if not x.any():
            continue
        # Zeros are quantized without error, so they get no noise.
        size = _NOISE * np.sqrt(np.square(x, dtype=np.float64).mean())
        noise = np.asarray(np.sign(x) * random.choice([-size, size], x.shape), dtype)
        got = dict(session.run(feed | {inputs[name]: noise}))[output]
        damage = expected.divergence_of(got) / len(expected)
        found[name] = damage / (size**2 * np.count_nonzero(x) / x.size)
    return {name: float(value) for name, value in found.items() if 0 < value < np.inf}


def _first_samples(
    feed: Mapping[str, Any], inputs: Sequence[onnxruntime.NodeArg]
) -> dict[str, Any]:
    """All of them, unless each input begins with an axis that is free and of the same length."""
    is_free = all(x.shape and not isinstance(x.shape[0], int) for x in inputs if x.name in feed)
    lengths = {x.shape[:1] if isinstance(x, np.ndarray) else () for x in feed.values()}
    can_cut = is_free and len(lengths) == 1 and () not in lengths
    return {name: x[:_SAMPLES] if can_cut else x for name, x in feed.items()}
