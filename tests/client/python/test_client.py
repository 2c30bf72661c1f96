"""Each verb against a real server."""

import copy
import datetime
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from conftest import assert_describes, assert_histogram

import calibrant as cb

MINMAX = cb.Recipe("minmax")
RANDOM = np.random.default_rng(0)
BLOCK = RANDOM.normal(size=(6, 5, 40, 300)).astype(np.float32)  # Two chunks.

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
OTHERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?", ">f4", ">i2"]


@pytest.mark.parametrize("dtype", FLOATS + OTHERS)
def test_every_type_is_observed_and_kept(net, dtype):
    x = (np.abs(BLOCK[0]) * 20).astype(dtype)
    net.declare("x", axis=0, keep_last=True)
    net.observe("x", x)
    assert_describes(net.get("x"), x, axis=0)
    kept = net.value("x")
    assert kept.dtype == x.dtype.newbyteorder("=")
    np.testing.assert_array_equal(kept, x)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("pad", "u1"), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


VIEWS = {
    "sliced": lambda x: x[:, :, 3:, 2::3],
    "reversed": lambda x: x[::-1, :, ::-1, ::-1],
    "channels last": lambda x: x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    "fortran": np.asfortranarray,
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :, :1], x.shape),
    "unaligned": unaligned,
    "field": field_of_records,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_any_strides_give_the_same_here_and_on_the_server(net, view, dtype):
    x = VIEWS[view](BLOCK.astype(dtype))
    collector = cb.Collector()
    collector.observe("local", x, axis=1)
    net.merge(collector)
    net.observe("remote", x, settings=cb.Settings(axis=1, keep_last=True))
    np.testing.assert_array_equal(net.value("remote"), x)
    for name in ("local", "remote"):
        stats = net.get(name, histogram=True)
        assert_describes(stats, x, axis=1)
        assert_histogram(stats, x)


@pytest.mark.parametrize("size", [2, 1 << 19])
def test_a_tensor_may_be_overwritten_at_once(shared_server, net, size):
    with cb.Client(shared_server.grpc, resend_buffer_bytes=1 << 20, summarize="server") as small:
        for scope in (net, small.scope(net.path)):
            x = np.resize([-2.0, 3.0], size)
            scope.observe("x", x)
            x[:] = 9
    stats = net.get("x")
    assert (stats.count, stats.min, stats.max) == (2 * size, -2, 3)


def test_scalars_lists_and_empty_tensors(net):
    net.observe("x", 1.5)
    net.observe("x", [[1, 2], [3, 4]])
    net.observe("x", [np.nan, -np.inf])
    stats = net.get("x")
    assert (stats.count, stats.mean, stats.nan_count, stats.inf_count) == (5, 2.3, 1, 1)
    assert net.quantize("x", np.float32(0)).values.shape == ()

    assert net.quantize("idle", np.empty((0, 2))).values.shape == (0, 2)
    assert net.get("idle").range is None
    with pytest.raises(cb.NoData, match="idle"):
        net.quantize("idle", [1.0], update=False)


def test_masks_and_lengths(net):
    keep = RANDOM.random(BLOCK.shape) < 0.5
    cases = {
        "whole": ({"mask": keep}, BLOCK[keep]),
        "axes": (
            {"mask": keep[:, 0, :, 0] * 7, "mask_axes": (0, 2)},
            BLOCK.swapaxes(1, 2)[keep[:, 0, :, 0]],
        ),
        "last": (
            {"lengths": np.array([1, 2, 3, 4, 5, 1]), "last_valid": True},
            BLOCK[range(6), [0, 1, 2, 3, 4, 0]],
        ),
    }
    collector = cb.Collector()
    for name, (where, _) in cases.items():
        net.observe(name, BLOCK, **where)
        collector.observe(name, BLOCK, **where)
    net.scope("local").merge(collector)
    for name, (_, kept) in cases.items():
        assert_describes(net.get(name), kept)
        assert_describes(net.get(f"local/{name}"), kept)


@pytest.mark.parametrize("dtype", FLOATS)
def test_quantize_returns_the_inputs_form_and_its_outliers(net, dtype):
    x = (BLOCK * 2).astype(dtype)[:, :, ::-1]
    q = net.quantize("x", x, cb.Recipe("fixed", min=-3, max=4, bits=3), outliers=True)
    wide = x.astype(np.float32)
    assert q.values.dtype == x.dtype
    np.testing.assert_array_equal(q.values, np.floor(np.clip(wide, -3, 4) + 3 - 3 + 0.5))
    assert q.range == cb.Range(min=-3.0, max=4.0, scale=1.0, zero_point=3)
    assert q.stats.count == x.size
    clipped = (wide < -3) | (wide > 4)
    np.testing.assert_array_equal(q.outliers.indices, np.argwhere(clipped))
    np.testing.assert_array_equal(q.outliers.values, x[clipped])
    assert q.outliers.shape == x.shape


