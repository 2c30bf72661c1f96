"""Tensors at and past the server's limits."""

import numpy as np
import pytest
from conftest import assert_describes

import calibrant as cb


@pytest.mark.parametrize("buffer", [1 << 20, 64 << 20])
def test_a_quantize_call_past_the_limit_sends_no_values(start, buffer):
    server = start("--max-tensor-bytes", "4MiB")
    at_limit, past = np.ones(1 << 20, np.float32), np.ones((1 << 20) + 1, np.float32)
    with cb.Client(server.grpc, resend_buffer_bytes=buffer, summarize="server") as client:
        for mask in (None, past):
            with pytest.raises(cb.ResourceExhausted, match=r"tensor x: .*--max-tensor-bytes"):
                client.quantize("x", past, mask=mask)
        assert server.metric("calibrant_ingested_bytes_total") < 4096
        assert client.list() == []

        values = client.quantize("x", at_limit, cb.Recipe("fixed", min=0, max=255)).values
        np.testing.assert_array_equal(values, at_limit)
        client.observe("x", past)
        assert client.get("x").count == at_limit.size + past.size


@pytest.mark.parametrize("vocabulary", [128_256, 262_144])
def test_logits_by_channel(server, vocabulary):
    logits = np.random.default_rng(0).integers(0, 256, (3, vocabulary)).astype(np.float32)
    for summarize in ("server", "client"):
        with cb.Client(server.grpc, summarize=summarize) as client:
            client.observe("logits", logits, axis=1)

    collector = cb.Collector()
    collector.observe("logits", logits, axis=1)
    with cb.Client(server.grpc) as client:
        assert client.merge(collector)
        # Each channel's grid is the whole numbers up to 255.
        recipe = cb.Recipe("fixed", min=[0] * vocabulary, max=[255] * vocabulary)
        quantized = client.quantize("logits", logits + 0.25, recipe, update=False)
        np.testing.assert_array_equal(quantized.values, logits)

        by_channel = cb.Recipe("minmax", per_channel=True)
        observed = client.quantize("logits", logits, by_channel).stats
        for stats in (observed, client.get("logits", by_channel), *client.list(by_channel)):
            assert_describes(stats, np.tile(logits, (4, 1)), axis=1)
            assert stats.range.scale.shape == (vocabulary,)
