"""The Dockerfile, and what the package adds to the programs."""

import shutil
from pathlib import Path

import pytest
from dockerfile import copy_context
from tools import REPOSITORY, Refused, run, spoil


def test_hadolint_accepts_the_dockerfile() -> None:
    text = (REPOSITORY / "Dockerfile").read_text()
    run("hadolint", "-", stdin=text)
    with pytest.raises(Refused, match="DL3002"):
        run("hadolint", "-", stdin=text + "USER root\n")


def test_secrets_and_stores_stay_out_of_the_build_context(tmp_path: Path) -> None:
    source = tmp_path / "source"
    for name in ["deploy/secrets/server.key", "deploy/health-check", "calibrant.db", "build/a.o"]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()
    shutil.copy(REPOSITORY / ".dockerignore", source)
    copy_context(source, tmp_path / "context")
    copied = [path.name for path in (tmp_path / "context").rglob("*") if path.is_file()]
    assert copied == ["health-check"]


def test_shellcheck_accepts_the_scripts(deploy: Path) -> None:
    scripts = [p for p in deploy.rglob("*") if p.is_file() and p.read_bytes().startswith(b"#!")]
    run("shellcheck", *scripts, Path(__file__).with_name("unpack-prometheus"))
    spoil(deploy / "make-secrets", 'cd "$secrets"', "cd $secrets")
    with pytest.raises(Refused, match="SC2086"):
        run("shellcheck", *scripts)


def test_systemd_accepts_the_unit(deploy: Path) -> None:
    unit = deploy / "debian/calibrant.service"
    # The program has to exist.
    spoil(unit, "/usr/bin/calibrant-server", "/bin/true")
    run("systemd-analyze", "verify", "--recursive-errors=no", unit)
    spoil(unit, "ProtectHome=", "ProtectHouse=")
    with pytest.raises(Refused, match="ProtectHouse"):
        run("systemd-analyze", "verify", "--recursive-errors=no", unit)


def test_the_unit_is_confined(deploy: Path) -> None:
    unit = deploy / "debian/calibrant.service"
    # An exposure of at most 2.5, on systemd's scale of 0 to 10.
    rate = ["security", "--offline=true", "--threshold=25", str(unit)]
    run("systemd-analyze", *rate)
    spoil(unit, "CapabilityBoundingSet=\n", "")
    with pytest.raises(Refused, match="exposure level"):
        run("systemd-analyze", *rate)
