"""load."""

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao

import calibrant as cb

X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 5, 20]) + 1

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
