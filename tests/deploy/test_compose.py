"""The Compose files, their secrets, and Prometheus's configuration."""

import json
from pathlib import Path
from typing import Any

import pytest
import yaml
from tools import REPOSITORY, Refused, run, spoil

SERVERS = ["calibrant-1", "calibrant-2"]


@pytest.fixture
def secrets(deploy: Path) -> Path:
    run(deploy / "make-secrets")
    return deploy / "secrets"


def config(deploy: Path, *files: str) -> Any:
    flags = [f"--file={deploy / file}" for file in ["compose.yaml", *files]]
    return json.loads(run("docker-compose", *flags, "config", "--format=json"))


def verify(secrets: Path, *expected: str) -> None:
    strictly = ["-x509_strict", "-purpose", "sslserver", "-CAfile", str(secrets / "ca.crt")]
    run("openssl", "verify", *strictly, *expected, secrets / "server.crt")


def test_compose_refuses_a_wrong_key(deploy: Path) -> None:
    spoil(deploy / "compose.yaml", "mem_limit:", "memory_limit:")
    with pytest.raises(Refused, match="memory_limit"):
        config(deploy)


def test_ports_are_published_on_loopback_only(deploy: Path) -> None:
    services = config(deploy)["services"].values()
    assert {p.get("host_ip") for s in services for p in s.get("ports", [])} == {"127.0.0.1"}


def test_each_server_publishes_grpc_and_http(deploy: Path) -> None:
    services = config(deploy)["services"]
    ports = [{p["target"]: p["published"] for p in services[name]["ports"]} for name in SERVERS]
    assert ports == [{7807: "7807", 7808: "7808"}, {7807: "7817", 7808: "7818"}]


def test_the_scraper_may_read_every_scope_and_write_none(secrets: Path) -> None:
    tokens = json.loads((secrets / "tokens.json").read_text())["tokens"]
    token = (secrets / "metrics.token").read_text()
    assert {"name": "metrics", "token": token, "read": [""]} in tokens


def test_every_file_that_a_service_names_is_there(deploy: Path, secrets: Path) -> None:
    project = config(deploy)
    for service in project["services"].values():
        files = [project["secrets"][secret["source"]]["file"] for secret in service["secrets"]]
        files += [volume["source"] for volume in service["volumes"] if volume["type"] == "bind"]
        assert [file for file in files if not Path(file).exists()] == []
        paths = [v for v in service.get("environment", {}).values() if v and v.startswith("/run/")]
        assert set(paths) <= {f"/run/secrets/{secret['source']}" for secret in service["secrets"]}


def test_the_override_gives_both_servers_a_gpu(deploy: Path) -> None:
    services = config(deploy, "compose.gpu.yaml")["services"]
    for server in map(services.get, SERVERS):
        assert server["build"]["args"] == {"BASE": "cuda"}
        assert server["build"]["context"] == str(deploy.parent)
        assert server["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
        assert server["environment"].keys() >= {"CALIBRANT_DEVICE", "CALIBRANT_TOKENS"}


def test_promtool_accepts_the_configuration(deploy: Path, secrets: Path) -> None:
    file = deploy / "prometheus/prometheus.yml"
    spoil(file, "/run/secrets", str(secrets))
    run("promtool", "check", "config", file)
    spoil(file, "metrics.token", "absent.token")
    with pytest.raises(Refused, match="absent.token"):
        run("promtool", "check", "config", file)


def test_the_certificate_names_each_server_that_is_scraped(deploy: Path, secrets: Path) -> None:
    (job,) = yaml.safe_load((deploy / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [f"{server}:7808" for server in SERVERS]
    for host in [*SERVERS, "localhost"]:
        verify(secrets, "-verify_hostname", host)
    verify(secrets, "-verify_ip", "127.0.0.1")
    with pytest.raises(Refused, match="mismatch"):
        verify(secrets, "-verify_hostname", "calibrant.test")


def test_secrets_are_private_and_kept(deploy: Path, secrets: Path) -> None:
    def changed() -> set[str]:
        return {path.name for path in secrets.iterdir() if path.read_bytes() != before[path.name]}

    assert secrets.stat().st_mode & 0o777 == 0o700
    assert "/secrets/" in (REPOSITORY / "deploy/.gitignore").read_text().split()
    before = {path.name: path.read_bytes() for path in secrets.iterdir()}
    tokens = {entry["token"].encode() for entry in json.loads(before["tokens.json"])["tokens"]}
    assert tokens == {before["client.token"], before["metrics.token"]}

    run(deploy / "make-secrets")
    with pytest.raises(Refused, match="neither a host name nor an address"):
        run(deploy / "make-secrets", "calibrant.test:7807")
    assert changed() == set()

    run(deploy / "make-secrets", "calibrant.test", "::1")
    assert changed() == {"ca.crt", "server.crt", "server.key"}
    verify(secrets, "-verify_hostname", "calibrant.test", "-verify_ip", "::1")
