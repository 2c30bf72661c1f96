"""Ctrl-C and the program's end while the server is away, each in a program of its own."""

import contextlib
import logging
import re
import signal
import subprocess
import sys
import textwrap

import pytest
from mock_servers import Relay, unused_address

import calibrant as cb

# Without Ctrl-C, these programs would wait for a day.
PRELUDE = """
import signal, sys
import calibrant as cb

signal.signal(signal.SIGINT, signal.default_int_handler)
cb._connection.retries._QUIET_SECONDS = cb._connection.wait._INTERRUPTED_SECONDS = 0.2

def client_with(count, **options):
    client = cb.Client(sys.argv[1], connect_timeout=86400, reconnect_timeout=86400, **options)
    for _ in range(count):
        client.observe("x", [1.0])
    return client
"""


@pytest.fixture
def nobody():
    with unused_address() as address:
        yield address


@contextlib.contextmanager
def program(source, address):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source), address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def last_words(process):
    process.wait(60)
    return process.stderr.read()


def losses(stderr):
    return sorted(map(int, re.findall(r"(\d+) batches may not have been counted", stderr)))


@pytest.mark.parametrize("ending", ["pass", "first.flush()", "first.close()"])
def test_it_says_what_it_waits_for_and_one_ctrl_c_ends_all_clients(nobody, ending):
    source = f"first, second = client_with(3), client_with(3, on_full='drop'); {ending}"
    with program(source, nobody) as process:
        notice = next(line for line in process.stderr if line.startswith("calibrant:"))
        process.send_signal(signal.SIGINT)
        rest = last_words(process)
    assert re.match(
        rf"calibrant: waiting up to 86\d\d\d s more to store 3 batches, or until Ctrl-C: "
        rf"no server answers at {nobody}",
        notice,
    )
    assert losses(rest) == [3, 3]
    assert "waiting" not in rest


def test_ctrl_c_does_not_wait_for_a_server_that_is_connected_and_silent(shared_server):
    source = """
        unclosed = client_with(2)
        with client_with(3), client_with(4, on_full="drop"):
            signal.raise_signal(signal.SIGINT)
    """
    with Relay(shared_server.grpc) as relay:
        relay.is_open.clear()
        with program(source, relay.address) as process:
            stderr = last_words(process)
    assert process.returncode == -signal.SIGINT
    assert losses(stderr) == [2, 3, 4]
    assert f"the server at {relay.address} has stored no batch for" in stderr


def test_a_silent_server_is_announced_too(shared_server, net, caplog, monkeypatch):
    monkeypatch.setattr("calibrant._connection.wait._SILENT_SECONDS", 0.1)

    def open_once_said(record):
        relay.is_open.set()
        return True

    monkeypatch.setattr(logging.getLogger("calibrant"), "filters", [open_once_said])
    with Relay(shared_server.grpc) as relay, cb.Client(relay.address) as client:
        relay.is_open.clear()
        client.scope(net.path).observe("x", [1.0])
    assert re.search(f"waiting to store 1 batch, for up to .* at {relay.address}", caplog.text)
    assert net.get("x").count == 1


def test_closing_does_not_wait_again_for_what_a_flush_gave_up_on(nobody, caplog, monkeypatch):
    """Only a wait with much time left says so, so the notices count the long waits."""
    monkeypatch.setattr("calibrant._connection.retries._LAST_TRY_SECONDS", 0.1)
    monkeypatch.setattr("calibrant._connection.retries._QUIET_SECONDS", 0.2)
    first, second = (cb.Client(nobody, connect_timeout=1) for _ in range(2))
    second.observe("x", [1.0])
    first.observe("x", [1.0])
    with pytest.raises(cb.Unavailable):
        first.flush()
    with pytest.raises(cb.Unavailable):
        second.flush()
    caplog.clear()
    for client in (first, second):
        with pytest.raises(cb.Unavailable, match="1 batch may not have been counted"):
            client.close()
    assert "waiting" not in caplog.text
