"""scripts/demo, as the README says to run it."""

import re
import subprocess

from conftest import ROOT


def demo(*arguments):
    command = [ROOT / "scripts/demo", "--once", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def test_the_model_learns_and_its_fault_is_the_one_incident():
    result = demo()
    assert result.returncode == 0, result.stderr
    first, *_, last = map(float, re.findall(r"loss (\S+)", result.stdout))
    assert last < 0.7 * first
    assert re.search(r"demo/fc2 +2949120 .* \[-\d", result.stdout)  # 90 steps of 4 × 64 × 128.
    assert re.search(r"nvfp4 +4.50 +\S+ dB", result.stdout)
    (incident,) = result.stdout.partition("incidents demo\n")[2].splitlines()
    assert re.match(r"spike: demo/fc2 .* at step 90 .* rank=2, and \d other", incident)


def test_it_shows_a_users_files_and_fails_for_a_bad_one(tmp_path):
    (bad := tmp_path / "bad.npy").write_text("no array")
    result = demo(ROOT / "examples/data/resnet18.npz", bad)
    assert (result.returncode, "bad.npy: " in result.stderr) == (1, True)
    assert re.search(r"demo/resnet18/conv1 .* dB", result.stdout)
