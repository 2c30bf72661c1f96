"""`cb.onnx.calibrate` and its export, beside ONNX Runtime's own calibrator on the same graphs."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import load_tensors_data, quantize_static

import calibrant as cb

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(1, 3, (3, 4, 4)).astype(np.float32)
WEIGHTS = RANDOM.normal(0, 1, (4, 4)).astype(np.float32)
PRODUCTS = ["Conv", "Gemm", "MatMul"]


def pytest_generate_tests(metafunc):
    if "operators" in metafunc.fixturenames:
        more = [pytest.param(None, id="all")] if metafunc.config.getoption("--long") else []
        metafunc.parametrize("operators", [pytest.param(PRODUCTS, id="products"), *more])


class Reader:
    """Like many a user's, it has no base class and cannot be iterated."""

    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def run(path, feed):
    options = onnxruntime.SessionOptions()
    # Or its integer kernels overflow, on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, feed)[0]


def ranges_in(path):
    """Widened to hold zero, as the quantizer widens them."""
    return {
        name: (data.lowest.dtype, min(data.lowest.item(), 0), max(data.highest.item(), 0))
        for name, data in load_tensors_data(path).items()
    }


def quantize_by_ours(net, path, feeds, **options):
    """Writes ours.json and ours.onnx."""
    cb.onnx.calibrate(path, Reader(feeds), net)
    with open("ours.json", "wb") as file:
        file.write(net.export("onnxruntime", cb.Recipe("minmax", convention="onnx")))
    quantize_static("float.onnx", "ours.onnx", calibration_cache_path="ours.json", **options)


def assert_same_as_theirs(feeds, without=(), **options):
    """Compares the ranges, but for those in `without`, and the int8 models' outputs."""
    quantize_static(
        "float.onnx", "theirs.onnx", Reader(feeds), calibration_cache_path="theirs.json", **options
    )
    ours, theirs = ranges_in("ours.json"), ranges_in("theirs.json")
    assert theirs.keys() <= ours.keys()
    names = theirs.keys() - set(without)
    assert len(names) > 1
    assert {name: ours[name] for name in names} == {name: theirs[name] for name in names}
    np.testing.assert_array_equal(run("ours.onnx", feeds[0]), run("theirs.onnx", feeds[0]))


def assert_agree(net, model, feeds, without=()):
    onnx.save(model, "float.onnx")
    quantize_by_ours(net, "float.onnx", feeds)
    assert_same_as_theirs(feeds, without)


def test_float16(net):
    # Small integers are exact in float16, wherever ONNX Runtime chooses to compute in float32.
    model = parse(
        "net (float16[4, 4] x) => (float16[4, 4] y) { h = MatMul(x, w)  y = Add(h, x) }",
        w=np.round(WEIGHTS).astype(np.float16),
    )
    assert_agree(net, model, [{"x": x} for x in np.round(X).astype(np.float16)])


def test_float16_at_its_greatest_values(net):
    model = parse(
        "net (float16[4, 4] x) => (float16[4, 4] y) { y = MatMul(x, w) }",
        w=np.eye(4, dtype=np.float16),
    )
    assert_agree(net, model, [{"x": np.diag(np.float16([-65504, 1, 2, 65504]))}])


@pytest.mark.parametrize(
    "names",
    [
        ("dense", "dense:0", "dense:0:0", "dense:1"),
        ("in:0", "block/", "block/:0", ":0"),
        ("/", "a\nb", "a\\x0ab", "a\tb"),
        ("n" * 1020, "n" * 2000, "n" * 2001, "é" * 600),
    ],
    ids=["suffixes", "slashes", "controls", "long"],
)
def test_any_name(net, names):
    first, *_, last = (onnx.helper.make_tensor_value_info(name, 1, [4, 4]) for name in names)
    nodes = [
        onnx.helper.make_node("MatMul", [source, weight], [result], name=result)
        for source, weight, result in zip(names, "uvw", names[1:], strict=False)
    ]
    model = parse("net () => () {}")
    weights = [onnx.numpy_helper.from_array(WEIGHTS, name) for name in "uvw"]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "net", [first], [last], weights))
    assert_agree(net, model, [{names[0]: x} for x in X])
    assert ranges_in("ours.json").keys() == set(names)


def test_an_empty_constant_and_an_empty_cache(net):
    model = parse(
        """
        net (float[4, 4] x, float[length, 4] past) => (float[rows, 4] y) {
            nothing = Constant <value = float[0, 4] {}> ()
            all = Concat <axis = 0> (nothing, past, x)
            y = MatMul(all, w)
        }
        """,
        w=WEIGHTS,
    )
    assert_agree(net, model, [{"x": x, "past": x[:0]} for x in X], without=["nothing", "past"])


def test_more_axes_than_the_service_has(net):
    shape = [1] * 7 + [4, 4]
    model = parse(f"net (float{shape} x) => (float{shape} y) {{ y = MatMul(x, w) }}", w=WEIGHTS)
    assert_agree(net, model, [{"x": x.reshape(shape)} for x in X])


