"""The range methods, beside the same searches on the raw values."""

import math

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT

COUNT = 400_000


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


DISTRIBUTIONS = {
    "normal": lambda rng: rng.standard_normal(COUNT),
    "laplace": lambda rng: rng.laplace(size=COUNT),
    "student": lambda rng: rng.standard_t(3, COUNT),
    "relu": lambda rng: np.maximum(rng.standard_normal(COUNT), 0),
    "gelu": lambda rng: np.vectorize(lambda x: x * math.erfc(-x / 2**0.5) / 2)(
        rng.standard_normal(COUNT)
    ),
    "lognormal": lambda rng: rng.lognormal(size=COUNT),
    "softmax": lambda rng: softmax(2 * rng.standard_normal((COUNT // 100, 100))).ravel(),
}


@pytest.fixture(params=DISTRIBUTIONS)
def x(request, server):
    """Values that the server has observed as `x`, sorted."""
    values = np.float32(DISTRIBUTIONS[request.param](np.random.default_rng(3)))
    np.save("x.npy", values)
    server.text("observe", "x", "x.npy")
    return np.sort(np.float64(values))


def least_squared_error(x, bits, symmetric):
    """Tries 2,500 scales with every zero point. `x` is sorted."""
    steps = 2**bits - 1
    sums = [np.concatenate([[0], np.cumsum(x**power)]) for power in range(3)]
    least = np.inf
    for scale in np.geomspace(2.2, 0.01, 2500) * np.abs(x).max() / steps:
        levels = np.arange(-steps, steps + 1) * scale

        def error(begin, end, levels=levels):
            n, first, second = (each[end] - each[begin] for each in sums)
            return second - 2 * levels * first + levels**2 * n

        begins, ends = np.searchsorted(x, [levels - scale / 2, levels + scale / 2])
        inside = np.cumsum(error(begins, ends))
        lowest = np.array([steps - 2 ** (bits - 1)]) if symmetric else np.arange(steps + 1)
        highest = lowest + steps
        total = (
            error(0, ends)[lowest]
            + inside[highest - 1]
            - inside[lowest]
            + error(begins, len(x))[highest]
        )
        least = min(least, total.min())
    return least / len(x)


def test_mse_is_within_a_percent_of_a_search_on_the_raw_values(server, x):
    for bits in (4, 8):
        for flags in ([], ["--symmetric"]):
            recipe = ["--method", "mse", "--bits", bits, *flags]
            result = server.json("quantize", "x", "x.npy", "--no-update", *recipe)
            assert result["rms_error"] ** 2 <= 1.01 * least_squared_error(x, bits, bool(flags))


def test_percentiles_are_within_four_thousandths(server, x):
    for percentile in (90, 99, 99.99):
        tail = round(COUNT * (100 - percentile) / 200)
        found = server.json("get", "x", "--percentile", percentile)["range"]
        assert found["min"] == pytest.approx(min(x[tail - 1], 0), rel=0.004)
        assert found["max"] == pytest.approx(x[-tail - 1], rel=0.004)
        found = server.json("get", "x", "--percentile", percentile, "--symmetric", "--narrow-range")
        assert found["range"]["max"] == pytest.approx(np.sort(abs(x))[-2 * tail - 1], rel=0.004)


def spread_magnitudes(x):
    """|x| over 2,048 equal bins, with each bfloat16 bin's values spread evenly across it."""
    centres, weights = np.unique(np.float32(x).astype(ml_dtypes.bfloat16), return_counts=True)
    sides = [np.nextafter(centres, ml_dtypes.bfloat16(side)) for side in (-np.inf, np.inf)]
    ends = [(centres.astype(float) + side.astype(float)) / 2 for side in sides]
    edges = np.clip(np.column_stack(ends).ravel(), x[0], x[-1])
    below = np.column_stack([np.cumsum(weights) - weights, np.cumsum(weights)]).ravel()
    cuts = np.arange(1, 2049) * abs(x).max() / 2048
    inside = np.interp(cuts, edges, below) - np.interp(-cuts, edges, below, left=0)
    inside[-1] = len(x)
    return np.diff(np.rint(inside), prepend=0)


def entropy_threshold(x, bits):
    """The definition, bin by bin."""
    counts = spread_magnitudes(x)
    counts[0] = counts[1]
    groups = 2 ** (bits - 1) if x.min() < 0 else 2**bits
    divergences = {}
    for cut in range(128, 2049):
        tail, filled = counts[cut:].sum(), counts[:cut] > 0
        if tail > 0.01 * min(counts.sum(), len(x)) or (tail and not filled[-1]):
            continue
        group = np.arange(cut) * groups // cut
        q = (
            np.bincount(group, counts[:cut])[group][filled]
            / np.bincount(group, filled)[group][filled]
        )
        p = counts[:cut][filled]
        p[-1] += tail
        divergences[cut] = np.sum(p / p.sum() * np.log(p / p.sum() / (q / q.sum())))
    return min(reversed(divergences), key=divergences.get) / 2048 * abs(x).max()


@pytest.mark.parametrize("bits", [4, 8])
def test_entropy_is_the_threshold_that_its_definition_gives(server, x, bits):
    found = server.json("get", "x", "--method", "entropy", "--bits", bits)["range"]
    assert found["max"] == np.float32(entropy_threshold(x, bits))
    assert found["min"] == (-found["max"] if x[0] < 0 else 0)


def test_the_estimated_cost_is_the_measured_one(server, x):
    for recipe in (
        ["--bits", 4],
        ["--percentile", 99, "--convention", "pytorch"],
        ["--format", "fp8_e4m3"],
    ):
        stats = server.json("get", "x", *recipe)
        measured = server.json("quantize", "x", "x.npy", "--no-update", "-o", "y.npy", *recipe)
        assert stats["sqnr_db"] == pytest.approx(measured["sqnr_db"], abs=0.05)
        y = np.load("y.npy")
        margin = stats["range"]["scale"] / 2 if "pytorch" in recipe else 0
        clipped = np.mean((x < y.min() - margin) | (x > y.max() + margin))
        assert stats["clipped_fraction"] == pytest.approx(clipped, rel=0.02, abs=1e-5)


def test_smooth_l1_clips_harder_than_mse_and_wins_on_its_own_loss(server):
    x = np.float32(20 * np.random.default_rng(4).standard_t(3, COUNT))
    np.save("x.npy", x)
    widths, losses = {}, {}
    for method in ("mse", "smooth_l1"):
        result = server.json(
            "quantize", method, "x.npy", "-o", "y.npy", "--method", method, "--bits", 4
        )
        d = abs(np.load("y.npy") - x)
        widths[method], losses[method] = (
            result["range"]["scale"],
            np.where(d < 1, d * d / 2, d - 0.5).mean(),
        )
    assert widths["smooth_l1"] < widths["mse"]
    for scale in np.geomspace(0.5, 2, 30) * widths["smooth_l1"]:
        d = abs(np.clip(np.rint(x / scale), -8, 7) * scale - x)
        assert losses["smooth_l1"] <= 1.01 * np.where(d < 1, d * d / 2, d - 0.5).mean()


@pytest.mark.parametrize("method", ["percentile", "mse", "entropy", "smooth_l1"])
def test_a_channels_range_is_that_of_its_values_alone(server, method):
    x = np.float32(np.random.default_rng(5).standard_normal((5000, 2)) * [1, 30])
    np.save("x.npy", x)
    np.save("column.npy", x[:, 1])
    settings = ["--axis", 1, "--histogram", "channel"]
    both = server.json("observe", "x", "x.npy", *settings, "--method", method, "--per-channel")
    alone = server.json("observe", "column", "column.npy", "--method", method)
    assert {key: values[1] for key, values in both["range"].items()} == alone["range"]


def test_windows_match_tensorflows_last_value_and_moving_averages(server):
    expected = np.load(ROOT / "tests/data/tensorflow_windows.npz")
    server.text("declare", "last", "--window", "last:1", "--method", "minmax")
    server.text("declare", "moving", "--window", "decay:0.9", "--method", "minmax")
    for i, batch in enumerate(expected["x"]):
        np.save("x.npy", batch)
        found = server.json("quantize", "last", "x.npy", "-o", "y.npy")["range"]
        assert [found["min"], found["max"]] == expected["last"][i].tolist()
        assert np.load("y.npy").tobytes() == expected["last_y"][i].tobytes()
        found = server.json("observe", "moving", "x.npy")["range"]
        assert [found["min"], found["max"]] == pytest.approx(expected["moving"][i], rel=2e-6)
