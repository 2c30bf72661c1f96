"""FakeQuantize and sync."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from conftest import ROOT, assert_describes
from torch import nn
from torch.ao import quantization as ao
from torch.distributed import fsdp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.optim import swa_utils
from torch.utils.checkpoint import checkpoint

import calibrant as cb
from calibrant import _native
from calibrant.torch.quantizing import _grid, _range_buffer

X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 5, 20]) + 1

GRIDS = [
    {},
    {"bits": 4, "symmetric": True, "narrow_range": True},
    {"convention": "pytorch"},
    {"convention": "pytorch", "symmetric": True, "bits": 3, "per_channel": True},
    {"convention": "onnx", "bits": 16},
    {"format": "fp8_e4m3", "per_channel": True},
    {"format": "fp8_e5m2"},
    {"convention": "compressed-tensors", "per_channel": True},
    {"convention": "compressed-tensors", "symmetric": True, "bits": 4},
    {"convention": "compressed-tensors", "format": "fp8_e4m3"},
]


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_values_and_gradients_are_the_services(net, grid, dtype):
    recipe = cb.Recipe("sigma", k=1.5, **grid)
    quantizer = cb.torch.FakeQuantize(net, "x", recipe, axis=1).to(dtype)
    assert quantizer(X).equal(X)
    cb.torch.sync(quantizer.eval())
    assert_describes(net.get("x"), X.numpy(), axis=1)

    ties = torch.arange(-40, 40)[:, None] * 0.5 * torch.tensor(net.get("x").range.scale)
    odd = torch.tensor([[np.nan], [np.inf], [-np.inf], [-0.0], [1e-30]])
    x = torch.cat([X, ties.expand(-1, 3), odd.expand(-1, 3)]).to(dtype).requires_grad_()
    upstream = torch.rand_like(x)
    y = quantizer(x)
    y.backward(upstream)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(y, net.quantize("x", x, update=False).values, **exactly)
    torch.testing.assert_close(x.grad, net.gradient("x", x, upstream).inputs, **exactly)
    assert 0 < x.grad.count_nonzero() < x.numel()


def test_it_matches_pytorchs_own_op(net):
    quantizer = cb.torch.FakeQuantize(net, "x", cb.Recipe("minmax", convention="pytorch"))
    theirs = ao.FakeQuantize(ao.MinMaxObserver)
    quantizer(X)
    cb.torch.sync(quantizer)
    assert quantizer(X).equal(theirs(X))


def test_sync_sends_each_value_once_as_its_step_and_keeps_only_a_named_snapshot(net):
    first = cb.torch.FakeQuantize(net, "a", window=cb.last(2))
    model = nn.Sequential(first, cb.torch.FakeQuantize(net.scope("inner"), "b"), nn.Tanh())
    model.idle = cb.torch.FakeQuantize(net, "idle").eval()
    for step in (3, 4, 5):
        checkpoint(model, X.clone().requires_grad_(), use_reentrant=False).sum().backward()
        cb.torch.sync(model, step, snapshot="kept" if step == 4 else None)
    assert [(s.count, s.last_step) for s in net.list()] == [(1200, 5), (0, None), (1800, 5)]
    assert [snapshot.tag for snapshot in net.snapshots()] == ["kept"]
    assert first.max.item() == net.get("a").range.max
    assert model.idle.max.numel() == 0


def test_the_range_survives_state_dicts_copies_and_casts(net):
    def make():
        return cb.torch.FakeQuantize(
            net, "x", cb.Recipe("mse", per_channel=True), axis=1, histogram="channel"
        )

    trained, fresh, loaded = make(), make(), make()
    trained(X)
    cb.torch.sync(trained)
    fresh.load_state_dict(trained.state_dict())
    assert cb.torch.load(loaded, net) == [""]
    expected = net.quantize("x", X, update=False).values
    for twin in (
        fresh,
        loaded,
        copy.deepcopy(trained).bfloat16(),
        pickle.loads(pickle.dumps(trained)),
    ):
        assert twin.eval()(X).equal(expected)
    assert torch.compile(trained, backend="eager")(X).equal(expected)
    with pytest.raises(cb.InvalidArgument, match="3 channels on axis 1"):
        fresh(X[:, :2])
    with pytest.raises(cb.Conflict, match="quantizer x: it has 8 bits.*the recipe 4 bits"):
        cb.torch.load(fresh, net, cb.Recipe(bits=4, per_channel=True))


def test_a_copy_does_not_send_the_originals_values(net):
    quantizer = cb.torch.FakeQuantize(net, "x")
    quantizer(X)
    cb.torch.sync(nn.Sequential(quantizer, copy.deepcopy(quantizer)))
    assert net.get("x").count == X.numel()


@pytest.mark.parametrize(
    "grid",
    [*GRIDS, {"symmetric": True}, {"bits": 16}, {"convention": "onnx", "symmetric": True}],
    ids=str,
)
def test_any_range_has_the_kernels_grid_even_after_a_cast_to_bfloat16(grid):
    recipe, random = cb.Recipe(**grid), np.random.default_rng(0)
    ends = random.random((5000, 2)) * 2.0 ** random.integers(-80, 126, (5000, 1))
    ties = np.indices((40, 40)).reshape(2, -1).T
    ends = np.float32(np.concatenate([ends, ties]) * [-1, 1])
    buffer = _range_buffer.encode(*ends.T).bfloat16()
    scale, lo, hi = _grid.grid_of(*_range_buffer.decode(buffer)[:2], recipe)
    expected = np.float32(_native.grids(recipe, ends.tolist())).T
    if (recipe.format, recipe.convention) == ("int", "tensorflow"):
        np.testing.assert_array_equal(-lo, expected[3])
        lo, hi = lo * scale, hi * scale
    np.testing.assert_array_equal(torch.stack([lo, hi, scale]), expected[:3])


def test_float16_holds_the_ranges_that_it_can_reach_exactly():
    ends = np.float32(2 ** np.random.default_rng(0).uniform(-17, 15.999, (2, 5000)) * [[-1], [1]])
    low, high, _ = _range_buffer.decode(_range_buffer.encode(*ends).half())
    np.testing.assert_array_equal([low, high], ends)


def test_a_declared_role_reaches_the_export(net):
    recipe = cb.Recipe("minmax", symmetric=True, convention="pytorch")
    train(copy.deepcopy(cb.torch.FakeQuantize(net, "q", recipe, role="weight", module="q")))
    scales = safetensors.torch.load(net.export("compressed-tensors"))
    assert scales == {"q.weight_scale": X.abs().max() / 127.5}


def test_without_a_range_values_and_gradients_pass(net):
    x = torch.tensor([np.inf, 1 + 2**-40, -1e300], dtype=torch.float64, requires_grad=True)
    quantizer = cb.torch.FakeQuantize(net, "x").eval()
    y = quantizer(x)
    assert y.equal(x)
    y.mul_(2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]
    assert (quantizer.min.shape, quantizer.max.dtype) == ((0,), torch.float32)


KINDS = {
    "tensor": {},
    "channel": {"recipe": cb.Recipe(per_channel=True), "axis": 1, "channels": 3},
}


def identity_and_quantizer(net, **arguments):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), cb.torch.FakeQuantize(net, "x", **arguments))
    nn.init.eye_(model[0].weight)
    return model


@pytest.fixture(params=KINDS)
def make(request, net):
    """Makes a model that has no range."""
    return lambda **changes: identity_and_quantizer(net, **KINDS[request.param] | changes)


def train(model, x=X):
    model.train()(x)
    cb.torch.sync(model)
    return model.eval()


def assert_quantizes(model, net):
    assert model(X).equal(net.quantize("x", X, update=False).values)


@pytest.fixture
def one_rank():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_casts_and_files_keep_the_range(make, net, tmp_path):
    model = train(make())
    assert_quantizes(model.half().to(torch.bfloat16).type(torch.float16).double().float(), net)
    torch.save(model, tmp_path / "whole")
    assert_quantizes(torch.load(tmp_path / "whole", weights_only=False), net)
    for dtype in (torch.bfloat16, torch.float16):
        data = safetensors.torch.save({k: v.to(dtype) for k, v in model.state_dict().items()})
        (fresh := make(channels=None)).load_state_dict(safetensors.torch.load(data))
        assert_quantizes(fresh, net)
    fresh.load_state_dict(make().state_dict())
    assert fresh(X).equal(X)


def test_a_model_from_the_meta_device(make, net):
    state = train(make()).state_dict()
    with torch.device("meta"):
        emptied, assigned = make(), make(channels=None)
    assert emptied(X.to("meta")).shape == X.shape
    assert emptied[1].min.numel() == 0
    assert emptied.to_empty(device="cpu")[1](X).equal(X)
    emptied.load_state_dict(state)
    assigned.load_state_dict(state, assign=True)
    assert_quantizes(emptied, net)
    assert_quantizes(assigned, net)
    emptied[1].reset_parameters()
    assert emptied(X).equal(X)


def test_sync_writes_to_the_same_memory_and_outlasts_inference_mode(make, net):
    model = make()
    address = model[1].range.data_ptr()
    assert train(model)[1].range.data_ptr() == address
    with torch.inference_mode():
        model[1] = make()[1]
    assert_quantizes(train(model, 2 * X), net)


@pytest.mark.parametrize("form", ["state_dict", "distributed", "module"])
def test_what_the_earlier_release_saved_loads(net, tmp_path, form):
    name = "module" if form == "module" else "state_dict"
    saved = torch.load(ROOT / f"tests/data/fake_quantize_{name}.pt", weights_only=False)
    if form == "distributed":
        dcp.save(saved["model"], checkpoint_id=tmp_path / "sharded", no_dist=True)
        dcp_to_torch_save(tmp_path / "sharded", tmp_path / "plain.pt")
        saved["model"] = torch.load(tmp_path / "plain.pt")
    model = saved["model"]
    if name == "state_dict":
        recipe = cb.Recipe(bits=4, convention="pytorch", per_channel=True)
        model = nn.Sequential(
            cb.torch.FakeQuantize(net, "tensor"),
            cb.torch.FakeQuantize(net, "channel", recipe, axis=1),
            cb.torch.FakeQuantize(net, "idle"),
        )
        model[2].set_range(-1, 1)
        model.load_state_dict(saved["model"], strict=True)
    assert copy.deepcopy(model)(saved["x"]).equal(saved["y"])
    assert [len(quantizer.min) for quantizer in model] == [1, 3, 0]
    assert list(model.state_dict()) == ["0.range", "1.range", "2.range"]


def resume(fresh, checkpoint):
    dcp.load(state := get_model_state_dict(fresh), checkpoint_id=checkpoint)
    set_model_state_dict(fresh, state)
    return fresh.eval()


@pytest.mark.usefixtures("one_rank")
def test_a_distributed_checkpoint_resumes_in_a_fresh_model(make, net, tmp_path):
    dcp.save(get_model_state_dict(train(make(channels=None))), checkpoint_id=tmp_path)
    assert_quantizes(resume(make(), tmp_path), net)
    dcp.load((in_place := make()).state_dict(), checkpoint_id=tmp_path)
    assert_quantizes(in_place, net)


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("make", ["channel"], indirect=True)
def test_a_distributed_checkpoint_needs_the_channel_count(make, net, tmp_path):
    dcp.save(get_model_state_dict(train(make())), checkpoint_id=tmp_path)
    with pytest.raises(dcp.CheckpointException, match="Size mismatch .* 1.range"):
        resume(make(channels=None), tmp_path)


def run_rank(rank, address, scope, directory):
    from torch.distributed.tensor import DTensor, Partial, Shard, distribute_module
    from torch.distributed.tensor import distribute_tensor as distribute

    dist.init_process_group("gloo", f"file://{directory}/group", rank=rank, world_size=2)
    mesh, scope = dist.init_device_mesh("cpu", (2,)), cb.Client(address).scope(scope)

    def make(case):
        return identity_and_quantizer(scope.scope(case), **KINDS["channel"])

    for case, shard in {
        "ddp": nn.parallel.DistributedDataParallel,
        "fsdp": lambda model: wrap_in_fsdp(model, torch.bfloat16),
        "fully_shard": lambda model: fsdp.fully_shard(model, mesh=mesh),
    }.items():
        model = train(shard(make(case)), X.chunk(2)[rank])
        assert_quantizes(model, scope.scope(case))
        dcp.save(get_model_state_dict(model), checkpoint_id=f"{directory}/{case}")
        assert_quantizes(resume(shard(make(case)), f"{directory}/{case}"), scope.scope(case))

    for case, x in {
        "rows": distribute(X, mesh, [Shard(0)]),
        "columns": distribute(X, mesh, [Shard(1)]),
        "replicas": distribute(X, mesh),
        "sums": DTensor.from_local(X / 2, mesh, [Partial()]),
    }.items():
        plain = train(make(case)[1], x)
        spread = distribute_module(make(case)[1], mesh)
        spread.load_state_dict(plain.state_dict())
        expected = scope.quantize(f"{case}/x", X, update=False).values
        assert plain(x).full_tensor().equal(expected)
        assert spread.eval()(x.requires_grad_()).full_tensor().equal(expected)
        (gradient,) = torch.autograd.grad(spread(x).full_tensor().sum(), x)
        assert gradient.full_tensor().equal(scope.gradient(f"{case}/x", X, X * 0 + 1).inputs)
    dist.destroy_process_group()


def test_two_ranks_that_share_out_a_model_or_a_tensor(client, net, tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    arguments = client.address, net.path, tmp_path
    ranks = [
        subprocess.Popen([sys.executable, __file__, rank, *arguments], env=environment)
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert len(net.list()) == 7
    for stats in net.list():
        assert_describes(net.get(stats.name.removeprefix(f"{net.path}/")), X.numpy(), axis=1)


def test_wrong_channel_counts_are_named(net):
    recipe = cb.Recipe(per_channel=True)
    with pytest.raises(cb.InvalidArgument, match="/x: .* needs a recipe per channel"):
        cb.torch.FakeQuantize(net, "x", channels=3)
    with pytest.raises(cb.InvalidArgument, match="/x: the range has 1 channels, not 3"):
        cb.torch.FakeQuantize(net, "x", recipe, axis=1, channels=3).set_range(-1, 1)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize(
    ("how", "weights"),
    [
        ({}, [1, 1]),
        ({"multi_avg_fn": swa_utils.get_swa_multi_avg_fn()}, [1, 1]),
        ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.9)}, [0.9, 1]),
        ({"avg_fn": swa_utils.get_ema_avg_fn(0.9)}, [0.9, 1]),
    ],
)
def test_an_averaged_model_that_was_made_before_the_first_sync(make, how, weights, use_buffers):
    model, ranges = make(channels=None), []
    averaged = swa_utils.AveragedModel(model, use_buffers=use_buffers, **how).eval()
    averaged.update_parameters(model)
    for x in (X, 3 * X):
        averaged.update_parameters(train(model, x))
        ranges.append([model[1].min.numpy(), model[1].max.numpy()])
    quantizer, twin = averaged.module[1], make()[1]
    expected = np.average(ranges, 0, weights) if use_buffers else ranges[-1]
    np.testing.assert_allclose(torch.stack([quantizer.min, quantizer.max]), expected, rtol=1e-6)
    twin.set_range(quantizer.min, quantizer.max)
    assert quantizer(X).equal(twin(X))
    assert not quantizer(X).equal(X)


def wrap_in_fsdp(model, buffer_dtype):
    precision = fsdp.MixedPrecision(buffer_dtype=buffer_dtype)
    return fsdp.FullyShardedDataParallel(
        model, device_id=torch.device("cpu"), mixed_precision=precision
    )


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_fsdp_s_cast_of_the_buffers_changes_nothing(make, net, dtype):
    model = wrap_in_fsdp(train(make()), dtype)
    assert_quantizes(model, net)
    assert [buffer.dtype for buffer in model.buffers()] == [dtype]
    assert_quantizes(train(model, 2 * X), net)
    (fresh := make()).load_state_dict(model.state_dict())
    assert_quantizes(fresh, net)


@pytest.mark.usefixtures("one_rank")
def test_a_range_that_a_float16_buffer_cannot_hold_gives_nan_or_is_refused(make):
    assert wrap_in_fsdp(train(make(), X * 1e5), torch.float16)(X).isnan().all()
    with pytest.raises(cb.InvalidArgument, match="/x: .* finite in the buffer's type, .*float16"):
        train(wrap_in_fsdp(make(), torch.float16), X * 1e4)


def test_a_copy_of_the_buffers_as_ddp_broadcasts_them_carries_the_range(make, net):
    fresh = make()
    for target, source in zip(fresh.buffers(), train(make()).buffers(), strict=True):
        target.data.copy_(source)
    assert_quantizes(fresh, net)


def test_functional_calls_and_exported_programs_follow_the_state_dict(make, net):
    state, fresh = train(make(), X / 2).state_dict(), make().eval()
    exported = torch.export.export(make().eval(), (X,)).module()
    exported.load_state_dict(state)
    expected = net.gradient("x", X, torch.ones_like(X)).inputs

    def functional(x):
        return torch.func.functional_call(fresh, state, x, strict=True)

    for call in (functional, exported):
        assert_quantizes(call, net)
        assert torch.func.grad(lambda x, call=call: call(x).sum())(X).equal(expected)
    assert fresh(X).equal(X)


def test_tracing_observes_nothing_and_vmap_observes_all(make, net):
    model = make()
    torch.export.export(model, (X,))
    torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))(X.view(4, 50, 3))
    cb.torch.sync(model)
    assert_describes(net.get("x"), X.numpy(), axis=model[1].settings.axis)
    assert_quantizes(torch.jit.trace(model.eval(), X / 2), net)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:  # Inductor runs a C++ compiler.
        is_long = metafunc.config.getoption("--long")
        metafunc.parametrize("backend", ["aot_eager", *["inductor"] * is_long])


def test_a_compiled_model_trains_and_counts_each_value_once(make, net, backend):
    torch.compiler.reset()
    compiled = torch.compile(make(), backend=backend)
    for _ in range(2):
        compiled(X).sum().backward()
        cb.torch.sync(compiled)
    assert net.get("x").count == 2 * X.numel()
    assert_quantizes(compiled, net)


def test_one_compiled_graph_serves_every_sync(make, net, backend):
    torch.compiler.reset()
    model = make().eval()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    assert compiled(X).equal(X)
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (X / 4, X / 2):
            train(model, x)
            assert_quantizes(compiled, net)
        compiled(X).sum().backward()
    upstream = net.gradient("x", X, torch.ones_like(X)).inputs
    torch.testing.assert_close(model[0].weight.grad, upstream.T @ X)


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), *sys.argv[2:])
