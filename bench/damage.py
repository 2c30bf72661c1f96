"""Prints how well the estimates of damage rank a model's layers.

    scripts/bench damage

A layer's measured damage is the KL divergence of the predictions when it alone is quantized.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import corpus
import numpy as np
import onnx
import timm
import torch
from compression import SMOL
from onnx.helper import make_node
from onnx.numpy_helper import from_array
from serving import Server
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import calibrant as cb

sys.path.append(str(Path(__file__).parents[1] / "examples/python"))
import resnet18_onnx as example
import samples

RECIPE = cb.Recipe("minmax")


def rank_correlation(*pair: Sequence[float | None]) -> float:
    return float(torch.tensor(pair, dtype=torch.float64).argsort().argsort().corrcoef()[0, 1])


def divergence(expected: torch.Tensor, got: torch.Tensor) -> float:
    p, q = expected.log_softmax(-1), got.log_softmax(-1)
    return float((p.exp() * (p - q)).sum())


def correlations(inputs: Sequence[cb.Stats], measured: Sequence[float]) -> str:
    estimated = rank_correlation([s.estimated_damage for s in inputs], measured)
    by_sqnr = -rank_correlation([s.sqnr_db for s in inputs], measured)
    return f"`report` | {len(inputs)} | {estimated:.2f} | {by_sqnr:.2f}"


@torch.no_grad()
def by_report(model: nn.Module, net: cb.Scope, predict: Callable[[], torch.Tensor]) -> str:
    expected = predict()
    inputs, measured = [s for s in net.list(RECIPE) if s.description.role == "input"], []
    for stats in inputs:
        path = str(stats.description.module)
        quantizer = cb.torch.FakeQuantize(net, path, RECIPE).eval()
        cb.torch.load(quantizer, net)
        with model.get_submodule(path).register_forward_pre_hook(lambda _, x, q=quantizer: q(*x)):
            measured.append(divergence(expected, predict()))
    return correlations(inputs, measured)


def with_one_quantized(path: Path, stats: cb.Stats) -> Path:
    assert stats.range is not None
    model, name = onnx.load(path), str(stats.description.graph_name)
    for node in model.graph.node:
        node.input[:] = ["rounded" if each == name else each for each in node.input]
    model.graph.node.append(make_node("QuantizeLinear", [name, "step", "zero"], ["levels"]))
    model.graph.node.append(make_node("DequantizeLinear", ["levels", "step", "zero"], ["rounded"]))
    model.graph.initializer.append(from_array(np.array(stats.range.scale, np.float32), "step"))
    model.graph.initializer.append(from_array(np.array(stats.range.zero_point, np.uint8), "zero"))
    onnx.save(model, changed := path.with_name("changed.onnx"))
    return changed


def onnx_rows(net: cb.Scope) -> Iterator[str]:
    unseen = samples.images("test", 32)
    with tempfile.TemporaryDirectory() as folder:
        example.write_float_model(path := Path(folder, "float.onnx"))
        cb.onnx.calibrate(path, np.split(samples.images("calibration", 128), 16), net)
        expected = torch.tensor(example.logits(path, unseen))
        found = net.list(cb.Recipe("minmax", convention="onnx"))
        inputs = [s for s in found if s.estimated_damage is not None]
        outputs = (example.logits(with_one_quantized(path, s), unseen) for s in inputs)
        measured = [divergence(expected, torch.tensor(each)) for each in outputs]
    yield f"| ResNet-18 in ONNX | {correlations(inputs, measured)} |"


def resnet_rows(net: cb.Scope) -> Iterator[str]:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    cb.torch.calibrate(model, torch.from_numpy(samples.images("calibration", 128)).split(8), net)
    unseen = torch.from_numpy(samples.images("test", 32))
    yield f"| ResNet-18 | {by_report(model, net, lambda: model(unseen))} |"


@torch.no_grad()
def weights_alone(model: Any, folder: str, paths: list[str], ids: torch.Tensor) -> Iterator[float]:
    quantized: Any = AutoModelForCausalLM.from_pretrained(folder)
    quantized(ids)  # Which unpacks its weights.
    expected = model(ids).logits
    for key in (f"{path}.weight" for path in paths):
        changed = torch.func.functional_call(model, {key: quantized.get_parameter(key)}, ids)
        yield divergence(expected, changed.logits)


def smollm2_rows(net: cb.Scope) -> Iterator[str]:
    model: Any = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    cb.torch.calibrate(model, corpus.windows(tokenizer, corpus.CALIBRATION), net)
    unseen = corpus.windows(tokenizer, corpus.EVALUATION, 4)
    ids = torch.cat([batch["input_ids"][:, :64] for batch in unseen])
    yield f"| SmolLM2 | {by_report(model, net, lambda: model(ids).logits)} |"

    with tempfile.TemporaryDirectory() as folder:
        methods = "search", "gptq"  # These change nothing outside a layer.
        report = cb.torch.compress(
            model, net, "w4a16", folder, group_size=64, methods=methods, check=unseen
        )
        layers = sorted(report.layers, key=lambda x: x.name)[::3]
        measured = list(weights_alone(model, folder, [x.name for x in layers], ids))
    for figure in "estimated_damage", "share":
        correlation = rank_correlation([getattr(x, figure) for x in layers], measured)
        yield f"| SmolLM2 in `w4a16` | `{figure}` | {len(layers)} | {correlation:.2f} | |"


def main() -> None:
    print("| Model | Figure | Layers | Rank correlation | That of SQNR |\n|---|---|---|---|---|")
    with Server() as server, cb.Client(server.address) as client:
        for rows in resnet_rows, onnx_rows, smollm2_rows:
            for row in rows(client.scope(rows.__name__)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