def test_weights_listed_as_inputs_and_an_operator_outside_the_standard(net):
    model = parse(
        "net (float[4, 4] x, float[4, 4] w) => (float[4, 4] y) { y = MatMul(x, w) }", w=WEIGHTS
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.node.add(op_type="Gelu", domain="com.microsoft", input=["y"], output=["untyped"])
    assert_agree(net, model, [{"x": x} for x in X])
    assert ranges_in("ours.json").keys() == {"x", "y", "untyped"}


def test_if_and_loop(net):
    model = parse(
        """
        net (float[4, 4] x, bool yes, int64 turns) => (float[4, 4] y) {
            chosen = If (yes) <
                then_branch = a () => (float[4, 4] product) { product = MatMul(x, w) },
                else_branch = b () => (float[4, 4] flipped) { flipped = Neg(x) }>
            looped = Loop (turns, "", chosen) <
                body = c (int64 i, bool go, float[4, 4] sum) => (bool more, float[4, 4] next) {
                    more = Identity(go)
                    next = Add(sum, x)
                }>
            y = MatMul(looped, w)
        }
        """,
        w=WEIGHTS,
    )
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("looped", 1, [4, 4]))
    feeds = [{"x": x, "yes": np.array(i != 1), "turns": np.array(i)} for i, x in enumerate(X)]
    with pytest.warns(cb.CalibrantWarning, match="subgraph.*: product, flipped, next$"):
        assert_agree(net, model, feeds)


def causal_attention(form, fill):
    """Exporters write the mask as a choice between the scores and `fill`, or as a sum."""
    masking, constant = {
        "choice": ("Where(causal, scores, mask)", np.array(fill, np.float32)),
        "sum": ("Add(scores, mask)", np.triu(np.full((4, 4), fill, np.float32), 1)),
    }[form]
    model = parse(
        f"""
        net (float[4, 4] x) => (float[4, 4] y) {{
            scores = MatMul(x, w)
            masked = {masking}
            shares = Softmax(masked)
            y = MatMul(shares, x)
        }}
        """,
        w=WEIGHTS / 8,
        causal=np.tri(4, dtype=bool),
    )
    value = onnx.numpy_helper.from_array(constant)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["mask"], value=value))
    return model


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -10_000])
@pytest.mark.parametrize("form", ["choice", "sum"])
def test_the_advice_on_a_mask_keeps_attention_causal(net, form, fill):
    onnx.save(causal_attention(form, fill), "float.onnx")
    feeds = [{"x": x} for x in X]
    with pytest.warns(cb.CalibrantWarning, match="mask in masked;") as caught:
        quantize_by_ours(net, "float.onnx", feeds, op_types_to_quantize=PRODUCTS)
    assert json.dumps(PRODUCTS) in str(caught[0].message)
    assert_same_as_theirs(feeds, op_types_to_quantize=PRODUCTS)

    other_future = np.concatenate([X[0, :2], X[1, 2:]])
    y, other_y = (run("ours.onnx", {"x": x}) for x in (X[0], other_future))
    np.testing.assert_array_equal(y[:2], other_y[:2])
    np.testing.assert_allclose(y, run("float.onnx", feeds[0]), atol=0.2)


@pytest.mark.parametrize("form", ["choice", "sum"])
def test_minus_infinity_is_no_part_of_a_range(net, form):
    """ONNX Runtime's own calibrator gives an infinite scale here."""
    onnx.save(causal_attention(form, -np.inf), "float.onnx")
    with pytest.warns(cb.CalibrantWarning, match="mask in masked;"):
        quantize_by_ours(net, "float.onnx", [{"x": x} for x in X])
    ranges, scores = ranges_in("ours.json"), np.tril(X @ WEIGHTS / 8)
    assert ranges["mask"][1:] == (0, 0)
    assert ranges["masked"][1:] == pytest.approx((scores.min(), scores.max()))
    assert np.isfinite(run("ours.onnx", {"x": X[0]})).all()


@pytest.mark.downloads
def test_a_real_model_in_the_hugging_face_cache(net, operators):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    padded = np.array([[101, 1037, 4937, 102, 0, 0], [101, 1996, 2846, 1997, 4094, 102]])
    feeds = [
        {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
        for ids in (padded, np.array([[101, 2204, 102]]))
    ]
    shutil.copy(path, "float.onnx")  # quantize_static writes beside the model.
    with pytest.warns(cb.CalibrantWarning, match="mask in /encoder/layer.0/.* and 3 more;"):
        quantize_by_ours(net, path, feeds, op_types_to_quantize=operators)
    # The masks reach float32's least value, and a range of ours stops at a quarter of that.
    masks = [name for name, (_, low, _) in ranges_in("ours.json").items() if low < -1e37]
    assert len(masks) == 2 + 6  # The constant, the mask, and each layer's scores.
    assert_same_as_theirs(feeds, without=masks, op_types_to_quantize=operators)
