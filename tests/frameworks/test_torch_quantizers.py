"""load."""

import dataclasses
import json
import re

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.ao import quantization as ao

import calibrant as cb

X = torch.randn(200, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 5, 20]) + 1

MINMAX = cb.Recipe("minmax", convention="pytorch")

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


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("levels", "dtype"), [("signed", torch.qint8), ("unsigned", torch.quint8)])
def test_an_export_with_chosen_levels_is_what_pytorchs_observer_finds(
    net, levels, dtype, symmetric, per_channel
):
    def make(dtype):
        scheme = f"per_{'channel' if per_channel else 'tensor'}_"
        scheme = getattr(torch, scheme + ("symmetric" if symmetric else "affine"))
        observer = (
            ao.PerChannelMinMaxObserver.with_args(ch_axis=1) if per_channel else ao.MinMaxObserver
        )
        return nn.Sequential(ao.FakeQuantize(observer, dtype=dtype, qscheme=scheme))

    net.observe("0", X, axis=1)
    recipe = cb.Recipe("minmax", convention="pytorch", symmetric=symmetric, per_channel=per_channel)
    data = net.export("pytorch", recipe, levels=levels)
    observed, loaded = make(dtype), make(dtype)
    expected = observed(X)
    loaded.load_state_dict(safetensors.torch.load(data))
    assert loaded(X).equal(expected)
    assert ((expected - X).abs() <= 0.501 * loaded[0].scale).all()
    assert loaded[0].zero_point.equal(observed[0].zero_point)
    torch.testing.assert_close(loaded[0].calculate_qparams(), observed[0].calculate_qparams())

    for any_dtype in (torch.qint8, torch.quint8):  # load numbers the levels as the quantizer does.
        cb.torch.load(loaded := make(any_dtype), data)
        assert loaded(X).equal(make(any_dtype)(X))


@pytest.mark.parametrize(
    ("levels", "bits", "lowest", "zero", "highest"),
    [
        ("signed", 4, -8, 0, 7),
        ("signed", 8, -127, 0, 127),
        ("unsigned", 4, 0, 8, 15),
        ("unsigned", 8, 0, 127, 254),
    ],
)
def test_chosen_levels_of_other_symmetric_grids(net, levels, bits, lowest, zero, highest):
    def make(lowest, highest):
        grid = {"quant_min": lowest, "quant_max": highest, "qscheme": torch.per_tensor_symmetric}
        return nn.Sequential(ao.FakeQuantize(dtype=torch.qint8 if lowest else torch.quint8, **grid))

    net.observe("0", X)
    steps = highest - lowest
    recipe = dataclasses.replace(MINMAX, bits=bits, symmetric=True, narrow_range=steps % 2 == 0)
    data = net.export("pytorch", recipe, levels=levels)
    x, scale = torch.cat([2 * X, -2 * X]), X.abs().max() / (steps / 2)
    expected = torch.fake_quantize_per_tensor_affine(x, scale.item(), zero, lowest, highest)
    (direct := make(lowest, highest)).load_state_dict(safetensors.torch.load(data))
    assert direct(x).equal(expected)
    cb.torch.load(unsigned := make(0, steps), data)
    assert unsigned(x).equal(expected)


def first_releases_export(net, recipe):
    """It had each call of a module apart, and no roles or levels."""
    names = [stats.name.removeprefix(f"{net.path}/") for stats in net.list()]
    data = net.export("pytorch", recipe, rename={name: name.replace("#", "@") for name in names})
    data = re.sub(rb"@(\d[.\\])", rb"#\1", data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = {key: header["__metadata__"][key] for key in ("format", "calibrant.recipes")}
    return safetensors.torch.save(safetensors.torch.load(data), metadata)


class Twice(nn.Module):
    """The second call of its layer has the wider range."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Hardtanh(-1000, 1000)

    def forward(self, x):
        return self.layer(4 * self.layer(x))


def quantizers(*paths):
    return nn.ModuleDict({path: ao.FakeQuantize(ao.MinMaxObserver) for path in paths})


def assert_has_the_range_of(quantizer, x):
    assert quantizer(x).equal(ao.FakeQuantize(ao.MinMaxObserver)(x))


@pytest.fixture
def twice(net):
    with cb.torch.attach(model := Twice(), net):
        model(X)
    return net


def test_a_modules_calls_share_a_range_unless_each_has_a_quantizer(twice):
    cb.torch.load(shared := quantizers("layer"), twice, MINMAX)
    assert_has_the_range_of(shared.layer, 4 * X)
    cb.torch.load(apart := quantizers("layer", "again"), twice, MINMAX, rename={"layer#1": "again"})
    assert_has_the_range_of(apart.layer, X)
    assert_has_the_range_of(apart.again, 4 * X)


def test_a_range_of_the_first_call_alone_is_warned_of(twice):
    data, first_only = first_releases_export(twice, MINMAX), "ranges of layer cover only"
    with pytest.warns(cb.CalibrantWarning, match=first_only):
        cb.torch.load(quantizers("layer"), data)
    cb.torch.load(apart := quantizers("layer", "again"), data, rename={"layer#1": "again"})
    assert_has_the_range_of(apart.again, 4 * X)

    ours = nn.Sequential(*(cb.torch.FakeQuantize(twice, n, MINMAX) for n in ("layer", "layer#1")))
    with pytest.warns(cb.CalibrantWarning, match=first_only):
        cb.torch.load(ours[0], twice)
    cb.torch.load(ours, twice)
    assert [quantizer.max for quantizer in ours] == [X.max(), 4 * X.max()]


def test_an_inputs_range_goes_to_an_outputs_quantizer_only_by_rename(net):
    model = nn.Sequential(nn.Linear(3, 3))
    with cb.torch.attach(model, net, capture="input"):
        model(X)
    model.qconfig = ao.QConfig(ao.FakeQuantize.with_args(observer=ao.MinMaxObserver), None)
    prepared = ao.prepare(model)
    for source in ((net, MINMAX), (net.export("pytorch", MINMAX),)):
        with pytest.raises(cb.Conflict, match="output of 0, and the range is of its input"):
            cb.torch.load(prepared, *source)
    assert prepared[0].activation_post_process.scale == 1
    cb.torch.load(prepared, net, MINMAX, rename={"0": "0"})
    assert_has_the_range_of(prepared[0].activation_post_process, X)


@pytest.mark.parametrize("name", ["a", "z"])
def test_a_renamed_tensor_takes_the_place_of_its_namesake(net, name):
    net.observe("q", X)
    net.observe(name, 2 * X)
    cb.torch.load(model := quantizers("q"), net, MINMAX, rename={name: "q"})
    assert_has_the_range_of(model.q, 2 * X)


def test_another_channel_count_changes_nothing(net):
    net.observe("x", X, axis=1)
    recipe = cb.Recipe(per_channel=True)
    model = nn.Sequential(
        *(cb.torch.FakeQuantize(net, "x", recipe, axis=1, channels=count) for count in (3, 4))
    )
    with pytest.raises(cb.Conflict, match="quantizer x: it has 4 channels, and the range 3"):
        cb.torch.load(model, net)
    assert model[0].max.numel() == 0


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
