"""The manual's snippets, run as they stand."""

import collections
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
import transformers
from conftest import ROOT
from language_models import divergence, text, tiny
from torch import nn

import calibrant as cb

pytestmark = pytest.mark.usefixtures("_empty_directory")


def snippets(page, language):
    """The page's code blocks in that language, by the heading that each stands under."""
    found = {}
    pattern = rf"^#+ (?P<heading>[^\n]+)|^```{language}\n(?P<code>.*?)^```"
    for match in re.finditer(pattern, (ROOT / "docs" / page).read_text(), re.M | re.S):
        if match["heading"]:
            heading = match["heading"]
        else:
            found.setdefault(heading, []).append(match["code"])
    return found


def snippet_counts(language):
    pages = "frameworks", "compression", "blocks", "ranges", "exports", "ops", "tables", "choosing"
    counts = collections.Counter()
    for page in pages:
        counts.update({key: len(found) for key, found in snippets(f"{page}.md", language).items()})
    return counts


def run_commands(block, server):
    """What the commands print. The first that fails ends the test."""
    path = f"{server.build}/bin:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "CALIBRANT_ADDRESS": server.grpc}
    return subprocess.check_output(["bash", "-ec", block], env=variables, text=True)


PYTHON = snippets("frameworks.md", "python") | snippets("compression.md", "python")
SHELL = snippets("frameworks.md", "sh")


@pytest.fixture
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(net):
    def run(heading, index=0, **given):
        """The snippet's variables afterwards. TensorFlow reads a function's source from a file."""
        (path := Path("snippet.py")).write_text(code := PYTHON[heading][index])
        names = {"__name__": "snippet", "cb": cb, "net": net, "torch": torch, "nn": nn, **given}
        exec(compile(code, path.resolve(), "exec"), names)
        return names

    torch.manual_seed(0)
    return run


def test_no_snippet_lacks_a_test():
    assert snippet_counts("sh") == {"Examples": 1, "Trials": 1, "Snapshots": 1, "Exports": 1}
    assert snippet_counts("python") == {
        "Calibrating": 1,
        "Watching a run": 1,
        "Training": 2,
        "Loading ranges": 1,
        "ONNX": 1,
        "A layer that XLA compiles": 1,
        "A function that asks on every run": 1,
        "Language models": 1,
        "The same bits from any workers": 1,
        "ONNX models": 1,
        "Block formats": 1,
    }


def test_the_examples_install_and_each_is_one_that_the_tests_run():
    (block,) = SHELL["Examples"]
    install, *commands = block.splitlines()
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    install = install.replace("$(scripts/wheel)", str(wheel))
    subprocess.run(f"{sys.executable} -m {install} --dry-run --quiet", shell=True, check=True)

    tested = Path(__file__).with_name("test_examples.py").read_text()
    listed = {Path(command.split()[-1]).name for command in commands}
    assert listed == set(re.findall(r'EXAMPLES / "(\w+\.py)"', tested))


def test_calibrating(run):
    config = transformers.BertConfig(
        num_hidden_layers=1, hidden_size=16, num_attention_heads=2, intermediate_size=32
    )
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    mask = torch.arange(7) < torch.tensor([[7], [2], [4]])
    batch = {"input_ids": torch.randint(100, mask.shape), "attention_mask": mask}
    scales = safetensors.torch.load(run("Calibrating", model=model, loader=[batch])["scales"])

    amax = model.embeddings(batch["input_ids"])[mask].abs().max()
    assert len(scales) == 6
    assert scales["encoder.layer.0.attention.self.query.input_scale"] == pytest.approx(
        amax.item() / 127.5, rel=0.01
    )


def test_watching_a_run(run, net, capsys):
    model, loader = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(9, 64, 4)
    loader[7, 0, 0] = torch.nan
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    run("Watching a run", model=model, loader=loader, optimizer=optimizer)
    assert re.fullmatch(rf"non_finite {net.path}/0 7 {{.*}} 1\n", capsys.readouterr().out)


def test_training(run):
    model, batches = nn.Sequential(nn.Linear(4, 4)), torch.randn(3, 64, 4)
    run("Training", model=model, batches=batches, recipe=cb.Recipe("minmax", bits=3))
    assert model.act[1].max == max(model[0](batch).max() for batch in batches)
    assert len(model(batches[0]).unique()) <= 8


def test_exporting_a_quantizer_to_onnx(run):
    names = run("Training", 1)
    graph = onnx.load("quantizer.onnx").graph
    assert [node.op_type for node in graph.node] == ["QuantizeLinear", "DequantizeLinear"]
    (y,) = onnxruntime.InferenceSession("quantizer.onnx").run(None, {"x": names["x"].numpy()})
    np.testing.assert_array_equal(y, names["quantizer"](names["x"]))


