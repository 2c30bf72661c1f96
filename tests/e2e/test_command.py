"""The calibrant command against a server."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, assert_describes


def test_three_sigma_is_tensorflows_and_survives_kill_9(server):
    expected = np.load(ROOT / "tests/data/tensorflow_three_sigma.npz")
    np.save("x.npy", expected["x"])
    server.text("quantize", "test_scope/b", "x.npy", "-o", "y.npy", "--decimals", 3)
    y = np.load("y.npy")
    assert (y.dtype, y.shape) == (expected["y"].dtype, expected["y"].shape)
    assert y.tobytes() == expected["y"].tobytes()

    server.crash_and_restart()
    stats = server.json("get", "test_scope/b:0", "--decimals", 3)
    assert stats["name"] == "test_scope/b"
    assert [stats["range"]["min"], stats["range"]["max"]] == expected["range"].tolist()
    assert_describes(stats, expected["x"])


def test_quantize_measures_its_error(server):
    x = np.random.default_rng(0).standard_normal(700_000).astype(np.float32)
    np.save("x.npy", x)
    result = server.json("quantize", "x", "x.npy", "-o", "x.npy", "--bits", 4)
    error = np.load("x.npy").astype(np.float64) - x
    assert len(np.unique(np.load("x.npy"))) == 16
    assert result["max_error"] == np.abs(error).max()
    assert result["sqnr_db"] == pytest.approx(10 * np.log10((x**2.0).mean() / (error**2).mean()))
    assert sorted(os.listdir()) == ["store", "x.npy"]


def test_per_channel_and_fixed_recipes(server):
    np.save("x.npy", np.float32([[0, 1.2, 3], [0, 2.6, 6]]))
    recipe = ["--bits", 2, "--axis", 0, "-o", "y.npy"]
    result = server.json("quantize", "x", "x.npy", "--method", "minmax", "--per-channel", *recipe)
    assert result["range"] == {"min": [0, 0], "max": [3, 6], "scale": [1, 2], "zero_point": [0, 0]}
    assert np.load("y.npy").tolist() == [[0, 1, 3], [0, 2, 6]]

    server.text(
        "quantize", "no/name", "x.npy", "--no-update", "--min", "-1,-3", "--max", "2,0", *recipe
    )
    assert np.load("y.npy").tolist() == [[0, 1, 2], [0, 0, 0]]
    assert [stats["name"] for stats in server.json("list")] == ["x"]


def test_settings_are_given_once(server):
    for i in range(3):
        np.save(f"{i}.npy", np.full((2, 3), i, np.float32))
    server.text(
        "observe", "x", "0.npy", "--axis", -1, "--window", "last:2", "--valid-range", "-1,1.5"
    )
    stats = server.json("observe", "x", "1.npy", "2.npy")
    assert (stats["count"], stats["excluded_count"], stats["last_step"]) == (6, 6, 2)
    assert stats["channels"]["mean"] == [1, 1, 1]

    late = server.run("observe", "x", "0.npy", "--step", 0)
    assert "left out" in late.stderr
    assert "1 late" in late.stdout
    conflict = server.refusal("observe", "x", "0.npy", "--window", "decay:0.9")
    assert "last:2" in conflict
    assert "decay:0.9" in conflict


def test_get_list_and_delete_read_well(server):
    np.save("x.npy", np.float32([np.nan, -1, 0, 0, 0, 2]))
    np.save("none.npy", np.zeros((0, 2)))
    for name in ("net/a", "net/模型 {b}%s", "net2/c"):
        server.text("observe", name, "x.npy")
    assert server.json("observe", "net/idle", "none.npy")["range"] is None

    table = server.text("list", "net", "--method", "minmax").splitlines()
    assert table[1].split() == [
        "net/a",
        "5",
        "0.2",
        "0.979796",
        "-1",
        "2",
        "[-1,",
        "2]",
        "1",
        "NaN",
    ]
    assert "no data" in table[2]
    assert table[3].startswith("net/模型 {b}%s")
    assert len(table) == 4
    assert "█" in server.text("get", "net/a")
    assert "did you mean net/a" in server.refusal("get", "net/A")
    assert "scope" in server.refusal("delete", "net")
    assert server.json("delete", "net", "--recursive") == {"deleted_count": 3}
    assert [stats["name"] for stats in server.json("list")] == ["net2/c"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["observe", "a/", "x.npy"], "tensor a/"),
        (["observe", "x", "x.npy", "missing.npy"], "missing.npy: cannot open it: No such file"),
        (["observe", "x", "."], "directory"),
        (["observe", "x", "x.npy", "--axis", 2], "no axis 2"),
        (["observe", "x", "x.npy", "ints.npy", "--axis", 0], "ints.npy: tensor x: shape [5] has 5"),
        (["observe", "x", "x.npy", "--window", "last"], "last:N"),
        (["observe", "x", "x.npy", "--per-channel"], "axis"),
        (["quantize", "x", "ints.npy", "-o", "y.npy"], "tensor x: int64"),
        (["quantize", "x", "x.npy", "-o", "nowhere/y.npy"], "nowhere/y.npy"),
        (["quantize", "x", "x.npy", "-o", "y.npy", "--bits", 1], "tensor x: bits"),
        (["quantize", "x", "x.npy", "-o", "y.npy", "--min", 2, "--max", 1], "min < max"),
        (["quantize", "x", "x.npy", "-o", "y.npy", "--method", "best"], "sigma,minmax"),
        (["quantize", "x", "x.npy", "-o", "y.npy", "--no-update"], "no such name"),
    ],
)
def test_mistakes_are_explained_and_leave_nothing(server, arguments, cause):
    np.save("x.npy", np.ones((2, 3), np.float32))
    np.save("ints.npy", np.arange(5))
    assert cause in server.refusal(*arguments)
    assert sorted(os.listdir()) == ["ints.npy", "store", "x.npy"]


def test_a_missing_server_is_reported(server):
    server.stop()
    result = server.run("list")
    server.start()
    assert result.returncode == 1
    assert "no server answers at 127.0.0.1" in result.stderr
    assert "start calibrant-server" in result.stderr


def test_the_address_comes_from_the_environment(server):
    environment = os.environ | {"CALIBRANT_ADDRESS": server.grpc}
    command = [server.build / "bin/calibrant", "--json", "list"]
    assert subprocess.check_output(command, env=environment, text=True) == "[]\n"


def test_progress_shows_on_a_terminal_only(server):
    Path("long.csv").write_text("1.5,2.5,3.5,4.5\n" * 2_000_000)
    assert server.run("observe", "x", "long.csv").stderr == ""
    terminal, its_other_end = pty.openpty()
    command = server.command("observe", "x", "long.csv")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=its_other_end):
        os.close(its_other_end)
        shown = b""
        try:
            while part := os.read(terminal, 4096):
                shown += part
        except OSError:  # How Linux reports that the other end has closed.
            os.close(terminal)
    assert b"% of 30 MiB" in shown
    assert shown.endswith(b"\r\x1b[K")
