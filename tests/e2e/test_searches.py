"""The least-loss searches on values that their histogram does not show well: piles and grids."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import calibrant as cb


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def on_grid(x, scale, lowest, highest):
    return np.float32(np.clip(np.rint(x / scale), lowest, highest)) * np.float32(scale)


DISTRIBUTIONS = {
    "relu6": lambda rng, n: np.clip(5 * rng.standard_normal(n), 0, 6),
    "clamped": lambda rng, n: np.clip(rng.standard_normal(n), -0.7, 1.3),
    "sigmoid": lambda rng, n: sigmoid(6 * rng.standard_normal(n)),
    "tanh": lambda rng, n: np.tanh(4 * rng.standard_normal(n)),
    "pixels": lambda rng, n: rng.integers(0, 256, n) / 255,
    "dark pixels": lambda rng, n: np.clip(np.rint(rng.exponential(40, n)), 0, 255) / 255,
    "normalized pixels": lambda rng, n: (rng.integers(0, 256, n) / 255 - 0.485) / 0.229,
    "float16 pixels": lambda rng, n: np.float16(rng.integers(0, 256, n) / 255),
    "quantized": lambda rng, n: on_grid(rng.standard_normal(n), 0.0213, -128, 127),
    "quantized to 4 bits": lambda rng, n: on_grid(rng.standard_normal(n), 0.37, -8, 7),
    "counts": lambda rng, n: rng.poisson(20, n),
    "far from zero": lambda rng, n: rng.normal(1000, 1, n),
    "far below zero": lambda rng, n: rng.normal(-37, 0.5, n),
    "bfloat16": lambda rng, n: rng.standard_normal(n).astype(ml_dtypes.bfloat16),
    "uniform": lambda rng, n: rng.uniform(-1, 3, n),
    "laplace": lambda rng, n: rng.laplace(size=n),
}

LOSSES = {
    "mse": lambda d: np.mean(d * d),
    "smooth_l1": lambda d: np.mean(np.where(abs(d) < 1, d * d / 2, abs(d) - 0.5)),
}


def sample(distribution, count, seed=0):
    return np.float32(DISTRIBUTIONS[distribution](np.random.default_rng([seed, count]), count))


def errors(net, name, x, recipe):
    return np.float64(net.quantize(name, x, recipe, update=False).values) - x


def sqnr_db(x, error):
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.mean(np.float64(x) ** 2) / np.mean(error**2))


def grids(bits):
    for each, symmetric, convention in itertools.product(
        bits, [False, True], ["tensorflow", "pytorch", "onnx"]
    ):
        yield {"bits": each, "symmetric": symmetric, "convention": convention}
    yield {"format": "fp8_e4m3"}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_search_is_never_worse_than_minmax_on_the_raw_values(net, is_long, distribution):
    seeds, bits = (range(5), [2, 4, 6, 8, 12, 16]) if is_long else ([0], [4, 8])
    for seed, count in itertools.product(seeds, [30, 1000, 200_000] if is_long else [200, 20_000]):
        name, x = f"{seed}-{count}", sample(distribution, count, seed)
        net.observe(name, x)
        for grid in grids(bits):
            plain = errors(net, name, x, cb.Recipe("minmax", **grid))
            for method, loss in LOSSES.items():
                searched = errors(net, name, x, cb.Recipe(method, **grid))
                assert loss(searched) <= loss(plain), (name, method, grid)


def test_pixels_stay_lossless(net):
    x = sample("pixels", 20_000)
    net.observe("x", x)
    for method in LOSSES:
        stats = net.get("x", cb.Recipe(method))
        assert (stats.range.min, stats.range.max) == (0, 1)
        assert stats.sqnr_db > 120


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_the_estimate_ranks_the_methods_as_the_raw_values_do(net, distribution):
    x = sample(distribution, 100_000)
    net.observe("x", x)
    for bits in (4, 8):
        recipes = [cb.Recipe(m, bits=bits) for m in ("minmax", "mse", "percentile", "sigma")]
        # Beyond 100 dB there is only float32's rounding.
        true = np.minimum([sqnr_db(x, errors(net, "x", x, recipe)) for recipe in recipes], 100)
        estimated = np.minimum([net.get("x", recipe).sqnr_db for recipe in recipes], 100)
        for i, j in itertools.permutations(range(len(recipes)), 2):
            if true[i] > true[j] + 0.25:
                assert estimated[i] > estimated[j], (recipes[i], recipes[j])
        if distribution != "float16 pixels":  # Their rounding is smaller than a bin shows.
            assert estimated == pytest.approx(true, abs=1)
