""".npy, .npz and .safetensors files, as NumPy and safetensors themselves write them."""

import os
import subprocess
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from conftest import assert_describes
from safetensors.numpy import save_file

X = np.random.default_rng(0).uniform(0, 100, (3, 4, 5))
TYPES = ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "b1"]
WHOLE_NUMBERS = ["--min", 0, "--max", 255]


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("axis_order", "CF")
def test_npy_of_every_type_order_and_version(server, byte_order, axis_order):
    for i, code in enumerate(TYPES):
        x = np.array(X, byte_order + code, order=axis_order)
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, x, version=(1 + i % 3, 0))
        stats = server.json("observe", code, "x.npy", "--axis", i % 6 - 3)
        assert stats["settings"]["axis"] == i % 6 - 3
        assert_describes(stats, x, axis=i % 6 - 3)


@pytest.mark.parametrize("flags", [[], ["--keep-last"]])
@pytest.mark.parametrize(
    "x",
    [
        np.float32(2.25),
        np.zeros((0, 3)),
        X[0, 0].astype(">f4"),
        np.asfortranarray(X),
        np.float16(X // 1),
    ],
)
def test_quantized_npy_has_the_inputs_shape_and_type(server, x, flags):
    np.save("x.npy", x)
    server.text("quantize", "x", "x.npy", "-o", "y.npy", *WHOLE_NUMBERS, *flags)
    np.testing.assert_array_equal(np.load("y.npy"), np.floor(x + 0.5), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_is_a_scope(server, save):
    arrays = {"a": X, "deep/b.npy": np.asfortranarray(X * 2), "größe": X.astype(">f4") / 2}
    save("x.npz", steps=np.arange(3), **arrays)
    observed = {stats["name"]: stats for stats in server.json("observe", "s", "x.npz", "--axis", 0)}
    assert len(observed) == 4
    for key, x in arrays.items():
        assert_describes(observed[f"s/{key}"], x, axis=0)

    assert ".npz" in server.refusal("quantize", "s", "x.npz", "-o", "y.npy")
    result = server.run("quantize", "s", "x.npz", "-o", "y.npz", *WHOLE_NUMBERS)
    assert "s/steps: left out" in result.stderr
    with np.load("y.npz") as quantized:
        assert list(quantized) == list(arrays)
        for key, x in arrays.items():
            np.testing.assert_array_equal(quantized[key], np.floor(x + 0.5))


def test_safetensors_is_a_scope(server):
    arrays = {code: X.astype(code) for code in TYPES} | {"bf16": X.astype(ml_dtypes.bfloat16)}
    save_file(arrays | {"none": np.zeros((0, 2))}, "x.safetensors", metadata={"format": "np"})
    observed = {stats["name"]: stats for stats in server.json("observe", "s", "x.safetensors")}
    assert observed.pop("s/none")["count"] == 0
    for key, x in arrays.items():
        assert_describes(observed[f"s/{key}"], x)

    server.text("quantize", "s", "x.safetensors", "-o", "y.npz", *WHOLE_NUMBERS)
    expected = np.floor(arrays["bf16"].astype(np.float32) + 0.5)
    np.testing.assert_array_equal(np.load("y.npz")["bf16"], expected, strict=True)


def write_each_format():
    np.save("x.npy", X)
    np.savez("x.npz", a=X, b=X)
    np.savez_compressed("compressed.npz", a=X, b=X)
    save_file({"a": X, "b": X}, "x.safetensors")
    return [Path(name) for name in ("x.npy", "x.npz", "compressed.npz", "x.safetensors")]


def test_the_contents_tell_the_format(server):
    for i, path in enumerate(write_each_format()):
        assert "60" in server.text("observe", i, path.rename("data.bin"))


def test_a_cut_file_counts_nothing_nor_do_those_beside_it(server):
    np.save("good.npy", X)
    for path in write_each_format():
        whole = path.read_bytes()
        for size in (3, 11, 40, len(whole) // 2, len(whole) - 1):
            path.write_bytes(whole[:size])
            message = server.refusal("observe", "x", "good.npy", path)
            assert f"{path}: " in message
            assert "cut short" in message


def test_damage_in_the_last_member_counts_nothing(server):
    for path in write_each_format()[1:3]:
        damaged = bytearray(path.read_bytes())
        damaged[zipfile.ZipFile(path).getinfo("b.npy").header_offset + 300] ^= 1
        path.write_bytes(damaged)
        assert "member b: it is damaged" in server.refusal("observe", "s", path)


def test_random_damage_never_crashes_the_command(server):
    random = np.random.default_rng(1)
    for path in write_each_format():
        whole = path.read_bytes()
        for _ in range(15):
            damaged = bytearray(whole)
            damaged[random.integers(130)] = random.choice(list(b"\x00\xff9-,([{'\""))
            path.write_bytes(damaged)
            result = server.run("observe", "s", path)
            assert result.returncode == 0 or result.stderr.startswith("calibrant: "), result


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (np.complex64([1]), "'<c8'"),
        (np.array(["a"]), "'<U1'"),
        (np.array([{}]), "pickled"),
        (np.zeros(1, [("a", "f4")]), "records"),
        (np.zeros(1, ml_dtypes.bfloat16), "bfloat16"),
        (np.zeros([1] * 9), "9 axes"),
    ],
)
def test_other_arrays_are_refused_with_the_cause(server, x, cause):
    np.save("x.npy", x)
    assert cause in server.refusal("observe", "x", "x.npy")


def test_other_files_are_refused_with_the_cause(server):
    with open("twice.npy", "wb") as file:
        np.save(file, X)
        np.save(file, X)
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "x")
    np.savez("same.npz", **{"b": X, "b:0": X})
    np.savez("nothing.npz")
    X.tofile("raw.bin")
    Path("empty.npy").touch()
    causes = {
        "twice.npy": "more arrays",
        "model.pt": "PyTorch",
        "same.npz": "both named b",
        "nothing.npz": "no tensors",
        "raw.bin": "not .npy",
        "empty.npy": "empty",
    }
    for path, cause in causes.items():
        assert cause in server.refusal("observe", "x", path)


@pytest.mark.usefixtures("unsanitized")
@pytest.mark.parametrize("path", ["big.npy", "big.npz"])
def test_a_large_file_is_not_held_in_memory(server, path):
    x = np.ones((4096, 16384), np.float32, order="F")  # 256 MiB.
    np.save(path, x) if path == "big.npy" else np.savez_compressed(path, x)
    # A child's peak includes its parent's at the fork, so a small program starts it.
    command = server.command("quantize", "x", path, "-o", "y.npy", "--axis", 0)
    measured = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, check=True
    )
    assert int(measured.stderr) < 100 * 1024
    assert (np.load("y.npy", mmap_mode="r") == x).all()
    os.remove("y.npy")
    os.remove(path)
