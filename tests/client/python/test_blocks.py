"""Block recipes, codes and `fake_quantize`. tests/frameworks compares them with the libraries."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import calibrant as cb

X = np.random.default_rng(0).standard_t(4, size=(6, 10, 128)).astype(np.float32)

BLOCKS = [
    cb.Recipe(format="mxfp4"),
    cb.Recipe("mse", format="mxfp6_e3m2", scale_rule="even"),
    cb.Recipe(format="mxfp8_e4m3", convention="compressed-tensors"),
    cb.Recipe(format="nvfp4", convention="modelopt"),
    cb.Recipe("percentile", percentile=99, format="nvfp4"),
    cb.Recipe(bits=3, group_size=32),
    cb.Recipe(symmetric=True, per_token=True),
    cb.Recipe(format="fp8_e4m3", block=(4, 48)),
]
GRIDS = [
    cb.Recipe(),
    cb.Recipe("mse", bits=4, convention="pytorch", per_channel=True),
    cb.Recipe("entropy", convention="onnx", symmetric=True),
    cb.Recipe("fixed", min=-1, max=2, bits=5),
    cb.Recipe(format="fp8_e5m2"),
    cb.Recipe(convention="compressed-tensors", per_channel=True),
]
ELEMENTS = {
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "mxfp6_e2m3": ml_dtypes.float6_e2m3fn,
    "mxfp6_e3m2": ml_dtypes.float6_e3m2fn,
    "mxfp8_e4m3": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
}


@pytest.mark.parametrize("recipe", BLOCKS + GRIDS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16, np.float64])
def test_in_process_gives_what_the_server_does(net, recipe, dtype):
    x = X.astype(dtype)
    net.declare("x", axis=1, histogram="channel")
    served = net.quantize("x", x, recipe, codes=True)
    local = cb.fake_quantize(np.asfortranarray(x), recipe, axis=1, codes=True)
    assert local.values.dtype == dtype
    assert (local.range is not None) == recipe.has_range
    for field in ("values", "codes", "scales", "zero_points", "global_scale"):
        np.testing.assert_array_equal(getattr(local, field), getattr(served, field), strict=True)
    assert local.range == served.range
    assert not np.array_equal(local.values, x)


@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("rule", ["floor", "rceil"])
def test_mx_follows_its_definition_at_every_magnitude(format, rule):
    """Also where the libraries do not: at the least scale, and just above a power of two."""
    greatest = float(ml_dtypes.finfo(ELEMENTS[format]).max)
    rows = np.random.default_rng(1).uniform(-1, 1, (270, 32))
    rows[::2, 0] = greatest / 2 ** np.floor(np.log2(greatest)) * (1 + 2.0**-23)
    x = (rows * 2.0 ** np.arange(-146, 124)[:, None]).astype(np.float32)
    peak = np.abs(x.astype(np.float64)).max(1, keepdims=True)
    floor = np.floor(np.log2(peak)) - np.floor(np.log2(greatest))
    exponent = np.maximum(floor if rule == "floor" else np.ceil(np.log2(peak / greatest)), -127)
    levels = (x / 2**exponent).clip(-greatest, greatest).astype(ELEMENTS[format])

    got = cb.fake_quantize(x, cb.Recipe(format=format, scale_rule=rule), codes=True)
    np.testing.assert_array_equal(got.scales, exponent + 127)
    np.testing.assert_array_equal(got.values, (levels.astype(float) * 2**exponent).astype("f4"))


@pytest.mark.parametrize("recipe", [r for r in BLOCKS if r.format != "nvfp4"], ids=str)
def test_a_shorter_last_block_is_one_that_is_padded_with_zeros(recipe):
    padded = np.where(np.arange(128) < 101, X, 0)
    np.testing.assert_array_equal(
        cb.fake_quantize(X[..., :101], recipe).values,
        cb.fake_quantize(padded, recipe).values[..., :101],
    )


def test_codes_refuse_what_their_layout_cannot_hold_before_anything_counts(net):
    with pytest.raises(
        cb.InvalidArgument, match=r"tensor .*/x: .*\[6,10,100\] is no multiple of 32"
    ):
        net.quantize("x", X[..., :100], cb.Recipe(format="mxfp4"), codes=True)
    with pytest.raises(cb.InvalidArgument, match="codes need bits of 2 to 8"):
        net.quantize("x", X, cb.Recipe(bits=12), codes=True)
    assert net.list() == []


@pytest.mark.parametrize("recipe", GRIDS, ids=str)
def test_the_codes_of_a_grid_stand_for_its_values(recipe):
    got = cb.fake_quantize(X[0], recipe, axis=0, codes=True)

    def unpacked(words, count):
        bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, bitorder="little")
        fields = bits[..., : count * recipe.bits].reshape(len(words), count, recipe.bits)
        return fields @ (1 << np.arange(recipe.bits)) - (1 << recipe.bits - 1)

    levels = unpacked(got.codes, 128) if recipe.bits < 8 else got.codes
    zero = 0 if got.zero_points is None else got.zero_points
    if recipe.bits < 8 and recipe.per_channel:
        zero = unpacked(zero.T, 10).T
    np.testing.assert_array_equal(
        (levels.astype("f4") - zero).astype("f4") * got.scales, got.values
    )


def test_the_scales_of_special_blocks():
    x = np.zeros((3, 32), np.float32)
    x[1, 5], x[2, 31] = np.nan, np.inf
    for recipe, scales in [
        (cb.Recipe(format="mxfp4"), [0, 255, 255]),
        (cb.Recipe(format="nvfp4"), [0.125, 0.125, np.nan, 0.125, 0.125, np.nan]),
        (cb.Recipe(format="nvfp4", convention="modelopt"), [1, 1, np.nan, 1, 1, np.nan]),
        (
            cb.Recipe(format="nvfp4", convention="torchao"),
            [2**-6] * 2 + [np.nan, 2**-6, 2**-6, np.nan],
        ),
        (cb.Recipe(bits=4, group_size=32), [2**-23, np.nan, np.nan]),
    ]:
        got = cb.fake_quantize(x, recipe, codes=True)
        np.testing.assert_array_equal(got.scales.astype(float).ravel(), scales)
        spoiled = ~np.isfinite(x.reshape(len(scales), -1)).all(1)
        blocks = got.values.reshape(len(scales), -1)
        assert np.isnan(blocks[spoiled]).all()
        assert (blocks[~spoiled] == 0).all()


def test_nvfp4_takes_its_global_scale_from_the_fleet(net):
    recipe = cb.Recipe(format="nvfp4", convention="torchao")
    net.observe("x", [-2688 * 4.0])
    got = net.quantize("x", X, recipe, codes=True, update=False)
    assert (got.range.max, got.range.scale, got.global_scale.item()) == (2688 * 4, 4, 4)
    assert got.scales.astype(float).max() <= np.abs(X).max() / 6 / 4 * 1.07
    with pytest.raises(cb.NotFound):
        net.quantize("y", X, recipe, update=False)
    with pytest.raises(cb.NoData):
        cb.fake_quantize(np.full(16, np.nan), recipe)
    assert net.quantize("y", X, cb.Recipe(format="mxfp4"), update=False).range is None


def test_the_gradient_passes_where_nothing_is_clipped(net):
    blocks = np.abs(X).reshape(-1, 32)
    clipped = (blocks > 6 * 2 ** (np.floor(np.log2(blocks.max(1, keepdims=True))) - 2)).ravel()
    assert clipped.any()
    mxfp4 = cb.Recipe(format="mxfp4")
    np.testing.assert_array_equal(
        net.gradient("x", X, X + 1, mxfp4).inputs.ravel(), np.where(clipped, 0, X.ravel() + 1)
    )
    outliers = net.quantize("x", X, mxfp4, outliers=True).outliers
    np.testing.assert_array_equal(outliers.values, X.ravel()[clipped])
    for recipe in [
        *BLOCKS[5:],
        cb.Recipe(format="nvfp4"),
        cb.Recipe(format="mxfp4", scale_rule="rceil"),
    ]:
        np.testing.assert_array_equal(net.gradient("x", X, X + 1, recipe).inputs, X + 1)


@pytest.mark.parametrize("recipe", BLOCKS, ids=str)
def test_a_recipe_is_stored_and_pickled_whole(net, recipe):
    net.declare("x", recipe=recipe)
    assert net.get("x").settings.recipe == recipe
    assert pickle.loads(pickle.dumps(recipe)) == recipe


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format": "mxfp4", "group_size": 64}, "format mxfp4 and group_size clash"),
        ({"format": "nvfp4", "per_channel": True}, "format nvfp4 and per_channel clash"),
        ({"group_size": 32, "block": (2, 2)}, "group_size and block clash"),
        ({"per_token": True, "per_channel": True}, "per_token and per_channel clash"),
        ({"format": "mxfp4", "bits": 4}, "bits and narrow_range are for format int, not mxfp4"),
        ({"group_size": 0}, "group_size must be above 0"),
        ({"block": (128, -1)}, "block needs two sizes above 0"),
        ({"block": 128}, "block cannot be 128"),
        ({"group_size": 32, "bits": 9}, "group_size needs bits of 2 to 8"),
        ({"convention": "compressed-tensors", "bits": 16}, "needs bits of 2 to 8"),
        ({"group_size": 32, "convention": "onnx"}, "convention onnx does not have group_size"),
        ({"convention": "torchao"}, "convention torchao does not have format int"),
        ({"format": "mxfp4", "convention": "modelopt"}, "modelopt does not have format mxfp4"),
        (
            {"format": "mxfp8_e5m2", "convention": "compressed-tensors"},
            "not have format mxfp8_e5m2",
        ),
        ({"format": "nvfp4", "scale_rule": "floor"}, "scale_rule is for the MX formats"),
        ({"format": "mxfp4", "scale_rule": "ceil"}, "none of floor, even, rceil"),
        (
            {"format": "mxfp4", "scale_rule": "even", "convention": "compressed-tensors"},
            "scale_rule does not go with convention compressed-tensors",
        ),
        ({"method": "percentile", "format": "mxfp4"}, "percentile does not go with format mxfp4"),
        ({"method": "entropy", "format": "nvfp4"}, "entropy does not go with format nvfp4"),
        ({"per_token": True, "narrow_range": True}, "narrow_range does not go with per_token"),
    ],
)
def test_a_recipe_that_makes_no_sense_names_its_fields(fields, message):
    with pytest.raises(cb.InvalidArgument, match=message):
        cb.Recipe(**fields)


def test_wrong_and_empty_tensors_in_process():
    with pytest.raises(cb.InvalidArgument, match="int64 cannot be quantized"):
        cb.fake_quantize([1, 2], BLOCKS[0])
    with pytest.raises(cb.InvalidArgument, match="needs a channel axis"):
        cb.fake_quantize(X, GRIDS[1])
    for recipe in BLOCKS + GRIDS:
        for shape in ((0, 128), (3, 0)):
            got = cb.fake_quantize(np.zeros(shape), recipe, axis=0, codes=True)
            assert (got.values.shape, got.range, got.codes.size) == (shape, None, 0)