def test_ranges_and_gradients_per_channel(net):
    x = np.array([[0, 0], [-1, 1]], np.float32)
    recipe = cb.Recipe("minmax", per_channel=True, symmetric=True, narrow_range=True)
    found = net.quantize("x", x, recipe, axis=0).range
    np.testing.assert_array_equal(found.scale, np.float32([1, 1 / 127]))

    fixed = cb.Recipe("fixed", min=np.array([0, -1]), max=[255, 254])
    g = net.gradient("x", [[-1, 3.0], [300, 400]], [[1.0, 2], [3, 4]], fixed)
    assert (g.inputs.tolist(), g.min.tolist(), g.max.tolist()) == ([[0, 2], [0, 0]], [1, 0], [0, 7])
    g = net.gradient("y", BLOCK, np.ones_like(BLOCK), cb.Recipe("fixed", min=0, max=255))
    np.testing.assert_array_equal(g.inputs, BLOCK >= 0)
    assert (g.min, g.max) == ((BLOCK < 0).sum(), 0)


def test_ops(net):
    x = np.maximum(BLOCK, 0)
    ops = net.ops
    np.testing.assert_array_equal(ops.repeat(x, 2, axis=1), np.repeat(x, 2, 1))
    np.testing.assert_array_equal(ops.flatten3d(x), x.reshape(6, 5, -1))
    np.testing.assert_array_equal(ops.argwhere(x), np.argwhere(x))
    np.testing.assert_array_equal(ops.convert_layout(x, "NCHW", "NHWC"), x.transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(ops.last_valid_features(x[0], [1] * 5), x[0, :, 0])
    assert ops.smooth_l1_loss([0.5, 3.0], [0.0, 0.0]).tolist() == [0.125, 2.5]
    assert ops.dense_to_sparse(x) == cb.SparseTensor(np.argwhere(x), x[x != 0], x.shape)
    assert ops.dense_to_sparse(x, mask=x < 0).indices.shape == (0, 4)

    net.observe("kept", [1.0, 7.0, 3.0], settings=cb.Settings(keep_last=True))
    top = ops.top_k("kept", 2)
    assert (top.values.tolist(), top.indices.tolist()) == ([7, 3], [1, 2])
    with pytest.raises(cb.InvalidArgument, match="top_k"):
        ops.top_k(x, "two")


def test_declare_and_settings_come_back(net):
    settings = {
        "axis": -1,
        "window": cb.decay(0.999),
        "histogram": "channel",
        "valid_range": (-8.0, 8.0),
        "keep_last": True,
        "recipe": cb.Recipe("smooth_l1", bits=4, convention="onnx", per_channel=True, decimals=2),
    }
    net.declare("x", reuse=False, **settings)
    net.declare("x:0", reuse=True, **settings)
    assert net.get("x").settings == cb.Settings(**settings)
    with pytest.raises(cb.Conflict, match=r"window=decay:0\.999.*window=last:8"):
        net.declare("x", window=cb.last(8))
    with pytest.raises(cb.NotFound, match=f"did you mean {net.path}/x"):
        net.declare("y", reuse=True)


def test_snapshots_exports_and_deletes(client, net):
    net.observe("x", [0.0, 1.0])
    net.declare("idle")
    made = net.snapshot("v1")
    assert abs(made.create_time - datetime.datetime.now(datetime.UTC)).total_seconds() < 60
    assert net.snapshots() == [made]
    net.observe("x", [5.0])
    assert [each.drift for each in net.compare("v1")] == [None, 1]
    assert net.quantize("x", [5.0], MINMAX, snapshot="v1").values == pytest.approx(1)

    with pytest.raises(cb.NoData, match="idle"):
        net.export("json", MINMAX)
    with pytest.warns(cb.CalibrantWarning, match=f"left out {net.path}/idle"):
        data = net.export("json", MINMAX, snapshot="v1", rename={"x": "y"}, missing="skip")
    assert json.loads(data)["tensors"]["y"]["range"]["max"] == 1

    assert net.restore("v1") == 2
    assert net.get("x").count == 2
    net.delete_snapshot("v1")
    assert net.delete("idle") == 1
    assert client.delete(net.path, recursive=True) == 1
    assert net.list() == net.snapshots() == []
    assert client.delete(net.path, recursive=True) == 0


def test_lists_are_whole_and_threads_share_a_client(net):
    names = [f"{net.path}/t{i:04}" for i in range(1100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: net.observe(f"t{i % 1100:04}", [float(i)]), range(2200)))
        counts = list(pool.map(lambda i: net.quantize("t0000", [1.0]).stats.count, range(50)))
    assert sorted(counts) == list(range(3, 53))
    assert [(stats.name, stats.count) for stats in net.list()][1:] == [(n, 2) for n in names[1:]]


def test_a_late_batch_warns_once(net):
    net.declare("x", window=cb.last(1))
    with pytest.warns(cb.CalibrantWarning, match="older than the window") as warnings:  # noqa: PT031
        for step in (5, 1, 2):
            net.observe("x", [1.0], step=step)
        net.flush()
    assert [warning.filename for warning in warnings] == [__file__]
    assert net.get("x").late_count == 2


def test_a_refusal_raises_at_flush_once_and_the_rest_counts(net):
    net.observe("x", np.ones((1, 8, 4, 4)), mask=np.ones((1, 4)))
    net.observe("x", [1.0])
    assert net.get("x").count == 1
    with pytest.raises(cb.InvalidArgument, match=f"tensor {net.path}/x: .*mask_axes"):
        net.flush()
    net.flush()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": ["a"]}, "dtype <U1 is not supported"),
        ({"x": [1j]}, "complex128"),
        ({"x": None}, "dtype object"),
        ({"x": [[1], [2, 3]]}, "inhomogeneous"),
        ({"x": np.ones((1,) * 9)}, "9 axes"),
        ({"x": np.ma.masked_equal([1, 2], 1)}, "masked array"),
        ({"x": [1], "step": 1.5}, "integer"),
        ({"x": [1], "step": 1 << 70}, "range"),
        ({"x": [1], "mask": ["yes"]}, "its mask: dtype"),
        ({"x": [[1]], "lengths": [0.5]}, "lengths must be a vector of integers"),
        ({"x": [[1]], "lengths": []}, "lengths is empty"),
        ({"x": [1], "maks": [1]}, "maks"),
    ],
)
def test_a_bad_argument_names_the_tensor_and_sends_nothing(net, arguments, message):
    with pytest.raises(cb.InvalidArgument, match=f"^tensor {net.path}/x: .*{message}"):
        net.observe("x", **arguments)
    assert net.list() == []


