"""The installed SDK and the kernels, built the way that other projects build them."""

import os
import shutil
import subprocess

import pytest
from conftest import ROOT

pytestmark = pytest.mark.usefixtures("unsanitized")


def cmake(*arguments):
    subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)


def test_the_example_builds_against_the_installed_package(server, tmp_path):
    cmake("--install", server.build, "--prefix", "installed")
    shutil.move("installed", "moved")
    shutil.copytree(ROOT / "examples/cpp", "source")
    cmake("-S", "source", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path / 'moved'}")
    cmake("--build", "out")
    environment = os.environ | {"CALIBRANT_ADDRESS": server.grpc}
    output = subprocess.check_output(["out/calibrate"], env=environment, text=True)
    assert output == "example/ramp: 256 values, range [0, 255], 2.4 becomes 2\n"
    assert os.listdir("moved/include") == ["calibrant"]


def test_the_kernels_configure_on_their_own(tmp_path):
    options = "-DCALIBRANT_CUDA=OFF", "-DCMAKE_UNITY_BUILD=OFF"
    cmake("-S", ROOT / "kernels", "-B", tmp_path, "-G", "Ninja", *options)
    rules = (tmp_path / "build.ninja").read_text()
    assert "cuda/gpu.cc" in rules
    assert "kernels.fatbin" not in rules
    assert "protobuf" not in rules
