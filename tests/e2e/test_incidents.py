"""Incidents from plain clients: what is found, what is not, and where it is kept."""

import contextlib
import json
import subprocess
import urllib.error
import warnings

import numpy as np
import pytest
from conftest import sql, wait_until

import calibrant as cb

LAYERS = ["embed", "mlp", "head"]


class Ranks:
    """Sources that run one model, in which each layer passes on what it is given."""

    def __init__(self, clients, path):
        self.scopes = [client.scope(path) for client in clients]
        self.scope, self.random = self.scopes[0], np.random.default_rng(0)

    def send(self, rank, step, fault=lambda layer, x: x, layers=LAYERS):
        x = self.random.normal(size=self.random.integers(200, 800))
        for layer in layers:
            x = fault(layer, x * 1.5)
            self.scopes[rank].observe(layer, x.astype(np.float32), step=step)

    def train(self, steps, faulty=lambda rank, step: False, spoil=None, at="mlp"):
        for step in steps:
            for rank in range(len(self.scopes)):
                is_faulty = faulty(rank, step)
                self.send(
                    rank, step, lambda layer, x, f=is_faulty: spoil(x) if f and layer == at else x
                )

    def found(self):
        for scope in self.scopes:
            scope.flush()
        return [
            (i.kind, i.name.rpartition("/")[2], i.step, i.labels["rank"], i.affected_count)
            for i in self.scope.incidents()
        ]


@pytest.fixture
def ranks_of():
    with contextlib.ExitStack() as stack:

        def ranks_of(*servers, path="run", count=4, described=True):
            addresses = [servers[rank % len(servers)].grpc for rank in range(count)]
            clients = [cb.Client(a, labels={"rank": rank}) for rank, a in enumerate(addresses)]
            ranks = Ranks([stack.enter_context(client) for client in clients], path)
            for order, layer in enumerate(LAYERS if described else []):
                ranks.scope.declare(layer, role="output", order=order)
            return ranks

        yield ranks_of


@pytest.fixture
def ranks(ranks_of, shared_server, net):
    return ranks_of(shared_server, path=net.path)


def with_one(value):
    return lambda x: np.append(x[1:], value)


def once(rank, step):
    return (rank, step) == (2, 30)


def from_then_on(rank, step):
    return rank == 2 and step >= 30


@pytest.mark.parametrize(
    ("kind", "faulty", "spoil", "finding"),
    [
        ("non_finite", once, with_one(np.nan), "had 1 NaN or infinite value"),
        ("non_finite", from_then_on, with_one(-np.inf), "had 1 NaN or infinite value"),
        ("spike", once, lambda x: x * 20, "times its usual size"),
        ("spike", once, with_one(150), "times its usual largest"),
        ("collapse", once, np.zeros_like, "went to all zeros"),
        ("collapse", from_then_on, lambda x: x * 0 + 0.5, "went to a constant 0.5"),
        ("collapse", from_then_on, lambda x: x / 1000, "of its usual spread"),
        ("divergent_source", from_then_on, lambda x: x * 2, "the spread of the other sources"),
        ("divergent_source", from_then_on, lambda x: x * 50, "the spread of the other sources"),
        ("divergent_source", from_then_on, lambda x: x - 3, "below the other sources"),
    ],
)
def test_a_fault_is_one_incident_at_its_layer_step_and_rank(ranks, kind, faulty, spoil, finding):
    ranks.train(range(90), faulty, spoil)
    assert ranks.found() == [(kind, "mlp", 30, "2", 1)]
    (incident,) = ranks.scope.incidents()
    assert incident.finding.endswith(finding)
    assert (incident.source_count, incident.last_step > 30) == (1, faulty is from_then_on)


