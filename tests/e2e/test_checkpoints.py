"""Files of many tensors: shards, gzip, and the tensors that are passed over."""

import gzip
import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import assert_describes
from safetensors.numpy import save_file

import calibrant as cb

RANDOM = np.random.default_rng(0)
SHARDS = {
    "model-00001-of-00002.safetensors": {"fc.weight": RANDOM.normal(size=(300, 200))},
    "model-00002-of-00002.safetensors": {"fc.bias": np.ones(3), "head.weight": np.eye(4)},
}
TENSORS = {key: x for shard in SHARDS.values() for key, x in shard.items()}
INDEX = Path("model/model.safetensors.index.json")


def assert_observed(results, tensors, **axis):
    assert sorted(stats["name"] for stats in results) == sorted(f"s/{key}" for key in tensors)
    for stats in results:
        assert_describes(stats, tensors[stats["name"][2:]], **axis)


@pytest.fixture
def folder(server):
    INDEX.parent.mkdir()
    for name, tensors in SHARDS.items():
        save_file(tensors, INDEX.parent / name)
    places = {key: name for name, tensors in SHARDS.items() for key in tensors}
    INDEX.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    Path("model/config.json").write_text("{}")
    return INDEX.parent


@pytest.mark.parametrize("given", ["the folder", "its index", "a folder without one"])
def test_shards_are_one_checkpoint(server, folder, given):
    if given == "a folder without one":
        INDEX.unlink()
    else:
        save_file(TENSORS, folder / "consolidated.safetensors")
    result = server.run("observe", "s", INDEX if given == "its index" else folder, "--json")
    assert_observed(json.loads(result.stdout), TENSORS)
    assert ("passed over consolidated" in result.stderr) == (given == "the folder")


def test_a_checkpoint_that_is_not_whole_counts_nothing(server, folder):
    last = folder / "model-00002-of-00002.safetensors"
    save_file({"fc.bias": np.ones(3)}, last)
    assert f"{last.name}: it lacks tensor head.weight" in server.refusal("observe", "s", folder)
    last.unlink()
    assert f"{last.name}: cannot open" in server.refusal("observe", "s", INDEX)
    INDEX.write_text(json.dumps({"weight_map": {"x": "../x.safetensors"}}))
    assert "no file of its folder" in server.refusal("observe", "s", INDEX)
    INDEX.unlink()
    save_file({"lora": np.ones(2)}, folder / "adapter.safetensors")
    assert "one of 2 shards" in server.refusal("observe", "s", folder)
    assert "weight_map" in server.refusal("observe", "s", folder / "config.json")


@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_fp8_code(server, name):
    x = np.tile(np.arange(256, dtype=np.uint8), 5000).view(getattr(ml_dtypes, f"float8_{name}"))
    save_file({"x": x}, "x.safetensors")
    server.text("observe", "s", "x.safetensors", "--keep-last")
    with cb.Client(server.grpc) as client:
        np.testing.assert_array_equal(np.float32(client.value("s/x")), np.float32(x))


def test_what_is_no_number_is_passed_over_and_named(server):
    others = {"words": ["a"], "objects": [{}], "z": [1j], "deep": np.zeros([1] * 9), "end/": [1]}
    np.savez("x.npz", **others, **TENSORS)
    save_file(TENSORS | {"z": np.complex64([1])}, "x.safetensors")
    for path, names in {
        "x.npz": ["words", "objects", "z", "deep", "end/"],
        "x.safetensors": "z",
    }.items():
        result = server.run("observe", "s", path, "--window", "last:1", "--json")
        assert_observed(json.loads(result.stdout), TENSORS)
        said = result.stderr.splitlines()
        assert all(
            f"{path}: passed over" in a and f"{b}:" in a for a, b in zip(said, names, strict=True)
        )
    np.savez("words.npz", words=["a"])
    assert "no tensors; member words" in server.refusal("observe", "s", "words.npz")


def test_what_does_not_suit_the_flags_is_passed_over_and_named(server, folder):
    result = server.run("observe", "s", folder, "--axis", 1, "--json")
    weights = {key: x for key, x in TENSORS.items() if x.ndim == 2}
    assert_observed(json.loads(result.stdout), weights, axis=1)
    assert "passed over tensor s/fc.bias: " in result.stderr
    assert "axis 2" in server.refusal("observe", "t", folder, "--axis", 2)
    assert "200" in server.refusal("observe", "s", folder, "--axis", 0)  # No flag's fault.


def gzipped(path):
    with open(path, "rb") as source, gzip.open(f"{path}.gz", "wb") as packed:
        shutil.copyfileobj(source, packed)
    return Path(f"{path}.gz")


def test_gzip(server):
    save_file(TENSORS, "x.safetensors")
    assert_observed(server.json("observe", "s", gzipped("x.safetensors")), TENSORS)
    np.save("x.npy", x := TENSORS["fc.weight"])
    path = gzipped("x.npy")
    server.text("quantize", "q", path, "-o", "y.npy", "--min", -128, "--max", 127)
    np.testing.assert_array_equal(np.load("y.npy"), np.floor(np.float32(x) + 128.5) - 128)

    whole = path.read_bytes()
    for size in (5, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "cut short" in server.refusal("observe", "x", path)
    path.write_bytes(whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:])
    assert "damaged" in server.refusal("observe", "x", path)
