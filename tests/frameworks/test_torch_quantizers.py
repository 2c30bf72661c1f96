"""FakeQuantize, sync and load."""

import copy
import pickle

import numpy as np
import pytest
import torch
from conftest import assert_describes
from torch import nn
from torch.ao import quantization as ao
from torch.utils.checkpoint import checkpoint

import calibrant as cb

X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 5, 20]) + 1

GRIDS = [
    {},
    {"bits": 4, "symmetric": True, "narrow_range": True},
    {"convention": "pytorch"},
    {"convention": "pytorch", "symmetric": True, "bits": 3, "per_channel": True},
    {"convention": "onnx", "bits": 16},
    {"format": "fp8_e4m3", "per_channel": True},
    {"format": "fp8_e5m2"},
]


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_values_and_gradients_are_the_services(net, grid, dtype):
    recipe = cb.Recipe("sigma", k=1.5, **grid)
    quantizer = cb.torch.FakeQuantize(net, "x", recipe, axis=1).to(dtype)
    assert quantizer(X) is X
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


THEIRS = [
    ({}, {}),
    ({}, {"dtype": torch.qint8, "quant_min": -128, "quant_max": 127}),
    ({"bits": 4}, {"quant_min": 0, "quant_max": 15}),
    ({"symmetric": True}, {"qscheme": torch.per_tensor_symmetric}),
    (
        {"symmetric": True, "narrow_range": True, "per_channel": True},
        {
            "observer": ao.PerChannelMinMaxObserver,
            "ch_axis": 1,
            "dtype": torch.qint8,
            "quant_min": -127,
            "quant_max": 127,
            "qscheme": torch.per_channel_symmetric,
        },
    ),
]


@pytest.mark.parametrize(("grid", "arguments"), THEIRS, ids=str)
def test_load_gives_what_pytorchs_observer_finds(net, tmp_path, grid, arguments):
    def make():
        return nn.Sequential(ao.FakeQuantize(**{"observer": ao.MinMaxObserver, **arguments}))

    recipe = cb.Recipe("minmax", convention="pytorch", **grid)
    net.observe("0", X, axis=1)
    net.declare("unrelated")
    observed, loaded, from_file = make(), make(), make()
    expected = observed(X)
    cb.torch.load(loaded, net, recipe)
    net.delete("unrelated")
    (tmp_path / "ranges").write_bytes(net.export("pytorch", recipe))
    cb.torch.load(from_file, tmp_path / "ranges")
    for model in (loaded, from_file):
        model(X * 100)  # It no longer observes.
        assert model(X).equal(expected)
        assert model[0].zero_point.equal(observed[0].zero_point)


@pytest.mark.parametrize("narrow", [False, True])
def test_load_holds_in_a_fused_quantizer(net, narrow):
    grid = {"dtype": torch.qint8, "quant_min": narrow - 128, "quant_max": 127}
    model = nn.Sequential(
        ao.FusedMovingAvgObsFakeQuantize(qscheme=torch.per_tensor_symmetric, **grid)
    )
    net.observe("0", X)
    cb.torch.load(model, net, cb.Recipe("minmax", symmetric=True, narrow_range=narrow))
    model(X * 100)
    assert model[0].scale.item() == pytest.approx(
        X.abs().max().item() / (127 if narrow else 127.5), rel=3e-7
    )
    assert model[0].zero_point == 0


def test_a_copy_does_not_send_the_originals_values(net):
    quantizer = cb.torch.FakeQuantize(net, "x")
    quantizer(X)
    cb.torch.sync(nn.Sequential(quantizer, copy.deepcopy(quantizer)))
    assert net.get("x").count == X.numel()


def test_load_fits_a_model_that_pytorch_has_prepared(net):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2))
    with cb.torch.attach(model, net):
        model(X)
    model.qconfig = ao.QConfig(ao.FakeQuantize.with_args(observer=ao.MinMaxObserver), None)
    prepared = ao.prepare(model)
    paths = cb.torch.load(prepared, net, cb.Recipe("minmax"))
    assert paths == ["0.activation_post_process", "1.activation_post_process"]
    assert prepared[1].activation_post_process.activation_post_process.max_val == model(X).max()


def test_load_raises_for_another_grid_or_an_unmatched_quantizer_and_changes_nothing(net):
    model = nn.Sequential(ao.FakeQuantize(), ao.FakeQuantize(qscheme=torch.per_tensor_symmetric))
    net.observe("0", X)
    with pytest.raises(cb.NotFound, match="no range for the quantizers 1:"):
        cb.torch.load(model, net, cb.Recipe("minmax"))
    net.observe("other", X)
    with pytest.raises(cb.Conflict, match="quantizer 1: it has 256 symmetric .* 256 affine"):
        cb.torch.load(model, net, cb.Recipe("minmax"), rename={"other": "1"})
    with pytest.raises(cb.InvalidArgument, match="not an export"):
        cb.torch.load(model, b"junk")
    assert model[0].scale == 1
