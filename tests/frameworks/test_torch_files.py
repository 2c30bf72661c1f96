"""Checkpoints as PyTorch writes them, through both commands."""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import assert_describes
from torch import nn

from calibrant._command import main


@pytest.fixture
def observe(server, capsys):
    """The command's exit status, its results by name, and what it said."""

    def observe(*paths):
        status = main(["observe", "s", *paths, "--json", "--address", server.grpc])
        out, said = capsys.readouterr()
        results = json.loads(out or "[]")
        return (
            status,
            {s["name"]: s for s in results} if isinstance(results, list) else results,
            said,
        )

    return observe


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_training_checkpoint(server, observe, is_zip):
    torch.manual_seed(0)
    x = torch.randn(300, 200)
    tensors = {
        "weight": nn.Parameter(x),
        "tied": x,
        "view": x.T[5:],
        "half": x.bfloat16(),
        "fp8": x.to(torch.float8_e4m3fn if is_zip else torch.int8),  # The old format has no FP8.
        "steps": torch.tensor(7),
    }
    others = {"epoch": 3, "betas": (0.9, 0.99), "z": torch.ones(2) * 1j, "sparse": x.to_sparse()}
    others |= {"args": argparse.Namespace(lr=1), "best": np.mean([1, 2]), "rng": np.arange(3)}
    saved = {"model": tensors, "list": [x], **others}
    torch.save(saved, "x.pt", _use_new_zipfile_serialization=is_zip)
    assert "python -m calibrant observe" in server.refusal("observe", "s", "x.pt")

    status, results, said = observe("x.pt")
    assert (status, list(results)) == (0, [*(f"s/model.{key}" for key in tensors), "s/list.0"])
    for stats, tensor in zip(results.values(), [*tensors.values(), x], strict=True):
        assert_describes(stats, tensor.detach().float())
    assert [line.split(": ")[2] for line in said.splitlines()] == [
        f"passed over entry {key}" for key in others
    ]


def test_a_bare_tensor_has_the_name_itself(observe):
    torch.save(torch.arange(5.0), "x.pt")
    assert_describes(observe("x.pt")[1], range(5))


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pickles_code_is_never_run(server, observe, is_zip):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save(torch.ones(2), "good.pt")
    torch.save({"x": MakesFolder()}, "code.pt", _use_new_zipfile_serialization=is_zip)
    torch.save(nn.Linear(2, 2), "module.pt", _use_new_zipfile_serialization=is_zip)
    Path("cut.pt").write_bytes(Path("module.pt").read_bytes()[:60])
    for path, cause in {"code.pt": "its code", "module.pt": "state_dict", "cut.pt": ""}.items():
        status, _, said = observe("good.pt", path)
        assert (status, said.startswith(f"calibrant: {path}: "), cause in said) == (1, True, True)
    assert not Path("made").exists()
    assert server.json("list") == []


def test_fp8_and_fp4_in_safetensors(server):
    x = torch.linspace(-400, 400, 99).to(torch.float8_e4m3fn)
    packed = torch.zeros(4, 2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"x": x, "packed": packed}, "x.safetensors")
    result = server.run("observe", "s", "x.safetensors", "--json")
    assert_describes(*json.loads(result.stdout), x.float())
    assert "passed over tensor packed: its type F4" in result.stderr