def test_learning_and_noisy_tensors_are_no_incidents(ranks):
    random = np.random.default_rng(1)
    for step in range(150):
        for rank, scope in enumerate(ranks.scopes):
            x = random.normal(size=random.integers(8, 500))
            scope.observe("warms_up", x * step**2 * 1e-8, step=step)
            scope.observe("learns", x * 1.03**step + step / 20, step=step)
            scope.observe("noisy", x * np.exp(random.normal()), step=step)
            scope.observe("idles", x * (step % 5 > 0), step=step)
            scope.observe("shard", x * 1.4**rank, step=step)
            scope.observe("scalar", x[:1], step=step)
    assert ranks.found() == []


def test_a_late_report_that_is_earlier_takes_the_place_even_beyond_the_window(ranks):
    ranks.scope.declare("norm", window=cb.last(2), role="output", order=0)
    nan = lambda layer, x: x * np.nan  # noqa: E731
    for step in range(80, 90):
        ranks.send(0, step, layers=["norm"])
    ranks.send(0, 84, nan)
    assert ranks.found() == [("non_finite", "embed", 84, "0", 2)]
    ranks.send(1, 83, nan, layers=["head"])
    assert ranks.found() == [("non_finite", "head", 83, "1", 2)]
    ranks.send(3, 83, nan, layers=["norm"])
    with pytest.warns(cb.CalibrantWarning, match="older than the window"):
        assert ranks.found() == [("non_finite", "norm", 83, "3", 3)]


def test_ranks_that_report_one_after_the_other_are_still_compared(ranks):
    for rank in range(4):
        for step in range(100):
            ranks.send(rank, step, lambda _, x, odd=rank == 0 and step >= 7: x * (3 if odd else 1))
        ranks.scopes[rank].flush()
    assert ranks.found() == [("divergent_source", "embed", 7, "0", 2)]


def test_weights_come_before_the_forward_pass_and_that_before_the_backward(ranks):
    for name, role in (("g", "gradient"), ("y", "output"), ("w", "weight")):
        ranks.scope.declare(name, role=role, order=9 if role == "weight" else 0)
        ranks.scope.observe(name, [np.nan], step=5)
        assert ranks.found()[0][1] == name


def test_without_descriptions_or_steps_the_order_is_that_of_arrival(net):
    for value in (1.0, 2.0, np.nan):
        for name in "zam":
            net.observe(name, [1.0 if name == "z" else value])
    net.observe("later", [np.nan])  # At its own step 0.
    (incident,) = net.incidents()
    assert (incident.name, incident.step, incident.affected_count) == (f"{net.path}/a", 2, 2)


def test_two_causes_and_two_runs_stay_apart(ranks, ranks_of, shared_server):
    inner = ranks_of(shared_server, path=f"{ranks.scope.path}/other")
    inner.train(range(32), once, with_one(np.nan), at="head")
    ranks.train(range(50), lambda rank, step: rank == 1 and step >= 20, lambda x: x * 3)
    ranks.train(range(50, 60), lambda rank, step: step == 55, with_one(np.inf), at="embed")
    assert inner.found() == [("non_finite", "head", 30, "2", 0)]
    assert [each[:3] for each in ranks.found()] == [
        ("divergent_source", "mlp", 20),
        ("non_finite", "head", 30),
        ("non_finite", "embed", 55),
    ]
    assert ranks.scope.incidents()[-1].source_count == 4


def test_a_run_that_resumes_from_a_checkpoint_is_judged_again(ranks_of, shared_server, net):
    alone = ranks_of(shared_server, path=net.path, count=1)
    alone.train(range(400))
    alone.train(range(50, 70), lambda rank, step: step == 65, lambda x: x * 30)
    assert alone.found() == [("spike", "mlp", 65, "0", 1)]


def test_a_second_attempt_has_incidents_of_its_own(ranks):
    def broken(rank, step):
        return step > 30 or (rank, step) == (2, 30)

    ranks.train(range(120), broken, with_one(np.nan))
    first = ("non_finite", "mlp", 30, "2", 1)
    assert ranks.found() == [first]
    ranks.train(range(20, 95), lambda rank, step: (rank, step) == (1, 90), with_one(np.nan), "head")
    assert ranks.found() == [first, ("non_finite", "head", 90, "1", 0)]


