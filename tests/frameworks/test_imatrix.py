"""The imatrix export, as llama.cpp reads it."""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from language_models import VOCABULARY, inputs_of, text, tiny

import calibrant as cb

BATCHES = text(3)
SIZES = dict(hidden_size=256, intermediate_size=256)  # llama.cpp's blocks are of 256.


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tensors_in(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def exported(model, net):
    cb.torch.calibrate(model, BATCHES, net, schemes="imatrix")
    Path("imatrix.gguf").write_bytes(net.export("imatrix"))
    return {name: tensor.data for name, tensor in tensors_in("imatrix.gguf").items()}


def write_gguf(model, path):
    """Under the names that llama.cpp's converter gives. Returns the weights by those."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_vocab_size(VOCABULARY)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type == "mixtral":
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)

    names, weights = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers), {}
    for key, x in model.state_dict().items():
        if ".experts." in key:
            kinds = ["gate", "up"] if key.endswith("gate_up_proj") else ["down"]
            for kind, part in zip(kinds, x.chunk(len(kinds), 1), strict=True):
                weights[f"blk.{key.split('.')[2]}.ffn_{kind}_exps.weight"] = part.contiguous()
        else:
            weights[names.get_name(key, [".weight"])] = x
    for name, x in weights.items():
        writer.add_tensor(name, x.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return weights


def llama_quantize(*arguments):
    embeddings = "--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"
    command = ["llama-quantize", "--pure", *embeddings, *arguments, "1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("kind", ["Llama", "Phi3", "GPTNeoX", "GPT2"])
def test_it_holds_each_layers_sums_under_the_name_that_llama_cpp_has_for_it(net, kind):
    found = exported(model := tiny(kind), net)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], 2)
    paths = [s.description.module for s in net.list() if s.description.role == "input"]
    assert len(found) == 2 * len(paths) >= 16
    for path in paths:
        rows, name = inputs_of(model, path, BATCHES), names.get_name(path)
        np.testing.assert_allclose(found[f"{name}.weight.in_sum2"][0], rows.square().sum(0), 1e-4)
        assert found[f"{name}.weight.counts"].tolist() == [[len(rows)]]


def test_each_expert_has_a_row(net):
    found = exported(model := tiny("Mixtral"), net)
    routes, path = [], "model.layers.1.mlp.experts"
    with model.get_submodule(path).register_forward_pre_hook(lambda _, x: routes.append(x[1])):
        rows = inputs_of(model, path, BATCHES)
    counted = torch.cat([batch["attention_mask"].flatten() for batch in BATCHES]).bool()
    for expert in range(4):
        own = rows[(torch.cat(routes)[counted] == expert).any(1)]
        assert found["blk.1.ffn_up_exps.weight.counts"][expert] == len(own)
        sums = found["blk.1.ffn_up_exps.weight.in_sum2"][expert]
        np.testing.assert_allclose(sums, own.square().sum(0), 1e-4)


@pytest.mark.parametrize("kind", ["Llama", "Mixtral"])
def test_llama_quantize_makes_smaller_errors_with_it(net, kind):
    found = exported(model := tiny(kind, **SIZES), net)
    weights = write_gguf(model, "float.gguf")
    for path, flags in ("plain.gguf", []), ("guided.gguf", ["--imatrix", "imatrix.gguf"]):
        result = llama_quantize(*flags, "float.gguf", path, "Q3_K")
        assert result.returncode == 0, result.stderr
    assert "did not find weights for blk" not in result.stderr

    def error(path, name):
        tensor = tensors_in(path)[name]
        errors = gguf.dequantize(tensor.data, tensor.tensor_type) - weights[name].numpy()
        return (errors**2 * found[f"{name}.in_sum2"][:, None]).sum()

    for name in (each.removesuffix(".counts") for each in found if each.endswith(".counts")):
        assert error("guided.gguf", name) < error("plain.gguf", name), name


def test_a_layer_that_llama_cpp_does_not_know_is_named(net):
    for name in "model.layers.0.mlp.up_proj", "vision.stem":
        net.observe(name, np.ones((2, 8)), settings=cb.Settings(axis=-1))
    with pytest.raises(cb.InvalidArgument, match="vision.stem: llama.cpp's name .* missing=skip"):
        net.export("imatrix")
    with pytest.warns(cb.CalibrantWarning, match="vision.stem"):
        Path("imatrix.gguf").write_bytes(net.export("imatrix", missing="skip"))
    assert list(tensors_in("imatrix.gguf")) == [
        "blk.0.ffn_up.weight.in_sum2",
        "blk.0.ffn_up.weight.counts",
    ]


def test_names_that_collide_or_are_mistyped_are_never_skipped(net):
    for name in "audio.layers.0.q_proj", "text.layers.0.q_proj":
        net.observe(name, np.ones((2, 8)), settings=cb.Settings(axis=-1))
    with pytest.raises(cb.InvalidArgument, match="text.layers.0.q_proj: another tensor is also"):
        net.export("imatrix", missing="skip")
    with pytest.raises(cb.InvalidArgument, match="rename has audio.q_proj"):
        net.export("imatrix", rename={"audio.q_proj": "layers.1.q_proj"})
    assert b"blk.1.attn_q" in net.export("imatrix", rename={"audio.layers.0.q_proj": "a.1.q_proj"})


def test_idle_experts_count_against_the_memory_budget(start):
    with cb.Client(start("--max-memory-bytes", "64MiB").grpc) as client:
        net = client.scope("net")
        for expert in range(400):
            net.declare(f"layers.0.experts.{expert}.up_proj", axis=-1)
        net.observe("layers.0.experts.0.up_proj", np.ones((1, 16384), np.float32))
        with pytest.raises(cb.ResourceExhausted, match="--max-memory-bytes"):
            net.export("imatrix")
