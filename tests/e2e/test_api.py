"""Who and when, the JSON API, and the fleet's metrics."""

import json
import time
import urllib.error
import urllib.parse
from pathlib import Path

import numpy as np
import pytest
from conftest import fetch, wait_until
from plain import fill
from prometheus_client.parser import text_string_to_metric_families

import calibrant as cb

X = np.random.default_rng(0).standard_normal((2000, 8), np.float32)
ODD = 'a"b\\c <é>&?#%'


def get(server, path, token=None, **parameters):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return fetch(f"http://{server.http}{path}?{urllib.parse.urlencode(parameters)}", headers)


def api(server, path, **parameters):
    return json.loads(get(server, f"/api/v1/{path}", **parameters))


def refusal(server, path, **parameters):
    with pytest.raises(urllib.error.HTTPError) as caught:
        api(server, path, **parameters)
    return caught.value.code, json.load(caught.value)["error"]


def surveyed(server, **parameters):
    """Waits for a survey that began after all that has been flushed."""
    now = time.time()
    wait_until(lambda: (api(server, "fleet", **parameters)["survey_time"] or 0) > now)


def series(server, **parameters):
    families = text_string_to_metric_families(get(server, "/metrics", **parameters))
    return {
        (sample.name.removeprefix("calibrant_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def names(page):
    return [row["name"].split("/")[-1] for row in page["tensors"]]


def test_every_client_leaves_its_labels_and_a_snapshot_keeps_them(server, monkeypatch):
    monkeypatch.setenv("CALIBRANT_JOB", "job 7")
    np.save("low.npy", np.float32([-9, 0]))
    server.text("observe", "net/x", "low.npy", "--step", 3, "--label", f"host={ODD}")
    collector = cb.Collector()
    collector.observe("x", [np.inf, 0])
    with cb.Client(server.grpc, labels={"host": "b", "rank": 1}) as client:
        net = client.scope("net")
        net.merge(collector, step=4)
        net.snapshot("v")
        net.observe("x", [5.0, np.nan], step=5)
        client.flush()
        server.crash_and_restart()

        trace = net.get("x", trace=True).trace
        assert (trace.min, trace.min_origin.step) == (-9, 3)
        assert trace.min_origin.labels == {"job": "job 7", "host": ODD}
        assert (trace.max, trace.max_origin.step) == (5, 5)
        assert trace.non_finite_origin.labels == {"job": "job 7", "host": "b", "rank": "1"}
        assert trace.non_finite_origin.step == 4
        assert abs(trace.last_seen.timestamp() - time.time()) < 100
        points = [(p.step, p.count, p.non_finite_count, p.mean, p.std) for p in trace.history]
        assert points == [(3, 2, 0, -4.5, 4.5), (4, 1, 1, 0, 0), (5, 1, 1, 5, 0)]
        assert net.get("x").trace is None
        assert "step 4  host=b job=job 7 rank=1" in server.text("get", "net/x")

        net.restore("v")
        assert net.get("x", trace=True).trace.max == 0
    with pytest.raises(cb.InvalidArgument, match="label 'host'"):
        cb.Client(labels={"host": "a\nb"})
    assert "label host" in server.refusal("observe", "x", "low.npy", "--label", "host=" + "a" * 300)


def test_any_replica_shows_the_whole_fleet_with_its_problems_first(replicas):
    first, second = (
        cb.Client(replica.grpc, labels={"host": f"node-{i}"}) for i, replica in enumerate(replicas)
    )
    with first, second:
        first.observe("calm/x", X)
        first.declare("net/empty")
        first.declare("net/late", window=cb.last(1))
        first.declare("net/clipped", recipe=cb.Recipe("fixed", min=-1, max=1))
        for name in ("late", "clipped", "drifts", "nan"):
            first.observe(f"net/{name}", X, step=1)
        first.scope("net").snapshot("v")
        second.observe("net/late", X, step=0)
        second.observe("net/drifts", X + 1, step=7)
        second.observe("net/nan", [np.nan, np.inf], step=8)
        with pytest.warns(cb.CalibrantWarning, match="net/late"):
            second.flush()

    for replica in replicas:
        surveyed(replica)
        fleet = api(replica, "fleet")
        assert (fleet["tensor_count"], fleet["problem_count"]) == (6, 5)
        assert [(s["scope"], s["source_count"]) for s in fleet["scopes"]] == [
            ("net", 2),
            ("calm", 1),
        ]
        nan, drift, clipping, *rest = fleet["problems"]
        assert [(p["kind"], p["name"]) for p in rest] == [
            ("late", "net/late"),
            ("no_data", "net/empty"),
        ]
        for problem, name, step in ((nan, "net/nan", 8), (drift, "net/drifts", 7)):
            origin = problem["origin"]
            assert (problem["name"], origin["labels"]["host"], origin["step"]) == (
                name,
                "node-1",
                step,
            )
        assert nan["value"] == 2
        assert drift["value"] == pytest.approx(0.3829, abs=0.01)  # 2 Φ(1/2) - 1.
        assert clipping["value"] == pytest.approx(np.mean(np.abs(X) > 1), abs=0.005)
        sources = api(replica, "scope", scope="net")["sources"]
        assert [(s["labels"]["host"], s["batch_count"], s["value_count"]) for s in sources] == [
            ("node-1", 3, 2 * X.size + 2),
            ("node-0", 4, 4 * X.size),
        ]


def test_a_scope_is_sorted_paged_and_compared_with_any_snapshot(server):
    with cb.Client(server.grpc) as client:
        run = client.scope("net/run")
        for name, scale in (("z", 2), ("a", 3), (ODD, 1)):
            run.observe(name, X * scale)
        run.declare("empty")
        client.observe("net/other", X)
        run.snapshot("old")
        run.observe("a", X * 3 + 9)
        run.snapshot("new")
        run.observe("z", X * 2 + 0.5)
        expected = {each.name: each.drift for each in run.compare("old")}
        with pytest.warns(cb.CalibrantWarning, match="left out"):
            exported = run.export("onnxruntime", cb.Recipe("mse"), missing="skip")
    surveyed(server)

    def page(**parameters):
        return api(server, "scope", scope="net/run", **parameters)

    assert names(page()) == ["z", "a", ODD, "empty"]
    assert names(page(sort="name", offset=1, limit=2)) == [ODD, "empty"]
    assert names(page(sort="std")) == [ODD, "z", "a", "empty"]
    assert names(page(sort="range", descending=1)) == ["a", "z", ODD, "empty"]
    assert names(page(sort="drift", descending=1))[0] == "z"
    old = page(sort="drift", descending=1, snapshot="old")
    assert names(old)[:2] == ["a", "z"]
    assert {row["name"]: row["drift"] for row in old["tensors"]} == expected
    assert [each["tag"] for each in old["snapshots"]] == ["new", "old"]
    assert api(server, "scope", scope="net")["summary"]["tensor_count"] == 5
    assert names(api(server, "search", q="<é>")) == [ODD]
    assert api(server, "search", q="net", limit=4)["more"]
    download = {"scope": "net/run", "to": "onnxruntime", "method": "mse"}
    assert get(server, "/api/v1/export", missing="skip", **download) == exported.decode()

    for path, parameters, status, text in (
        ("export", download, 400, "tensor net/run/empty"),
        ("scope", {"scope": "nothing"}, 404, "scope nothing"),
        ("scope", {"scope": "net", "snapshot": "old"}, 404, "no snapshot old"),
        ("scope", {"scope": "net", "sort": "size"}, 400, "sort 'size' is none of order"),
        ("fleet", {"limit": "-1"}, 400, "limit must be"),
        ("tensor", {"name": "net/othre"}, 404, "did you mean net/other"),
        ("tensor", {"name": "net/other", "bits": 1}, 400, "bits"),
        ("tensor", {"name": b"\xff\0"}, 400, "UTF-8"),
    ):
        code, message = refusal(server, path, **parameters)
        assert (code, text in message) == (status, True), message


def test_a_tensor_has_its_methods_and_outlier_channels(server):
    x = X * [1, 1, 30, 1, 1, 0, 1, 1]
    with cb.Client(server.grpc) as client:
        client.observe(ODD, x, axis=1)
        client.declare("plain", histogram="none")
        client.observe("plain", x)
    page = api(server, "tensor", name=ODD, method="minmax", bits=4)
    assert page["stats"] == server.json("get", ODD, "--method", "minmax", "--bits", 4)
    assert sum(page["histogram"]["counts"]) == x.size
    assert page["outlier_channels"] == [2]
    assert len(page["methods"]) == 6
    for each in page["methods"]:
        stats = server.json("get", ODD, "--method", each["method"], "--bits", 4)
        assert (each["max"], each["sqnr_db"]) == (stats["range"]["max"], stats["sqnr_db"])
    plain = api(server, "tensor", name="plain")
    assert plain["histogram"] is None
    assert [each["method"] for each in plain["methods"]] == ["sigma", "minmax"]


def test_pages_and_metrics_keep_to_the_rights(start):
    admin, viewer, nobody = (f"{who}-0123456789abcdef" for who in ("admin", "viewer", "nobody"))
    entries = [
        {"name": "admin", "token": admin, "write": [""]},
        {"name": "viewer", "token": viewer, "read": ["net/open"]},
        {"name": "nobody", "token": nobody},
    ]
    Path("tokens.json").write_text(json.dumps({"tokens": entries}))
    server = start("--tokens", "tokens.json", "--tensor-metrics", "*")
    with cb.Client(server.grpc, token=admin, labels={"host": "hidden-host"}) as client:
        client.observe("net/open/x", X)
        for name in ("net/hidden", "hidden/x", "hidden"):
            client.observe(name, [np.nan])
        client.scope("hidden").snapshot("hidden-tag")
    surveyed(server, token=admin)

    assert api(server, "fleet", token=admin)["problem_count"] == 3
    assert api(server, "fleet", token=nobody)["scopes"] == []
    for path, parameters in (
        ("/api/v1/fleet", {}),
        ("/api/v1/search", {"q": ""}),
        ("/api/v1/scope", {"scope": "net/open"}),
        ("/metrics", {}),
    ):
        text = get(server, path, token=viewer, **parameters)
        assert "net/open" in text
        assert "hidden" not in text
    for path, parameters in (
        ("scope", {"scope": "net"}),
        ("scope", {"scope": ""}),
        ("tensor", {"name": "net/hidden"}),
        ("tensor", {"name": "net/absent"}),
        ("export", {"scope": "net", "to": "json", "bits": 8}),
    ):
        assert refusal(server, path, token=viewer, **parameters)[0] == 403
    assert "hidden" not in refusal(server, "tensor", token=viewer, name="net/open/hiden")[1]
    for path in ("/api/v1/fleet", "/scope", "/static/chart.min.js"):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(server, path)


def test_health_is_in_the_metrics_up_to_the_caps(start):
    caps = ["--max-scope-series", "2", "--max-tensor-series", "2"]
    server = start("--tensor-metrics", "*/w?", *caps)
    with cb.Client(server.grpc) as client:
        client.observe(f"{ODD}/w1", np.append(X, np.nan))
        client.observe(f"{ODD}/other", X**3)
        client.observe("net/w1", X)
        worst = client.get(f"{ODD}/other")
        surveyed(server)
        found = series(server)
        assert found["scope_worst_sqnr_decibels", ODD] == pytest.approx(worst.sqnr_db)
        assert found["scope_worst_clipped_ratio", ODD] == pytest.approx(worst.clipped_fraction)
        assert found["scope_non_finite_values", ODD] == 1
        assert found["scope_last_seen_timestamp_seconds", "net"] == pytest.approx(
            time.time(), abs=99
        )
        assert ("scope_worst_drift_ratio", "net") not in found
        assert found["tensor_non_finite_values", f"{ODD}/w1"] == 1
        assert ("tensor_sqnr_decibels", f"{ODD}/other") not in found
        assert [found["series_capped", kind] for kind in ("scope", "tensor", "survey")] == [0, 0, 0]
        client.observe("A/w1", X)
    surveyed(server)
    found = series(server)
    assert (found["series_capped", "scope"], found["series_capped", "tensor"]) == (1, 1)
    for name in ("scope_tensors", "tensor_sqnr_decibels"):
        assert sum(key[0] == name for key in found) == 2
    assert ("scope_tensors", ODD) in found  # Those with problems are kept.


def test_a_survey_that_outgrows_its_share_of_memory_says_so(start):
    """An eighth of this budget would be 100 bytes for each name."""
    server = start("--max-memory-bytes", "16MiB")
    fill(server, [f"net/{i}" for i in range(20_000)], [1.0])
    surveyed(server)
    assert server.metric("calibrant_series_capped", kind="survey") == 1
    assert server.json("get", "net/9999")["count"] == 1

    server.text("delete", "net", "--recursive")
    wait_until(lambda: server.metric("calibrant_series_capped", kind="survey") == 0)
