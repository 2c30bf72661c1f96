"""What release 041b711 stored opens whole. tests/data/make_release_stores.py wrote the files."""

import json
import shutil
import subprocess
import uuid

import numpy as np
import pytest
from conftest import ROOT

import calibrant as cb

RELEASE = ROOT / "tests/data/release_041b711"


def restored_dump(postgres):
    database = f"test_{uuid.uuid4().hex}"
    url = f"{postgres.url.rpartition('/')[0]}/{database}"
    psql = ["psql", "-Xq", "--set=ON_ERROR_STOP=1"]
    subprocess.run([*psql, postgres.url, "-c", f"CREATE DATABASE {database}"], check=True)
    subprocess.run([*psql, url, "-f", RELEASE / "postgres.sql"], check=True)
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


def test_it_gives_the_answers_that_the_release_gave(upgraded):
    for question, released in json.loads((RELEASE / "answers.json").read_text()).items():
        answer = upgraded.json(*question.split())
        assert as_released(answer, released) == as_released(released, released), question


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
