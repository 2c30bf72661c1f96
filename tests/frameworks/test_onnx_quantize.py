"""The models of cb.onnx.quantize, as ONNX Runtime runs them."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import scipy.special
from onnx.numpy_helper import to_array
from test_onnx_calibrator import parse, run

import calibrant as cb
from calibrant.onnx.quantization._weights import balanced


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def network(ending="y = Gemm <transB = 1> (flat, w)"):
    """A few of the values in `wide` are huge, and nothing but its range depends on them."""
    v = normal(1, 8, 8, 3, 3) / 8
    w = normal(2, 10, 8, 9) / 10
    v[0] *= 30
    w[:, 0] = 0
    return parse(
        f"""net (float[n, 3, 12, 12] x) => (float[n, 10] y) {{
            first = Conv(x, u)  positive = Relu(first)
            pooled = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (positive)
            wide = Conv <pads = [1, 1, 1, 1]> (pooled, v)
            flat = Flatten(wide)
            {ending}
        }}""",
        u=normal(0, 8, 3, 3, 3) / 5,
        v=v,
        w=w.reshape(10, -1),
    )


CALIBRATION, UNSEEN = list(normal(3, 4, 32, 3, 12, 12)), list(normal(4, 2, 32, 3, 12, 12))


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(net):
    cb.onnx.calibrate(model := network(), CALIBRATION, net)
    return model


def divergence(model, path):
    feed = {"x": np.concatenate(UNSEEN)}
    p, q = (scipy.special.softmax(run(x, feed), 1) for x in (model.SerializeToString(), path))
    return scipy.special.rel_entr(p, q, dtype=np.float64).sum(1).mean()


def constants_of(path):
    return {each.name: to_array(each) for each in onnx.load(path).graph.initializer}


def test_the_report_has_the_written_models_divergence_and_its_cause(model, net):
    before = model.SerializeToString()
    report = cb.onnx.quantize(model, net, "int8.onnx", check=UNSEEN)
    assert model.SerializeToString() == before
    assert os.listdir() == ["int8.onnx"]
    assert report.divergence == pytest.approx(divergence(model, "int8.onnx"), rel=1e-2)
    assert {layer.name for layer in report.layers} == {"x", "first", "wide", "y"}
    assert (report.layers[0].name, report.layers[0].share > 0.8) == ("wide", True)
    assert net.get("wide").description.damage == report.layers[0].share * report.divergence


@pytest.mark.parametrize("ending", ["y = MatMul(x, w)", "z = MatMul(x, w)  y = Softmax(z)"])
def test_a_sensitivity_is_half_the_trace_of_the_fisher_information(client, ending):
    x, w = normal(10, 9, 500, 16), normal(11, 16, 5) / 8
    model = parse(f"net (float[n, 500, 16] x) => (float[n, 500, 5] y) {{ {ending} }}", w=w)
    cb.onnx.calibrate(model, [x], client.scope("with"))
    p = scipy.special.softmax(x @ w, -1)
    trace = (p @ np.square(w).sum(0) - np.square(p @ w.T).sum(-1)).mean()
    assert client.get("with/x").description.sensitivity == pytest.approx(trace / 2, rel=0.1)
    cb.onnx.calibrate(model, [x], client.scope("without"), sensitivity=False)
    assert client.get("without/x").description.sensitivity is None


def test_the_estimate_finds_the_worst_layer_without_a_check(model, net):
    estimates = {x.name: x.estimated_damage for x in net.list() if x.estimated_damage}
    assert estimates.keys() == {f"{net.path}/{name}" for name in ("x", "pooled", "flat")}
    assert max(estimates, key=estimates.get) == f"{net.path}/flat"


@pytest.mark.parametrize("keep", [1, "wide", ["fla?"]])
def test_keeping_the_worst_layer_removes_its_damage(model, net, keep):
    cb.onnx.quantize(model, net, "all.onnx")
    report = cb.onnx.quantize(model, net, "int8.onnx", check=UNSEEN, keep=keep)
    assert report.kept == ["wide"]
    assert divergence(model, "int8.onnx") < 0.2 * divergence(model, "all.onnx")
    assert {"v", "u_quantized"} <= constants_of("int8.onnx").keys()


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_range_covers_only_what_its_reader_lets_through(model, net, symmetric):
    recipe = cb.Recipe("mse", symmetric=symmetric, convention="onnx")
    cb.onnx.quantize(model, net, "int8.onnx", recipe=recipe)
    found = constants_of("int8.onnx")
    assert found["positive_scale"] == pytest.approx(net.get("pooled", recipe).range.scale)
    assert found["positive_zero_point"].dtype == (np.int8 if symmetric else np.uint8)
    assert divergence(model, "int8.onnx") < 0.5


@pytest.mark.parametrize("shape", [(6, 5, 3, 3), (7, 40), (3, 1, 5), (2, 1)])
def test_the_errors_of_weights_cancel(shape):
    weights = normal(5, *shape).astype(np.float64)
    weights[0] = 0
    rounded = balanced(weights)
    assert not rounded[0].any()
    own, new = (x.reshape(*shape[:2], -1)[1:] for x in (weights, rounded))
    steps = abs(own).max((1, 2), keepdims=True) / 127
    errors = (new - own) / steps
    np.testing.assert_allclose(new / steps, (new / steps).round(), atol=1e-9)
    np.testing.assert_allclose(abs(new).max((1, 2)), abs(own).max((1, 2)))
    assert max(abs(errors).max(), abs(errors.sum(2)).max()) < 1
    assert abs(errors.sum((1, 2))).max() < 0.5001


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm(x, w)"])
def test_onnx_runtime_keeps_the_levels_that_were_chosen(net, product):
    weights = normal(6, 64, 5)
    model = parse(f"net (float[9, 64] x) => (float[9, 5] y) {{ y = {product} }}", w=weights)
    cb.onnx.calibrate(model, [normal(7, 9, 64)], net)
    cb.onnx.quantize(model, net, "int8.onnx")
    found = constants_of("int8.onnx")
    assert abs((found["w_quantized"] - weights / found["w_scale"]).sum(0)).max() < 0.501


def test_attention_keeps_its_mask_in_an_old_opset_with_external_weights(net):
    model = parse(
        """net (float[6, 16] x, float[6, 6] mask) => (float[6, 16] y) {
            q = MatMul(x, w)  k = Transpose(x)  scores = MatMul(q, k)  masked = Add(scores, mask)
            p = Softmax <axis = -1> (masked)  y = MatMul(p, x)
        }""",
        w=normal(8, 16, 16) / 16,
    )
    model.opset_import[0].version = 11
    onnx.save(model, "float.onnx", save_as_external_data=True, size_threshold=0, location="w")
    feed = {"x": normal(9, 6, 16), "mask": np.triu(np.full((6, 6), -1e30, np.float32), 1)}
    with pytest.warns(cb.CalibrantWarning, match="mask"):
        cb.onnx.calibrate("float.onnx", [feed], net)
    for _ in range(2):
        report = cb.onnx.quantize("float.onnx", net, "out/int8.onnx", check=[feed])
    assert report.size_bytes == sum(file.stat().st_size for file in Path("out").iterdir())
    np.testing.assert_allclose(run("out/int8.onnx", feed), run("float.onnx", feed), atol=0.1)
    with pytest.raises(cb.InvalidArgument, match="would replace the float one"):
        cb.onnx.quantize("float.onnx", net, "float.onnx")


@pytest.mark.parametrize("ending", ["y = Softmax(z)", "p = Softmax(z)  y = Identity(p)"])
def test_probabilities_are_not_taken_for_logits(client, ending):
    found = []
    for model in network(), network(f"z = Gemm <transB = 1> (flat, w)  {ending}"):
        cb.onnx.calibrate(model, CALIBRATION, scope := client.scope(f"p{len(found)}"))
        found.append(cb.onnx.quantize(model, scope, "x.onnx", check=UNSEEN).divergence)
    assert found[1] == pytest.approx(found[0], rel=0.2)


def test_an_images_classes_are_its_channels(net):
    signature = "(float[n, 3, 12, 12] x) => (float[n, 5, 12, 12] y)"
    model = parse(f"net {signature} {{ y = Conv(x, u) }}", u=normal(0, 5, 3, 1, 1))
    cb.onnx.calibrate(model, CALIBRATION, net)
    report = cb.onnx.quantize(model, net, "int8.onnx", check=UNSEEN)
    assert report.divergence == pytest.approx(divergence(model, "int8.onnx"), rel=1e-2)


@pytest.mark.parametrize("last", ["Flatten", "Identity"])
def test_an_output_keeps_its_extremes(net, last):
    text = f"net (float[n, 16] x) => (float[n, 9] y) {{ z = MatMul(x, w)  y = {last}(z) }}"
    cb.onnx.calibrate(model := parse(text, w=normal(0, 16, 9)), [normal(1, 50_000, 16)], net)
    cb.onnx.quantize(model, net, "int8.onnx")
    width = net.get("z").max - net.get("z").min
    assert constants_of("int8.onnx")["z_scale"] == pytest.approx(width / 255)


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("float16", "h = MatMul(x, v)  y = MatMul(h, w)"),
        ("float", "h = Gemm(x, v, b)  y = Gemm(h, w, b)"),
        ("float", "h = MatMul(x, w)  y = MatMul(h, w)"),
    ],
    ids=["float16", "a shared bias", "a shared weight"],
)
def test_other_graphs(net, kind, nodes):
    dtype = np.float16 if kind == "float16" else np.float32
    weights = {"v": normal(0, 16, 16) / 4, "w": normal(1, 16, 16) / 4, "b": normal(2, 16)}
    used = {name: x.astype(dtype) for name, x in weights.items() if f" {name}" in nodes}
    model = parse(f"net ({kind}[n, 16] x) => ({kind}[n, 16] y) {{ {nodes} }}", **used)
    model.opset_import[0].version = 17
    feed = {"x": normal(3, 64, 16).astype(dtype)}
    cb.onnx.calibrate(model, [feed], net)
    assert 0 < cb.onnx.quantize(model, net, "int8.onnx", check=[feed]).divergence < 1e-3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": 2}, cb.InvalidArgument, "needs check="),
        ({"keep": "wdie"}, cb.InvalidArgument, "keep has 'wdie'"),
        ({"check": []}, cb.NoData, "no batches"),
        ({"check": [{"z": UNSEEN[0]}]}, cb.InvalidArgument, "batch 1: .* lacks x"),
        ({"recipe": cb.Recipe(bits=4)}, cb.InvalidArgument, "8-bit integers"),
        ({"op_types": ["conv"]}, cb.InvalidArgument, "nothing to quantize"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(model, net, options, error, message):
    with pytest.raises(error, match=message):
        cb.onnx.quantize(model, net, "int8.onnx", **options)
    assert os.listdir() == []


def test_statistics_that_are_missing_or_another_models(model, net):
    with pytest.raises(cb.InvalidArgument, match="/y: .* another model's"):
        cb.onnx.quantize(network("z = Gemm <transB = 1> (flat, w)  y = Neg(z)"), net, "int8.onnx")
    for name in "positive", "wide":
        net.delete(name)
        with pytest.raises(cb.NoData, match=f"tensor {name}: .* run cb.onnx.calibrate"):
            cb.onnx.quantize(model, net, "int8.onnx")
    assert os.listdir() == []
