"""No search or frozen replica holds up another user."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import Server, row_count, wait_until
from writers import NAMES, Writers

import calibrant as cb

FEW, MANY = 512, 32_768  # Channels.

SEARCHERS = f"""
import sys, threading, urllib.request
import numpy as np
import calibrant as cb

call, address, http = sys.argv[1:]
recipe, x = cb.Recipe("mse", per_channel=True), np.ones((1, {MANY}), np.float32)
url = f"http://{{http}}/api/v1/export?scope=many&to=json&method=mse&per_channel=1"
search = {{
    "Export": lambda scope: scope.export("json", recipe),
    "Get": lambda scope: scope.get("x", recipe),
    "List": lambda scope: scope.list(recipe),
    "Quantize": lambda scope: scope.quantize("x", x, recipe, update=False),
    "Gradient": lambda scope: scope.gradient("x", x, x, recipe),
    "HTTP": lambda _: urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(url),
}}[call]
for _ in range(16):
    threading.Thread(target=search, args=[cb.Client(address).scope("many")]).start()
"""


def assert_served(client, name):
    """A batch becomes durable, and is read back."""
    client.observe(name, [1.0])
    client.flush()
    count = client.get(name).count
    assert client.quantize(name, [2.0]).stats.count == count + 1


@pytest.fixture(scope="module")
def searched(build, tmp_path_factory):
    """A server with a wide tensor, and the CPU seconds that one search of that would take."""
    server = Server(build, tmp_path_factory.mktemp("searched") / "calibrant.db", "--threads", "2")
    x = np.random.default_rng(0).standard_normal((48, MANY), np.float32)
    settings = cb.Settings(axis=1, histogram="channel")
    with cb.Client(server.grpc) as client:
        client.observe("many/x", x, settings=settings)
        client.observe("few/x", x[:, :FEW], settings=settings)
        client.flush()
        server.await_survey()
        before = server.cpu_seconds()
        client.get("few/x", cb.Recipe("mse", per_channel=True))
    yield server, (server.cpu_seconds() - before) * MANY / FEW
    server.stop()


@pytest.mark.parametrize("call", ["Export", "Get", "List", "Quantize", "Gradient", "HTTP"])
def test_searches_leave_room_for_others_and_stop_when_their_clients_are_killed(searched, call):
    server, one_search = searched

    def slow_calls():
        return server.metric("calibrant_slow_calls")

    command = [sys.executable, "-c", SEARCHERS, call, server.grpc, server.http]
    with cb.Client(server.grpc) as client, subprocess.Popen(command) as searchers:
        try:
            wait_until(slow_calls)
            for _ in range(10):
                assert_served(client, "bystander")
            assert slow_calls() > 0
        finally:
            searchers.kill()
    at_kill = server.cpu_seconds()
    wait_until(lambda: slow_calls() == server.metric("calibrant_held_bytes") == 0)
    assert server.cpu_seconds() - at_kill < one_search / 4


def test_a_frozen_replica_holds_up_no_tensor(start, postgres, is_long):
    store, chance = postgres.new_store(), random.Random(5)
    frozen, sound = start(store=f"{store}&application_name=frozen"), start(store=store)
    # A frozen replica may have inserted blocks, which nobody waits for, but has not had its turn.
    locking = """pg_stat_activity JOIN pg_locks USING (pid) WHERE application_name = 'frozen'
                 AND wait_event = 'ClientRead' AND locktype = 'advisory'"""
    x = np.float32([1, 2])
    with Writers(frozen.grpc, count=2) as writers, cb.Client(sound.grpc) as client:
        wait_until(writers.progress())
        for turn in range(500 if is_long else 25):
            time.sleep(chance.uniform(0, 0.05))
            frozen.process.send_signal(signal.SIGSTOP)
            try:
                for name in NAMES:
                    client.observe(name, x)
                    writers.record(name, x)
                assert_served(client, f"unrelated/{turn}")
                client.scope("net").snapshot(str(turn))
                assert row_count(store, locking) == 0
            finally:
                frozen.process.send_signal(signal.SIGCONT)
        wait_until(writers.progress())
    assert 'code="UNAVAILABLE"' not in sound.fetch("/metrics")
    for replica in (frozen, sound):
        writers.assert_counted_once(replica.grpc)
