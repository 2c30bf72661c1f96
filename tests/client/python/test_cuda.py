"""CUDA tensors through the installed wheel, on the stand-in driver."""

import pickle
import weakref

import gpus
import numpy as np
import pytest
from conftest import ROOT, assert_describes, assert_histogram, run_python

import calibrant as cb

X = np.random.default_rng(0).normal(size=(4, 30, 256)).astype(np.float32)


@pytest.fixture
def driver(build):
    driver = gpus.stand_in(build)
    yield driver
    driver.library.StandInBreak(0)


@pytest.fixture
def cuda(driver, monkeypatch):
    return gpus.play_cupy(driver, monkeypatch)


def host_copies(cause):
    return pytest.warns(cb.CalibrantWarning, match=f"copied to the host.*{cause}")


@pytest.fixture(params=["client", "collector"])
def observe(request, net):
    """Observes in one of the two ways. `observe.get` gives the statistics."""
    collector = cb.Collector()

    def observe(*arguments, **where):
        (net if request.param == "client" else collector).observe(*arguments, **where)

    def get(name):
        net.merge(collector)
        collector.clear()
        return net.get(name, histogram=True)

    observe.get = get
    return observe


def test_observing_neither_waits_nor_copies(driver, cuda, observe):
    observe("warm", cuda(X))  # The self-check does both.
    observe.get("warm")
    waits, downloaded = driver.waits(), driver.library.StandInDownloadedBytes()
    for _ in range(3):
        x = cuda(X)
        observe("x", x, axis=2)
        x.overwrite()
    assert driver.waits() == waits
    stats = observe.get("x")
    assert driver.library.StandInDownloadedBytes() - downloaded < 100
    assert_describes(stats, np.concatenate([X] * 3), axis=2)
    assert_histogram(stats, [X] * 3)


def test_a_tensor_is_kept_until_it_has_been_read_and_no_longer(cuda, observe):
    x = cuda(X)
    memory = weakref.ref(x._array)
    observe("x", x)
    del x
    assert_describes(observe.get("x"), X)
    assert memory() is None


def test_a_tensor_of_an_unknown_framework_may_be_overwritten_at_once(driver, observe):
    x = gpus.GpuArray(driver, X)
    observe("x", x)
    x.overwrite()
    driver.synchronize()
    assert_describes(observe.get("x"), X)


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"])
def test_every_type(cuda, observe, dtype):
    x = np.abs(X[0] * 20).astype(dtype)
    observe("x", cuda(x))
    assert_describes(observe.get("x"), x)


@pytest.mark.parametrize("place", ["host", "same GPU", "other GPU"])
def test_masks_and_lengths(cuda, observe, place):
    mask = np.random.default_rng(1).integers(0, 2, (256, 4)).astype(np.float32)
    lengths = [30, 0, 7, 1]
    given = mask if place == "host" else cuda(mask, ordinal=int(place == "other GPU"))
    observe("x", cuda(X), mask=given, mask_axes=[2, 0], lengths=lengths)
    kept = (mask.T[:, None, :] != 0) & (np.arange(30) < np.c_[lengths])[..., None]
    mask[:] = 0
    stats = observe.get("x")
    assert_describes(stats, X[kept])
    assert_histogram(stats, X[kept])


def test_one_name_from_two_gpus_and_the_host(cuda, observe):
    for x in (cuda(X[0]), X[1], cuda(X[2], ordinal=1), cuda(X[3]), cuda(X[0, :0])):
        observe("x", x, axis=-1)
    assert_describes(observe.get("x"), X.reshape(-1, 256), axis=1)


def test_batches_keep_their_order_and_their_steps(net, cuda):
    net.declare("x", window=cb.last(2))
    for value in range(6):
        net.observe("x", cuda(np.float32([value])) if value % 3 else [value])
    assert_describes(net.get("x"), [4, 5])
    assert net.get("x").last_step == 5


def test_histograms_per_channel(net, cuda):
    for name, x in (("host", X), ("gpu", cuda(X))):
        net.observe(name, x, settings=cb.Settings(axis=1, histogram="channel", valid_range=(-2, 3)))
    recipe = cb.Recipe("mse", per_channel=True)
    assert net.get("gpu", recipe).range == net.get("host", recipe).range


def test_quantize_gives_back_the_same_kind_of_tensor(net, cuda):
    values = net.quantize("x", cuda(X, ordinal=1)).values
    assert values.ordinal == 1
    np.testing.assert_array_equal(values.get(), net.quantize("x", X, update=False).values)


def test_a_collector_refuses_a_wrong_batch_and_changes_nothing(cuda):
    collector = cb.Collector()
    collector.observe("x", cuda(X), axis=0)
    for x, where, cause in [
        (X[:3], {}, "has 3 channels on axis 0, and the tensor has 4"),
        (X, {"mask": cuda(np.ones(5))}, "does not match"),
        (X, {"lengths": [31] * 4}, "outside 0 to 30"),
        (X.astype(np.complex64), {}, "dtype is not supported"),
    ]:
        with pytest.raises(cb.InvalidArgument, match=f"tensor x: .*{cause}"):
            collector.observe("x", cuda(x), **where)
    with pytest.raises(cb.InvalidArgument, match="the tensor has 4"):
        collector.observe("x", X[:3])
    assert (
        repr(pickle.loads(pickle.dumps(collector)))
        == f"<Collector of 1 names and {X.size:,} values>"
    )


