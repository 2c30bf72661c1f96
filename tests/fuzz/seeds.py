"""Writes valid inputs for the fuzzers to start from, into a directory.

seeds.py DIRECTORY SERVER
"""

import gzip
import io
import itertools
import sqlite3
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

import calibrant as cb
from calibrant.collector import encode
from calibrant.v1 import calibrant_pb2, incident_pb2, moments_pb2, ops_pb2, scope_pb2, stream_pb2

X = np.array([[-1.5, 0, 2], [3, np.nan, 1e-3]], np.float32)
TENSOR = {"shape": [2, 3], "data": X.tobytes()}
RECIPES = [
    *({"method": method, "bits": 4} for method in range(1, 7)),
    {"method": 7, "min": [-1], "max": [1], "narrow_range": True, "decimals": 2},
    {"format": 2, "per_channel": True, "symmetric": True},
    {"k": 2, "convention": 2, "symmetric": True},
    {"method": 3, "percentile": 99, "convention": 3},
]


def saved(save, *arguments, **arrays):
    file = io.BytesIO()
    save(file, *arguments, **arrays)
    return file.getvalue()


def files():
    for array in (X, X.T, X.astype(">f8"), X.astype("f2"), np.arange(3), np.array(True)):
        yield saved(np.save, array)
    yield saved(np.savez, a=X, b=X.T)
    yield saved(np.savez_compressed, a=X)
    yield safetensors.numpy.save({"a": X, "b": np.arange(2)}, {"format": "pt"})
    yield safetensors.numpy.save({"a": X.astype(ml_dtypes.float8_e4m3fn), "z": X.astype("c8")})
    yield saved(np.savez, a=X, words=["x"])
    yield gzip.compress(b"a,b\n1.5,NA\n")
    yield b'{"weight_map": {"a": "a.safetensors"}}'
    yield b',step,name,v\n0,5,"a\n""b""",1.#INF\n1,6,#c,\n#NULL!,7,d,2 # e\n'
    yield b'Run 7\n"a" "b"\n"1" "x \\"y" 1,5\n"2" "z" NA\n'
    for text in ('a,"b"\r\n1,2.5e3\r\n-inf,nan\r\n', "sep=;\n1,5;2\n", "# x\n[[1 2]\n [3 4]]\n"):
        yield from (text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16"))


def summaries():
    collector = cb.Collector()
    collector.declare("channels", axis=0, histogram="channel")
    collector.declare("moments", histogram="none")
    for name in ("plain", "channels", "moments"):
        collector.observe(name, X)
    return [summary.data for summary in encode(collector)]


def framed(call, message):
    data = message.SerializeToString()
    return struct.pack("<BH", call, len(data)) + data


def streamed(**fields):
    return framed(0, stream_pb2.StreamRequest(**fields))


def requests():
    for window in ({"last": 2}, {"decay": 0.5}):
        settings = {"axis": -1, "window": window, "histogram": 2, "keep_last": True}
        batch = {"name": "s/c", "tensor": TENSOR, "settings": settings}
        yield streamed(batches=[{**batch, "step": step} for step in range(10)])
        yield framed(1, calibrant_pb2.DeclareRequest(name="s/d", settings=settings))
    mask = {"dtype": 13, "shape": [2], "data": b"\1", "more": True}
    head = {"shape": [2, 3], "data": X[0].tobytes(), "more": True}
    yield (
        streamed(batches=[{"name": "s/b", "tensor": head, "mask": mask, "mask_axes": [0]}])
        + streamed(chunk={"data": b"\0"})
        + streamed(chunk={"data": X[1].tobytes()}, flush=True)
    )
    yield streamed(batches=[{"name": "x", "tensor": TENSOR, "lengths": [1, 3], "last_valid": True}])
    forms = [{}, {"axis": 0, "histogram": 2}, {"histogram": 3}]
    for data, settings in itertools.product(summaries(), forms):
        encoded = {"dtype": 6, "shape": [len(data)], "data": data}
        summary = {"shape": X.shape, "settings": settings, "encoded": encoded}
        yield streamed(batches=[{"name": "s/e", "summary": summary}])
    yield framed(11, calibrant_pb2.GetSettingsRequest(name="s/a"))
    for i, recipe in enumerate(RECIPES):
        quantize = {"recipe": recipe, "outliers": True}
        yield streamed(batches=[{"name": "s/b", "tensor": TENSOR, "quantize": quantize}]) + framed(
            2, calibrant_pb2.GetRequest(name="s/b", recipe=recipe, include_histogram=True)
        )
        yield framed(6, scope_pb2.ExportRequest(scope="s", format=1 + i % 6, recipe=recipe))
        yield framed(
            9, ops_pb2.GradientRequest(name="s/b", tensor=TENSOR, upstream=TENSOR, recipe=recipe)
        )
    yield framed(3, calibrant_pb2.ListRequest(scope="s", snapshot="v", page_size=1))
    yield framed(4, calibrant_pb2.ValueRequest(name="s/a"))
    yield framed(5, scope_pb2.CompareRequest(scope="s", tag="v"))
    yield framed(13, incident_pb2.ListIncidentsRequest(scope="s", page_size=1))
    named = [{"name": "a", "data": summaries()[0]}]
    yield framed(7, scope_pb2.MergeRequest(scope="s", key="k", step=1, summaries=named))
    tile = {"count": 2, "products": bytes(36), "magnitudes": bytes(12)}
    named = [{"name": "t", "settings": {"axis": -1}}]
    yield (
        streamed(batches=[{"name": "s/t", "tensor": TENSOR, "settings": {"axis": -1}}])
        + framed(7, scope_pb2.MergeRequest(scope="s", summaries=named, tiles=[tile], tile_count=1))
        + framed(12, moments_pb2.SecondMomentsRequest(name="s/t"))
    )
    yield framed(8, scope_pb2.ListSnapshotsRequest(scope="s", page_token="0"))
    one, cube = [{"tensor": TENSOR}], [{"tensor": {**TENSOR, "shape": [2, 3, 1]}}]
    lengths = {"dtype": 6, "shape": [2], "data": b"\1\2"}
    for op, operands in (
        ({"repeat": {"repeats": 2, "axis": 1}}, one),
        ({"flatten3d": {}}, cube),
        ({"dense_to_sparse": {}}, one * 2),
        ({"smooth_l1_loss": {}}, one * 2),
        ({"last_valid_features": {}}, [*cube, {"tensor": lengths}]),
        ({"argwhere": {}}, [{"name": "s/a"}]),
        ({"top_k": {"k": 2}}, one),
        ({"convert_layout": {"source": "NCW", "target": "NWC"}}, cube),
    ):
        yield framed(10, ops_pb2.RunOpRequest(op=op, operands=operands))


def stored_tensors(program):
    """For each tensor that a server has stored and folded: its pieces' heads and their blocks."""
    with tempfile.TemporaryDirectory() as folder:
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with subprocess.Popen([program, "--store", f"{folder}/db", *ports], stdout=-1) as server:
            address = server.stdout.readline().split()[1].removeprefix(b"grpc=").decode()
            with cb.Client(address) as client:
                client.declare("last", window=cb.last(2), recipe=cb.Recipe(bits=4), role="input")
                client.declare("decay", window=cb.decay(0.5), axis=1, histogram="channel")
                for step in range(34):
                    for name in ("all", "last", "decay", *["new"] * (step > 31)):
                        client.observe(name, X)
                    client.observe("steps", X * (100 if step % 16 == 15 else 1), step=step)
                    client.flush()
            time.sleep(1)
            server.terminate()
        db = sqlite3.connect(f"{folder}/db")
        for (tensor,) in db.execute("SELECT id FROM entries").fetchall():
            parts = []
            pieces = "SELECT kind, token, head FROM pieces WHERE tensor_id = ? ORDER BY number"
            for kind, token, head in db.execute(pieces, [tensor]).fetchall():
                parts.append((0 if kind == 2 else 1, head[:-8]))
                blocks = db.execute(
                    "SELECT data FROM blocks WHERE token = ? ORDER BY part", [token]
                )
                parts += [(2, b[:-8]) if b.startswith(b"CLB") else (3, b) for (b,) in blocks]
            yield parts


if __name__ == "__main__":
    unsealed = [summary[:-8] for summary in summaries()]
    unsealed.append(b"CLBD\1" + bytes(4) + b"\1\1" + bytes(4) + bytes(9))
    tensors = list(stored_tensors(sys.argv[2]))
    unsealed += [data for parts in tensors for kind, data in parts if kind == 2]
    pieces = [b"".join(struct.pack("<BH", k, len(data)) + data for k, data in t) for t in tensors]
    corpus = {"files": files(), "piece": pieces, "request": requests(), "summary": unsealed}
    for target, seeds in corpus.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for i, seed in enumerate(seeds):
            (folder / f"seed-{i}").write_bytes(seed)
