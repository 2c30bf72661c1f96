"""The queries of the Grafana dashboard and of the rules, on a Prometheus that scrapes a server."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.parse

import numpy as np
import pytest
from conftest import ROOT, Server, fetch, wait_until

import calibrant as cb

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/calibrant.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {v["name"]: v for v in DASHBOARD["templating"]["list"] if v["type"] == "query"}
X = np.linspace(-1, 1, 1000, dtype=np.float32)


class Prometheus:
    def __init__(self, log):
        def listening():
            return re.search(r'msg="Listening on".* address=(\S+)', log.read_text())

        wait_until(lambda: re.search("(?i)level=error|ready to receive", log.read_text()))
        assert "ready to receive" in log.read_text(), log.read_text()
        wait_until(listening)
        self.address = listening()[1]

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            return json.loads(fetch(url))["data"]
        except urllib.error.HTTPError as error:
            pytest.fail(f"{parameters}: {error.read().decode()}")

    def query(self, expression):
        result = self.get("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]

    def show(self, title, **chosen):
        """A panel's newest values by legend. Variables are at "All" unless they are chosen."""
        values = {name: variable["allValue"] for name, variable in VARIABLES.items()}
        values |= {"__rate_interval": "1m", **chosen}
        shown = {}
        for target in PANELS[title]["targets"]:
            expression = re.sub(r"\$(\w+)", lambda match: values[match[1]], target["expr"])
            result = self.query(expression)
            assert result, f"no data for {expression}"
            for labels, value in result:
                legend = legend_of(target, labels)
                assert legend not in shown, f"{expression} has two series named {legend!r}"
                shown[legend] = value
        return shown


def legend_of(target, labels):
    # Prometheus drops an empty label, which `scope` is for the names that have none.
    labels = {"scope": ""} | labels
    return re.sub(r"{{(\w+)}}", lambda match: labels[match[1]], target.get("legendFormat", ""))


