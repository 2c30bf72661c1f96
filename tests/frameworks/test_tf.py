import keras
import numpy as np
import pytest
import tensorflow as tf

import calibrant as cb

RANDOM = np.random.default_rng(0)


def test_a_traced_function_quantizes_by_three_sigma_found_at_run_time(net):
    net.declare("x", window=cb.last(1))

    @tf.function(input_signature=[tf.TensorSpec([None, 8])])
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = cb.tf.fake_quant(x, net, "x")
        return y, tape.gradient(y, x)

    assert net.get("x").count == 0
    for rows, spread in [(500, 1), (800, 20)]:
        x = (RANDOM.standard_t(4, (rows, 8)) * spread + 1).astype(np.float32)
        y, gradient = step(x)
        mean, std = x.astype(float).mean(), x.astype(float).std()
        ends = tf.constant(np.float32([mean - 3 * std, mean + 3 * std]))
        expected = tf.quantization.fake_quant_with_min_max_vars(x, ends[0], ends[1]).numpy()
        np.testing.assert_array_equal(y, expected)
        np.testing.assert_array_equal(gradient, (expected.min() <= x) & (x <= expected.max()))
        assert 0.9 < np.mean(gradient) < 1
    assert step.experimental_get_tracing_count() == 1


def test_channels_on_any_axis_and_a_step_variable(net):
    recipe = cb.Recipe("minmax", bits=4, per_channel=True)
    step = tf.Variable(5)
    quantize = tf.function(lambda x: cb.tf.fake_quant(x, net, "x", recipe, axis=1, step=step))
    x = RANDOM.normal(size=(6, 3, 50)).astype(np.float32)
    expected = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        x.swapaxes(1, 2), x.min((0, 2)), x.max((0, 2)), num_bits=4
    )
    np.testing.assert_array_equal(quantize(x), expected.numpy().swapaxes(1, 2))
    step.assign(9)
    assert quantize(x[:0]).shape == (0, 3, 50)
    quantize(x)
    assert net.get("x").last_step == 9


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_precision_stays_finite_and_a_snapshot_observes_nothing(net, dtype):
    x = tf.constant([-40000, 40000], dtype)
    net.observe("x", x)
    net.snapshot("v1")
    y = cb.tf.fake_quant(tf.constant([np.inf], dtype), net, "x", snapshot="v1")
    assert y.dtype == dtype
    assert 65000 < float(y[0]) < 130000
    assert net.get("x").inf_count == 0


def test_errors_name_the_tensor(net):
    with pytest.raises(cb.InvalidArgument, match="/x: TensorFlow's op has no grid"):
        cb.tf.fake_quant([1.0], net, "x", cb.Recipe(convention="onnx"))
    with pytest.raises(tf.errors.OpError, match="/x: no such name"):
        tf.function(lambda: cb.tf.fake_quant([1.0], net, "x", update=False))()


def test_fake_quant_under_xla_names_the_layer(net):
    compiled = tf.function(
        lambda x: cb.tf.fake_quant(x, net, "x"), jit_compile=True, autograph=False
    )
    with pytest.raises(cb.InvalidArgument, match="/x: XLA cannot .* cb.tf.FakeQuantize"):
        compiled(tf.ones(3))


@pytest.mark.parametrize(
    ("grid", "dtype"),
    [
        ({}, "float32"),
        ({"bits": 4, "narrow_range": True, "per_channel": True}, "float32"),
        ({}, "bfloat16"),
    ],
    ids=str,
)
def test_the_layer_under_xla_follows_each_range_as_the_service_does(net, grid, dtype):
    recipe = cb.Recipe(k=1.5, **grid)
    layer = cb.tf.FakeQuantize("x", recipe, axis=1, dtype=dtype)

    @tf.function(jit_compile=True)
    def step(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, x)

    x = tf.cast(RANDOM.normal(1, 3, (50, 3, 40)), dtype)
    y, gradient = step(x)
    np.testing.assert_array_equal(y, x)
    assert np.all(gradient == 1)
    traces = step.experimental_get_tracing_count()
    for spread in (1, 2):
        cb.tf.observe(layer, net, x * spread)
        cb.tf.load(layer, net)
        probe = x.numpy().copy()
        probe[0] = np.reshape(net.get("x", recipe).range.scale, (-1, 1)) * np.arange(-19.5, 20)
        probe[1, :, :3] = np.nan, np.inf, -np.inf
        y, gradient = step(tf.constant(probe))
        expected = net.quantize("x", probe, recipe, update=False).values
        np.testing.assert_array_equal(np.float32(y), np.float32(expected))
        expected = net.gradient("x", probe, np.ones_like(probe), recipe).inputs
        np.testing.assert_array_equal(gradient, expected)
    assert step.experimental_get_tracing_count() == traces


