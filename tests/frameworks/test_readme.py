"""The README's three uses, run as they stand."""

import re
from pathlib import Path

import pandas as pd
import torch
import transformers
from conftest import ROOT
from language_models import text, tiny
from torch import nn

import calibrant as cb

QUANTIZE, WATCH, PROFILE = re.findall(
    r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S
)


def test_quantizing(net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(QUANTIZE, {"cb": cb, "scope": net, "model": tiny(), "batches": text(4)})
    loaded = transformers.AutoModelForCausalLM.from_pretrained(Path("out"))
    assert loaded.config.quantization_config is not None


def test_watching(net, capsys):
    model = nn.Sequential(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train():
        model(torch.full((2, 4), torch.nan)).sum().backward()
        optimizer.step()

    exec(WATCH, {"cb": cb, "scope": net, "model": model, "optimizer": optimizer, "train": train})
    assert re.search(rf"non_finite +{net.path}/0 +0 ", capsys.readouterr().out)


def test_profiling(net, capsys):
    net.observe_table(pd.DataFrame({"price": [1, 2]}))
    net.snapshot("yesterday")
    exec(PROFILE, {"scope": net, "table": pd.DataFrame({"price": [3, 4]})})
    assert re.search(r"price +4 +2.5 .*price +1.0000", capsys.readouterr().out, re.S)
