"""Whatever is killed under several writers, each batch counts exactly once."""

import contextlib
import random
import signal
import threading
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import FaultyServer, assert_histogram, fetch, wait_until
from plain import fill, health_of
from writers import Writers

import calibrant as cb


@contextlib.contextmanager
def faulty_server(*arguments):
    server = FaultyServer(*arguments)
    try:
        yield server
    finally:
        server.stop()


def test_kills_at_random_before_a_commit_and_before_its_reply(build, store, request):
    chance = random.Random(1)
    with faulty_server(build, store) as server:
        with Writers(server.address) as writers:
            for kill in range(request.config.getoption("--kills")):
                if chance.random() < 0.7:  # The other kills fall while the writers resume.
                    wait_until(writers.progress())
                time.sleep(chance.uniform(0, 0.15))
                if kill % 3 == 0:
                    server.process.kill()
                else:
                    server.ask("die")
                    server.ask("lose 1" if kill % 3 == 1 else "doubt 1")
                assert server.process.wait(60) == -signal.SIGKILL
                server.process.communicate()
                server.start()
            wait_until(writers.progress())
        writers.assert_counted_once(server.address)


def test_a_kill_leaves_all_of_a_snapshot_or_a_restore_or_none(start, store, request):
    server, chance = start(store=store), random.Random(2)
    names = [f"net/{i}" for i in range(1000)]

    def counts(snapshot=None):
        found = net.list(cb.Recipe("minmax"), snapshot=snapshot)
        assert len(found) == len(names)
        return {stats.count for stats in found}

    def seconds_of(call):
        began = time.monotonic()
        call("first")
        return time.monotonic() - began

    def outlives_a_kill(call, tag):
        result = pool.submit(call, tag)
        time.sleep(chance.uniform(0, seconds[call]))
        server.crash_and_restart()
        assert isinstance(result.exception(), cb.Unavailable | None)
        return result.exception() is None

    with cb.Client(server.grpc) as client, ThreadPoolExecutor(1) as pool:
        net = client.scope("net")
        fill(server, names, [1.0])
        seconds = {call: seconds_of(call) for call in (net.snapshot, net.restore)}
        count = 1
        for tag in map(str, range(request.config.getoption("--kills") // 2)):
            fill(server, names, [1.0])
            count += 1
            acknowledged = outlives_a_kill(net.snapshot, tag)
            if acknowledged or tag in [snapshot.tag for snapshot in net.snapshots()]:
                assert counts(tag) == {count}
                net.delete_snapshot(tag)  # The next kill may fall in its sweep.
            acknowledged = outlives_a_kill(net.restore, "first")
            (after,) = counts()
            assert after == 1 or (after == count and not acknowledged)
            count = after
        assert counts("first") == {1}


def test_kills_among_folds_lose_nothing_in_any_window(start, store, request):
    server, chance = start(store=store), random.Random(3)
    windows = {"all": None, "last": cb.last(5), "decay": cb.decay(0.9)}
    sent, done = [], threading.Event()

    def write_step():
        sent.append(np.random.default_rng(len(sent)).standard_normal((4, 128), np.float32) + 1)
        for name in windows:
            net.observe(name, sent[-1])
        net.flush()

    def write():
        while not done.is_set():
            write_step()

    def assert_holds(steps, snapshot=None):
        found = {name: net.get(name, snapshot=snapshot, histogram=True) for name in windows}
        assert_histogram(found["all"], steps)
        assert_histogram(found["last"], steps[-5:])
        weights = 0.9 ** np.arange(len(steps))[::-1]
        means = np.average(np.float64(steps).mean(axis=1), axis=0, weights=weights)
        np.testing.assert_allclose(found["decay"].channels.mean, means, rtol=1e-9, atol=1e-9)
        assert found["decay"].count == np.size(steps)

    with cb.Client(server.grpc) as client, ThreadPoolExecutor(1) as pool:
        net = client.scope("net")
        for name, window in windows.items():
            net.declare(name, axis=1, histogram="channel", window=window)
        for _ in range(12):
            write_step()
        net.snapshot("early")
        writer = pool.submit(write)
        try:
            for _ in range(request.config.getoption("--kills")):
                wait_until(lambda: writer.done() or server.metric("calibrant_folds_total"))
                time.sleep(chance.uniform(0, 0.1))
                server.crash_and_restart()
        finally:
            done.set()
        writer.result()
        assert_holds(sent)
        assert_holds(sent[:12], "early")


def test_connections_cut_inside_tensors(build, store):
    with faulty_server(build, store) as server:
        with Writers(server.ask("proxy 9000000 1"), count=1) as writers:
            wait_until(lambda: int(server.ask("cuts")) >= 8)
        writers.assert_counted_once(server.address)


def test_writers_move_from_a_killed_replica_to_another(replicas):
    with Writers([replica.grpc for replica in replicas], count=6) as writers:
        wait_until(writers.progress())
        for victim in replicas * 2:
            victim.crash()
            for _ in range(2):
                wait_until(writers.progress())
            victim.start("--listen", victim.grpc)
    for replica in replicas:
        writers.assert_counted_once(replica.grpc)


def test_postgres_crashes_and_restarts_under_load(replicas, postgres):
    with Writers([replica.grpc for replica in replicas]) as writers:
        for _ in range(3):
            wait_until(writers.progress())
            postgres.run("crash", postgres.directory)
            postgres.run("start", postgres.directory)
        wait_until(writers.progress())
    writers.assert_counted_once(replicas[0].grpc)


@pytest.mark.parametrize("restores", [False, True])
def test_deletes_and_restores_race_with_writers(start, store, restores):
    """Batch i of a writer holds the value i. What is left must be whole and in one run."""
    servers = [start(store=store) for _ in range(2 if isinstance(store, str) else 1)]
    sent, refused, done = [0, 0], [[], []], threading.Event()
    size = lambda i: 300_000 if i % 4 == 0 else 10  # noqa: E731

    def write(writer):
        summarize = ("server", "client")[writer]
        with cb.Client(servers[writer % len(servers)].grpc, summarize=summarize) as client:
            while not done.is_set():
                i = sent[writer] = sent[writer] + 1
                try:
                    x = np.zeros((size(i), 2), np.float32) + [i, 0]
                    client.observe(f"s/{writer}", x, axis=1, step=i)
                    client.flush()
                except cb.NotFound as error:
                    refused[writer].append((i, str(error)))

    def progress():
        before = list(sent)
        wait_until(lambda: all(a > b + 2 for a, b in zip(sent, before, strict=True)))

    with cb.Client(servers[0].grpc) as admin, ThreadPoolExecutor(2) as pool:
        for writer in range(2):
            admin.observe(f"s/{writer}", [[0.0, 0.0]], axis=1, step=0)
        scope = admin.scope("s")
        scope.snapshot("v")
        results = [pool.submit(write, writer) for writer in range(2)]
        try:
            for _ in range(10):
                progress()
                before = list(sent)
                scope.restore("v") if restores else admin.delete("s", recursive=True)
                after = list(sent)
            progress()
        finally:
            done.set()
        for writer, result in enumerate(results):
            result.result()
            assert all("on its way" in message for _, message in refused[writer])
            stats = scope.get(str(writer))
            left_out = {i for i, _ in refused[writer]}
            # Those in flight at the last delete may have gone with it, and no later one.
            runs = [
                [i for i in range(first, sent[writer] + 1) if i not in left_out]
                for first in range(before[writer], after[writer] + 2)
            ]
            count = stats.channels.count[0]
            run = next(run for run in runs if sum(map(size, run)) + restores == count)
            total = sum(i * size(i) for i in run)
            assert stats.channels.mean[0] * count == pytest.approx(total, rel=1e-9)


def test_a_device_error_fails_the_request_and_the_server_turns_away(build, postgres, start):
    store = postgres.new_store()
    with faulty_server(build, store, "broken") as broken:
        http = f"http://{broken.ask('http')}"
        assert fetch(f"{http}/readyz") == "ready\n"
        client = cb.Client(broken.address, reconnect_timeout=0, on_full="drop")
        with pytest.raises(cb.Unavailable, match="cuda:0 has failed: the device fell over"):
            client.quantize("x", [1.0])
        for probe in ("readyz", "healthz"):
            with pytest.raises(urllib.error.HTTPError, match="503"):
                fetch(f"{http}/{probe}")
        assert health_of(broken.address) == "NOT_SERVING"
        # This pass would work, but the device is no longer trusted.
        with pytest.raises(cb.Unavailable, match="must be restarted"):
            client.quantize("x", [1.0], cb.Recipe("fixed", min=0, max=1), update=False)
        client.close()

        sound = start(store=store)
        for _ in range(8):
            with cb.Client([broken.address, sound.grpc]) as client:
                client.observe("x", [1.0, 3.0])
        stats = sound.json("get", "x")
        assert (stats["count"], stats["mean"]) == (16, 2)
