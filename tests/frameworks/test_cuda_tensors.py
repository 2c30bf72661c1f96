"""PyTorch, JAX and CuPy on this host's GPU, or else as played on the stand-in driver."""

import contextlib
import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import gpus
import jax
import numpy as np
import pytest
import torch
from conftest import ROOT, assert_describes, assert_histogram, run_python
from torch import nn

import calibrant as cb

X = np.random.default_rng(0).normal(size=(4, 30, 256)).astype(np.float32)


@pytest.fixture
def driver(build):
    return gpus.any_driver(build)


@pytest.fixture
def cuda(driver, monkeypatch):
    """Puts a PyTorch tensor or module on the GPU."""
    if driver.is_real:
        return lambda x: x.cuda()
    to_gpu = gpus.play_torch(driver, monkeypatch)
    return lambda x: x if isinstance(x, nn.Module) else to_gpu(x)


@pytest.fixture(params=["torch", "jax", "cupy"])
def upload(request, driver, monkeypatch):
    """Puts a NumPy array on the GPU, as one framework's tensor."""
    if request.param == "torch":
        cuda = request.getfixturevalue("cuda")
        return lambda x: cuda(torch.from_numpy(x))
    if request.param == "jax":
        play = (lambda x: x) if driver.is_real else gpus.play_jax(driver, monkeypatch)
        return lambda x: play(jax.numpy.asarray(x))
    return __import__("cupy").asarray if driver.is_real else gpus.play_cupy(driver, monkeypatch)


def test_each_framework_s_tensors_and_masks(server, upload):
    mask = X[..., 0] > 0
    collector = cb.Collector()
    with cb.Client(server.grpc) as client:
        for observer, name in ((client, "sent"), (collector, "collected")):
            for x in (X, X.astype(np.float16)):
                observer.observe(name, upload(x), axis=-1, mask=upload(mask))
        client.merge(collector)
        kept = np.concatenate([X[mask], X.astype(np.float16)[mask]])
        for name in ("sent", "collected"):
            stats = client.get(name, histogram=True)
            assert_describes(stats, kept, axis=1)
            assert_histogram(stats, kept)
    assert server.metric("calibrant_ingested_bytes_total") < X.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_pytorch_s_views(net, cuda, dtype):
    x = torch.from_numpy(X).to(dtype)
    views = {
        "transposed": lambda x: x.permute(2, 0, 1),
        "sliced": lambda x: x[1:, :-1, 3:200],
        "expanded": lambda x: x[:1].expand(3, -1, -1),
        "negated": torch._neg_view,
        "trainable": lambda x: x.clone().requires_grad_() * 2,
    }
    for name, view in views.items():
        net.observe(name, view(cuda(x)), axis=1)
        assert_describes(net.get(name), view(x).detach().resolve_neg().float(), axis=1)
    with pytest.raises(cb.InvalidArgument, match="tensor .*fp8: .*"):
        net.observe("fp8", cuda(x).to(torch.float8_e4m3fn))


@pytest.mark.parametrize(
    "recipe",
    [cb.Recipe(format="mxfp4"), cb.Recipe(format="nvfp4"), cb.Recipe("minmax", per_channel=True)],
    ids=str,
)
def test_fake_quantize_works_where_the_tensor_is(upload, request, recipe):
    is_jax = request.node.callspec.params["upload"] == "jax"
    x = upload(X)  # As for CuPy's own operations, only the current stream may reuse its memory.
    with pytest.warns(cb.CalibrantWarning, match="copied") if is_jax else contextlib.nullcontext():
        got = cb.fake_quantize(x, recipe, axis=1)
    assert type(got.values) is type(x)
    assert got == cb.fake_quantize(X, recipe, axis=1)


def test_a_quantizer_trains_with_blocks_on_the_gpu(net, cuda):
    recipe, x = cb.Recipe(format="mxfp4"), torch.from_numpy(X).bfloat16()
    on_gpu = cuda(x).requires_grad_()
    y = cuda(cb.torch.FakeQuantize(net, "x", recipe))(on_gpu)
    y.sum().backward()
    assert y.cpu().equal(net.quantize("x", x, recipe).values)
    assert on_gpu.grad.cpu().equal(net.gradient("x", x, torch.ones_like(x), recipe).inputs)


