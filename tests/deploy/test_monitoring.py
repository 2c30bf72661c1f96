"""The alert rules, and how Compose hands them and the dashboard over.

tests/e2e/test_grafana.py runs their queries against a server.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import pytest
import yaml
from tools import DEPLOY, REPOSITORY, Refused, run, spoil

CASES = Path(__file__).with_name("rules_test.yml")


def load(path: Path) -> Any:
    return yaml.safe_load(path.read_text())


def alerts() -> set[str]:
    groups = load(DEPLOY / "prometheus/rules.yml")["groups"]
    return {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}


def test_the_rules_pass_their_tests() -> None:
    run("promtool", "test", "rules", CASES)


@pytest.mark.parametrize(
    ("old", "new", "alert"),
    [
        ("max by (scope)", "sum by (scope)", "CalibrantDrift"),
        ("> 0.05", ">= 0.05", "CalibrantClipping"),
        ("for: 2m", "for: 1m", "CalibrantDown"),
    ],
)
def test_a_wrong_rule_fails_them(deploy: Path, old: str, new: str, alert: str) -> None:
    cases = deploy.parent / CASES.resolve().relative_to(REPOSITORY)
    cases.parent.mkdir(parents=True)
    shutil.copy(CASES, cases)
    spoil(deploy / "prometheus/rules.yml", old, new)
    with pytest.raises(Refused, match=f"alertname: {alert},"):
        run("promtool", "test", "rules", cases)


def test_each_alert_is_shown_to_fire_and_not_to() -> None:
    cases = [case for test in load(CASES)["tests"] for case in test["alert_rule_test"]]
    shown = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert shown == {(alert, fires) for alert in alerts() for fires in (True, False)}


def test_each_alert_is_documented() -> None:
    page = (REPOSITORY / "docs/deployment.md").read_text()
    assert {alert for alert in alerts() if f"`{alert}`" not in page} == set()


def test_prometheus_loads_the_rules(deploy: Path) -> None:
    run(deploy / "make-secrets")
    file = deploy / "prometheus/prometheus.yml"
    spoil(file, "/run/secrets", str(deploy / "secrets"))
    spoil(deploy / "prometheus/rules.yml", "absent(", "missing(")
    with pytest.raises(Refused, match="unknown function"):
        run("promtool", "check", "config", file)


def test_grafana_is_given_the_dashboard_and_its_data_source() -> None:
    volumes = load(DEPLOY / "compose.yaml")["services"]["grafana"]["volumes"]
    mounts = {Path(volume.split(":")[1]): DEPLOY / volume.split(":")[0] for volume in volumes}

    def provisioned(kind: str) -> Any:
        folder = Path("/etc/grafana/provisioning", kind)
        (file,) = (source for target, source in mounts.items() if target.parent == folder)
        return load(file)

    (provider,) = provisioned("dashboards")["providers"]
    (source,) = provisioned("datasources")["datasources"]
    (file,) = mounts[Path(provider["options"]["path"])].iterdir()
    variables = json.loads(file.read_text())["templating"]["list"]
    (choice,) = (variable for variable in variables if variable["type"] == "datasource")
    assert (choice["query"], choice["current"]["value"]) == (source["type"], source["uid"])
