"""Batches that carry a summary count just as their values would have."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from conftest import assert_describes, assert_histogram

import calibrant as cb
from calibrant.v1 import calibrant_pb2, stream_pb2

MODES = ("server", "client", "auto")
LARGE = np.random.default_rng(0).normal(size=(8, 128, 256)).astype(np.float32)


def received(server):
    return server.metric("calibrant_ingested_bytes_total")


def questions(server):
    return server.metric("calibrant_requests_total", method="GetSettings")


def feed(net):
    random = np.random.default_rng(1)
    net.declare("declared", axis=-1, window=cb.last(3), valid_range=(-2, 2.5))
    net.declare("channels", axis=0, histogram="channel", window=cb.decay(0.5))
    net.declare("kept", keep_last=True)
    for step in range(6):
        x = LARGE[:, : random.integers(1, 129)] * np.float32(step + 1)
        x[0, 0, :3] = np.nan, np.inf, -0.0
        net.observe("plain", x.T)
        net.observe("declared", x, step=step // 2, mask=random.integers(0, 2, x.shape[:2]))
        net.observe("channels", x.astype(np.float16), lengths=random.integers(0, 2, 8))
        net.observe("kept", x)
        net.observe("own axis", x if step % 2 else x.T, axis=-1 if step % 2 else 0)
        net.observe("own settings", x, settings=cb.Settings(histogram="none", window=cb.last(2)))
        net.observe("nothing", x, mask=np.zeros(8))
        net.observe("plain", np.float32(step))
    net.flush()


def test_every_mode_gives_the_same_results(server):
    results = {}
    for mode in MODES:
        with cb.Client(server.grpc, summarize=mode, labels={"host": "h"}) as client:
            net = client.scope(mode)
            feed(net)
            names = [stats.name.removeprefix(f"{mode}/") for stats in net.list()]
            results[mode] = {
                name: net.get(
                    name, cb.Recipe("minmax"), histogram=name != "own settings", trace=True
                )
                for name in names
            }
    assert len(results["server"]) == 7
    for name, want in results["server"].items():
        for got in (results["client"][name], results["auto"][name]):
            for field in ("count", "nan_count", "inf_count", "excluded_count", "last_step"):
                assert getattr(got, field) == getattr(want, field), (name, field)
            assert (got.settings, got.range) == (want.settings, want.range), name
            assert got.histogram == want.histogram, name
            assert got.std == pytest.approx(want.std, rel=1e-9, nan_ok=True)
            assert [p.count for p in got.trace.history] == [p.count for p in want.trace.history]
            if want.count:
                for origin in ("max_origin", "non_finite_origin"):
                    ours, theirs = (getattr(each.trace, origin) for each in (got, want))
                    assert ours == theirs or dataclasses.replace(ours, time=theirs.time) == theirs


@pytest.mark.parametrize(
    ("mode", "x", "settings", "sends_values"),
    [
        ("auto", LARGE, {}, False),
        ("auto", LARGE[0, :32], {}, True),
        ("auto", LARGE, {"keep_last": True}, True),
        ("auto", LARGE, {"axis": 2, "histogram": "channel"}, True),  # The summary is no smaller.
        ("client", LARGE[0, :32], {}, False),
        ("server", LARGE, {}, True),
    ],
)
def test_what_is_sent(server, mode, x, settings, sends_values):
    with cb.Client(server.grpc, summarize=mode) as client:
        client.declare("x", **settings)
        for _ in range(5):
            client.observe("x", x)
        assert_describes(client.get("x"), [x] * 5)
    assert (received(server) > 5 * x.nbytes) == sends_values
    assert sends_values or received(server) < x.nbytes
    assert questions(server) <= 1


def test_a_summary_of_several_chunks(server):
    x = np.random.default_rng(2).normal(size=(3, 60_000))
    with cb.Client(server.grpc, summarize="client") as client:
        for _ in range(2):
            client.observe("x", x, axis=1)
            client.observe("small", [1.0])
        assert_describes(client.get("x"), np.concatenate([x, x]), axis=1)
        assert client.get("small").count == 2


@pytest.mark.parametrize("mode", MODES)
def test_a_wrong_batch_is_refused_at_the_flush_and_leaves_no_name(server, mode):
    with cb.Client(server.grpc, summarize=mode) as client:
        client.observe("by channel", LARGE, axis=0)
        for name, x, arguments, cause in [
            ("x", LARGE, {"mask": np.ones(3)}, "does not match"),
            ("x", LARGE, {"axis": 5}, "no axis 5"),
            ("x", LARGE, {"axis": 50}, "no axis 50"),
            ("x", LARGE, {"axis": 1, "step": -1}, "step must be"),
            ("by channel", LARGE[:4], {}, "has 4 channels on axis 0, and the tensor has 8"),
        ]:
            client.observe(name, x, **arguments)
            with pytest.raises(cb.InvalidArgument, match=f"tensor {name}: .*{cause}"):
                client.flush()
        assert len(client.list()) == 1
        client.observe("x", LARGE, settings=cb.Settings(valid_range=(0, 9)))
        client.observe("x", LARGE)
        assert client.get("x").count == 2 * (LARGE >= 0).sum()


def test_settings_are_learnt_again_after_the_client_s_own_changes(net):
    net.observe("x", LARGE)
    net.snapshot("plain")
    net.delete("x")
    net.observe("x", [-1.0], settings=cb.Settings(valid_range=(0, 9)))
    net.observe("x", LARGE)
    assert net.get("x").count == (LARGE >= 0).sum()
    net.restore("plain")
    net.observe("x", LARGE)
    assert net.get("x").count == 2 * LARGE.size


def test_another_client_s_changes_never_give_a_wrong_count(server):
    with cb.Client(server.grpc) as client, cb.Client(server.grpc) as other:
        client.declare("x", axis=0, histogram="channel")
        client.observe("x", LARGE)
        client.flush()

        # The values would have made it anew with default settings, and the summary holds those.
        other.delete("x")
        client.observe("x", LARGE)
        stats = client.get("x", histogram=True)
        assert stats.settings == cb.Settings()
        assert_describes(stats, LARGE)
        assert_histogram(stats, LARGE)

        other.delete("x")
        other.declare("x", valid_range=(0, 9))
        client.observe("x", LARGE)
        with pytest.raises(cb.Conflict, match=r"tensor x: it has .*valid_range.*declared anew"):
            client.flush()
        client.observe("x", LARGE)
        assert client.get("x").count == (LARGE >= 0).sum()


@contextlib.contextmanager
def release_without_summaries(address, port=0):
    """Passes calls on to a server, but knows only what release 041b711 knew."""
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])

    def known(method, requests):
        for data in requests:
            if method.endswith("/Observe"):
                batches = stream_pb2.StreamRequest.FromString(data).batches
                assert not any(batch.HasField("summary") for batch in batches)
            if method.endswith("/List"):
                request = calibrant_pb2.ListRequest.FromString(data)
                data = calibrant_pb2.ListRequest(scope=request.scope).SerializeToString()
            yield data

    def relay(method, requests, context):
        try:
            for data in channel.stream_stream(method)(known(method, requests)):
                if method.endswith("/ResumeWriter"):
                    reply = stream_pb2.ResumeWriterResponse.FromString(data)
                    reply.takes_summaries = False
                    data = reply.SerializeToString()
                yield data
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    class Methods(grpc.GenericRpcHandler):
        def service(self, call):
            if call.method.endswith("/GetSettings"):
                return None
            return grpc.stream_stream_rpc_method_handler(lambda *a: relay(call.method, *a))

    proxy = grpc.server(ThreadPoolExecutor(4), [Methods()])
    port = proxy.add_insecure_port(f"127.0.0.1:{port}")
    proxy.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        proxy.stop(None).wait()
        channel.close()


def test_an_older_server_is_sent_values(server):
    with (
        release_without_summaries(server.grpc) as old,
        cb.Client(old, summarize="client") as client,
    ):
        for settings in (cb.Settings(), None, None):
            client.observe("x", LARGE, settings=settings)
            client.flush()
        assert_describes(client.get("x"), [LARGE] * 3)


def test_an_older_server_takes_tables_and_patterns_but_has_no_quantiles(server):
    with release_without_summaries(server.grpc) as old, cb.Client(old) as client:
        client.scope("s").observe_table({"x": LARGE, "y": LARGE})
        (found,) = client.scope("s").list(match="y*")
        assert found.name == "s/y"
        assert_describes(found, LARGE)
        with pytest.raises(cb.Error, match="older release"):
            client.list(quantiles=[0.5])


def test_summaries_wait_for_a_server_that_takes_them(server):
    address = server.grpc
    with cb.Client(address, reconnect_timeout=1.5) as client:
        client.observe("x", LARGE)
        client.flush()
        server.stop()
        client.observe("x", LARGE)
        server.start()
        with (
            release_without_summaries(server.grpc, address.split(":")[1]),
            pytest.raises(cb.Unavailable, match="older release"),
        ):
            client.flush()
        server.stop()
        server.start("--listen", address)
        assert client.get("x").count == 2 * LARGE.size


def test_a_lost_server_does_not_hold_up_a_new_name(server):
    address = server.grpc
    server.stop()
    with cb.Client(address, summarize="client") as client:
        client.observe("x", LARGE)
        server.start("--listen", address)
        assert_describes(client.get("x"), LARGE)
