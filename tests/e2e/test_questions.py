"""Quantiles, patterns, drift, and how results show. NumPy gives the expected figures."""

import dataclasses
import json
import pickle
import urllib.error
import urllib.parse

import numpy as np
import pandas as pd
import pytest

import calibrant as cb

LEVELS = [0, 0.001, 0.01, 0.25, 0.5, 0.9, 0.999, 1]
DAY = 86_400


def quantiles_of(x, levels=LEVELS):
    collector = cb.Collector()
    collector.observe("x", x)
    return np.array(collector.get("x", quantiles=levels).quantiles)


def test_quantiles_keep_to_their_documented_error():
    random = np.random.default_rng(0)
    for _ in range(400):
        draw = random.choice([random.normal, random.uniform, random.exponential, random.laplace])
        offset = random.choice([0, 1, 40.7, -1.7e9])
        spread = max(abs(offset), 1) * 10 ** random.uniform(-6, 2)
        x = np.float32(offset + spread * draw(size=random.choice([1, 2, 7, 3000])))
        found = quantiles_of(x)
        below, above = (np.quantile(x, LEVELS, method=side) for side in ("lower", "higher"))
        error = np.abs(found - np.quantile(x.astype(float), LEVELS))
        is_narrow = np.ptp(x) < np.abs(x).max() / 8
        assert (error <= np.maximum(abs(below), abs(above)) / (128 if is_narrow else 256)).all()
        assert (found[0], found[-1]) == (x.min(), x.max())
        assert (np.diff(found) >= 0).all()


@pytest.mark.parametrize("ends", [(-256, 257), (130, 135), (0, 2)])
def test_quantiles_of_small_whole_numbers_are_exact(ends):
    for size in (4, 1001):
        x = np.random.default_rng(0).integers(*ends, size)
        np.testing.assert_allclose(quantiles_of(x), np.quantile(x, LEVELS), rtol=1e-12)


def test_quantiles_far_from_zero_come_from_the_moments():
    random, levels = np.random.default_rng(1), [0.05, 0.25, 0.5, 0.75, 0.95]
    for x in (
        1.7e9 + random.uniform(0, 7 * DAY, 20_000),
        random.normal(40.7, 0.01, 20_000),
        1000 + random.exponential(0.1, 20_000),
    ):
        assert np.abs(quantiles_of(x, levels) - np.quantile(x, levels)).max() < 0.1 * x.std()


def test_every_way_of_asking_gives_the_same_quantiles(server):
    x = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    expected = quantiles_of(x, [0.5, 0.01]).tolist()
    with cb.Client(server.grpc) as client:
        client.declare("s/x", axis=1, histogram="channel")
        client.observe("s/x", x)
        assert list(client.get("s/x", quantiles=[0.5, 0.01]).quantiles) == expected
        assert list(client.list(quantiles=np.array([0.5, 0.01]))[0].quantiles) == expected
    answers = [
        server.json("get", "s/x", "--quantiles", "0.5,0.01"),
        server.json("list", "--quantiles", "0.5,0.01", "s")[0],
        json.loads(server.fetch("/api/v1/tensor?name=s/x&quantiles=0.5,0.01"))["stats"],
    ]
    assert [(a["quantile_levels"], a["quantiles"]) for a in answers] == [
        ([0.5, 0.01], expected)
    ] * 3
    assert f"50%         {expected[0]:.6g}" in server.text("get", "s/x", "--quantiles", 0.5)
    assert "0 to 1" in server.refusal("get", "s/x", "--quantiles", 50)


def test_the_json_api_gives_the_quantiles_of_a_scope(server):
    with cb.Client(server.grpc) as client:
        client.observe("s/a", np.arange(101.0))
        client.observe("s/b", [-4.0, 2, 8], settings=cb.Settings(axis=0))
        client.observe("s/bare", [1.0], settings=cb.Settings(histogram="none"))
    server.await_survey()
    page = json.loads(server.fetch("/api/v1/scope?scope=s&sort=name&quantiles=0.25,0.5"))
    assert [row["quantiles"] for row in page["tensors"]] == [[25, 50], [-1, 2], None]
    with pytest.raises(urllib.error.HTTPError) as refusal:
        server.fetch("/api/v1/scope?scope=s&quantiles=50")
    assert "0 to 1" in json.load(refusal.value)["error"]


