"""Writes the other conventions' vectors, by running PyTorch and ONNX Runtime themselves.

    pip install torch onnx onnxruntime tensorflow-cpu
    python tests/data/make_convention_vectors.py

Each case has six lines. The first is `format convention bits narrow_range
symmetric`, in the wire's numbers. The others are float32 bit patterns in
hexadecimal: `min max scale zero_point`, the inputs, the outputs, the upstream
gradients and the inputs' gradients.

ONNX Runtime has no gradients. Its cases pass the upstream gradient where
QuantizeLinear, on a type wide enough not to saturate, gives a level of the grid.
FP8 cases pass it where |x / scale| is within the format.
"""

import itertools

import numpy as np
import onnx
import onnxruntime
import torch
from make_tensorflow_vectors import HERE, hex_line
from onnx import TensorProto, helper
from onnxruntime.quantization.quant_utils import compute_scale_zp
from torch.ao.quantization import MinMaxObserver

RANGES = [(-1, 254), (2, 5), (-5, -2), (0, 6), (-1, 1), (0, 0), (-1e-25, 3e-25)]


def ranges_for(rng, count):
    size = 10.0 ** rng.uniform(-4, 6)
    special = [RANGES[i] for i in rng.choice(len(RANGES), count, replace=False)]
    return np.float32([(-rng.random() * size, rng.random() * size), *special])


def around(rng, ties, scale):
    ties = np.float32(np.float64(ties) * scale)
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    anywhere = rng.uniform(1.2 * ties.min(), 1.2 * ties.max(), 4)
    return np.float32(np.concatenate([ties, *beside, anywhere, [0, -0.0, np.inf, -np.inf]]))


def integer_inputs(rng, scale, lowest, highest):
    ties = np.concatenate([rng.integers(lowest, highest, 6), [lowest - 1, highest, -1]]) + 0.5
    return around(rng, ties, scale)


def round_trip(x, scale, zero_point, element_type):
    """QuantizeLinear and DequantizeLinear."""
    graph = helper.make_graph(
        [
            helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
            helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"]),
        ],
        "round_trip",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None])],
        [
            helper.make_tensor("s", TensorProto.FLOAT, [], [float(scale)]),
            helper.make_tensor("z", element_type, [], [zero_point]),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def levels(bits, narrow, symmetric):
    return (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if symmetric else (0, 2**bits - 1)


def pytorch_cases(rng):
    for bits, (narrow, symmetric) in itertools.product(range(2, 17), [(0, 0), (0, 1), (1, 1)]):
        qmin, qmax = levels(bits, narrow, symmetric)
        for low, high in ranges_for(rng, 7 if bits == 8 else 1):
            scheme = torch.per_tensor_symmetric if symmetric else torch.per_tensor_affine
            observer = MinMaxObserver(torch.qint32, scheme, quant_min=qmin, quant_max=qmax)
            observer(torch.tensor([low, high]))
            scale, zero = (each.item() for each in observer.calculate_qparams())
            x = torch.tensor(
                integer_inputs(rng, scale, qmin - zero, qmax - zero)[:-2], requires_grad=True
            )
            g = np.float32(rng.standard_normal(len(x)))
            y = torch.fake_quantize_per_tensor_affine(x, scale, zero, qmin, qmax)
            y.backward(torch.tensor(g))
            yield (
                f"1 2 {bits} {narrow} {symmetric}",
                [low, high, scale, zero],
                x.detach(),
                y.detach(),
                g,
                x.grad,
            )


def onnx_cases(rng):
    for bits, symmetric in itertools.product((4, 8, 16), (0, 1)):
        qmin, qmax = levels(bits, 0, symmetric)
        element_type = getattr(TensorProto, f"{'' if symmetric else 'U'}INT{bits}")
        for low, high in ranges_for(rng, 7):
            ends = np.int32(-qmax if symmetric else qmin), np.int32(qmax)
            zero, scale = compute_scale_zp(np.array(low), np.array(high), *ends, symmetric)
            zero = int(zero)
            x = integer_inputs(rng, scale, qmin - zero, qmax - zero)[:-2]
            g = np.float32(rng.standard_normal(len(x)))
            y = round_trip(x, scale, zero, element_type)
            wide = (
                round_trip(x, scale, 0, TensorProto.INT16)
                if bits < 16
                else np.rint(x / scale) * scale
            )
            yield f"1 3 {bits} 0 {symmetric}", [low, high, scale, zero], x, y, g, g * (wide == y)


def fp8_cases(rng):
    formats = {2: (TensorProto.FLOAT8E4M3FN, 448), 3: (TensorProto.FLOAT8E5M2, 57344)}
    for number, (element_type, greatest) in formats.items():
        dtype = helper.tensor_dtype_to_np_dtype(element_type)
        values = np.arange(128, dtype=np.uint8).view(dtype).astype(np.float64)
        values = values[np.isfinite(values)]
        ties = np.append((values[1:] + values[:-1]) / 2, greatest)
        for low, high in np.float32([(-greatest, 1), (-0.3, 7.7), (0, 0)]):
            scale = max(-low, high) / np.float32(greatest) or np.float32(1)
            x = around(rng, ties * rng.choice([-1, 1], ties.size), scale)
            g = np.float32(rng.standard_normal(len(x)))
            y = round_trip(x, scale, 0, element_type)
            yield (
                f"{number} 1 8 0 0",
                [low, high, scale, 0],
                x,
                y,
                g,
                g * (abs(x / scale) <= greatest),
            )


if __name__ == "__main__":
    generator = np.random.default_rng(2)
    libraries = {"PyTorch": torch, "ONNX": onnx, "ONNX Runtime": onnxruntime}
    versions = ", ".join(f"{name} {each.__version__}" for name, each in libraries.items())
    lines = [f"# {versions}; see make_convention_vectors.py"]
    for make in (pytorch_cases, onnx_cases, fp8_cases):
        for head, *arrays in make(generator):
            lines += [head, *map(hex_line, arrays)]
    (HERE / "convention_fake_quant.txt").write_text("\n".join(lines) + "\n")