def test_steps_kept_around_an_old_spike_are_no_measure_after_a_resume(net):
    x = np.linspace(-1, 1, 64)
    for step in [*range(1000), *range(700, 740)]:
        net.observe("x", x * 1.005**step * (50 if step == 30 else 1), step=step)
    assert [each.step for each in net.incidents()] == [30]


def test_a_symptom_that_lasts_or_comes_and_goes_hides_no_other_fault(ranks):
    ranks.train(range(100), lambda rank, step: rank == 2 and step % 8 < 6, lambda x: x * 3)
    ranks.send(0, 99, lambda _, x: x * np.nan, ["embed"])
    dead = Ranks(ranks.scopes, "dead")
    for step in range(100):
        for rank in range(4):
            culprit = {0: "head" * (step >= 30), 3: "embed" * (step >= 70)}.get(rank)
            dead.send(rank, step, lambda layer, x, at=culprit: x * (layer != at))
    assert [each[:4] for each in dead.found()] == [
        ("collapse", "head", 30, "0"),
        ("collapse", "embed", 70, "3"),
    ]
    assert ("non_finite", "embed", 99, "0", 0) in ranks.found()


@pytest.mark.parametrize(("rate", "step"), [(2, 46), (1.3, 57)])
def test_values_that_grow_at_every_step_are_a_spike_at_100_times(net, rate, step):
    for each in range(70):
        net.observe("x", np.linspace(-1, 1, 64) * rate ** max(each - 39, 0), step=each)
    assert [(each.kind, each.step) for each in net.incidents()] == [("spike", step)]


def test_a_rank_that_is_dead_from_the_start_is_unlike_the_rest(ranks):
    ranks.train(range(10), lambda rank, step: rank == 2, np.zeros_like)
    assert ranks.found() == [("divergent_source", "mlp", 0, "2", 1)]


def test_half_of_the_ranks_dead_does_not_make_the_others_divergent(ranks):
    ranks.train(range(60), lambda rank, step: rank < 2 and step >= 40, np.zeros_like)
    assert [each[:3] for each in ranks.found()] == [("collapse", "mlp", 40)]
    assert ranks.scope.incidents()[0].labels["rank"] in ("0", "1")


def test_a_gradients_harm_is_looked_for_at_the_next_step_that_is_sent(net):
    net.declare("grad", role="gradient", training=True)
    for step in range(0, 110, 5):
        net.observe("out", [np.nan if step > 100 else 1], step=step)
        net.observe("grad", [np.nan if step >= 100 else 1], step=step)
    assert [(each.name, each.step) for each in net.incidents()] == [(f"{net.path}/grad", 100)]


def test_a_mask_that_comes_and_goes_is_not_blamed(net):
    net.declare("scores", role="output", order=0, training=True)
    for step in range(42):
        net.observe("scores", [1, 2, -np.inf if step % 2 else 3], step=step)
        net.observe("out", [np.nan if step == 41 else 1], step=step)
    assert [(each.name, each.step) for each in net.incidents()] == [(f"{net.path}/out", 41)]


def test_a_noisy_run_leaves_room_for_the_others(server):
    with cb.Client(server.grpc) as client:
        client.observe("quiet/x", [np.nan], step=0)
        for step in range(0, 1400, 2):
            client.observe("noisy/x", [100 if step % 40 == 20 else 1], step=step * 2)
            client.observe("noisy/y", [100 if step % 40 == 0 else 1], step=step * 2)
    server.await_survey()
    shown = json.loads(server.fetch("/api/v1/fleet"))["incidents"]
    assert (len(shown), shown[0]["step"], shown[-1]["name"]) == (50, 40, "quiet/x")


