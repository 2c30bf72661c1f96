"""Real programs on free loopback ports, driven as a user would drive them."""

import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import urllib.request
import uuid
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import calibrant as cb

ROOT = Path(__file__).parents[1]
ANY_PORTS = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]


def pytest_addoption(parser):
    parser.addoption("--build-dir", default=ROOT / "build", help="the build to test")


class Server:
    def __init__(self, build, store, *flags, env=None):
        self.build, self.store = build, store
        self.start(*flags, env=env)

    def start(self, *flags, env=None):
        command = [self.build / "bin/calibrant-server", "--store", self.store, *ANY_PORTS, *flags]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})
        )
        line = self.process.stdout.readline()
        ready = re.fullmatch(r"ready grpc=(\S+) http=(\S+) device=(\S+)\n", line)
        assert ready, line
        self.grpc, self.http, self.device = ready.groups()

    def stop(self):
        self.process.terminate()
        assert self.process.communicate(timeout=30)[0] == ""
        assert self.process.returncode == 0

    def crash_and_restart(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.communicate()
        self.start("--listen", self.grpc)

    def fetch(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.http}{path}", timeout=10) as response:
            return response.read().decode()

    def command(self, *arguments):
        return [self.build / "bin/calibrant", *map(str, arguments), "--address", self.grpc]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=120)

    def text(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def refusal(self, *arguments):
        """The message of a command that must fail and change nothing."""
        before = self.json("list")
        result = self.run(*arguments)
        assert result.returncode in (1, 2), result
        assert result.stdout == ""
        assert self.json("list") == before
        return result.stderr


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build-dir")).resolve()


@pytest.fixture
def server(build, tmp_path, monkeypatch):
    """A server of the test's own. The test runs in an empty directory."""
    monkeypatch.chdir(tmp_path)
    server = Server(build, tmp_path / "store" / "calibrant.db")
    yield server
    server.stop()


@pytest.fixture(scope="session")
def shared_server(build, tmp_path_factory):
    server = Server(build, tmp_path_factory.mktemp("shared") / "calibrant.db")
    yield server
    server.stop()


@pytest.fixture
def client(shared_server):
    with cb.Client(shared_server.grpc) as client:
        yield client


@pytest.fixture
def net(client):
    """An empty scope."""
    return client.scope(f"test-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def unsanitized(build):
    if re.search("CALIBRANT_SANITIZE:STRING=.", (build / "CMakeCache.txt").read_text()):
        pytest.skip("needs a build without sanitizers")


def assert_describes(stats, values, axis=None):
    """Compares statistics with NumPy's, of the values rounded to float32."""
    values = np.asarray(values).astype(np.float32).astype(np.float64)
    others = None if axis is None else tuple(np.delete(np.arange(values.ndim), axis))
    stats = stats if isinstance(stats, dict) else dataclasses.asdict(stats)
    stats = stats if axis is None else stats["channels"]
    np.testing.assert_array_equal(stats["count"], np.ones_like(values).sum(others))
    np.testing.assert_array_equal(stats["min"], values.min(others))
    np.testing.assert_array_equal(stats["max"], values.max(others))
    np.testing.assert_allclose(stats["mean"], values.mean(others), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(stats["std"], values.std(others), rtol=1e-9)


def assert_histogram(stats, values):
    """Compares a histogram with NumPy's count of the values' nearest bfloat16."""
    rounded = np.asarray(values).astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)
    bins, counts = np.unique(rounded, return_counts=True)
    np.testing.assert_array_equal(stats.histogram.values, bins)
    np.testing.assert_array_equal(stats.histogram.counts, counts)


def run_python(source, *arguments, **options):
    """The result of a program in a process of its own."""
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
