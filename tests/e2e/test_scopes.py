"""Reports, snapshots and exports, through the command."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

MINMAX = ["--method", "minmax"]


@pytest.fixture
def net(server):
    """`net//a/out` spans [-5, 1] in two channels, and `net/b.k` spans [0, 127]."""
    np.savez(
        "net.npz", **{"/a/out": np.float32([[-5, 0], [1, 0.5]]), "b.k": np.float32([[0, 127]])}
    )
    server.text("observe", "net", "net.npz", "--axis", 1)
    return server


def export(server, to, *flags):
    server.text("export", "net", "--to", to, "-o", "out", *flags)
    return Path("out")


def test_report_ranks_by_cost_and_warns(server):
    rng = np.random.default_rng(0)
    spiked = np.append(rng.standard_normal(19_999), 1000).reshape(-1, 2)
    dead = rng.standard_normal((1000, 2)) * [1, 0]
    np.savez(
        "x.npz",
        fine=rng.uniform(size=(999, 2)),
        spiked=spiked,
        dead=dead,
        idle=np.zeros((0, 2)),
        nan=[[np.nan, 1], [2, 3]],
    )
    server.text("observe", "net", "x.npz", "--axis", 1)
    rows = server.json("report", "net", *MINMAX)
    assert (rows[0]["name"], rows[-1]["name"]) == ("net/spiked", "net/idle")
    warnings = {row["name"]: [text.split(":")[0] for text in row["warnings"]] for row in rows}
    assert warnings == {
        "net/fine": [],
        "net/spiked": ["a few outliers set the range"],
        "net/dead": ["dead channels"],
        "net/idle": ["no data"],
        "net/nan": ["non-finite values"],
    }
    for row in rows[:-1]:
        assert row["methods"]["minmax"]["sqnr_db"] == row["sqnr_db"]
        assert (row["methods"]["mse"]["sqnr_db"] or np.inf) >= (row["sqnr_db"] or np.inf) - 1e-9
    assert server.text("report", "net").split()[5:10] == [
        "sigma",
        "minmax",
        "percentile",
        "mse",
        "entropy",
    ]
    assert "histogram=channel" in server.text("report", "net", "--per-channel")


def test_a_recipe_that_a_name_cannot_serve_says_what_to_declare(net):
    assert "histogram=channel" in net.refusal("get", "net/b.k", "--method", "mse", "--per-channel")
    assert "histogram=tensor" in net.refusal(
        "declare", "y", "--histogram", "none", "--method", "mse"
    )


def test_snapshot_compare_and_restore(net):
    assert net.json("snapshot", "net", "v1")["tensor_count"] == 2
    np.save("x.npy", np.float32([[500, 600]]))
    net.text("observe", "net/b.k", "x.npy")
    net.crash_and_restart()
    assert net.json("compare", "net", "v1") == [
        {"name": "net/b.k", "drift": 1},
        {"name": "net//a/out", "drift": None},
    ]
    frozen = net.json("quantize", "net/b.k", "x.npy", "--snapshot", "v1", *MINMAX)
    assert (frozen["range"]["max"], frozen["stats"]["count"]) == (127, 2)
    exported = json.loads(export(net, "json", "--snapshot", "v1", *MINMAX).read_text())
    assert (exported["version"], exported["tensors"]["b.k"]["max"]) == (1, 127)
    net.text("restore", "net", "v1")
    assert net.json("get", "net/b.k")["count"] == 2
    assert "v1" in net.text("snapshot", "net")
    net.text("snapshot", "net", "v1", "--delete")
    assert net.json("snapshot", "net") == []


def test_onnxruntime_export(net):
    cache = json.loads(export(net, "onnxruntime", *MINMAX, "--rename", "b.k=input").read_text())
    assert cache["calibration_method"]["value"] == "CalibrationMethod.MinMax"
    ends = {
        name: each["lowest"]["data"] + each["highest"]["data"]
        for name, each in cache["data"].items()
    }
    assert ends == {"/a/out": [-5, 1], "input": [0, 127]}


def test_tensorrt_export(net):
    scale = np.float32(5 / 127).view(np.uint32)
    expected = f"TRT-8601-EntropyCalibration2\n/a/out: {scale:08x}\nb.k: 3f800000\n"
    assert export(net, "tensorrt", *MINMAX).read_text() == expected


def test_pytorch_export(net):
    state = load_file(export(net, "pytorch", *MINMAX, "--per-channel"))
    np.testing.assert_array_equal(state["/a/out.scale"], np.float32([6, 0.5]) / 255, strict=True)
    assert state["/a/out.zero_point"].dtype == np.int32
    assert state["b.k.observer_enabled"].tolist() == [0]
    assert state["b.k.activation_post_process.max_val"].tolist() == [0, 127]

    path = export(net, "pytorch", *MINMAX, "--symmetric", "--convention", "pytorch")
    state = load_file(path)
    assert state["b.k.scale"].tolist() == [np.float32(127 / 127.5)]
    assert state["b.k.activation_post_process.min_val"].shape == ()
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["calibrant.recipes"])["b.k"]["symmetric"]


def test_compressed_tensors_export(net):
    def scales(*flags):
        return {
            key: x.item() for key, x in load_file(export(net, "compressed-tensors", *flags)).items()
        }

    assert scales("--format", "fp8_e4m3") == {
        "/a/out.input_scale": np.float32(5 / 448),
        "b.k_scale": np.float32(127 / 448),
    }
    assert scales(*MINMAX, "--symmetric", "--convention", "pytorch") == {
        "/a/out.input_scale": np.float32(5 / 127.5),
        "b.k_scale": np.float32(127 / 127.5),
    }
    assert scales(*MINMAX)["b.k_zero_point"] == -128


def test_an_export_fails_with_the_tensors_name_unless_told_to_skip(net):
    def refusal(*flags):
        return net.refusal("export", "net", "-o", "out", *flags)

    assert "needs a recipe" in refusal("--to", "json")
    assert "tensor net//a/out: format tensorrt cannot express 4 bits" in refusal(
        "--to", "tensorrt", "--bits", 4
    )
    assert "rename has typo" in refusal("--to", "json", *MINMAX, "--rename", "typo=x")
    assert "also exported" in refusal("--to", "json", *MINMAX, "--rename", "b.k=/a/out")
    net.text("declare", "net/idle", *MINMAX)
    assert "tensor net/idle: it has no data" in refusal("--to", "json", *MINMAX)
    assert not Path("out").exists()

    for name in ("net//a/out", "net/b.k"):
        net.text("declare", name, "--bits", 4)
    result = net.json("export", "net", "--to", "json", "-o", "out", "--missing", "skip")
    assert result["skipped_names"] == ["net/idle"]
    assert json.loads(Path("out").read_text())["tensors"]["b.k"]["recipe"]["bits"] == 4