def test_trials_are_measured_on_the_gpu_unless_they_need_a_range(net, upload):
    for name, trial in ("blocks", cb.Recipe(format="nvfp4")), ("grid", cb.Recipe("minmax")):
        net.declare(name, trials=[trial])
        warns = pytest.warns(cb.CalibrantWarning, match="its trial .* needs a range")
        with warns if name == "grid" else contextlib.nullcontext():
            net.observe(name, upload(X))
        error = cb.fake_quantize(X, trial).values.astype(float) - X
        assert net.get(name).trials[0].mean_squared_error == pytest.approx((error**2).mean())


SHARDED = """
import pathlib, sys, numpy as np, pytest, calibrant as cb
sys.path.append(sys.argv[1])
import gpus
driver = gpus.stand_in(pathlib.Path(sys.argv[2]))  # Before JAX can load a real one.
import jax
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b"))
play = gpus.play_jax(driver, pytest.MonkeyPatch())
x = np.random.default_rng(0).normal(size=(4, 30, 256)).astype(np.float32)
with cb.Client(sys.argv[3]) as client, jax.set_mesh(mesh):
    for i, spec in enumerate([("a", None, "b"), (None, "b"), ()]):
        sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec)))
        client.scope(sys.argv[4]).observe(str(i), play(sharded), axis=2, mask=x[..., 0] > 0)
"""


def test_jax_s_shards_count_once_each(build, client, net):
    """It needs several GPUs, so it always runs on the stand-in's."""
    result = run_python(
        SHARDED,
        ROOT / "tests",
        build,
        client.address,
        net.path,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )
    assert result.returncode == 0, result.stderr
    assert "CalibrantWarning" not in result.stderr
    for name in "012":
        assert_describes(net.get(name), X[X[..., 0] > 0], axis=1)


def assert_attach_agrees_with_the_cpu(server, cuda, model, batches, **settings):
    """A GPU computes other activations than a CPU, so the CPU path is given copies of the GPU's."""
    with cb.Client(server.grpc) as client, cb.Client(server.grpc, summarize="server") as sender:
        on_gpu, on_cpu, last = client.scope("gpu"), sender.scope("cpu"), {}

        def copy(name, output):
            last[name] = output.detach().cpu().clone()
            on_cpu.observe(name, last[name], settings=cb.Settings(**settings))

        model = cuda(model).eval()
        leaves = {name: m for name, m in model.named_modules() if not list(m.children())}
        with torch.no_grad(), cb.torch.attach(model, on_gpu, pool_calls=True, **settings):
            for x in batches:
                model(cuda(x))
        sent = server.metric("calibrant_ingested_bytes_total")
        for name, leaf in leaves.items():
            leaf.register_forward_hook(lambda _, __, output, name=name: copy(name, output))
        with torch.no_grad():
            for x in batches:
                model(cuda(x))
        on_cpu.flush()
        assert sent < server.metric("calibrant_ingested_bytes_total") / 10

        assert len(last) == len(on_gpu.list()) == len(leaves)
        for name, x in last.items():
            got, want = (scope.get(name, histogram=True) for scope in (on_gpu, on_cpu))
            assert (got.count, got.histogram) == (want.count, want.histogram), name
            methods = [cb.Recipe(method) for method in ("minmax", "percentile", "mse", "entropy")]
            for recipe in [*methods, cb.Recipe(), cb.Recipe("minmax", per_channel=True)]:
                got, want = (s.quantize(name, x, recipe, update=False) for s in (on_gpu, on_cpu))
                assert got.range == want.range, (name, recipe)
                assert torch.equal(got.values.view(torch.int32), want.values.view(torch.int32))


def test_attach_with_in_place_layers(server, cuda):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), nn.Conv2d(8, 16, 3, stride=4))
    assert_attach_agrees_with_the_cpu(server, cuda, model, torch.randn(2, 4, 3, 64, 64), axis=1)


@pytest.mark.downloads
def test_attach_on_a_real_resnet_18(server, cuda):
    import skimage.data
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    photographs = [skimage.data.astronaut(), skimage.data.coffee()]
    crops = np.stack([photograph[100:324, 100:324] for photograph in photographs])
    batches = (torch.from_numpy(crops).permute(0, 3, 1, 2)[:, None] / 255 - 0.45) / 0.225
    assert_attach_agrees_with_the_cpu(server, cuda, model, batches.contiguous(), axis=1)


