"""What the server writes follows the size of a change, and what is deleted leaves the store."""

import numpy as np
import pytest
from conftest import assert_histogram, row_count, wait_until
from plain import BY_CHANNEL, fill

import calibrant as cb


@pytest.mark.parametrize("window", [None, cb.decay(0.99)], ids=["all", "decay"])
def test_small_batches_into_many_histograms_write_twenty_times_their_size_at_most(
    server, is_long, window
):
    rows = np.random.default_rng(0).standard_normal((5000 if is_long else 200, 4096), np.float32)
    with cb.Client(server.grpc) as client:
        client.declare("x", axis=0, histogram="channel", window=window)
        before = server.written_bytes()
        for row in rows:
            client.observe("x", row)
            client.flush()
        assert client.get("x").count == rows.size
    assert server.written_bytes() - before <= 20 * rows.nbytes
    assert server.metric("calibrant_folds_total") > 0


def test_a_snapshot_and_a_restore_copy_no_statistics(server):
    x = np.random.default_rng(0).standard_normal((2100, 64), np.float32)
    fill(server, (f"net/{i}" for i in range(50)), x, settings={"axis": 1, "histogram": BY_CHANNEL})
    server.stop()  # That leaves no checkpoint for the snapshot to set off.
    server.start()
    before = server.written_bytes()
    with cb.Client(server.grpc) as client:
        client.scope("net").snapshot("v")
        assert client.scope("net").restore("v") == 50
        assert server.written_bytes() - before < server.store.stat().st_size / 10
        assert_histogram(client.get("net/49", histogram=True), x)


def test_deleted_data_is_swept_but_for_what_a_snapshot_refers_to(start, store):
    server, x = start(store=store), np.arange(3000.0).reshape(-1, 3)
    settings = cb.Settings(axis=1, histogram="channel", keep_last=True)
    with cb.Client(server.grpc) as client:
        net = client.scope("net")
        for name in ("net/kept", "other/a", "other/b"):
            client.observe(name, x, settings=settings)
        net.snapshot("v")
        net.delete("kept")
        client.delete("other", recursive=True)
        wait_until(lambda: row_count(store, "sweeps") == 0)
        server.crash_and_restart()
        assert_histogram(net.get("kept", snapshot="v", histogram=True), x)
        np.testing.assert_array_equal(net.value("kept", snapshot="v"), x)
        net.delete_snapshot("v")
    tables = ("entries", "pieces", "blocks", "sweeps")
    wait_until(lambda: not any(row_count(store, table) for table in tables))