@pytest.mark.parametrize("name", ["", "a/", "a\nb", "\udcff", "x" * 2000, 7])
def test_a_bad_name_is_refused_at_once(net, name):
    with pytest.raises(cb.InvalidArgument, match="name"):
        net.observe(name, [1.0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cb.Recipe("best"), "method 'best' is none of sigma, minmax"),
        (lambda: cb.Recipe(bits=1), "bits must be 2 to 16"),
        (lambda: cb.Recipe(bits="8"), "bits cannot be '8'"),
        (lambda: cb.Recipe("fixed", min=1, max=0), "min < max"),
        (lambda: cb.Settings(window=8), "cb.last"),
        (lambda: cb.Settings(window=cb.decay(1)), "below 1"),
        (lambda: cb.Settings(histogram="channel"), "needs an axis"),
        (lambda: cb.Settings(recipe="mse"), "must be a cb.Recipe"),
        (lambda: cb.Client(on_full="ignore"), "none of block, drop"),
        (lambda: cb.Client(summarize="gpu"), "none of auto, client, server"),
    ],
)
def test_wrong_options_raise_where_they_are_made(make, message):
    with pytest.raises(cb.InvalidArgument, match=message):
        make()


def test_reprs_are_short_and_hide_the_token(net):
    assert repr(cb.Recipe("mse", bits=4)) == "Recipe(method='mse', bits=4)"
    assert repr(cb.Settings(axis=1, window=cb.last(8))) == "Settings(axis=1, window=last(8))"
    q = net.quantize("x", np.float32([[0, 255]]), MINMAX)
    assert repr(q) == (
        "Quantized(values=<float32 [1, 2]>, "
        "range=Range(min=0.0, max=255.0, scale=1.0, zero_point=0))"
    )
    assert repr(q.stats).startswith(f"Stats(name='{net.path}/x', count=2, mean=127.5, std=127.5,")
    assert repr(cb.Client("127.0.0.1:1", token="secret")) == "Client('127.0.0.1:1')"


def test_scopes_and_results_can_be_pickled_and_copied(net):
    net.observe("x", BLOCK, axis=0)
    stats = net.get("x", cb.Recipe(per_channel=True), histogram=True)
    assert pickle.loads(pickle.dumps(stats)) == stats != net.get("x")
    for twin in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net)):
        assert twin.get("x").count == BLOCK.size


def test_the_address_comes_from_the_environment_and_a_closed_client_says_so(
    shared_server, monkeypatch
):
    monkeypatch.setenv("CALIBRANT_ADDRESS", shared_server.grpc)
    with cb.Client() as client:
        assert client.scope("nothing").list() == []
    with pytest.raises(cb.Error, match="closed"):
        client.observe("x", [1.0])