def test_in_training_an_overflow_or_a_mask_counts_only_by_its_harm(start, ranks_of):
    server = start()
    scope = ranks_of(server, count=1, described=False).scope
    scope.declare("grad", role="gradient", training=True, window=cb.last(4))
    scope.declare("scores", role="output", training=True)
    for step in range(40):
        scope.observe("scores", [1, 2, -np.inf], step=step)
        scope.observe("grad", [np.nan if step < 6 or step % 19 == 0 else 1.0], step=step)
    assert scope.incidents() == []
    server.await_survey()
    problems = json.loads(server.fetch("/api/v1/fleet"))["problems"]
    assert [each["name"] for each in problems] == ["run/scores"]
    assert server.metric("calibrant_scope_non_finite_values") == 40

    scope.observe("grad", [np.inf], step=40)
    scope.observe("scores", [np.nan] * 3, step=41)
    assert [(i.name, i.step, i.affected_count) for i in scope.incidents()] == [("run/grad", 40, 1)]

    stuck = scope.scope("stuck")
    stuck.declare("grad", role="gradient", training=True)
    for step in range(130):
        stuck.observe("grad", [np.nan], step=step)
    assert [i.step for i in stuck.incidents()] == [0]


def test_learning_is_no_drift_alarm(server):
    x = np.linspace(-1, 1, 1000)
    with cb.Client(server.grpc) as client:
        for scope, training in (("learns", True), ("serves", None)):
            client.declare(f"{scope}/x", training=training)
            client.observe(f"{scope}/x", x)
            client.scope(scope).snapshot("start")
            client.observe(f"{scope}/x", x + 1)
        assert client.scope("learns").compare("start")[0].drift == pytest.approx(0.5, abs=0.01)
    server.await_survey()
    problems = json.loads(server.fetch("/api/v1/fleet"))["problems"]
    assert [(each["kind"], each["name"]) for each in problems] == [("drift", "serves/x")]
    assert 'worst_drift_ratio{scope="learns"}' not in server.fetch("/metrics")


def test_incidents_are_bounded_and_the_first_and_last_stay(net):
    for step in range(0, 20 * 600, 20):
        net.observe(f"x{step // 20 % 12}", [np.nan], step=step)
        net.observe(f"x{step // 20 % 12}", [1.0], step=step + 1)
    steps = [each.step for each in net.incidents()]
    assert steps == [*range(0, 20 * 128, 20), *range(20 * 472, 20 * 600, 20)]


def test_they_survive_folds_and_a_crash_and_a_restore_rolls_them_back(start, store, ranks_of):
    server = start(store=store)
    ranks = ranks_of(server)
    for step in range(40):
        ranks.train([step], once, lambda x: x * 100)
        ranks.scope.flush()
    first = ("spike", "mlp", 30, "2", 1)
    assert ranks.found() == [first]
    wait_until(lambda: len(sql(store, "SELECT token FROM pieces WHERE kind = 2")) >= len(LAYERS))
    ranks.scope.snapshot("checkpoint")
    ranks.train(range(40, 60), lambda rank, step: (rank, step) == (1, 55), np.zeros_like, "embed")
    assert ranks.found() == [first, ("collapse", "embed", 55, "1", 2)]

    before = ranks.scope.incidents()
    server.crash_and_restart()
    assert ranks.scope.incidents() == before
    ranks.scope.restore("checkpoint")
    assert ranks.scope.incidents() == before[:1]
    steps = json.loads(server.fetch("/api/v1/tensor?name=run/mlp"))["steps"]
    assert [each["step"] for each in steps] == list(range(40))
    ranks.scope.delete("", recursive=True)
    assert ranks.scope.incidents() == []


def test_every_replica_has_the_same(replicas, ranks_of):
    ranks = ranks_of(*replicas)
    ranks.train(range(60), from_then_on, lambda x: x * 4)
    assert ranks.found() == [("divergent_source", "mlp", 30, "2", 1)]
    assert ranks.scopes[0].incidents() == ranks.scopes[1].incidents()


