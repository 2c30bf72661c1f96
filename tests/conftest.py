"""Real programs on free loopback ports, driven as a user would drive them."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import textwrap
import time
import urllib.request
import uuid
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import calibrant as cb

ROOT = Path(__file__).parents[1]
ANY_PORTS = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]

pytest.register_assert_rewrite("browsing")


def pytest_addoption(parser):
    parser.addoption("--build-dir", default=ROOT / "build", help="the build to test")
    parser.addoption("--long", action="store_true", help="the whole form of each long matrix")
    parser.addoption("--kills", type=int, default=6, help="rounds of the kill -9 test")


@pytest.fixture(autouse=True)
def seeded_torch():
    """Gives a test the same weights and inputs, whichever tests ran before it."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


def fetch(url, headers=None, tls=None):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    request = urllib.request.Request(url, headers=headers or {})
    with urllib.request.build_opener(*handlers).open(request, timeout=10) as response:
        return response.read().decode()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def sql(store, statement):
    """Runs one statement on either kind of store, and returns its first column as text."""
    if str(store).startswith("postgresql://"):
        command = ["psql", "-XqAt", "--field-separator-zero", store, "-c", statement]
        rows = subprocess.check_output(command, text=True, timeout=60).splitlines()
        return [row.partition("\0")[0] for row in rows]
    with contextlib.closing(sqlite3.connect(store, timeout=60)) as database, database:
        return [str(row[0]) for row in database.execute(statement)]


def row_count(store, table):
    return int(sql(store, f"SELECT count(*) FROM {table}")[0])


def server_command(build, store, *flags):
    return [build / "bin/calibrant-server", "--store", store, *ANY_PORTS, *flags]


def refusal_to_start(build, store, *flags, env=None):
    """The exit status and the log of a server that must not get as far as serving."""
    with subprocess.Popen(
        server_command(build, store, *flags),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
    ) as process:
        if ready := process.stdout.readline():
            process.kill()
        log = process.communicate(timeout=60)[1]
    assert not ready
    return process.returncode, log


def reserved_address(owner):
    """A free port that no other socket gets while `owner` lives, also while no server has it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    weakref.finalize(owner, holder.close)
    return f"127.0.0.1:{holder.getsockname()[1]}"


class Server:
    def __init__(self, build, store, *flags, **options):
        self.build, self.store = build, store
        self.start(*flags, **options)

    def start(self, *flags, env=None, log=None):
        """`log` names a file for what the server logs."""
        with open(log, "a") if log else contextlib.nullcontext() as stderr:
            self.process = subprocess.Popen(
                server_command(self.build, self.store, "--listen", reserved_address(self), *flags),
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env=os.environ | (env or {}),
            )
        line = self.process.stdout.readline()
        ready = re.fullmatch(r"ready grpc=(\S+) http=(\S+) device=(\S+)\n", line)
        assert ready, line
        self.grpc, self.http, self.device = ready.groups()

    def stop(self):
        self.process.terminate()
        assert self.process.communicate(timeout=30)[0] == ""
        assert self.process.returncode == 0

    def crash(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.communicate()

    def crash_and_restart(self):
        self.crash()
        self.start("--listen", self.grpc)

    def fetch(self, path):
        return fetch(f"http://{self.http}{path}")

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch("/metrics"))
        samples = [sample for family in families for sample in family.samples]
        (found,) = (s for s in samples if s.name == name and labels.items() <= s.labels.items())
        return found.value

    def await_survey(self):
        """Waits for a survey that began after all that has been flushed."""
        now = time.time()
        wait_until(lambda: (json.loads(self.fetch("/api/v1/fleet"))["survey_time"] or 0) > now)

    def written_bytes(self):
        """To files, whether or not they have reached the disk."""
        counters = Path(f"/proc/{self.process.pid}/io").read_text()
        return int(re.findall(r"wchar: (\d+)", counters)[0])

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) << 10

    def command(self, *arguments):
        return [self.build / "bin/calibrant", *map(str, arguments), "--address", self.grpc]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True, timeout=120)

    def run_python(self, *arguments):
        """The Python SDK's command."""
        command = [sys.executable, "-m", "calibrant", *self.command(*arguments)[1:]]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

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


class FaultyServer:
    """tests/support/faulty_server.cc, which keeps its port when it is started again."""

    def __init__(self, build, store, *flags):
        self.program, self.store, self.flags = build / "tests/faulty_server", store, flags
        self.address = reserved_address(self)
        self.start()

    def start(self, store=None):
        command = [self.program, store or self.store, self.address, *self.flags]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
        self.address = self.process.stdout.readline().strip()

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def stop(self):
        if self.process.returncode is None:
            self.process.communicate(timeout=30)
            assert self.process.returncode == 0

    def restart(self):
        self.stop()
        self.start()

    def histogram(self, name="x"):
        with cb.Client(self.address) as client:
            bins = client.get(name, histogram=True).histogram
        return dict(zip(bins.values.tolist(), bins.counts.tolist(), strict=True))


class Postgres:
    def __init__(self):
        self.directory, self.url = self.run("create").split()

    def run(self, *arguments):
        return subprocess.check_output([ROOT / "scripts/postgres", *arguments], text=True)

    def new_store(self):
        schema = f"test_{uuid.uuid4().hex}"
        sql(self.url, f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def new_database(self):
        """Slower than `new_store`, but the URL has no options."""
        database = f"test_{uuid.uuid4().hex}"
        sql(self.url, f"CREATE DATABASE {database}")
        return f"{self.url.rpartition('/')[0]}/{database}"

    def new_user_of(self, database):
        """A role with every right on the database's tables, which it does not own, and its URL."""
        role, password = f"test_{uuid.uuid4().hex}", uuid.uuid4().hex
        sql(
            database,
            f"""CREATE ROLE {role} LOGIN PASSWORD '{password}';
                GRANT ALL ON ALL TABLES IN SCHEMA public TO {role};
                GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO {role}""",
        )
        return role, f"postgresql://{role}:{password}@{database.partition('@')[2]}"


@pytest.fixture(scope="session")
def postgres():
    postgres = Postgres()
    yield postgres
    postgres.run("destroy", postgres.directory)


@pytest.fixture
def start(build, tmp_path, monkeypatch):
    """Starts servers, by default on SQLite. Those that still run at the end must stop cleanly."""
    monkeypatch.chdir(tmp_path)
    servers = []

    def start(*flags, store=None, **options):
        servers.append(Server(build, store or tmp_path / f"{len(servers)}.db", *flags, **options))
        return servers[-1]

    yield start
    with contextlib.ExitStack() as stack:
        for server in servers:
            if server.process.returncode is None:
                stack.callback(server.stop)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "store.db"
    return request.getfixturevalue("postgres").new_store()


@pytest.fixture
def replicas(start, postgres):
    store = postgres.new_store()
    return start(store=store), start(store=store)


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build-dir")).resolve()


@pytest.fixture(scope="session")
def is_long(request):
    return request.config.getoption("--long")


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


@pytest.fixture(autouse=True)
def _warn_of_every_host_copy(monkeypatch):
    """The SDK warns once in a process, and no test may hide behind an earlier one's warning."""
    monkeypatch.setattr("calibrant._tensors.cuda._has_warned", False)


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
