"""What release 041b711 stored opens whole. tests/data/make_release_stores.py wrote the files."""

import dataclasses
import json
import random
import re
import shutil
import subprocess
import time

import numpy as np
import pytest
from conftest import ROOT, server_command, sql

import calibrant as cb

RELEASE = ROOT / "tests/data/release_041b711"


def restored_dump(postgres):
    url = postgres.new_database()
    command = ["psql", "-Xq", "--set=ON_ERROR_STOP=1", url, "-f", RELEASE / "postgres.sql"]
    subprocess.run(command, check=True)
    return url


@pytest.fixture(params=["sqlite", "postgres", "backup"])
def upgraded(request, start, postgres):
    if request.param == "sqlite":
        return start(store=shutil.copy(RELEASE / "store.db", "store.db"))
    if request.param == "postgres":
        return start(store=restored_dump(postgres))
    server = start()
    server.text("load", RELEASE / "all.backup")
    return server


def as_released(answer, released):
    """`answer` without the keys that are new. The estimated costs have been corrected since."""
    if isinstance(released, dict):
        keys = released.keys() - {"sqnr_db", "clipped_fraction"}
        return {key: as_released(answer[key], released[key]) for key in keys}
    if isinstance(released, list):
        return [as_released(*pair) for pair in zip(answer, released, strict=True)]
    return answer


def assert_answers_as_released(server):
    for question, released in json.loads((RELEASE / "answers.json").read_text()).items():
        answer = server.json(*question.split())
        assert as_released(answer, released) == as_released(released, released), question


def test_it_gives_the_answers_that_the_release_gave(upgraded):
    assert_answers_as_released(upgraded)


def test_kept_batches_merge_keys_and_snapshots_go_on_working(upgraded):
    collector = cb.Collector()
    collector.observe("inner/merged", [1.0, 3.0])
    with cb.Client(upgraded.grpc) as client:
        net = client.scope("net")
        kept = np.float16([[1, 2], [3, 4]])
        np.testing.assert_array_equal(net.value("inner/kept"), kept, strict=True)
        assert [net.merge(collector, key=key) for key in ("before", "after")] == [False, False]
        net.restore("v1")
        assert [net.merge(collector, key=key) for key in ("before", "after")] == [False, True]
        assert net.get("inner/merged").count == 4

        net.declare("last", role="input")
        assert net.get("last").settings.window == cb.last(3)


def test_new_tensors_take_no_old_ones_id(upgraded):
    with cb.Client(upgraded.grpc) as client:
        for i in range(100):
            client.observe(f"new/{i}", [1.0])
        assert [stats.count for stats in client.scope("new").list()] == [1] * 100
        assert client.delete("new", recursive=True) == 100
    assert upgraded.metric("calibrant_commit_failures_total") == 0
    assert_answers_as_released(upgraded)


def add_copies(store, count):
    """Copies the scope net to copies/1/net, copies/2/net and so on, in a store of version 1."""
    is_postgres = str(store).startswith("postgresql://")
    own_ids, text = ("OVERRIDING SYSTEM VALUE", "BYTEA") if is_postgres else ("", "TEXT")
    prefix = f"CAST('copies/' || n || '/' AS {text})"
    for table, columns in {
        "tensors": f"""id + 100 * n, 0, {prefix} || key, {prefix} || name, 'copies/', settings,
                       channel_count, last_step, late_count, version, write_time""",
        "summaries": "tensor_id + 100 * n, step, data",
        "kept_batches": "tensor_id + 100 * n, head, data",
    }.items():
        sql(
            store,
            f"""WITH RECURSIVE copies(n) AS (
                  SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {count})
                INSERT INTO {table} {own_ids} SELECT {columns} FROM {table}, copies
                WHERE {"id" if table == "tensors" else "tensor_id"} IN (
                  SELECT id FROM tensors WHERE snapshot_id = 0 AND id < 100)""",
        )
    if is_postgres:
        sql(store, "SELECT setval('tensors_id_seq', max(id)) FROM tensors")


def kill_while_migrating(build, store, seconds):
    """Kills a server so long after it says that it migrates. False if it has no need to."""
    with subprocess.Popen(
        server_command(build, store), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            line = next(each for each in server.stdout if re.search("migrating|^ready", each))
            if "migrating" in line:
                time.sleep(seconds)
        finally:
            server.kill()
    return "migrating" in line


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_kills_during_the_migration_lose_nothing(build, start, postgres, is_long, kind):
    if kind == "sqlite":
        store = shutil.copy(RELEASE / "store.db", "store.db")
    else:
        store = restored_dump(postgres)
    copies, growth = (3000, 1.1) if is_long else (300, 2)
    add_copies(store, copies)

    # Each server lives longer than the one before, until one gets through.
    chance, kills = random.Random(4), 0
    while kill_while_migrating(build, store, 0.01 * growth ** (kills + chance.random())):
        kills += 1
        assert growth**kills < 10_000
    assert kills > 0

    server = start(store=store)
    with cb.Client(server.grpc) as client:
        originals = {stats.name: stats for stats in client.scope("net").list()}
        found = client.scope("copies").list()
        assert len(found) == copies * len(originals)
        for stats in found:
            name = stats.name.split("/", 2)[2]
            assert repr(dataclasses.replace(stats, name=name)) == repr(originals[name])
        kept = client.value(f"copies/{copies}/net/inner/kept")
        np.testing.assert_array_equal(kept, [[1, 2], [3, 4]])
        client.delete("copies", recursive=True)
    assert_answers_as_released(server)