def test_each_replay_of_a_graph_counts_through_merges_and_clears(driver, cuda, net):
    collector, other, x = cb.Collector(), cb.Collector(), cuda(X)
    other.observe("x", [1.0])
    collector.observe("x", x)
    mask = cuda(np.array([1, 1, 0, 0]))
    with driver.capture() as replay:
        collector.observe("x", x, mask=mask)
    collector.merge(other)
    collector.clear()
    replay()
    replay()
    net.merge(collector)
    assert_describes(net.get("x"), [X[:2]] * 2)


@pytest.mark.filterwarnings("ignore:.*keep_last:calibrant.CalibrantWarning")
def test_what_a_graph_cannot_capture_is_an_error_that_spoils_nothing(driver, cuda, net):
    collector, x = cb.Collector(), cuda(X)
    collector.observe("warm", x)
    net.observe("warm", x)
    with driver.capture():
        for observe in (lambda: collector.observe("x", x), lambda: net.observe("warm", x)):
            with pytest.raises(cb.Error, match="graph cannot capture its first batch"):
                observe()
        with pytest.raises(cb.Error, match="pass a mask on the GPU"):
            collector.observe("warm", x, lengths=[1] * 4)
        with pytest.raises(cb.Error, match="cannot capture a copy of it to the host"):
            net.observe("kept", x, settings=cb.Settings(keep_last=True))
        net.flush()  # The drain runs meanwhile.
    assert list(collector) == ["warm"]
    assert net.get("warm").count == X.size


@pytest.mark.parametrize(
    ("symbol", "error"), [(b"cuEventCreate", 2), (b"cuLaunchKernel", 701), (b"cuStreamGetCtx", 400)]
)
def test_after_a_passing_error_the_batch_counts_once_by_the_host(
    driver, cuda, observe, symbol, error
):
    observe("warm", cuda(X))
    observe.get("warm")
    x = cuda(X)
    driver.library.StandInFail(symbol, error, 0)
    with host_copies(f"CUDA error {error}"):
        observe("x", x)
    observe("x", x)
    assert_describes(observe.get("x"), [X, X])


def test_past_the_memory_limit_the_host_summarizes(net, cuda):
    x = X.reshape(-1, 3072)
    with host_copies("CALIBRANT_GPU_MEMORY_BYTES"):
        net.observe("x", cuda(x), settings=cb.Settings(axis=1, histogram="channel"))
    assert_describes(net.get("x"), x, axis=1)


def test_keep_last_takes_the_values(net, cuda):
    net.declare("x", keep_last=True)
    with host_copies("keep_last"):
        net.observe("x", cuda(X))
    np.testing.assert_array_equal(net.value("x"), X)


def test_a_gpu_that_fails_loses_whole_batches_and_says_so(driver, cuda, net):
    collector = cb.Collector()
    collector.observe("x", cuda(X))
    net.observe("x", cuda(X))
    net.flush()
    driver.library.StandInFail(b"cuEventSynchronize", 700, 0)
    net.observe("x", cuda(X))
    net.observe("x", X)
    with pytest.raises(cb.DataLoss, match=r"tensor .*x: its summary was lost on the GPU.*700"):
        net.flush()
    driver.library.StandInBreak(700)
    for _ in range(2):
        with pytest.raises(cb.DataLoss, match="tensor x: its summary was lost on the GPU"):
            net.merge(collector)
    driver.library.StandInBreak(0)
    collector.clear()
    collector.observe("x", cuda(X))
    net.merge(collector)
    assert net.get("x").count == 3 * X.size


PROGRAM = """
import ctypes, pathlib, sys, numpy as np, calibrant as cb
sys.path.append(sys.argv[1])
import gpus
assert "libcuda" not in pathlib.Path("/proc/self/maps").read_text()
driver = gpus.stand_in(pathlib.Path(sys.argv[2]))
x = gpus.GpuArray(driver, np.arange(9.0))
{}
client = cb.Client(sys.argv[3]).scope(sys.argv[4])
for _ in range(3):
    client.observe("x", x)
"""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("", None),
        ("driver.library.StandInFail(b'cuInit', 100, 0)", "the NVIDIA driver does not start"),
        ("driver.library.StandInFail(b'cuModuleLoadData', 222, 0)", "this build"),
        ("driver.library.StandInMiscompute(True)", "failed the self-check"),
        ("driver.library.StandInFail(b'cuModuleLoadData', 2, 0)", "CUDA error 2"),
        ("driver.library.StandInFail(b'cuMemAlloc_v2', 2, 4)", "no memory for the self-check"),
        ("import os; os.environ['CALIBRANT_GPU_MEMORY_BYTES'] = 'lots'", "must be a number"),
    ],
)
def test_a_gpu_that_cannot_be_used_gives_one_warning(build, net, client, fault, cause):
    """The program ends without a flush, while its last summaries are still on the GPU."""
    result = run_python(PROGRAM.format(fault), ROOT / "tests", build, client.address, net.path)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("CalibrantWarning") == bool(cause), result.stderr
    assert (cause or "") in result.stderr
    assert_describes(net.get("x"), [np.arange(9)] * 3)
