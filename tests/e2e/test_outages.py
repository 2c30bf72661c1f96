"""A server that cannot commit shows it, acknowledges nothing, and recovers by itself."""

import contextlib
import os
import re
import resource
import shutil
import signal
import tempfile
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from conftest import Postgres, assert_histogram, sql, wait_until
from plain import batch_of, begin_resuming, channel_to, health_of, observe, replies_to, resume

import calibrant as cb

MIB = 1 << 20
WELL = {"readyz": 200, "healthz": 200, "health": "SERVING", "writable": 1}
CANNOT_COMMIT = {"readyz": 503, "healthz": 200, "health": "NOT_SERVING", "writable": 0}


def signs_of(server):
    def status(path):
        try:
            server.fetch(path)
        except urllib.error.HTTPError as error:
            return error.code
        return 200

    return {
        "readyz": status("/readyz"),
        "healthz": status("/healthz"),
        "health": health_of(server.grpc),
        "writable": server.metric("calibrant_store_writable"),
    }


def failure_of_a_write(server):
    with channel_to(server.grpc) as channel, pytest.raises(grpc.RpcError) as error:
        observe(channel, {"batches": [batch_of("in doubt", [1.0])]})
    return error.value.code().name, error.value.details()


def complaints():
    """The warnings and errors in the file "log"."""
    return re.findall(r"(?m)^\S+ (?:warning|error) (.*)", Path("log").read_text())


@contextlib.contextmanager
def riding_out(server, outage, cause):
    """The block runs inside an outage, which begins while the server is idle."""
    with cb.Client(server.grpc) as client:
        client.observe("x", [0.0])
        client.flush()
        assert signs_of(server) == WELL
        with outage:
            wait_until(lambda: signs_of(server) == CANNOT_COMMIT)
            for i in range(1, 21):
                client.observe("x", [float(i)])
            code, message = failure_of_a_write(server)
            assert code == "UNAVAILABLE"
            assert re.search(cause, message), message
            yield
            assert signs_of(server) == CANNOT_COMMIT
        wait_until(lambda: signs_of(server) == WELL)
        client.flush()
        assert_histogram(client.get("x", histogram=True), range(21))
    assert sum(bool(re.search(cause, line)) for line in complaints()) == 1, complaints()


@pytest.fixture
def quiet_disk():
    """A directory whose free space, unlike that of /tmp, builds and other tests leave alone."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield Path(directory)


@contextlib.contextmanager
def ballast(directory, size):
    with tempfile.TemporaryFile(dir=directory) as file:
        os.posix_fallocate(file.fileno(), 0, size)
        yield


def test_a_while_under_min_free_bytes(quiet_disk, start):
    least = shutil.disk_usage(quiet_disk).free - 16 * MIB
    server = start("--min-free-bytes", str(least), store=quiet_disk / "store.db", log="log")
    server.text("declare", "spare")
    with riding_out(server, ballast(quiet_disk, 32 * MIB), "--min-free-bytes"):
        assert server.json("get", "x")["count"] == 1
        server.text("delete", "spare")
        with channel_to(server.grpc) as channel:
            assert resume(channel, "newcomer").durable_sequence == 0
    assert server.metric("calibrant_refused_batches_total") == 0


@contextlib.contextmanager
def file_size_limit(server, size):
    """As `ulimit -f` sets it."""
    soft, hard = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, hard))
    failure_of_a_write(server)  # An idle server does not try its own disk.
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (soft, hard))


def test_a_while_under_a_limit_on_the_size_of_files(start):
    server = start(log="log")
    with riding_out(server, file_size_limit(server, 4096), "I/O error|too large"):
        assert server.process.poll() is None


@pytest.fixture(scope="module")
def own_postgres():
    """One that no other test's server is connected to."""
    postgres = Postgres()
    yield postgres
    postgres.run("destroy", postgres.directory)


@contextlib.contextmanager
def stopped(postgres):
    postgres.run("crash", postgres.directory)
    try:
        yield
    finally:
        postgres.run("start", postgres.directory)


@contextlib.contextmanager
def frozen(postgres):
    postmaster = Path(postgres.directory, "data/postmaster.pid").read_text().split()[0]
    serving = "SELECT pid FROM pg_stat_activity WHERE application_name = 'calibrant'"
    processes = [int(pid) for pid in (postmaster, *sql(postgres.url, serving))]

    def send(number):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@contextlib.contextmanager
