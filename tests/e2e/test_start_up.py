"""What can be known at start-up is refused there. Status 2 tells systemd not to try again."""

import subprocess
import urllib.parse

import pytest
from conftest import refusal_to_start, server_command, sql

import calibrant as cb


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        ("--listen 7807", {}, "HOST:PORT"),
        ("--listen 0.0.0.0:0", {}, "--insecure"),
        ("--http 0.0.0.0:0", {"CALIBRANT_INSECURE": "false"}, "--insecure"),
        ("", {"CALIBRANT_THREADS": "-1"}, "--threads"),
        ("--device gpu", {}, "gpu"),
        ("--tls-cert missing.pem --tls-key missing.key", {}, "cannot open"),
        ("--store-timeout 500ms", {}, "--store-timeout"),
        ("--max-channels 1048577", {}, "--max-channels"),
    ],
)
def test_a_fault_of_the_command_line_exits_with_2(build, tmp_path, flags, variables, cause):
    status, log = refusal_to_start(build, tmp_path / "store.db", *flags.split(), env=variables)
    assert (status, cause in log) == (2, True), log


def test_what_another_process_holds_exits_with_1(server):
    for flags, cause in (
        (["--store", server.store], "another server"),
        (["--listen", server.grpc], "in use"),
        (["--http", server.http], "in use"),
    ):
        status, log = refusal_to_start(server.build, "other.db", *flags)
        assert (status, cause in log) == (1, True), log


def test_a_missing_device_is_named(build, tmp_path):
    status, log = refusal_to_start(build, tmp_path / "store.db", "--device", "cuda:99")
    assert status in (1, 2)
    assert "cuda:99" in log


def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal(build, tmp_path):
    command = ["prlimit", "--fsize=1024", *server_command(build, tmp_path / "store.db")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert "store.db" in result.stderr.partition(" error ")[2]


def test_a_missing_right_is_refused_with_its_table(build, start, postgres):
    owner = postgres.new_database()
    start(store=owner).stop()
    role, store = postgres.new_user_of(owner)
    for right, table in (
        ("UPDATE", "clock"),
        ("INSERT", "entries"),
        ("INSERT", "pieces"),
        ("SELECT", "blocks"),
        ("DELETE", "sweeps"),
        ("INSERT", "snapshots"),
        ("SELECT", "positions"),
        ("DELETE", "refusals"),
        ("INSERT", "merge_requests"),
        ("UPDATE", "sources"),
    ):
        sql(owner, f"REVOKE {right} ON {table} FROM {role}")
        status, log = refusal_to_start(build, store)
        assert (status, table in log.partition(" error ")[2]) == (1, True), log
        sql(owner, f"GRANT {right} ON {table} TO {role}")
    assert_serves(start(store=store))


def assert_serves(server):
    with cb.Client(server.grpc) as client:
        net = client.scope("net")
        net.observe("x", [1.0, 3.0])
        net.snapshot("v")
        assert net.get("x", snapshot="v").mean == 2


def pooled(postgres, mode):
    url = postgres.new_database()
    port = postgres.run("pool", postgres.directory, mode).strip()
    return url.replace(f":{urllib.parse.urlsplit(url).port}/", f":{port}/")


def test_a_pooler_in_session_mode_works(start, postgres):
    server = start(store=pooled(postgres, "session"))
    assert_serves(server)
    server.crash_and_restart()  # It is given connections that it has used before.
    assert server.json("get", "net/x")["count"] == 2


def test_a_pooler_in_transaction_mode_is_refused(build, postgres):
    store = pooled(postgres, "transaction")
    for _ in range(2):  # The pool is empty at first.
        status, log = refusal_to_start(build, store)
        assert status in (1, 2)
        assert "session mode" in log
