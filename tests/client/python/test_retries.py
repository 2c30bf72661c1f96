"""Each row of the table of retries in docs/grpc.md, for each kind of call."""

import contextlib
import math

import pytest
from conftest import wait_until
from grpc import StatusCode
from mock_servers import Relay, WrongProxy, unused_address

import calibrant as cb

FULL_DISK = StatusCode.UNAVAILABLE, "the disk has less than --min-free-bytes"
NO_STREAMS = "the server has the 2 open streams that --max-streams allows"


def stream(net):
    net.observe("x", [1.0])
    net.flush()


def merge(net):
    collector = cb.Collector()
    collector.observe("x", [1.0])
    net.merge(collector)


def unary(net):
    net.declare("x")


def unrepeatable(net):
    net.declare("x", reuse=False)


# By the method whose failures they retry.
CALLS = {
    "Observe": stream,
    "ResumeWriter": stream,
    "Merge": merge,
    "Declare": unary,
    "Check": unrepeatable,
}


def assert_made_once(method, net):
    assert net.get("x").count == (0 if CALLS[method] in (unary, unrepeatable) else 1)


@pytest.fixture(autouse=True)
def _begin_with_the_first_address(monkeypatch):
    monkeypatch.setattr("secrets.randbelow", lambda count: 0)


@pytest.fixture
def relay(shared_server):
    with Relay(shared_server.grpc) as relay:
        yield relay


@pytest.fixture
def connect(net):
    """The test's scope, on a client of its own that may be left with batches."""
    clients = []

    def connect(address, **options):
        clients.append(cb.Client(address, **options))
        return clients[-1].scope(net.path)

    yield connect
    for client in clients:
        with contextlib.suppress(cb.Error):
            client.close()


@pytest.fixture
def nobody():
    with unused_address() as address:
        yield address


@pytest.mark.parametrize("method", ["Observe", "Merge", "Declare", "Check"])
def test_a_first_address_that_answers_404_is_passed_over(shared_server, connect, net, method):
    with WrongProxy() as wrong:
        CALLS[method](connect([wrong.address, shared_server.grpc], reconnect_timeout=0))
    assert wrong.request_count > 0
    assert_made_once(method, net)


@pytest.mark.parametrize(
    ("method", "code"),
    [
        *((method, "UNAVAILABLE") for method in CALLS),
        ("Observe", "INTERNAL"),
        ("ResumeWriter", "UNKNOWN"),
        ("Declare", "INTERNAL"),
        ("Merge", "UNKNOWN"),
        ("Merge", "RESOURCE_EXHAUSTED"),
        ("Observe", "RESOURCE_EXHAUSTED"),
    ],
)
def test_a_call_that_fails_goes_to_the_next_address(
    shared_server, relay, connect, net, method, code
):
    relay.faults[method] = StatusCode[code], NO_STREAMS
    CALLS[method](connect([relay.address, shared_server.grpc]))
    assert relay.call_counts[method] > 0
    assert_made_once(method, net)


@pytest.mark.parametrize("method", ["Observe", "Merge"])
def test_a_conflict_is_tried_again_at_the_same_address(shared_server, relay, connect, method):
    relay.faults[method] = StatusCode.ABORTED, "another replica came first"
    with pytest.raises(cb.Unavailable, match="another replica came first"):
        CALLS[method](connect([relay.address, shared_server.grpc], reconnect_timeout=0.1))
    assert relay.call_counts[method] > 1


@pytest.mark.parametrize("method", ["ResumeWriter", "Merge"])
def test_a_fault_of_every_address_is_raised_without_the_timeout(relay, connect, net, method):
    relay.faults[method] = StatusCode.INTERNAL, "permission denied for table tensors"
    with WrongProxy() as wrong:
        patient = connect(
            [wrong.address, relay.address], connect_timeout=math.inf, reconnect_timeout=math.inf
        )
        with pytest.raises(cb.Unavailable, match=r"fails: (permission denied|.* 404)"):
            CALLS[method](patient)
        assert min(wrong.request_count, relay.call_counts[method]) > 0
        relay.faults.clear()
        patient.flush()
    assert [stats.count for stats in net.list()] == ([] if method == "Merge" else [1])


@pytest.mark.parametrize("method", CALLS)
def test_any_other_error_is_raised_at_once(shared_server, relay, connect, net, method):
    relay.faults[method] = StatusCode.PERMISSION_DENIED, "not with this token"
    with pytest.raises(cb.PermissionDenied, match="not with this token"):
        CALLS[method](connect([relay.address, shared_server.grpc]))
    assert relay.call_counts[method] == 1
    assert net.list() == []


def test_a_limit_other_than_that_on_streams_is_raised_at_once(relay, connect):
    relay.faults["Merge"] = StatusCode.RESOURCE_EXHAUSTED, "it is past --max-tensor-bytes"
    with pytest.raises(cb.ResourceExhausted, match="--max-tensor-bytes"):
        merge(connect(relay.address))
    assert relay.call_counts["Merge"] == 1


def test_a_full_disk_gets_backoff_and_its_batches_count_once_when_it_has_room(relay, connect, net):
    relay.faults["Observe"] = FULL_DISK
    writer = connect(relay.address, reconnect_timeout=1.5)
    for i in range(20):
        writer.observe("x", [float(i)])
    with pytest.raises(cb.Unavailable) as error:
        writer.flush()
    assert str(error.value) == f"the server at {relay.address} fails: {FULL_DISK[1]}"
    assert 1 < relay.call_counts["Observe"] < 16  # Pauses that did not grow would make it 30.

    relay.faults.clear()
    wait_until(net.list)  # They are resent though no call waits for them.
    writer.flush()
    assert net.get("x", histogram=True).histogram.counts.tolist() == [1] * 20


@pytest.mark.parametrize("method", ["Observe", "Merge", "Declare"])
def test_the_error_quotes_the_server_that_answered(relay, nobody, connect, method):
    relay.faults[method] = FULL_DISK
    with pytest.raises(cb.Unavailable) as error:
        CALLS[method](connect([relay.address, nobody], reconnect_timeout=0.1))
    assert str(error.value) == f"the server at {relay.address} fails: {FULL_DISK[1]}"


@pytest.mark.parametrize("method", ["Observe", "Merge", "Declare", "Check"])
def test_no_server_answers_only_if_none_did(nobody, connect, method):
    with pytest.raises(cb.Unavailable, match=f"^no server answers at {nobody}: "):
        CALLS[method](connect(nobody, connect_timeout=0))
