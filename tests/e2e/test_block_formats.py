"""Block recipes and trials in the command, the JSON API and exports."""

import json
import re

import numpy as np
import pytest

import calibrant as cb

W = np.random.default_rng(0).standard_t(3, size=(40, 256)).astype(np.float32)


def sqnr_of(x, recipe):
    error = cb.fake_quantize(x, recipe).values.astype(float) - x
    return 10 * np.log10((x.astype(float) ** 2).sum() / (error**2).sum())


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ("--format mxfp4 --scale-rule even", cb.Recipe(format="mxfp4", scale_rule="even")),
        ("--format nvfp4 --convention torchao", cb.Recipe(format="nvfp4", convention="torchao")),
        ("--bits 4 --group-size 64 --method mse", cb.Recipe("mse", bits=4, group_size=64)),
        ("--format fp8_e4m3 --block 16,128", cb.Recipe(format="fp8_e4m3", block=(16, 128))),
        ("--symmetric --per-token", cb.Recipe(symmetric=True, per_token=True)),
    ],
)
def test_quantize_follows_the_last_axis_however_the_file_is_ordered(server, flags, recipe):
    np.save("w.npy", np.asfortranarray(W))
    server.text("quantize", "w", "w.npy", "-o", "q.npy", *flags.split())
    np.testing.assert_array_equal(np.load("q.npy"), cb.fake_quantize(W, recipe).values)


def test_report_ranks_the_formats_for_each_weight(server):
    np.savez("model.npz", w=np.asfortranarray(W), bias=W[0, :50], steps=np.int64(7))
    server.text("observe", "m", "model.npz", "--trial", "usual", "--trial", "mxfp4 --method mse")
    rows = {row["name"]: row for row in server.json("report", "m")}
    assert len(rows) == 3
    for name, x in ("m/w", W), ("m/bias", W[0, :50]):
        trials = rows[name]["trials"]
        sqnr = [sqnr_of(x, cb.Recipe(**trial["recipe"])) for trial in trials]
        assert [trial["sqnr_db"] for trial in trials] == pytest.approx(sqnr, rel=1e-9)
        assert [t["rank"] for t in trials] == [1 + sum(b > a + 1e-9 for b in sqnr) for a in sqnr]

    mxfp4 = rows["m/w"]["trials"][0]
    text = server.text("report", "m")
    assert re.search(rf"m/w +{mxfp4['sqnr_db']:.1f} dB \({mxfp4['rank']}\) ", text)
    assert re.search(r"T2 +nvfp4 +4\.50 ", text)
    assert re.search(rf"mxfp4 +4\.25 +{mxfp4['sqnr_db']:.1f} dB", server.text("get", "m/w"))
    assert "not known without a --trial" in server.text("get", "m/w", "--format", "mxfp8_e5m2")
    assert "as a --trial" in server.text("report", "m", "--format", "mxfp8_e5m2")

    server.text("observe", "m", "model.npz")  # The names keep their trials.
    assert server.json("get", "m/w")["trials"][0]["count"] == 2 * W.size


def test_wrong_flags_name_the_trial_or_the_fields(server):
    np.save("w.npy", W)
    assert "--trial 'fp4'" in server.refusal("observe", "w", "w.npy", "--trial", "fp4")
    message = server.refusal("observe", "w", "w.npy", "--trial", "mxfp4 --per-token")
    assert "format mxfp4 and per_token clash" in message
    assert "group_size and block clash" in server.refusal("list", "--group-size=2", "--block=2,2")


def test_the_api_and_exports(server):
    np.save("w.npy", W)
    server.text("observe", "m/w", "w.npy", "--trial", "fp8_e4m3 --block 16,128")
    page = json.loads(server.fetch("/api/v1/tensor?name=m/w&format=fp8_e4m3&block=16,128"))
    assert page["stats"]["sqnr_db"] == pytest.approx(
        sqnr_of(W, cb.Recipe(format="fp8_e4m3", block=(16, 128)))
    )
    assert (page["stats"]["range"], page["methods"]) == (None, [])

    export = ["export", "m", "-o", "out", "--bits", "4", "--group-size", "32", "--to"]
    for target in ("pytorch", "onnxruntime", "tensorrt", "compressed-tensors"):
        assert "cannot express the block recipe 4 bits, groups" in server.refusal(*export, target)
    server.text(*export, "json")
    with open("out") as file:
        assert json.load(file)["tensors"]["w"]["recipe"]["group_size"] == 32


def test_a_batch_with_trials_is_held_within_the_limit(start):
    server = start("--max-tensor-bytes", "16384")
    np.save("w.npy", W)
    message = server.refusal("observe", "w", "w.npy", "--trial", "mxfp4")
    assert re.search("tensor w: measuring its trials .* --max-tensor-bytes", message)
