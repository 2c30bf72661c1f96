import numpy as np
import onnx
import pytest
from conftest import assert_describes, run_python

import calibrant as cb

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-3, 4, (4, 4)).astype(np.float32)


@pytest.fixture
def model():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        net (float[rows, 4] x, int64[1] axes) => (float[rows] y) {
            "/fc/out" = MatMul(x, w)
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
    assert sorted(names) == sorted(expected)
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
            for i in range(300):
                if i in (30, 299):
                    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
                yield {"x": np.ones((100_000 + i, 4), np.float32), "axes": [1]}
        cb.onnx.calibrate(sys.argv[3], batches(), cb.Client(sys.argv[1]).scope(sys.argv[2]))
    """
    result = run_python(program, shared_server.grpc, net.path, tmp_path / "m.onnx")
    early, late = map(int, result.stdout.split())
    assert late - early < 32 << 10  # Kilobytes, after 1.3 GiB of tensors.