def test_attach_keeps_its_mask_on_the_gpu(net, cuda):
    x, mask = torch.from_numpy(X), torch.from_numpy(X[..., 0] > 0)
    model = nn.Sequential(nn.ReLU())
    with cb.torch.attach(model, net) as hooks, hooks.mask(cuda(mask)):
        y = model(cuda(x))
    assert getattr(y, "host_copies", 0) == 0
    assert_describes(net.get("0"), x.relu()[mask])


def test_attach_masks_flattened_tokens_on_the_gpu(net, cuda):
    x, mask = torch.from_numpy(X), torch.from_numpy(X[..., 0] > 0)
    model = nn.Sequential(nn.Flatten(0, 1))
    with cb.torch.attach(model, net, axis=-1) as hooks, hooks.mask(cuda(mask)):
        y = model(cuda(x))
    assert getattr(y, "host_copies", 0) == 0
    assert_describes(net.get("0"), x[mask], axis=1)


def test_a_hook_neither_waits_for_the_gpu_nor_spoils_a_capture(net, cuda, driver):
    x, model = cuda(torch.from_numpy(X)), nn.Sequential(nn.Identity())
    hooks = cb.torch.attach(model, net)
    model(x)  # The GPU's self-check waits.
    with contextlib.ExitStack() as watch:
        if driver.is_real:
            watch.callback(torch.cuda.set_sync_debug_mode, "default")
            torch.cuda.set_sync_debug_mode("error")
        waits = 0 if driver.is_real else driver.waits()
        for _ in range(2):
            model(x)
        assert driver.is_real or driver.waits() == waits
    hooks.flush()
    with torch.cuda.graph(torch.cuda.CUDAGraph()) if driver.is_real else driver.capture():
        model(x)
    with pytest.warns(cb.CalibrantWarning, match="^these were not observed.*graph.*: 0$"):
        hooks.detach()
    assert_describes(net.get("0"), [X, X, X])


def test_fake_quantize_trains_on_the_gpu(net, cuda):
    x = torch.from_numpy(X)
    on_cpu, on_gpu = (cb.torch.FakeQuantize(net, name, cb.Recipe("mse")) for name in ("cpu", "gpu"))
    both = nn.ModuleList([on_cpu, cuda(on_gpu)])
    for step in range(1, 3):
        want, got = on_cpu(x * step), on_gpu(cuda(x * step))
        assert getattr(got, "host_copies", step - 1) == step - 1
        assert torch.equal(got.cpu(), want)
        cb.torch.sync(both)
    assert not torch.equal(want, x * 2)


def test_the_benchmark_runs(net, cuda, driver, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import gpu

    synchronize = torch.cuda.synchronize if driver.is_real else driver.synchronize
    setup = gpu.Setup(cuda, synchronize, values=4096, width=128, layers=1, tokens=(2, 8), rounds=1)
    assert [row.count("|") for row in gpu.rows(setup, net)] == [7] * 5
    assert [stats.last_step for stats in net.list()] == [9] * 4


@pytest.fixture
def real_gpu(driver):
    if not driver.is_real:
        pytest.skip("needs a real GPU")


@pytest.mark.usefixtures("real_gpu")
def test_pytorch_s_own_graphs_and_streams(net):
    x = torch.from_numpy(X).cuda()
    quantizer = cb.torch.FakeQuantize(net, "x", cb.Recipe("minmax")).cuda()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        quantizer(x)
    cb.torch.sync(quantizer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = quantizer(x)
    x *= 2
    graph.replay()
    cb.torch.sync(quantizer)
    graph.replay()
    assert_describes(net.get("x"), [X, 2 * X])
    np.testing.assert_array_equal(y.cpu(), net.quantize("x", 2 * X, update=False).values)


@pytest.mark.usefixtures("real_gpu")
def test_jax_can_donate_an_array_that_was_just_observed(net):
    x = jax.numpy.asarray(X)
    net.observe("x", x)
    jax.jit(lambda x: x * 0, donate_argnums=0)(x).block_until_ready()
    assert_describes(net.get("x"), X)
