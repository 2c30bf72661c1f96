"""Each framework's tensors go in, and the same kind comes back."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from conftest import assert_describes, assert_histogram, run_python

import calibrant as cb

X = np.random.default_rng(0).normal(0, 40, (4, 3, 5, 6)).astype(np.float32)

MAKERS = {
    "torch": lambda x, dtype: torch.tensor(x, dtype=getattr(torch, dtype), requires_grad=True),
    "channels last": lambda x, dtype: torch.tensor(x, dtype=getattr(torch, dtype)).contiguous(
        memory_format=torch.channels_last
    ),
    "tensorflow": lambda x, dtype: tf.cast(x, dtype),
    "jax": lambda x, dtype: jnp.asarray(x, dtype),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_tensor_is_observed_collected_and_quantized(net, kind, dtype):
    x = MAKERS[kind](X, dtype)
    expected = X.astype(getattr(ml_dtypes, dtype, dtype)).astype(np.float32)
    collector = cb.Collector()
    collector.observe("local", x, axis=1)
    net.merge(collector)
    recipe = cb.Recipe("fixed", min=-128, max=127, convention="onnx")
    q = net.quantize("remote", x, recipe, axis=1, outliers=True)

    for name in ("local", "remote"):
        assert_describes(net.get(name), expected, axis=1)
        assert_histogram(net.get(name, histogram=True), expected)
    assert type(q.values) is type(q.outliers.indices) is type(x)
    assert (q.values.dtype, q.values.shape) == (x.dtype, x.shape)
    values = q.values.float() if isinstance(x, torch.Tensor) else q.values
    np.testing.assert_array_equal(np.float32(values), np.rint(expected).clip(-128, 127))


def test_a_thread_that_flushes_subnormals_collects_the_same(net):
    x, collector = np.append(np.arange(5000), -1e-39).astype(np.float32), cb.Collector()
    torch.set_flush_denormal(True)
    try:
        collector.observe("x", x)
        assert x[-1] == 0  # The mode is the caller's again.
    finally:
        torch.set_flush_denormal(False)
    net.merge(collector)
    assert_describes(net.get("x"), x)
    assert_histogram(net.get("x", histogram=True), x)


def test_masks_steps_and_ranges_may_be_tensors_too(net):
    x = torch.tensor([[1.0, 2], [3, 99]])
    net.observe("x", x, mask=tf.constant([[1, 1], [1, 0]]), step=torch.tensor(3))
    net.observe("x", tf.Variable(x.numpy()), lengths=jnp.array([2, 1]), step=np.int64(3))
    assert (net.get("x").count, net.get("x").max, net.get("x").last_step) == (6, 3, 3)
    assert cb.Recipe("fixed", min=x[0], max=x[1]).max == (3, 99)
    assert net.ops.top_k(x, 1).indices.equal(torch.tensor([[1], [1]]))


@pytest.mark.parametrize(
    "x",
    [
        torch.eye(2).to_sparse(),
        torch.empty(2, device="meta"),
        torch.ones(2).to(torch.float8_e4m3fn),
        torch.ones(2, dtype=torch.complex64),
        tf.ragged.constant([[1.0], [2.0, 3.0]]),
    ],
    ids=["sparse", "meta", "fp8", "complex", "ragged"],
)
def test_a_tensor_without_plain_values_is_refused_by_name(net, x):
    with pytest.raises(cb.InvalidArgument, match=f"tensor {net.path}/x: "):
        net.observe("x", x)


@pytest.mark.parametrize(
    "imports", ["calibrant, tensorflow, torch", "torch, tensorflow, calibrant"]
)
def test_it_works_beside_the_frameworks_protobuf_and_grpc(shared_server, net, imports):
    program = f"""
        import sys, {imports}
        with calibrant.Client(sys.argv[1]) as client:
            collector = calibrant.Collector()
            collector.observe("x", torch.ones(3))
            client.scope(sys.argv[2]).merge(collector)
            client.scope(sys.argv[2]).observe("x", tensorflow.ones(2))
        tensorflow.train.Example().SerializeToString()
    """
    result = run_python(program, shared_server.grpc, net.path)
    assert result.returncode == 0, result.stderr
    assert net.get("x").count == 5