def test_a_keras_model_trains_under_xla_and_is_saved_with_its_ranges(net, tmp_path):
    recipe = cb.Recipe("minmax", bits=3)
    dense = keras.layers.Dense(4)
    model = keras.Sequential([keras.Input([8]), dense, cb.tf.FakeQuantize("act", recipe)])
    model.compile("sgd", "mse", jit_compile=True)
    x = RANDOM.normal(size=(32, 8)).astype(np.float32)
    cb.tf.observe(model, net, x, step=7)
    cb.tf.load(model, net)
    before = dense.kernel.numpy()
    model.fit(x, x[:, :4], verbose=0)
    assert not np.array_equal(dense.kernel, before)
    assert (net.get("act").count, net.get("act").last_step) == (32 * 4, 7)

    expected = net.quantize("act", dense(x).numpy(), recipe, update=False).values
    np.testing.assert_array_equal(model.predict(x, verbose=0), expected)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), expected)


def test_a_mixed_precision_model_is_saved_and_served_with_tensorflows_own_values(net, tmp_path):
    low, high = [-1.001, -0.3], [2.003, 0.7]
    recipe = cb.Recipe("fixed", min=low, max=high)
    layer = cb.tf.FakeQuantize("x", recipe, dtype="mixed_float16")
    model = keras.Sequential([keras.Input([2]), layer])
    x = np.float32(RANDOM.normal(size=(500, 2)).astype(np.float16))
    cb.tf.observe(model, net, x)
    cb.tf.load(model, net)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].recipe == recipe
    expected = np.float16(tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high))
    served = tf.saved_model.load(tmp_path / "served")
    for call in (loaded, served.serve):
        np.testing.assert_array_equal(call(x), expected)


def test_a_layer_inside_a_compiled_layer_is_found_and_observed(net):
    class Block(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.quantizer = cb.tf.FakeQuantize("x", cb.Recipe("minmax", bits=2))

        def build(self, shape):
            self.quantizer.build(shape)

        @tf.function(jit_compile=True)
        def call(self, x):
            return self.quantizer(2 * x)

    block, x = Block(), tf.constant([0, 0.4, 1.1, 1.5])
    block(x)
    cb.tf.observe(block, net, x)
    cb.tf.load(block, net)
    assert block(x).numpy().tolist() == [0, 1, 2, 3]
    assert net.get("x").count == 4


def test_observe_passes_over_padding_and_a_failed_load_changes_nothing(net):
    first = cb.tf.FakeQuantize("first")
    embedding = keras.layers.Embedding(5, 4, mask_zero=True)
    model = keras.Sequential([embedding, first, cb.tf.FakeQuantize("second")])
    cb.tf.observe(model, net, np.array([[1, 2, 0], [3, 0, 0]]))
    assert net.get("second").count == 3 * 4
    net.delete("second")
    with pytest.raises(cb.NotFound, match="/second"):
        cb.tf.load(model, net)
    assert first(np.float32([100])) == 100
    with pytest.raises(cb.InvalidArgument, match="no cb.tf.FakeQuantize"):
        cb.tf.load(embedding, net)
    with pytest.raises(cb.InvalidArgument, match="Keras model or layer, not Module"):
        cb.tf.load(tf.Module(), net)