def test_quantiles_that_cannot_be_given(net):
    for target in (net, cb.Collector()):
        target.declare("empty")
        target.declare("bare", histogram="none")
        assert np.isnan(target.get("empty", quantiles=[0.5]).quantiles).all()
        for levels, cause in [
            ([50], "0 to 1"),
            ([np.nan], "0 to 1"),
            (0.5, "list"),
            ([0.5], "histogram"),
        ]:
            with pytest.raises(cb.InvalidArgument, match=f"bare: .*{cause}"):
                target.get("bare", quantiles=levels)


def test_quantiles_under_decay_follow_the_weights(net):
    net.declare("x", window=cb.decay(0.1))
    net.observe("x", np.full(100, 1.0))
    net.observe("x", np.full(100, 5.0))
    assert net.get("x", quantiles=[0.05, 0.2]).quantiles == (1, 5)
    for target in (net, cb.Collector()):
        target.declare("year", window=cb.decay(0.1))
        target.observe("year", np.arange(2015, 2024))
        found = target.get("year", quantiles=LEVELS)
        assert (min(found.quantiles) >= 2015, max(found.quantiles), found.trace) == (
            True,
            2023,
            None,
        )


NAMES = ["größe", "head", "layer1/w", "layer10", "layer2:0", "price[usd]"]
PATTERNS = {
    "layer*": ["layer1/w", "layer10", "layer2:0"],
    "layer?": ["layer2:0"],
    "*/w": ["layer1/w"],
    "[gh]*": ["größe", "head"],
    "gr??e": ["größe"],
    "price[usd]": ["price[usd]"],
    "s/*": [],
}


def test_a_pattern_is_relative_to_the_scope(server):
    collector = cb.Collector()
    for name in NAMES:
        collector.observe(name, [1.0])
    with cb.Client(server.grpc) as client:
        client.scope("s").merge(collector)
        server.await_survey()
        for pattern, names in PATTERNS.items():
            full = [f"s/{name}" for name in names]
            query = urllib.parse.urlencode({"scope": "s", "match": pattern, "sort": "name"})
            page = json.loads(server.fetch(f"/api/v1/scope?{query}"))
            assert [stats.name for stats in collector.list(match=pattern)] == names
            assert [stats.name for stats in client.scope("s").list(match=pattern)] == full
            assert [row["name"] for row in server.json("list", "s", "--match", pattern)] == full
            assert ([row["name"] for row in page["tensors"]], page["match_count"]) == (
                full,
                len(full),
            )


def test_a_pattern_goes_on_past_pages_without_a_match(net):
    collector = cb.Collector()
    collector.observe_table({f"a{i}": np.ones(1) for i in range(1100)})
    collector.declare("b", histogram="none")
    collector.observe("z", [1.0])
    net.merge(collector)
    assert [s.quantiles for s in net.list(match="z*", quantiles=[0.5])] == [(1,)]


@pytest.mark.parametrize("window", [None, cb.decay(0.5)])
def test_a_collector_answers_as_the_server_does(net, window):
    collector, x = cb.Collector(), np.random.default_rng(0).laplace(3, 1, size=(300, 32))
    blocks = cb.Recipe(format="mxfp4")
    settings = {"axis": 1, "histogram": "channel", "trials": [blocks], "sensitivity": 2.0}
    collector.declare("x", window=window, recipe=cb.Recipe("minmax", bits=4), **settings)
    collector.observe("x", x)
    net.merge(collector)
    recipes = [None, blocks, cb.Recipe(format="nvfp4"), cb.Recipe("fixed", min=-1, max=2)]
    for method in ("sigma", "minmax", "percentile", "mse", "entropy", "smooth_l1"):
        recipes += [cb.Recipe(method), cb.Recipe(method, per_channel=True, symmetric=True)]
    for recipe in recipes:
        theirs = net.get("x", recipe, histogram=True, quantiles=LEVELS)
        ours = collector.get("x:0", recipe, histogram=True, quantiles=LEVELS)
        assert ours == dataclasses.replace(theirs, name="x", last_step=None)
    with pytest.raises(cb.NotFound, match="tensor xx: .*did you mean x"):
        collector.get("xx")


def true_distance(a, b):
    a, b = np.sort(np.float32(a)), np.sort(np.float32(b))
    both = np.concatenate([a, b])
    return np.abs(
        a.searchsorted(both, "right") / len(a) - b.searchsorted(both, "right") / len(b)
    ).max()


