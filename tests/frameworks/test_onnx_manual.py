"""The manual's ONNX snippet, beside the example whose accuracy the benchmarks report."""

import re
from pathlib import Path

import numpy as np
import onnx
from conftest import ROOT

import calibrant as cb


def test_the_snippet_quantizes_as_the_example_does(net, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples/python")
    from resnet18_onnx import write_int8_model

    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        net (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) { y = Conv(x, w) }
    """)
    weights = random.standard_normal((4, 3, 3, 3), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "model.onnx")

    manual = (ROOT / "docs/frameworks.md").read_text()
    snippet = re.search(r"^## ONNX$.*?```python\n(.*?)```", manual, re.DOTALL | re.MULTILINE)[1]
    batches = random.standard_normal((2, 1, 3, 8, 8), np.float32)
    exec(snippet, {"cb": cb, "net": net, "batches": batches})

    write_int8_model(Path("model.onnx"), Path("ranges.json"), Path("example.onnx"))
    assert onnx.load("int8.onnx") == onnx.load("example.onnx")
