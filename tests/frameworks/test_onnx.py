import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy
from conftest import assert_describes, run_python
from onnxruntime.quantization import CalibrationDataReader

import calibrant as cb

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-3, 4, (4, 4)).astype(np.float32)
X = RANDOM.integers(-9, 9, (3, 4)).astype(np.float32)
FEED = {"x": X, "axes": np.array([1])}


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "own" : 1]> {text}')


@pytest.fixture
def model():
    model = parse("""
        net (float[rows, 4] x, int64[1] axes) => (float[rows] y) {
            [fc] "/fc/out" = MatMul(x, w)
            size = Shape(x)
            act = Relu("/fc/out")
            y = ReduceSum <keepdims = 0> (act, axes)
        }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    return model


@pytest.mark.parametrize("local", [False, True])
def test_inputs_and_intermediate_tensors_with_changing_shapes(net, model, local):
    batches = [RANDOM.integers(-9, 9, (rows, 4)).astype(np.float32) for rows in (1, 7, 3)]
    before = model.SerializeToString()
    feeds = ({"x": x, "axes": np.array([1])} for x in batches)
    names = cb.onnx.calibrate(model, feeds, net, local=local)

    x = np.concatenate(batches)
    act = np.maximum(x @ WEIGHTS, 0)
    expected = {"x": x, "/fc/out": x @ WEIGHTS, "act": act, "y": act.sum(1)}
    assert names == list(expected)
    for name, values in expected.items():
        assert_describes(net.get(name), values)
    assert model.SerializeToString() == before


def test_a_file_with_external_weights_and_a_choice_of_tensors(net, model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    feeds = [{"x": np.eye(4, dtype=np.float32), "axes": [1]}]
    assert cb.onnx.calibrate(tmp_path / "m.onnx", feeds, net, include="/fc/*", axis=1) == [
        "/fc/out"
    ]
    assert_describes(net.get("/fc/out"), WEIGHTS, axis=1)


def test_a_models_bytes_and_inputs_by_position(net, model):
    batch = (np.eye(4, dtype=np.float32), np.array([1]), np.array([7]))  # With a label.
    cb.onnx.calibrate(model.SerializeToString(), [batch], net)
    assert_describes(net.get("/fc/out"), WEIGHTS)


def test_tensors_are_described_with_the_graphs_order(net, model):
    names = cb.onnx.calibrate(model, [FEED], net)
    assert [net.get(name).description for name in names] == [
        cb.Description(role="input", dtype="float32", order=0, graph_name=names[0]),
        cb.Description(role="output", dtype="float32", module="fc", order=2, graph_name=names[1]),
        cb.Description(role="output", dtype="float32", order=4, graph_name=names[2]),
        cb.Description(role="output", dtype="float32", order=5, graph_name=names[3]),
    ]


def test_the_outputs_of_one_node_keep_their_own_ranges(net):
    model = parse("""
        net (float[2] x) => (float[1] small, float[1] large) {
            [halves] small, large = Split <num_outputs = 2> (x)
        }
    """)
    cb.onnx.calibrate(model, [np.float32([1, 100])], net)
    assert net.get("large").description.port == "1"
    state = safetensors.numpy.load(net.export("pytorch", cb.Recipe("minmax")))
    ends = [state[f"{name}.activation_post_process.max_val"] for name in ("small", "large")]
    assert ends == [1, 100]


@pytest.mark.parametrize("end", [None, {}])
def test_a_reader_ends_as_it_does_for_onnxruntime(net, end):
    class Reader(CalibrationDataReader):
        batches = iter([X, {"x": -X}, end, X])

        def get_next(self):
            return next(self.batches)

    model = parse("net (float[3, 4] x) => (float[3, 4] y) { y = Neg(x) }")
    cb.onnx.calibrate(model, Reader(), net)
    assert_describes(net.get("x"), [X, -X])


@pytest.fixture
def linked(model, tmp_path):
    """A model with external weights, laid out as in the Hugging Face cache."""
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    path = snapshot / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, location="m.data")
    for blob, name in enumerate(["m.onnx", "m.data"]):
        (snapshot / name).rename(blobs / str(blob))
        (snapshot / name).symlink_to(f"../blobs/{blob}")
    return path


def test_external_weights_behind_links(net, linked, capfd):
    cb.onnx.calibrate(linked, [FEED], net)
    assert_describes(net.get("/fc/out"), X @ WEIGHTS)
    assert capfd.readouterr().err == ""


def test_external_weights_elsewhere_are_refused_as_onnxruntime_does(net, linked, tmp_path):
    link = linked.with_name("m.data")
    elsewhere = link.resolve().rename(tmp_path / "private")
    link.unlink()
    link.symlink_to(elsewhere)
    with pytest.raises(Exception, match="escapes model directory"):
        onnxruntime.InferenceSession(linked)
    with pytest.raises(cb.InvalidArgument, match="private is outside its folder"):
        cb.onnx.calibrate(linked, [FEED], net)


def test_session_options_apply_and_can_be_used_again(net, linked):
    options = onnxruntime.SessionOptions()
    doubled = onnxruntime.OrtValue.ortvalue_from_numpy(2 * WEIGHTS)
    options.add_initializer("w", doubled)
    cb.onnx.calibrate(linked, [FEED], net, session_options=options)
    assert_describes(net.get("/fc/out"), 2 * X @ WEIGHTS)

    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    (y,) = onnxruntime.InferenceSession(linked, options).run(None, FEED)
    np.testing.assert_array_equal(y, np.maximum(2 * X @ WEIGHTS, 0).sum(1))


def test_providers_get_their_options(net, model, monkeypatch):
    given = []

    class Spy(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            given.append(providers)
            super().__init__(model, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Spy)
    providers = [("CPUExecutionProvider", {"use_arena": "0"})]
    cb.onnx.calibrate(model, [FEED], net, providers=providers)
    assert given == [providers] * 2  # The second session finds the sensitivities.


def test_inputs_in_every_form_that_onnxruntime_takes(net):
    model = parse("""
        net (float[3, 4] x, string[1] text, optional(int64[1]) extra) => (float[3, 4] y) {
            y = Neg(x)
        }
    """)
    forms = [X.tolist(), onnxruntime.OrtValue.ortvalue_from_numpy(X), np.asfortranarray(X)]
    cb.onnx.calibrate(model, [{"x": x, "text": np.array(["a"])} for x in forms], net)
    assert_describes(net.get("x"), [X, X, X])
    assert_describes(net.get("y"), [-X, -X, -X])


def test_bfloat16_and_float64(net):
    model = parse("""
        net (bfloat16[3, 4] x) => (bfloat16[3, 4] y) {
            wide = Cast <to = 11> (x)
            root = Sqrt(wide)
            y = Cast <to = 16> (root)
        }
    """)
    x = np.abs(X).astype(ml_dtypes.bfloat16)
    names = cb.onnx.calibrate(model, [x], net)
    dtypes = {name: net.get(name).description.dtype for name in names}
    assert dtypes == {"x": "bfloat16", "wide": "float64", "root": "float64", "y": "bfloat16"}
    assert_describes(net.get("x"), x)
    assert_describes(net.get("y"), np.sqrt(np.abs(X)).astype(ml_dtypes.bfloat16))


def test_one_warning_names_all_that_was_not_observed(net):
    model = parse("""
        net (float[3, 4] x, bool yes, int64 turns) => (float[3, 4] y) {
            chosen = If (yes) <
                then_branch = a () => (float[3, 4] kept) { size = Shape(x)  kept = Abs(x) },
                else_branch = b () => (float[3, 4] flipped) { flipped = Neg(x) }>
            looped = Loop (turns, yes, chosen) <
                body = c (int64 i, bool go, float[3, 4] sum) => (bool more, float[3, 4] next) {
                    more = Identity(go)
                    next = Add(sum, x)
                }>
            rows = SplitToSequence(x)
            tiny = Cast <to = 17> (x)
            total = ReduceSum <keepdims = 0> (x)
            y = own.Twice(looped)
        }
        <domain: "own", opset_import: ["" : 21]>
        Twice (a) => (b) { copy = Identity(a)  b = Add(a, copy) }
    """)
    feed = {"x": X, "yes": np.array(True), "turns": np.array(2)}
    with pytest.warns(cb.CalibrantWarning) as caught:
        names = cb.onnx.calibrate(model, [feed, feed], net, axis=1)
    (warning,) = caught
    lists = [part.rpartition(": ")[2] for part in str(warning.message).split("; ")[1:]]
    assert lists == ["copy, kept, flipped, next", "rows, tiny", "total"]
    assert warning.filename == __file__
    assert names == ["x", "chosen", "looped", "y"]
    assert_describes(net.get("y"), np.tile(2 * (np.abs(X) + 2 * X), (2, 1)), axis=1)

    assert cb.onnx.calibrate(model, [feed], net, include="y") == ["y"]  # And no warning.
    with pytest.raises(cb.InvalidArgument, match="matches none.*subgraph.*: kept$"):
        cb.onnx.calibrate(model, [feed], net, include="kept")


def test_a_name_does_not_depend_on_what_else_is_included(net):
    model = parse('net (float[3, 4] dense) => (float[3, 4] "dense:0") { "dense:0" = Neg(dense) }')
    (second,) = cb.onnx.calibrate(model, [X], net, include="dense:0")
    assert cb.onnx.calibrate(model, [X], net) == ["dense", second]
    assert_describes(net.get("dense"), X)
    assert_describes(net.get(second), [-X, -X])
    assert net.get(second).description.graph_name == "dense:0"


def test_mistakes_are_named(net, model):
    with pytest.raises(cb.InvalidArgument, match="batch 1: .*lacks axes"):
        cb.onnx.calibrate(model, [np.ones((1, 4), np.float32)], net)
    with pytest.raises(cb.InvalidArgument, match="matches none"):
        cb.onnx.calibrate(model, [], net, include="size")
    with pytest.raises(cb.NoData, match="no batches"):
        cb.onnx.calibrate(model, [], net)


def test_memory_is_flat(shared_server, net, model, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    program = """
        import resource, sys, numpy as np, calibrant as cb
        def batches():
            for i in range(100):
                if i in (20, 99):
                    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
                yield {"x": np.ones((100_000 + i, 4), np.float32), "axes": [1]}
        cb.onnx.calibrate(sys.argv[3], batches(), cb.Client(sys.argv[1]).scope(sys.argv[2]))
    """
    result = run_python(program, shared_server.grpc, net.path, tmp_path / "m.onnx")
    early, late = map(int, result.stdout.split())
    assert late - early < 32 << 10  # Kilobytes, after 400 MB of tensors.
