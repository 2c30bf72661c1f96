"""TLS, client certificates and tokens, on gRPC and on HTTP."""

import base64
import json
import os
import ssl
import subprocess
import urllib.error
from pathlib import Path

import grpc
import numpy as np
import pytest
from conftest import fetch, refusal_to_start, wait_until

import calibrant as cb
from calibrant.v1 import calibrant_pb2, stream_pb2

RIGHTS = {
    "admin": {"write": [""]},
    "team": {"write": ["team"], "read": ["shared/open"]},
    "viewer": {"read": ["team"]},
    "scraper": {},
}
TOKENS = {name: f"secret-of-{name[::-1]}-0123456789" for name in RIGHTS}
TLS = ["--tls-cert", "server.pem", "--tls-key", "server.key"]
X = np.float32([1, 2])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entries = [{"name": name, "token": TOKENS[name], **rights} for name, rights in RIGHTS.items()]
    Path("tokens.json").write_text(json.dumps({"tokens": entries}))

    def certify(name, *extra):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request.split(), *files, *extra], check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("ca", "-addext", "keyUsage=keyCertSign")
    certify("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certify("client", *signed)
    certify("stranger")


@pytest.fixture
def guarded(start):
    server = start("--tokens", "tokens.json", "--log-level", "debug", log="log")
    with cb.Client(server.grpc, token=TOKENS["admin"]) as admin:
        for name in ("team", "team/a", "team2/a", "shared/open/a", "shared/closed/a", "other/a"):
            admin.declare(name, keep_last=True)
            admin.observe(name, X)
        admin.snapshot("all")
    return server


def https(server, path, certificate=None, headers=None):
    tls = ssl.create_default_context(cafile="ca.pem")
    if certificate:
        tls.load_cert_chain(f"{certificate}.pem", f"{certificate}.key")
    return fetch(f"https://{server.http}{path}", headers, tls)


def merged(scope, name, key=None):
    collector = cb.Collector()
    collector.observe(name, X)
    return scope.merge(collector, key=key)


READS = [
    lambda s: s.get("a"),
    lambda s: s.get("a", snapshot="all"),
    lambda s: s.list(),
    lambda s: s.value("a"),
    lambda s: pytest.raises(cb.NoData, s.second_moments, "a"),
    lambda s: s.quantize("a", X, update=False),
    lambda s: s.gradient("a", X, X),
    lambda s: s.ops.top_k("a", 1),
    lambda s: s.snapshots(),
    lambda s: s.incidents(),
    lambda s: s.compare("all"),
    lambda s: s.export("json", cb.Recipe("minmax")),
]
WRITES = [
    lambda s: s.declare("b"),
    lambda s: (s.observe("a", X), s.flush()),
    lambda s: s.quantize("a", X),
    lambda s: merged(s, "a"),
    lambda s: s.merge(cb.Collector(), key="k"),
    lambda s: s.snapshot("v"),
    lambda s: s.delete_snapshot("v"),
    lambda s: s.restore("all"),
    lambda s: s.delete("a"),
    lambda s: s.delete("inner", recursive=True),
]


def test_rights_hold_for_every_call(guarded):
    with cb.Client(guarded.grpc, token=TOKENS["admin"]) as admin:
        before = repr(admin.list())
        for who, scope, allowed in (
            ("team", "other", []),
            ("team", "team2", []),
            ("team", "shared/closed", []),
            ("scraper", "team", []),
            ("team", "shared/open", READS),
            ("viewer", "team", READS),
            ("team", "team", READS + WRITES),
        ):
            assert repr(admin.list()) == before
            with cb.Client(guarded.grpc, token=TOKENS[who]) as client:
                for call in READS + WRITES:
                    if call in allowed:
                        call(client.scope(scope))
                    else:
                        with pytest.raises(cb.PermissionDenied, match=f"{scope}.*'{who}' may not"):
                            call(client.scope(scope))


@pytest.mark.parametrize("token", [None, "", "Bearer", f"Bearer {TOKENS['admin'][:-1]}"])
def test_every_method_of_the_service_needs_a_known_token(guarded, token):
    methods = calibrant_pb2.DESCRIPTOR.services_by_name["Calibrant"].methods
    with grpc.insecure_channel(guarded.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        for method in methods:
            call = channel.stream_stream(f"/calibrant.v1.Calibrant/{method.name}")
            metadata = [] if token is None else [("authorization", token)]
            replies = call(iter([b""]), metadata=metadata, timeout=30)
            assert replies.code() == grpc.StatusCode.UNAUTHENTICATED, method.name


def test_lists_suggestions_and_deletes_keep_to_the_rights(guarded):
    with cb.Client(guarded.grpc, token=TOKENS["team"]) as client:
        for snapshot in (None, "all"):
            assert [s.name for s in client.list(snapshot=snapshot)] == ["shared/open/a", "team/a"]
        assert [each.name for each in client.compare("all")] == ["shared/open/a", "team/a"]
        with pytest.raises(cb.PermissionDenied):
            client.scope("shared").export("json", cb.Recipe())
        with pytest.raises(cb.PermissionDenied):
            merged(client, "team/a", key="in the outermost scope")
        assert merged(client, "team/a")
        with pytest.raises(cb.NotFound, match="did you mean team/a"):
            client.get("team/aa")

        assert client.delete("team", recursive=True) == 1
        for call in (client.get, client.value, client.delete):
            with pytest.raises(cb.NotFound, match="no such name$"):
                call("team/a")
    with cb.Client(guarded.grpc, token=TOKENS["admin"]) as admin:
        assert admin.get("team").count == 2
        with pytest.raises(cb.NotFound, match="did you mean team2/a"):
            admin.get("team/a")


def test_incidents_keep_to_the_rights(guarded):
    with cb.Client(guarded.grpc, token=TOKENS["admin"]) as admin:
        for name in ("shared/open/a", "shared/closed/a", "other/a"):
            admin.observe(name, [np.nan], step=3)
    with cb.Client(guarded.grpc, token=TOKENS["team"]) as client:
        assert [each.name for each in client.incidents()] == ["shared/open/a"]

    def page(path):
        return fetch(f"http://{guarded.http}/{path}", {"Authorization": f"Bearer {TOKENS['team']}"})

    wait_until(lambda: 'tensor="shared/open/a"' in page("metrics"))
    for path in ("fleet", "incidents", "incident?name=shared/open/a&step=3"):
        text = page(f"api/v1/{path}") + page("metrics")
        assert ("shared/open/a" in text, "closed" in text, "other/" in text) == (True, False, False)
    for path in ("incidents?scope=other", "incident?name=other/a&step=3", "steps?scope=shared"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            page(f"api/v1/{path}")


def test_backups_need_rights_on_everything(guarded, monkeypatch):
    monkeypatch.setenv("CALIBRANT_TOKEN", TOKENS["admin"])
    guarded.text("backup", "-o", "all.backup")
    monkeypatch.setenv("CALIBRANT_TOKEN", TOKENS["team"])
    assert "may not read" in guarded.refusal("backup", "-o", "team.backup")
    assert "may not write" in guarded.refusal("load", "all.backup")
    assert not list(Path().glob("team.backup*"))


def test_callers_cannot_take_over_each_other_s_writers(guarded):
    with grpc.insecure_channel(guarded.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        resume = channel.unary_unary(
            "/calibrant.v1.Calibrant/ResumeWriter",
            stream_pb2.ResumeWriterRequest.SerializeToString,
            stream_pb2.ResumeWriterResponse.FromString,
        )
        request = stream_pb2.ResumeWriterRequest(writer={"id": "worker-0"})
        epochs = [
            resume(request, metadata=[("authorization", f"Bearer {TOKENS[who]}")]).epoch
            for who in ("team", "viewer", "team")
        ]
    assert epochs == [1, 1, 2]


def test_pages_need_a_token_probes_do_not_and_no_token_is_written_down(guarded):
    assert guarded.fetch("/healthz") == "ok\n"
    assert guarded.fetch("/readyz") == "ready\n"
    url = f"http://{guarded.http}"
    for path in ("/", "/metrics", "/nothing"):
        for headers in ({}, {"Authorization": "Bearer secret-of-nobody-0123456789"}):
            with pytest.raises(urllib.error.HTTPError, match="401"):
                fetch(url + path, headers)
    login = base64.b64encode(f"anyone:{TOKENS['viewer']}".encode()).decode()
    assert "Calibrant" in fetch(url, {"Authorization": f"Basic {login}"})
    with pytest.raises(cb.PermissionDenied, match="does not know") as refused:
        cb.Client(guarded.grpc, token="secret-of-nobody-0123456789").list()

    metrics = fetch(f"{url}/metrics", {"Authorization": f"Bearer {TOKENS['scraper']}"})
    assert "UNAUTHENTICATED" in metrics
    guarded.stop()
    assert "secret-of" not in metrics + Path("log").read_text() + str(refused.value)


def test_tls_with_a_token(start, monkeypatch):
    server = start(*TLS, "--tokens", "tokens.json")
    monkeypatch.setenv("CALIBRANT_TOKEN", TOKENS["admin"])
    with cb.Client(server.grpc, tls=cb.Tls(ca="ca.pem")) as client:
        client.observe("x", X)
    assert server.json("get", "x", "--tls-ca", "ca.pem")["count"] == 2
    assert "calibrant_" in https(
        server, "/metrics", headers={"Authorization": f"Bearer {TOKENS['scraper']}"}
    )
    for flags in ([], ["--tls-ca", "stranger.pem"]):
        assert "check the TLS settings" in server.run("get", "x", *flags).stderr
    with pytest.raises(ConnectionError):
        server.fetch("/healthz")

    monkeypatch.setenv("CALIBRANT_TLS_CA", "ca.pem")
    assert server.json("get", "x")["count"] == 2
    with cb.Client(server.grpc) as client:
        assert client.get("x").count == 2


def test_mutual_tls(start):
    server = start(*TLS, "--tls-client-ca", "ca.pem")
    with cb.Client(server.grpc, tls=cb.Tls(ca="ca.pem", cert="client.pem", key="client.key")) as c:
        c.observe("x", X)
    identity = ["--tls-ca", "ca.pem", "--tls-cert", "client.pem", "--tls-key", "client.key"]
    assert server.json("get", "x", *identity)["count"] == 2
    assert "calibrant_" in https(server, "/metrics", "client")

    for name in (None, "stranger"):
        tls = cb.Tls(ca="ca.pem", cert=name and f"{name}.pem", key=name and f"{name}.key")
        with pytest.raises(cb.Unavailable):
            cb.Client(server.grpc, tls=tls, connect_timeout=0.3).list()
        with pytest.raises(urllib.error.HTTPError, match="403"):
            https(server, "/metrics", name)
    assert https(server, "/readyz") == "ready\n"


def test_refuses_to_start_unsafely_or_with_a_bad_file(build):
    def refusal(*flags, tokens=None, status=2):
        if tokens is not None:
            Path("bad.json").write_text(tokens if isinstance(tokens, str) else json.dumps(tokens))
            flags = ("--tokens", "bad.json")
        found, log = refusal_to_start(build, os.devnull + "/x", *flags)
        assert found == status, log
        assert "secret" not in log
        return log

    # The store cannot be opened, so those that pass the check stop there and never listen.
    for flag in ("--listen", "--http"):
        for partial in ([], TLS, ["--tokens", "tokens.json"]):
            assert "beyond loopback" in refusal(flag, "0.0.0.0:0", *partial)
        for enough in (["--tokens", "tokens.json"], ["--tls-client-ca", "ca.pem"]):
            assert "cannot open it" in refusal(flag, "0.0.0.0:0", *TLS, *enough, status=1)
        assert "cannot open it" in refusal(flag, "0.0.0.0:0", "--insecure", status=1)

    Path("empty.pem").touch()
    assert "both" in refusal("--tls-client-ca", "ca.pem")
    assert "client.key" in refusal("--tls-cert", "server.pem", "--tls-key", "client.key")
    assert "empty" in refusal(*TLS, "--tls-client-ca", "empty.pem")
    assert "no certificate" in refusal(*TLS, "--tls-client-ca", "tokens.json")
    assert "--tokens FILE: cannot open" in refusal("--tokens", TOKENS["admin"])

    assert "cannot open" in refusal("--tls-cert", "server.pem", "--tls-key", "the secret itself")

    good = {"name": "a", "token": TOKENS["admin"]}
    assert "line 2" in refusal(tokens='{"tokens":\n[{"token": "secret-0123456789')
    assert "one entry or more" in refusal(tokens={"tokens": []})
    for entry, cause in (
        (good, "the same token"),
        ({**good, "token": "secret"}, "16 or more"),
        ({**good, "wirte": [""]}, "a key other than"),
        ({**good, "read": "team"}, "list of scopes"),
        ({**good, "name": "a/b"}, '"name" needs'),
    ):
        message = refusal(tokens={"tokens": [good, entry]})
        assert "entry 2" in message
        assert cause in message