def without_standby(postgres):
    def require(names):
        sql(postgres.url, f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        sql(postgres.url, "SELECT pg_reload_conf()")
        wait_until(lambda: sql(postgres.url, "SHOW synchronous_standby_names") == [names])
        sql(postgres.url, "CHECKPOINT")  # It is the checkpointer that puts the setting in force.

    require("absent")
    try:
        yield
    finally:
        require("")


@pytest.mark.parametrize("outage", [stopped, frozen, without_standby])
def test_an_outage_of_postgres(own_postgres, start, outage):
    server = start("--store-timeout", "2s", store=own_postgres.new_store(), log="log")
    with riding_out(server, outage(own_postgres), "PostgreSQL|--store-timeout"):
        assert server.process.poll() is None


@pytest.mark.parametrize("outage", [frozen, without_standby])
def test_sigterm_ends_a_server_whose_store_does_not_answer(own_postgres, start, outage):
    server = start("--store-timeout", "2s", store=own_postgres.new_store())
    with cb.Client(server.grpc) as client:
        client.observe("x", [0.0])
        client.flush()
        sent = server.metric("calibrant_ingested_bytes_total")
        with outage(own_postgres):
            client.observe("x", [1.0])
            wait_until(lambda: server.metric("calibrant_ingested_bytes_total") > sent)
            server.process.terminate()
            server.process.communicate(timeout=30)
            assert server.process.returncode in (0, 1)
        server.start("--listen", server.grpc)
        assert_histogram(client.get("x", histogram=True), [0, 1])


def test_a_commit_whose_wait_for_the_standby_is_cancelled_is_not_acknowledged(own_postgres, start):
    """PostgreSQL then says that the commit succeeded, and only warns."""
    server = start("--store-timeout", "90s", store=own_postgres.new_store())
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def assert_fails_when_cancelled(call):
        while not call.done():
            sql(own_postgres.url, cancel)
        with pytest.raises(grpc.RpcError, match="(?s)UNAVAILABLE.*(replicated|standby)"):
            call.result()

    def send(epoch):
        writer, batch = {"id": "w", "epoch": epoch}, batch_of("x", [1.0], sequence=1)
        for reply in replies_to(channel, [{"writer": writer, "batches": [batch], "flush": True}]):
            acknowledged.append(reply.durable_sequence)

    acknowledged = [0]
    with channel_to(server.grpc) as channel, ThreadPoolExecutor(1) as pool:
        epoch = resume(channel, "w").epoch
        with without_standby(own_postgres):
            assert_fails_when_cancelled(pool.submit(send, epoch))
            assert max(acknowledged) == 0
            # The primary has the batch by now, and the writer must not learn of it this way either.
            assert_fails_when_cancelled(begin_resuming(channel, "w", epoch))
        wait_until(lambda: signs_of(server) == WELL)
        send(resume(channel, "w", epoch).epoch)
    assert max(acknowledged) == server.json("get", "x")["count"] == 1


def test_rights_that_are_taken_away_are_no_passing_outage(start, postgres):
    owner = postgres.new_database()
    start(store=owner).stop()
    role, store = postgres.new_user_of(owner)
    server, tables = start(store=store, log="log"), "ALL TABLES IN SCHEMA public"
    sql(owner, f"REVOKE INSERT, UPDATE ON {tables} FROM {role}")
    wait_until(lambda: signs_of(server) == CANNOT_COMMIT)
    code, message = failure_of_a_write(server)
    assert (code, "permission denied for table" in message) == ("INTERNAL", True), message
    assert sum("permission denied for table" in line for line in complaints()) == 1, complaints()

    sql(owner, f"GRANT ALL ON {tables} TO {role}")
    wait_until(lambda: signs_of(server) == WELL)
    assert server.json("list") == []


def test_a_client_hears_of_a_missing_table_and_keeps_its_batches(start, postgres):
    server = start(store=postgres.new_store())
    with cb.Client(server.grpc) as client:
        client.observe("x", [0.0])
        client.flush()
        sql(server.store, "ALTER TABLE pieces RENAME TO mislaid")
        assert failure_of_a_write(server)[0] == "INTERNAL"
        client.observe("x", [1.0])
        with pytest.raises(cb.Error, match='"pieces" does not exist'):
            client.flush()
        sql(server.store, "ALTER TABLE mislaid RENAME TO pieces")
        wait_until(lambda: signs_of(server) == WELL)
        assert_histogram(client.get("x", histogram=True), [0, 1])
