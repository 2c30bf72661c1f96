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
