"""Trials: the measured error of recipes, wherever a summary is made."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import calibrant as cb

TRIALS = [
    cb.Recipe(format="mxfp4"),
    cb.Recipe(format="nvfp4"),
    cb.Recipe("mse", bits=4, group_size=32),
    cb.Recipe(format="fp8_e4m3", block=(16, 64)),
    cb.Recipe("minmax", bits=6, symmetric=True),
]
BATCHES = [
    np.random.default_rng(seed).standard_t(3, size=(2, 40, 128)).astype(ml_dtypes.bfloat16)
    * 2**seed
    for seed in range(3)
]


def assert_measured(stats, batches, weights=None, keep=...):
    """Compares each trial with quantizing the batches one by one, and measuring in NumPy."""
    assert [trial.recipe for trial in stats.trials] == list(stats.settings.trials)
    for trial in stats.trials:
        count = signal = noise = 0
        for x, weight in zip(batches, weights or [1] * len(batches), strict=True):
            y = cb.fake_quantize(x, trial.recipe).values[keep].astype(float)
            x = x[keep].astype(float)
            x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
            count, signal, noise = np.add(
                [count, signal, noise], weight * np.array([x.size, x @ x, (y - x) @ (y - x)])
            )
        assert trial.count == pytest.approx(count, rel=1e-12)
        assert trial.mean_squared_error == pytest.approx(noise / count, rel=1e-9)
        assert trial.sqnr_db == pytest.approx(10 * np.log10(signal / noise), rel=1e-9)


@pytest.mark.parametrize("where", ["client", "server", "collector"])
def test_a_trial_measures_what_quantizing_would_lose(shared_server, net, where):
    with cb.Client(shared_server.grpc, summarize="client" if where == "client" else "server") as c:
        observer = cb.Collector() if where == "collector" else c.scope(net.path)
        observer.declare("x", trials=TRIALS)
        for x in BATCHES:
            observer.observe("x", np.asfortranarray(x))
        if where == "collector":
            net.merge(pickle.loads(pickle.dumps(observer)))
    stats = net.get("x")
    assert_measured(stats, BATCHES)
    bits = [4.25, 4.5, 4 + (16 + 4) / 32, 8 + 16 * 3 * 2 / (40 * 128), 6]
    assert [trial.bits_per_value for trial in stats.trials] == pytest.approx(bits)
    assert net.list()[0].trials == stats.trials


@pytest.mark.parametrize("where", ["client", "server"])
def test_masked_values_and_spoiled_blocks_are_left_out(shared_server, net, where):
    x = np.random.default_rng(0).normal(size=(700, 500)).astype(np.float32)  # In two chunks.
    x[3, 3], x[600, 499], x[1, 1] = np.nan, np.inf, 9
    keep = np.arange(700) % 3 < 2
    with cb.Client(shared_server.grpc, summarize=where) as client:
        client.scope(net.path).observe("x", x, mask=keep, settings=cb.Settings(trials=TRIALS))
    assert_measured(net.get("x"), [x], keep=keep)


def test_the_sums_follow_windows_snapshots_and_restarts(server):
    with cb.Client(server.grpc) as client:
        client.declare("last", window=cb.last(2), trials=TRIALS)
        client.declare("decay", window=cb.decay(0.5), trials=TRIALS[:2])
        batches = BATCHES * 15
        for step, x in enumerate(batches):
            client.quantize("last", x)
            client.observe("decay", x)
            client.flush()
            if step == 1:
                client.snapshot("early")
        before = client.list()
        server.crash_and_restart()
        assert client.list() == before
        assert_measured(client.get("last"), batches[-2:])
        assert_measured(client.get("last", snapshot="early"), batches[:2])
        assert_measured(client.get("decay"), batches, [0.5**age for age in range(44, -1, -1)])


def test_a_block_recipe_has_a_cost_only_from_its_own_trial(net):
    net.declare("x", trials=TRIALS)
    assert net.get("x").trials[0] == cb.Trial(TRIALS[0], 0.0)
    net.observe("x", BATCHES[0])
    stats = net.get("x", cb.Recipe("minmax", format="mxfp4", scale_rule="floor"))
    assert (stats.sqnr_db, stats.clipped_fraction) == (stats.trials[0].sqnr_db, None)
    for other in cb.Recipe(format="mxfp4", scale_rule="even"), cb.Recipe("mse", format="nvfp4"):
        assert net.get("x", other).sqnr_db is None


def test_trials_are_fixed_with_the_name(net):
    net.declare("x", trials=TRIALS[:1])
    net.declare("x", trials=[cb.Recipe("minmax", format="mxfp4", convention="torchao")])
    with pytest.raises(
        cb.Conflict, match=r"trial=\(minmax, mxfp4\), not .*trial=\(minmax, nvfp4\)"
    ):
        net.declare("x", trials=TRIALS[1:2])
    other = cb.Collector()
    other.declare("x", trials=TRIALS[1:2])
    with pytest.raises(cb.Conflict):
        net.merge(other)

    plain = cb.Collector()  # As an older SDK's is.
    plain.observe("x", BATCHES[1])
    net.merge(plain)
    net.observe("x", BATCHES[0])
    assert net.get("x").count == 2 * BATCHES[0].size
    assert_measured(net.get("x"), BATCHES[:1])


def test_integers_and_channels_can_be_tried(net):
    x = np.random.default_rng(0).integers(0, 1000, (5, 64))
    by_channel = cb.Recipe("minmax", bits=4, per_channel=True)
    net.declare("x", axis=0, trials=[by_channel])
    net.observe("x", x)
    y = cb.fake_quantize(x.astype(np.float32), by_channel, axis=0).values
    (trial,) = net.get("x").trials
    assert trial.mean_squared_error == pytest.approx(((y - x) ** 2).mean(), rel=1e-9)
    assert trial.bits_per_value == 4 + (32 + 4) / 64


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        (TRIALS[0], "trials must be a list of cb.Recipe"),
        (["mxfp4"], "trials must be a list of cb.Recipe"),
        (TRIALS * 4, "it has 20 trials; at most 16"),
        ([TRIALS[0], cb.Recipe(per_channel=True)], "trial 2: a per_channel recipe needs a channel"),
    ],
)
def test_wrong_trials(net, trials, message):
    with pytest.raises(cb.InvalidArgument, match=f"tensor .*/x: {message}"):
        net.declare("x", trials=trials)
