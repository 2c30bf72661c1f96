"""FakeQuantize through torch.onnx.export, and then in ONNX Runtime."""

import io

import onnx
import onnxruntime
import pytest
import torch
from test_torch_fake_quantize import X, train
from torch import nn
from torch.nn.utils import parametrize

import calibrant as cb


def through_onnx(model, x, dynamo):
    """The exported graph, and what ONNX Runtime computes with it."""
    if dynamo:
        proto = torch.onnx.export(
            model, (x[:5],), dynamo=True, dynamic_shapes=[{0: "batch"}]
        ).model_proto
    else:
        torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False, opset_version=19)
        proto = onnx.load_from_string(file.getvalue())
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    outputs = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    return proto.graph, [torch.from_numpy(y) for y in outputs]


class SideBySide(nn.ModuleList):
    def forward(self, x):
        return tuple(module(x) for module in self)


def side_by_side(net, grids):
    quantizers = [
        cb.torch.FakeQuantize(net, str(i), cb.Recipe(k=1 + i / 7, **grid), axis=-1)
        for i, grid in enumerate(grids)
    ]
    return train(SideBySide(quantizers))


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gets_quantize_and_dequantize_linear(net, dynamo):
    exact = [{}, {"symmetric": True, "per_channel": True}, {"bits": 4, "per_channel": True}]
    grids = [{"convention": "onnx", **grid} for grid in exact]
    grids += [{}, {"symmetric": True, "narrow_range": True}, {"convention": "pytorch"}]
    model = side_by_side(net, grids)
    scales = [torch.tensor(net.get(quantizer.name).range.scale) for quantizer in model]
    x = torch.cat([X, *(torch.arange(-9.5, 9)[:, None] * s.expand(3) for s in scales)])
    graph, outputs = through_onnx(model, x, dynamo)

    ops = [node.op_type for node in graph.node]
    assert ops.count("QuantizeLinear") == ops.count("DequantizeLinear") == len(grids)
    constants = {each.name for each in graph.initializer}
    constants |= {node.output[0] for node in graph.node if node.op_type == "Constant"}
    assert all({*n.input[1:]} <= constants for n in graph.node if n.op_type == "QuantizeLinear")
    assert not {"Div", "Round", "Floor", "Mul", "Where"} & set(ops)
    for quantizer, scale, y in zip(model, scales, outputs, strict=True):
        expected = net.quantize(quantizer.name, x, update=False).values
        assert y[: len(X)].equal(expected[: len(X)])
        levels_apart = ((y - expected) / scale).abs().max()
        assert levels_apart <= (0 if quantizer.recipe.convention == "onnx" else 1.001)


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gets_arithmetic_for_other_grids_and_a_warning_for_no_range(net, dynamo):
    model = side_by_side(
        net, [{"bits": 12, "per_channel": True}, {"convention": "onnx", "bits": 9}]
    )
    model.append(cb.torch.FakeQuantize(net, "idle").eval())
    with pytest.warns(cb.CalibrantWarning, match="/idle: it has no range yet"):
        _, outputs = through_onnx(model, X, dynamo)
    expected = [net.quantize(name, X, update=False).values for name in "01"]
    torch.testing.assert_close(outputs, [*expected, X], rtol=0, atol=0)


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_runtime_fuses_the_quantizers_into_an_integer_convolution(net, tmp_path, dynamo):
    def quantizer(name, **grid):
        return cb.torch.FakeQuantize(net, name, cb.Recipe(convention="onnx", **grid), axis=0)

    conv, x = nn.Conv2d(3, 4, 3, bias=False), X.view(2, 3, 10, 10)
    weights = quantizer("weight", symmetric=True, per_channel=True)
    parametrize.register_parametrization(conv, "weight", weights)
    model = train(nn.Sequential(quantizer("in"), conv, quantizer("out")), x)
    torch.onnx.export(model, (x,), path := str(tmp_path / "model.onnx"), dynamo=dynamo)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(path, options)
    ops = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert [op for op in ops if "Conv" in op] == ["QLinearConv"]


def test_onnx_gets_the_buffer_that_a_loader_has_put_in_place(net):
    recipe = cb.Recipe(convention="onnx")
    model = cb.torch.FakeQuantize(net, "x", recipe).eval()
    model._buffers["range"] = train(cb.torch.FakeQuantize(net, "x", recipe)).range  # As Accelerate.
    _, (y,) = through_onnx(model, X, dynamo=True)
    assert y.equal(net.quantize("x", X, update=False).values)


def test_onnx_gets_fp8_only_from_the_dynamo_exporter(net):
    model = side_by_side(net, [{"format": "fp8_e4m3"}])
    _, (y,) = through_onnx(model, X, dynamo=True)
    assert y.equal(net.quantize("0", X, update=False).values)
    with pytest.raises(cb.InvalidArgument, match="/0: .* dynamo=True"):
        through_onnx(model, X, dynamo=False)