@contextlib.contextmanager
def scraping(program, server, directory):
    # The one server is scraped as two replicas, since those report the same fleet.
    targets = [{"targets": [server.http], "labels": {"instance": name}} for name in "ab"]
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(ROOT / "deploy/prometheus/rules.yml")],
        "scrape_configs": [{"job_name": "calibrant", "static_configs": targets}],
    }
    (directory / "prometheus.yml").write_text(json.dumps(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command = [program, *flags, "--web.listen-address=127.0.0.1:0"]
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=directory, stderr=log)
    try:
        yield Prometheus(directory / "log")
    finally:
        process.kill()
        process.wait()


def make_fleet(client):
    """A healthy scope, one for each kind of trouble, and a name without a scope."""
    client.declare("clipped/x", recipe=cb.Recipe("fixed", min=-0.5, max=0.5))
    for name in ("healthy/x", "healthy/y", "drifted/x", "clipped/x", "alone"):
        client.observe(name, X)
    client.observe("broken/x", np.append(X, np.float32([np.nan, np.inf, np.nan])))
    client.flush()
    for scope in ("healthy", "drifted"):
        client.scope(scope).snapshot("before")
    client.observe("drifted/x", X + 1)  # Half of these lie beyond the snapshot's.
    client.flush()


def make_traffic(client):
    """Moves every counter that a healthy server can move."""
    client.get("healthy/x")
    client.quantize("healthy/x", X)
    client.observe("healthy/y", X, settings=cb.Settings(keep_last=True))
    with pytest.raises(cb.Conflict):
        client.flush()


@pytest.fixture(scope="module")
def prometheus(build, tmp_path_factory):
    unpacked = ROOT / "build/deploy/debian/usr/bin"
    program = shutil.which("prometheus", path=os.pathsep.join([str(unpacked), *os.get_exec_path()]))
    assert program, "needs prometheus on PATH, or from tests/deploy/unpack-prometheus"
    directory = tmp_path_factory.mktemp("prometheus")
    with contextlib.ExitStack() as stack:
        server = Server(build, directory / "calibrant.db", "--tensor-metrics", "*/x")
        stack.callback(server.stop)
        prometheus = stack.enter_context(scraping(program, server, directory))
        client = stack.enter_context(cb.Client(server.grpc))
        make_fleet(client)
        make_traffic(client)

        # A rate needs a scrape on each side of some traffic.
        surveyed = f"calibrant_survey_timestamp_seconds > {time.time()}"
        wait_until(lambda: len(prometheus.query(surveyed)) == 2)
        make_traffic(client)
        wait_until(lambda: len(prometheus.query("calibrant_refused_batches_total == 2")) == 2)

        # The second evaluation from here is sure to have begun after those scrapes.
        for _ in range(2):
            seen = {rule["lastEvaluation"] for rule in prometheus.rules()}
            wait_until(lambda s=seen: s.isdisjoint(r["lastEvaluation"] for r in prometheus.rules()))
        yield prometheus


@pytest.mark.parametrize("title", PANELS)
def test_every_query_of_a_panel_has_data(prometheus, title):
    values = prometheus.show(title).values()
    assert values
    assert all(map(math.isfinite, values))


def test_variables_offer_the_fleet_and_narrow_the_panels(prometheus):
    offered = {}
    for name, variable in VARIABLES.items():
        metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered[name] = set(prometheus.get(f"label/{label}/values", **{"match[]": metric}))
    scopes = {"broken", "clipped", "drifted", "healthy"}
    assert offered == {"scope": scopes, "tensor": {f"{scope}/x" for scope in scopes}}

    for title, panel in PANELS.items():
        if re.search(r"by \((scope|tensor)\)", str(panel)) and panel["type"] != "stat":
            legends = prometheus.show(title, scope="drifted", tensor="drifted/x")
            assert {legend.split("/")[0] for legend in legends} == {"drifted"}, title


def test_two_replicas_show_one_fleet(prometheus):
    show = prometheus.show
    assert [show(title)[""] for title in ("Servers up", "Scopes", "Names")] == [2, 5, 6]
    assert show("Names and sources", scope="healthy") == {
        "healthy/ names": 2,
        "healthy/ sources": 1,
    }
    quiet = dict.fromkeys(["/", "clipped/", "drifted/", "healthy/"], 0)
    assert show("Non-finite values") == quiet | {"broken/": 3}
    assert show("Non-finite values by name")["broken/x"] == 3
    half = pytest.approx(0.5, abs=0.01)
    assert show("Worst clipping")["clipped/"] == show("Clipping by name")["clipped/x"] == half
    assert show("Worst drift")["drifted/"] == show("Drift by name")["drifted/x"] == half
    sqnr = 10 * np.log10(np.sum(X**2) / np.sum((X - X.clip(-0.5, 0.5)) ** 2))
    assert show("Worst SQNR")["clipped/"] == pytest.approx(sqnr, abs=0.2)
    assert show("SQNR by name")["clipped/x"] == pytest.approx(sqnr, abs=0.2)
    for title in ("Survey age", "Silence", "Longest silence"):
        assert all(0 <= seconds < 300 for seconds in show(title).values())


def test_every_rule_runs_on_metrics_that_exist(prometheus):
    rules = prometheus.rules()
    assert {rule["health"] for rule in rules} == {"ok"}
    used = {name for rule in rules for name in re.findall(r"[\w:]*calibrant_[\w:]+", rule["query"])}
    assert used - set(prometheus.get("label/__name__/values")) == set()


def test_alerts_pick_out_the_trouble(prometheus):
    alerts = [alert["labels"] for alert in prometheus.get("alerts")["alerts"]]
    assert sorted((labels["alertname"], labels.get("scope")) for labels in alerts) == [
        ("CalibrantBatchesRefused", None),
        ("CalibrantClipping", "clipped"),
        ("CalibrantDrift", "drifted"),
        ("CalibrantIncident", "broken"),
        ("CalibrantNonFiniteValues", "broken"),
    ]


def test_an_incidents_alert_names_it_and_links_to_its_page(prometheus):
    alerts = prometheus.get("alerts")["alerts"]
    (alert,) = (each for each in alerts if each["labels"]["alertname"] == "CalibrantIncident")
    assert alert["annotations"]["summary"].startswith("non_finite in broken/x at step 0 on host=")
    link = urllib.parse.urlsplit(alert["annotations"]["dashboard_url"])
    assert (link.path, link.query) == ("/incident", "name=broken%2Fx&step=0")
