"""The package, installed as users install it: into a clean environment outside the checkout."""

import re
import subprocess
import venv
from pathlib import Path

from conftest import ROOT

PROGRAM = """
import sys, calibrant as cb
collector = cb.Collector()
collector.observe("x", [1.0, 3.0])
with cb.Client(sys.argv[1]) as client:
    client.merge(collector)
    client.observe("x", [2.0])
    print(client.get("x").mean)
try:
    cb.torch
except ImportError as error:
    print(*error.__notes__)
"""


def source_of(kind, build):
    if kind == "wheel":
        return next((build / "wheel").glob("*.whl"))
    return f"git+{ROOT.as_uri()}"


def pytest_generate_tests(metafunc):
    """Installing from git compiles the SDK once more."""
    is_long = metafunc.config.getoption("--long")
    metafunc.parametrize("kind", ["wheel", "git"] if is_long else ["wheel"])


def test_it_installs_and_needs_no_system_library(server, kind, monkeypatch):
    # Optimizing would take most of the time, and has no bearing on what gets installed.
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")
    venv.create("clean", with_pip=True)
    subprocess.run(
        ["clean/bin/pip", "install", "--quiet", source_of(kind, server.build)], check=True
    )
    output = subprocess.check_output(
        ["clean/bin/python", "-I", "-c", PROGRAM, server.grpc], text=True
    )
    assert output == "2.0\ncb.torch needs the packages of the extra calibrant[torch]\n"

    (module,) = Path("clean").resolve().glob("lib/*/site-packages/calibrant/_native*.so")
    found = re.findall(
        r"(\S+)\.so\S* => (\S+)", subprocess.check_output(["ldd", module], text=True)
    )
    outside = {name for name, path in found if "calibrant.libs" not in path}
    assert outside <= {"libc", "libm", "libgcc_s", "libstdc++"}
    assert len(found) > len(outside)
