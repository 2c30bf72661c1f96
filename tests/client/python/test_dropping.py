"""A client that summarizes and drops, and whose server is down before it knows any settings."""

import numpy as np
import pytest
from conftest import assert_describes, wait_until

import calibrant as cb

BATCHES = np.random.default_rng(0).normal(size=(21, 512, 8)).astype(np.float32)

# Each way in which a tensor gets its axis, as the arguments of `observe`.
AXES = {
    "declared": {},
    "by settings": {"settings": cb.Settings(axis=1)},
    "by the batch": {"axis": 1},
}


def is_reachable(client):
    try:
        client.flush()
    except cb.Unavailable:
        return False
    return True


@pytest.mark.parametrize("way", AXES)
def test_it_recovers_and_counts_what_it_lost(server, way):
    if way == "declared":
        with cb.Client(server.grpc) as other:
            other.declare("channels", axis=1)
    client = cb.Client(
        server.grpc,
        summarize="client",
        on_full="drop",
        reconnect_timeout=0,
        resend_buffer_bytes=6 * BATCHES[0].nbytes,
    )
    kept = {"channels": [], "plain": []}

    def observe(x):
        for name, arguments in (("channels", AXES[way]), ("plain", {})):
            before = client.dropped_count
            client.observe(name, x, **arguments)
            if client.dropped_count == before:
                kept[name].append(x)

    server.stop()
    with pytest.warns(cb.CalibrantWarning, match="dropping batches"):  # noqa: PT031
        for x in BATCHES[:-1]:
            observe(x)
    lost = client.dropped_count
    assert 0 < lost < 2 * len(BATCHES[:-1])

    server.start("--listen", server.grpc)
    wait_until(lambda: is_reachable(client))
    received = server.metric("calibrant_ingested_bytes_total")
    observe(BATCHES[-1])
    client.flush()

    assert client.dropped_count == lost
    assert server.metric("calibrant_ingested_bytes_total") - received < 2 * BATCHES[-1].nbytes
    assert_describes(client.get("channels"), np.concatenate(kept["channels"]), axis=1)
    assert_describes(client.get("plain"), kept["plain"])
    client.close()
