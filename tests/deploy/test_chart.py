"""The Helm chart, rendered and held against Kubernetes' schemas."""

import base64
import json
from pathlib import Path
from typing import Any

import kubernetes_validate
import pytest
import yaml
from tools import DEPLOY, Refused, run, spoil

Values = dict[str, Any]

CHART = DEPLOY / "helm/calibrant"
KUBERNETES_VERSIONS = ["1.27", "1.37"]

TOKEN = {"name": "training", "token": "0123456789abcdef", "write": [""]}
SQLITE: Values = {
    "image": {"repository": "calibrant"},
    "tls": {"secretName": "tls"},
    "tokens": {"entries": [TOKEN]},
}
FLEET: Values = SQLITE | {
    "replicas": 3,
    "tokens": {"secretName": "tokens"},
    "postgres": {"url": "postgresql://calibrant@db:5432/calibrant", "passwordSecretName": "db"},
}
OPEN: Values = {"image": {"repository": "calibrant"}, "insecure": True, "gpu": {"enabled": False}}
EVERYTHING: Values = {
    "image": {"repository": "calibrant", "tag": "1", "pullSecrets": ["pull"]},
    "replicas": 4,
    "gpu": {"resource": "nvidia.com/mig-1g.10gb"},
    "memoryBudgetGiB": 3,
    "cpu": "500m",
    "tls": {"secretName": "tls", "clientCaSecretName": "clients"},
    "postgres": FLEET["postgres"] | {"sslMode": "verify-full", "caSecretName": "db-ca"},
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "disruptionBudget": {"maxUnavailable": "25%"},
    "extraArgs": ["--threads=4"],
    "extraEnv": [{"name": "PGCONNECT_TIMEOUT", "value": "5"}],
    "podAnnotations": {"c": "d"},
    "runtimeClassName": "nvidia",
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}},
}
VALUE_SETS = {
    "sqlite": SQLITE,
    "sqlite-class": SQLITE | {"sqlite": {"storageClassName": "fast", "size": "1Ti"}},
    "fleet": FLEET,
    "fleet-cpu": FLEET | {"gpu": {"enabled": False}},
    "open": OPEN,
    "everything": EVERYTHING,
}
each_value_set = pytest.mark.parametrize("values", VALUE_SETS.values(), ids=VALUE_SETS)


def lint(values: Values, chart: Path = CHART) -> None:
    run("helm", "lint", "--strict", chart, "--values=-", stdin=json.dumps(values))


def render(values: Values, chart: Path = CHART) -> dict[str, Any]:
    """Returns the objects by kind, once they have passed the schemas."""
    text = run("helm", "template", "test", chart, "--values=-", stdin=json.dumps(values))
    objects = {item["kind"]: item for item in yaml.safe_load_all(text) if item}
    for item in objects.values():
        for version in KUBERNETES_VERSIONS:
            assert kubernetes_validate.validate(item, version, strict=True) == version
    return objects


def pod_of(objects: dict[str, Any]) -> Any:
    return objects["Deployment"]["spec"]["template"]["spec"]


@each_value_set
def test_the_chart_is_valid_and_mounts_what_it_names(values: Values) -> None:
    lint(values)
    pod = pod_of(render(values))
    (server,) = pod["containers"]
    mounts = server["volumeMounts"]
    assert [mount["name"] for mount in mounts] == [volume["name"] for volume in pod["volumes"]]
    settings = [argument.partition("=")[2] for argument in server["args"]]
    settings += [variable.get("value", "") for variable in server.get("env", [])]
    folders = {str(Path(setting).parent) for setting in settings if setting.startswith("/")}
    assert folders | {"/tmp"} == {mount["mountPath"] for mount in mounts}


def test_lint_refuses_a_broken_template(deploy: Path) -> None:
    spoil(deploy / "helm/calibrant/templates/service.yaml", "nindent 4", "nindent 1")
    with pytest.raises(Refused, match="service.yaml"):
        lint(FLEET, deploy / "helm/calibrant")


def test_the_schemas_refuse_a_wrong_field(deploy: Path) -> None:
    spoil(deploy / "helm/calibrant/templates/deployment.yaml", "livenessProbe", "lifeProbe")
    with pytest.raises(kubernetes_validate.ValidationError, match="lifeProbe"):
        render(FLEET, deploy / "helm/calibrant")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"image": {}}, "set image.repository"),
        ({"replicas": 2}, "needs postgres.url"),
        ({"tls": {}}, "insecure=true"),
        ({"tokens": {}}, "insecure=true"),
        ({"insecure": True, "tls": {"clientCaSecretName": "ca"}}, "needs tls.secretName"),
        ({"tokens": {"secretName": "tokens", "entries": [TOKEN]}}, "not both"),
        ({"postgres": {"url": "postgresql://me:secret@db/c"}}, "holds a password"),
        ({"postgres": {"url": "postgresql://db/c?password=secret"}}, "holds a password"),
        ({"postgres": {"url": "db:5432"}}, "(?s)schema.*url"),
        ({"tokens": {"entries": [TOKEN | {"token": "short"}]}}, "(?s)schema.*token"),
        ({"replicaCount": 2}, "(?s)schema.*replicaCount"),
    ],
)
def test_wrong_values_are_refused(change: Values, reason: str) -> None:
    with pytest.raises(Refused, match=reason):
        render(SQLITE | change)


def test_sqlite_never_has_two_servers() -> None:
    objects = render(SQLITE)
    assert objects.keys() == {"Deployment", "PersistentVolumeClaim", "Secret", "Service"}
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}


def test_a_fleet_has_gpus_and_a_disruption_budget() -> None:
    objects = render(FLEET)
    assert objects.keys() == {"Deployment", "PodDisruptionBudget", "Service"}
    selector = objects["Deployment"]["spec"]["selector"]
    assert objects["PodDisruptionBudget"]["spec"]["selector"] == selector
    assert objects["Service"]["spec"]["selector"] == selector["matchLabels"]
    (server,) = pod_of(objects)["containers"]
    assert {"--device=cuda", "--max-memory-bytes=8GiB"} <= set(server["args"])
    assert "--insecure" not in server["args"]
    assert server["resources"]["limits"] == {"memory": "12288Mi", "nvidia.com/gpu": "1"}


@pytest.mark.parametrize(("values", "scheme"), [(FLEET, "HTTPS"), (OPEN, "HTTP")])
def test_probes_speak_what_the_server_does(values: Values, scheme: str) -> None:
    (server,) = pod_of(render(values))["containers"]
    probes = [server[f"{kind}Probe"] for kind in ["startup", "liveness", "readiness"]]
    assert [probe["httpGet"]["scheme"] for probe in probes] == [scheme] * 3


def test_new_tokens_reach_the_secret_and_restart_the_pods() -> None:
    tokens = [TOKEN | {"token": "fedcba9876543210"}]
    old, new = render(SQLITE), render(SQLITE | {"tokens": {"entries": tokens}})
    assert json.loads(base64.b64decode(new["Secret"]["data"]["tokens.json"])) == {"tokens": tokens}
    assert old["Deployment"]["spec"]["template"] != new["Deployment"]["spec"]["template"]