def test_the_command_the_api_and_the_metric_say_the_same(server, ranks_of):
    ranks = ranks_of(server)
    ranks.train(range(10))
    assert ranks.found() == []
    assert server.text("incidents", "run") == "no incidents in scope run\n"
    assert server.text("incidents", "rnu") == "no tensors in scope rnu\n"

    command = server.command("incidents", "run", "--follow", "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            ranks.send(2, 11, lambda _, x: x * np.nan, ["head"])
            assert json.loads(follower.stdout.readline())["name"] == "run/head"
            ranks.send(3, 10, lambda _, x: with_one(np.nan)(x), ["mlp"])
            followed = json.loads(follower.stdout.readline())
        finally:
            follower.terminate()

    (incident,) = ranks.scope.incidents()
    source = " ".join(f"{key}={value}" for key, value in incident.labels.items())
    sentence = (
        f"run/mlp had 1 NaN or infinite value at step 10 on {source}, and 1 other tensor followed."
    )
    assert (str(incident), source[-6:]) == (sentence, "rank=3")
    assert server.text("incidents", "run") == f"non_finite: {sentence}\n"
    assert server.json("incidents") == [followed]
    assert followed == vars(incident) | {"time": pytest.approx(incident.time.timestamp(), abs=2e-3)}

    server.await_survey()
    for path in ("incidents?scope=run", "fleet", "scope?scope=run", "tensor?name=run/head"):
        assert json.loads(server.fetch(f"/api/v1/{path}"))["incidents"] == [
            followed | {"scope": "run"}
        ]
    problems = json.loads(server.fetch("/api/v1/fleet"))["problems"]
    assert [each["name"] for each in problems] == ["run/mlp", "run/head"]
    labels = {"tensor": "run/mlp", "kind": "non_finite", "step": "10", "source": source}
    assert server.metric("calibrant_incident_timestamp_seconds", **labels) == int(followed["time"])
    assert server.metric("calibrant_scope_incidents", scope="run") == 1

    replaced = json.loads(server.fetch("/api/v1/incident?name=run/head&step=11"))
    assert replaced["incident"]["name"] == "run/mlp"
    assert [each["name"] for each in replaced["followers"]] == ["run/head"]
    assert [row["cells"][8] for row in replaced["sources"]["rows"]] == [None] * 3 + ["non_finite"]
    layers = json.loads(server.fetch("/api/v1/steps?scope=run&from=9&limit=2&showing=run/head"))
    assert (layers["offset"], layers["layer_count"], layers["first_step"]) == (2, 3, 9)
    assert layers["rows"] == [
        {"name": "run/head", "cells": [pytest.approx(1, abs=0.4), None, "non_finite"]}
    ]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        server.fetch("/api/v1/incident?name=run/head&step=5")


def test_the_history_has_each_steps_quantiles_and_keeps_a_spike(shared_server, net):
    random, sent = np.random.default_rng(2), []
    with warnings.catch_warnings(action="error"):
        for step in range(2000):
            x = np.maximum(random.normal(step / 1000, size=3000 if step % 2 else 101), 0)
            sent.append((x * {300: 500, 700: 3}.get(step, 1)).astype(np.float32))
            net.observe("x", sent[-1], step=step)
        net.flush()
    points = json.loads(shared_server.fetch(f"/api/v1/tensor?name={net.path}/x"))["steps"]
    assert len(points) <= 448
    assert [p["step"] for p in points] == [0, *(p["last_step"] + 1 for p in points[:-1])]
    whole = {p["step"]: p for p in points if p["step"] == p["last_step"]}
    assert whole.keys() >= {*range(292, 309), *range(1872, 2000)}
    assert 700 not in whole
    for point in points:
        values = np.concatenate(sent[point["step"] : point["last_step"] + 1])
        assert (point["min"], point["max"]) == (values.min(), values.max())
        assert point["std"] == pytest.approx(values.std(), rel=1e-4)
        assert point["zero_share"] == pytest.approx(np.mean(values == 0), abs=1e-5)
    for step, point in whole.items():
        ranks = np.floor(np.array([0.01, 0.25, 0.5, 0.75, 0.99]) * (len(sent[step]) - 1) + 0.5)
        assert point["quantiles"] == pytest.approx(
            np.sort(sent[step])[ranks.astype(int)], rel=2**-8
        )