def moves():
    """Each name's values before and after, and whether only the moments can show the distance."""
    random, n = np.random.default_rng(0), 20_000

    def week(day):
        return 1.7e9 + random.uniform(day, day + 7, n) * DAY

    def latitudes(shift=0.0, spread=1.0):
        return random.normal(40.7 + 0.01 * shift, 0.01 * spread, n)

    return {
        "a week later": (week(0), week(7), True),
        "two days later": (week(0), week(2), True),
        "the same week": (week(0), week(0), None),
        "4 sigma": (latitudes(), latitudes(4), True),
        "1 sigma": (latitudes(), latitudes(-1), True),
        "twice as wide": (latitudes(), latitudes(0, 2), True),
        "one far outlier": (latitudes(), np.append(latitudes(), -999), False),
        "one near outlier": (latitudes(), np.append(latitudes(), 42.5), None),
        "zeros for unknown": (np.append(latitudes(), [0] * 99), np.append(latitudes(4), 0), True),
        "flags": (random.random(n) < 0.3, random.random(n) < 0.3, False),
        "tenths or zeros": (0.1 * (random.random(n) < 0.3), 0.1 * (random.random(n) < 0.3), None),
        "two strays": (np.full(n, 2023), np.append(np.full(n, 2023), [2022, 2024]), None),
        "another constant": (np.full(n, 2024), np.full(n, 2025), True),
        "the same constant": (np.full(n, 0.1), np.full(n, 0.1), None),
        "a rare next year": (np.full(n, 2024), 2024 + (random.random(n) < 0.002), None),
        "whole numbers": (random.integers(130, 134, n), random.integers(131, 135, n), False),
        "around zero": (random.normal(size=n), random.normal(0.5, size=n), False),
    }


@pytest.mark.parametrize("window", [None, cb.last(1)])
def test_drift_far_from_zero_is_near_the_true_distance(net, window):
    for name, (before, _, _) in (cases := moves()).items():
        net.observe(name, before, settings=cb.Settings(window=window))
    net.snapshot("then")
    for name, (_, after, _) in cases.items():
        net.observe(name, after)
    for found in net.compare("then"):
        before, after, from_moments = cases[found.name.partition("/")[2]]
        assert found.drift == pytest.approx(true_distance(before, after), abs=0.06), found
        assert from_moments in (None, found.from_moments), found


def test_a_column_drifts_when_its_values_go_missing(net):
    x = np.arange(100.0) % 10
    net.observe_table({"all": x, "half": x, "same": np.append(x, np.nan)})
    net.snapshot("then")
    net.observe_table(
        {"all": x * np.nan, "half": [*x, *[None] * 100], "same": np.append(x, np.nan)}
    )
    assert [each.drift for each in net.compare("then")] == pytest.approx([1, 0.5, 0])


def test_the_command_and_the_dashboard_say_where_drift_comes_from(server):
    before, after, _ = moves()["4 sigma"]
    with cb.Client(server.grpc) as client:
        client.observe("s/x", before)
        client.scope("s").snapshot("then")
        client.observe("s/x", after)
    server.await_survey()
    page = json.loads(server.fetch("/api/v1/scope?scope=s"))
    (row,), problem = page["tensors"], page["problems"][0]
    assert (row["drift_from_moments"], problem["kind"]) == (True, "drift")
    assert problem["from_moments"]
    assert server.json("compare", "s", "then")[0]["from_moments"]
    assert server.text("compare", "s", "then").endswith("moments\n")


def test_results_show_as_tables(server):
    frame = pd.DataFrame({"<b>&": [1.0, 2, 3, None], "n": [4, 5, 6, 9]})
    with cb.Client(server.grpc) as client:
        client.observe_table(frame)
        client.snapshot("v1")
        rows = client.list(quantiles=[0.25, 0.5])
        others = (
            client.compare("v1"),
            client.snapshots(),
            client.incidents(),
            client.list(match="z"),
        )
    assert f"{rows}\n" == f"{rows!r}\n" == server.text("list", "--quantiles", "0.25,0.5")
    assert "<td>&lt;b&gt;&amp;</td><td>3</td>" in rows._repr_html_()
    assert "<td>n</td>" in rows[1:]._repr_html_()
    assert "<td>n</td>" in rows[1]._repr_html_()
    shared = ["count", "mean", "min", "25%", "50%", "max"]
    found = rows.to_pandas().set_index("name")
    assert found[shared].to_dict() == frame.describe().T[shared].to_dict()
    assert found.nan_count.tolist() == [1, 0]
    assert pickle.loads(pickle.dumps(rows)) == list(rows)
    for each in others:
        assert len(str(each).splitlines()) == each._repr_html_().count("<tr>") == len(each) + 1
        assert each.to_pandas().shape[0] == len(each)