def test_loading_ranges(run, net):
    quantizer, stats = run("Loading ranges")["theirs"].out, net.get("out")
    assert quantizer.scale.item() == pytest.approx((stats.max - stats.min) / 255)


def test_the_onnx_snippet_quantizes_as_the_example_does(run, monkeypatch):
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
    run("ONNX", batches=random.standard_normal((2, 1, 3, 8, 8), np.float32))

    write_int8_model(Path("model.onnx"), Path("ranges.json"), Path("example.onnx"))
    assert onnx.load("int8.onnx") == onnx.load("example.onnx")


def test_compressing_a_language_model(run):
    model, unseen = tiny(), text(1, seed=1)
    names = run("Language models", model=model, batches=text(4), unseen=unseen)
    measured = divergence(model, names["quantized"], unseen)
    assert names["report"].divergence == pytest.approx(measured, rel=1e-3)


def test_independent_workers_in_the_exact_form(run, net):
    run("The same bits from any workers", model=tiny(), batches=(batches := text(4)))
    tokens = sum(batch["attention_mask"].sum() for batch in batches)
    name = "model.layers.0.mlp.down_proj"
    assert net.second_moments(name).count == net.get(name).channels.count[0] == tokens


def test_quantizing_an_onnx_model(run):
    layers = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4))
    batches = torch.randn(100, 32, 8)  # So many that the unseen one lies within their range.
    torch.onnx.export(layers.eval(), (batches[0],), "model.onnx")
    names = run("ONNX models", batches=batches[1:].numpy(), unseen=[batches[0].numpy()])
    assert len(names["report"].kept) == 1
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # As the page says.
    session = onnxruntime.InferenceSession("int8.onnx", options)
    (y,) = session.run(None, {"input": batches[0].numpy()})
    np.testing.assert_allclose(y, layers(batches[0]).detach(), atol=0.02)


def test_the_keras_layer(run, net):
    names = run("A layer that XLA compiles")
    assert net.get("dense").count == 2 * 64 * 4
    assert len(np.unique(names["model"].predict(names["x"]))) <= 256


def test_the_tensorflow_function(run):
    forward = run("A function that asks on every run")["forward"]
    x = np.float32([-1, 1] * 49 + [-100, 100])
    assert np.max(forward(x)) == pytest.approx(3 * x.std(), rel=0.01)


def test_grpcurl(server):
    (block,) = snippets("grpc.md", "sh")["By hand"]
    output = subprocess.check_output(block.replace("127.0.0.1:7807", server.grpc), shell=True)
    observed, stats = map(json.loads, re.findall(r"^\{.*?^\}", output.decode(), re.M | re.S))
    assert list(observed.values()) == ["1"]  # Its key's case varies.
    assert (stats["range"]["min"], stats["range"]["max"]) == ([-1], [3])


def test_the_block_formats_page(server, monkeypatch, capsys):
    monkeypatch.setenv("CALIBRANT_ADDRESS", server.grpc)
    (code,) = snippets("blocks.md", "python")["Block formats"]
    exec(code, names := {})
    assert re.match(
        r"\(256, 64\) \(256, 4\)\nmxfp4 4.25 1\d.*\nnvfp4 4.5 2\d", capsys.readouterr().out
    )

    safetensors.torch.save_file({"w": torch.from_numpy(names["w"])}, "model.safetensors")
    (block,) = snippets("blocks.md", "sh")["Trials"]
    assert "T9  nvfp4, mse" in run_commands(block, server)


def test_the_snapshots_and_exports_page(server):
    server.text("observe", "resnet", ROOT / "examples/data/resnet18.npz")
    blocks = snippets("exports.md", "sh")
    assert re.search(r"^resnet/conv1 +-$", run_commands(*blocks["Snapshots"], server), re.M)
    assert re.search(r"^v1 +8 ", server.text("snapshot", "resnet"), re.M)

    run_commands(*blocks["Exports"], server)
    exported = json.loads(Path("cache.json").read_text())["data"]
    assert "input" in exported
    assert "conv1" not in exported


def test_the_page_for_choosing_quotes_the_benchmarks():
    choosing, measured = ((ROOT / f"docs/{p}.md").read_text() for p in ("choosing", "benchmarks"))
    figure = r"\d+\.\d{2,}"
    quoted = set(re.findall(figure, choosing))
    assert quoted
    assert quoted - set(re.findall(figure, measured)) == set()
