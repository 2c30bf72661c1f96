"""Several servers on one PostgreSQL, and moving state between stores."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_histogram, refusal_to_start
from writers import NAMES, batch

import calibrant as cb


def test_200_writers_on_two_replicas_give_the_ranges_of_one_writer_on_one_server(replicas, start):
    work = [[batch(writer, number) for number in range(4)] for writer in range(200)]
    all_connected = threading.Barrier(200, timeout=100)

    def write(writer):
        with cb.Client(replicas[writer % 2].grpc, connect_timeout=60) as client:
            client.observe(*work[writer][0])
            client.flush()
            all_connected.wait()
            for name, values in work[writer][1:]:
                client.observe(name, values)

    with ThreadPoolExecutor(200) as pool:
        list(pool.map(write, range(200)))
    assert all(replica.metric("calibrant_batches_total") >= 400 for replica in replicas)

    batches = [each for writer in work for each in writer]
    with cb.Client(start().grpc) as single, cb.Client(replicas[0].grpc) as fleet:
        for name, values in batches:
            single.observe(name, values)
        for name in NAMES:
            for recipe in (cb.Recipe("mse"), cb.Recipe("mse", bits=4, symmetric=True)):
                ours, theirs = (each.get(name, recipe, histogram=True) for each in (fleet, single))
                assert (ours.count, ours.range) == (theirs.count, theirs.range)
            assert_histogram(ours, np.concatenate([x for each, x in batches if each == name]))


def test_two_replicas_race_to_create_names_with_different_channel_counts(replicas):
    def write(index):
        refused = set()
        with cb.Client(replicas[index].grpc) as client:
            for i in range(20):
                in_step.wait()
                client.observe(str(i), np.ones(2 + index), axis=0)
                try:
                    client.flush()
                except cb.InvalidArgument as error:
                    refused.add((i, "channels" in str(error)))
        return refused

    in_step = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(write, range(2))
    assert sorted([*first, *second]) == [(i, True) for i in range(20)]
    for i in range(20):
        assert replicas[0].json("get", i)["count"] == (3 if (i, True) in first else 2)


def test_the_command_fails_over_in_the_middle_of_its_files(replicas):
    np.save("x.npy", np.ones(3 << 20, np.float32))
    addresses = ",".join(replica.grpc for replica in replicas)
    command = [*replicas[0].command("observe", "x", *["x.npy"] * 150)[:-1], addresses]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as writer:
        while not (busy := [r for r in replicas if r.metric("calibrant_batches_total") > 2]):
            assert writer.poll() is None
        busy[0].crash()
        assert writer.wait(120) == 0
    (survivor,) = set(replicas) - {busy[0]}
    assert survivor.metric("calibrant_batches_total") > 0
    assert survivor.json("get", "x")["count"] == 150 * 3 << 20


def test_clients_fail_over_between_the_addresses_of_one_name(start, postgres, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("needs IPv6 on loopback, for a name with two addresses")
    store = postgres.new_store()
    first = start(store=store)
    port = first.grpc.split(":")[1]
    replicas = [first, start("--listen", f"[::1]:{port}", store=store)]
    with cb.Client(f"localhost:{port}") as client:
        client.observe("x", [1.0])
        client.flush()
        (used,) = (r for r in replicas if r.metric("calibrant_batches_total"))
        used.crash()
        client.observe("x", [3.0])
        assert client.get("x").mean == 2
    # Debian 12's c-ares leaks its copy of the name "localhost".
    Path("leaks").write_text("leak:libcares.so\n")
    monkeypatch.setenv("LSAN_OPTIONS", "suppressions=leaks")
    command = [*first.command("get", "x")[:-1], f"localhost:{port}"]
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_a_backup_moves_everything_from_sqlite_to_postgres_and_back(start, postgres):
    servers = [start(), start(store=postgres.new_store()), start()]
    x = np.random.default_rng(0).standard_normal((700, 700), np.float32)
    collector = cb.Collector()
    collector.observe("merged", x)
    client = cb.Client(servers[0].grpc)
    net = client.scope("né't")
    net.declare("kept", axis=1, window=cb.decay(0.9), keep_last=True, recipe=cb.Recipe(bits=3))
    net.merge(collector, key="part")
    for step in range(12):
        net.observe("kept", x + step)
        if step == 5:
            net.snapshot("v")
    client.flush()

    def state(server):
        return [
            server.json(*each)
            for each in (["list"], ["list", "né't", "--snapshot", "v"], ["snapshot", "né't"])
        ]

    expected = state(servers[0])
    for source, target in zip(servers, servers[1:], strict=False):
        source.text("backup", "-o", "all.backup")
        assert target.json("load", "all.backup") == {"tensor_count": 2}
        assert state(target) == expected
        assert "not empty" in target.refusal("load", "all.backup")

    # The client goes on with its writer, once the new store is served in the old one's place.
    servers[0].stop()
    servers[2].stop()
    servers[2].start("--listen", servers[0].grpc)
    np.testing.assert_array_equal(net.value("kept"), x + 11)
    assert not net.merge(collector, key="part")
    net.observe("merged", [1.0])
    assert net.get("merged").count == x.size + 1
    client.close()


def test_a_damaged_backup_is_refused_by_name_and_leaves_nothing(start, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    source, target = (start(env={"TMPDIR": str(spool)}) for _ in range(2))
    np.save("x.npy", np.arange(100.0))
    source.text("observe", "net/unmistakable", "x.npy")
    source.text("backup", "-o", "all.backup")
    good = Path("all.backup").read_bytes()
    for damaged, cause in (
        (good.replace(b"unmistakable", b"unmistakabie"), "checksum does not match"),
        (good[:-5000], "malformed"),
        (Path("x.npy").read_bytes(), "not a database"),
    ):
        Path("bad.backup").write_bytes(damaged)
        message = target.refusal("load", "bad.backup")
        assert "bad.backup" in message
        assert cause in message
    source.stop()
    target.stop()
    assert not list(spool.iterdir())


def test_the_password_of_the_store_reaches_no_log(build, start, postgres):
    password = postgres.url.split(":")[2].split("@")[0]
    start("--log-level", "debug", store=postgres.new_store(), log="log").stop()
    assert "postgresql://127.0.0.1" in Path("log").read_text()
    assert password not in Path("log").read_text()

    status, log = refusal_to_start(build, postgres.url.replace(password, "wrong-secret"))
    assert status == 1
    assert "password authentication failed" in log
    assert "wrong-secret" not in log
