"""What the client presents, as seen by a stand-in server with mutual TLS."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import calibrant as cb
from calibrant.v1 import scope_pb2


@pytest.fixture
def guarded(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    )
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    labels = {}

    def merge(requests, context):
        if ("authorization", "Bearer secret") not in context.invocation_metadata():
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "no such token")
        labels.update(scope_pb2.MergeRequest.FromString(next(requests)).labels)
        return scope_pb2.MergeResponse(merged=True).SerializeToString()

    methods = {"Merge": grpc.stream_unary_rpc_method_handler(merge)}
    handler = grpc.method_handlers_generic_handler("calibrant.v1.Calibrant", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    pair = (key.read_bytes(), cert.read_bytes())
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair], pair[1], True))
    server.start()
    yield f"127.0.0.1:{port}", cb.Tls(ca=cert, cert=cert, key=key), labels
    server.stop(None)


def test_certificates_token_and_labels_reach_the_server(guarded, monkeypatch):
    address, tls, labels = guarded
    monkeypatch.setenv("RANK", "3")
    with cb.Client(address, tls=tls, token="secret", labels={"host": "a", "try": 2}) as client:
        assert client.merge(cb.Collector())
    assert labels.items() >= {("rank", "3"), ("host", "a"), ("try", "2")}


def test_a_wrong_token_or_certificate_is_an_error(guarded):
    address, tls, _ = guarded
    with pytest.raises(cb.PermissionDenied, match="no such token"):
        cb.Client(address, tls=tls, token="guess").merge(cb.Collector())
    with pytest.raises(cb.Unavailable, match=address):
        cb.Client(address, tls=True, token="secret", connect_timeout=0).merge(cb.Collector())
    with pytest.raises(cb.InvalidArgument, match="TLS file absent.pem"):
        cb.Client(address, tls=cb.Tls(ca="absent.pem")).list()
