"""Real architectures through `attach` and each export, beside plain hooks and real consumers."""

import collections
import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams
from modelopt.onnx.quantization.calib_utils import import_scales_from_calib_cache
from onnxruntime.quantization.calibrate import load_tensors_data
from torch import nn
from torch.ao import quantization as ao
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

import calibrant as cb

# Both have one shape, so that neither mask can be told from the other by its fit.
SOURCE = torch.arange(7) < torch.tensor([[7], [4], [2]])
TARGET = torch.arange(7) < torch.tensor([[3], [7], [6]])

SIZES = {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}
TEXT = SIZES | {"intermediate_size": 24, "vocab_size": 50}


def tokens():
    return torch.randint(3, 50, SOURCE.shape)


def text(dtype):
    return {"input_ids": tokens(), "attention_mask": SOURCE.long()}


def target():
    return {"decoder_input_ids": tokens(), "decoder_attention_mask": TARGET.long()}


def padding_of_text(path):
    return None if path.startswith("pooler") else SOURCE


def padding_of_t5(path):
    is_source = path.startswith("encoder") or path.endswith(("DecAttention.k", "DecAttention.v"))
    return SOURCE if is_source else TARGET


def padding_of_whisper(path):
    is_audio = ".encoder." in path or path.endswith(("encoder_attn.k_proj", "encoder_attn.v_proj"))
    return None if is_audio else TARGET


@dataclasses.dataclass
class Case:
    build: Callable[[], nn.Module]
    batch: Callable[[torch.dtype], dict] = text
    # The arguments of each call of `mask`: what a user says.
    masks: tuple = ((SOURCE, None),)
    # The true padding of each layer's tensors: what the reference knows.
    padding: Callable[[str], torch.Tensor | None] = padding_of_text
    # All that the warning is to name.
    reported: tuple[str, ...] = ()
    # The paths of the attention modules that write a cache, by the layer's index.
    self_attention: str | None = None
    cross_attention: str | None = None


CASES = {
    "llama": Case(
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=2)),
        self_attention="model.layers.{}.self_attn",
    ),
    "mixtral": Case(
        lambda: hf.MixtralForCausalLM(
            hf.MixtralConfig(**TEXT, num_key_value_heads=2, num_local_experts=4)
        ),
        reported=tuple(
            f"model.layers.{i}.mlp.experts.{weight}_proj"
            for i in range(2)
            for weight in ("gate_up", "down")
        ),
        self_attention="model.layers.{}.self_attn",
    ),
    "opt": Case(
        lambda: hf.OPTForCausalLM(
            hf.OPTConfig(
                **SIZES, ffn_dim=24, word_embed_proj_dim=8, vocab_size=50, num_key_value_heads=4
            )
        ),
        self_attention="model.decoder.layers.{}.self_attn",
    ),
    "t5": Case(
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(num_layers=2, d_model=16, d_kv=4, num_heads=4, d_ff=24, vocab_size=50)
        ),
        lambda dtype: text(dtype) | target(),
        masks=((SOURCE, "encoder"), (TARGET, ["decoder", "lm_head"])),
        padding=padding_of_t5,
        self_attention="decoder.block.{}.layer.0.SelfAttention",
        cross_attention="decoder.block.{}.layer.1.EncDecAttention",
    ),
    "albert": Case(
        lambda: hf.AlbertModel(hf.AlbertConfig(**TEXT, embedding_size=8)), reported=("pooler",)
    ),
    "bert": Case(lambda: hf.BertModel(hf.BertConfig(**TEXT)), reported=("pooler.dense",)),
    "whisper": Case(
        lambda: hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(
                d_model=16,
                num_mel_bins=5,
                max_source_positions=7,
                vocab_size=50,
                **dict.fromkeys(["encoder_layers", "decoder_layers"], 2),
                **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
                **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 24),
                **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
            )
        ),
        lambda dtype: {"input_features": torch.randn(3, 5, 14).to(dtype)} | target(),
        masks=((TARGET, ["model.decoder", "proj_out"]),),
        padding=padding_of_whisper,
        self_attention="model.decoder.layers.{}.self_attn",
        cross_attention="model.decoder.layers.{}.encoder_attn",
    ),
    "vit": Case(
        lambda: hf.ViTModel(hf.ViTConfig(**SIZES, intermediate_size=24, image_size=32)),
        lambda dtype: {"pixel_values": torch.randn(2, 3, 32, 32).to(dtype)},
        masks=(),
        padding=lambda path: None,
    ),
    "mobilenet": Case(
        lambda: timm.create_model("mobilenetv3_small_050", num_classes=10),
        lambda dtype: {"x": torch.randn(2, 3, 32, 32).to(dtype)},
        masks=(),
        padding=lambda path: None,
    ),
}
DECODERS = [name for name, case in CASES.items() if case.self_attention]

GRIDS = [
    (cb.Recipe("minmax", symmetric=True, convention="pytorch"), {"type": "int"}),
    (cb.Recipe("minmax", convention="pytorch"), {"type": "int", "symmetric": False}),
    (cb.Recipe("minmax", format="fp8_e4m3"), {"type": "float"}),
]


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def dtype(request):
    return request.param


class Subject:
    """A model, and two batches for it."""

    def __init__(self, name, dtype):
        torch.manual_seed(0)
        self.case, self.dtype = CASES[name], dtype
        self.model = self.build()
        self.batches = [self.case.batch(dtype) for _ in range(2)]
        self.layers = {
            path: module
            for path, module in self.model.named_modules()
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | MixtralExperts)
        }

    def build(self):
        model = self.case.build().to(self.dtype).eval()
        for module in model.modules():
            # With their initial statistics, a deep network's activations shrink to nothing.
            if isinstance(module, nn.BatchNorm2d):
                module.train()
        return model

    @torch.no_grad()
    def run(self):
        return [self.model(**batch) for batch in self.batches]

    def calibrate(self, net, reported, **arguments):
        warning = pytest.warns(cb.CalibrantWarning) if reported else contextlib.nullcontext()
        with warning, cb.torch.attach(self.model, net, **arguments) as hooks:
            for mask, include in self.case.masks:
                hooks.mask(mask, include=include)
            self.run()
        assert [name for names in hooks.omissions.values() for name in names] == list(reported)

    def by_plain_hooks(self, capture):
        """All the values of each layer's first input, or of its output, without the padding."""
        seen = collections.defaultdict(list)
        with contextlib.ExitStack() as handles:
            for path, layer in self.layers.items():

                def hook(_, args, output, path=path):
                    x = args[0] if capture == "input" else output
                    if (keep := self.case.padding(path)) is not None:
                        x = x.reshape(*keep.shape, -1)[keep]
                    seen[path].append(x.flatten().float().clone())

                handles.enter_context(layer.register_forward_hook(hook))
            self.run()
        return {path: torch.cat(parts) for path, parts in seen.items()}

    def cached(self):
        """All that the model's own cache holds, without the padding, by its scale's stem."""
        seen = collections.defaultdict(list)
        for output in self.run():
            cache, case = output.past_key_values, self.case
            caches = [(case.self_attention, cache)]
            if case.cross_attention:
                caches = [
                    (case.self_attention, cache.self_attention_cache),
                    (case.cross_attention, cache.cross_attention_cache),
                ]
            for pattern, cache in caches:
                for i, layer in enumerate(cache.layers):
                    path = pattern.format(i)
                    (projection,) = {f"{path}.k", f"{path}.k_proj"} & self.layers.keys()
                    keep = case.padding(projection)
                    for stem, x in (("k", layer.keys), ("v", layer.values)):
                        x = x if keep is None else x.transpose(1, 2)[keep]
                        seen[f"{path}.{stem}"].append(x.flatten().float())
        return {stem: torch.cat(parts) for stem, parts in seen.items()}


def assert_has_the_consumers_scales(state, values, arguments):
    expected = {}
    for stem, x in values.items():
        scale, zero_point = calculate_qparams(x.min()[None], x.max()[None], arguments)
        expected[f"{stem}_scale"] = scale
        if not arguments.symmetric:
            expected[f"{stem}_zero_point"] = zero_point
    torch.testing.assert_close(state, expected, rtol=0, atol=0)


def load(model, config, state):
    """The scales that the consumer still lacks, and the keys that it has no parameter for."""
    ct.apply_quantization_config(model, config)
    missing, unexpected = model.load_state_dict(state, strict=False)
    for key in state.keys() - unexpected:
        loaded = model.get_parameter(key)
        assert loaded.equal(state[key].to(loaded.dtype))
    return {key for key in missing if key.endswith("_scale")}, set(unexpected)


@pytest.mark.parametrize("name", CASES)
def test_input_scales_in_compressed_tensors(net, name, dtype):
    subject = Subject(name, dtype)
    subject.calibrate(net, subject.case.reported, include=list(subject.layers), capture="input")
    inputs = {f"{path}.input": x for path, x in subject.by_plain_hooks("input").items()}

    for recipe, grid in GRIDS:
        # Fused experts also take the router's weights, which have no scale.
        left_out = pytest.warns(cb.CalibrantWarning, match="experts:2")
        with left_out if name == "mixtral" else contextlib.nullcontext():
            state = safetensors.torch.load(net.export("compressed-tensors", recipe))
        arguments = ct.QuantizationArgs(num_bits=8, strategy="tensor", **grid)
        assert_has_the_consumers_scales(state, inputs, arguments)

        scheme = ct.QuantizationScheme(targets=list(subject.layers), input_activations=arguments)
        config = ct.QuantizationConfig(config_groups={"all": scheme})
        lacking, unused = load(subject.build(), config, state)
        assert not lacking
        # The consumer quantizes neither convolutions nor fused experts.
        assert {key.rpartition(".")[0] for key in unused} == {
            path for path, layer in subject.layers.items() if not isinstance(layer, nn.Linear)
        }


@pytest.mark.parametrize("name", CASES)
def test_the_defaults_give_output_scales_in_compressed_tensors(net, name, dtype):
    subject, seen = Subject(name, dtype), collections.defaultdict(list)
    for path, module in subject.model.named_modules():

        def hook(_, args, output, path=path):
            x = output[0] if isinstance(output, tuple) else output
            seen[f"{path}.output"].append(x.flatten().float().clone())

        if isinstance(module, MixtralExperts) or not list(module.children()):
            module.register_forward_hook(hook)
    # Some layers never run, such as the dropout that a fused attention does without.
    with warnings.catch_warnings(action="ignore", category=cb.CalibrantWarning):
        with cb.torch.attach(subject.model, net) as hooks:
            subject.run()
        recipe, grid = GRIDS[0]
        state = safetensors.torch.load(net.export("compressed-tensors", recipe, missing="skip"))

    assert seen.keys().isdisjoint(f"{path}.output" for path in hooks.unfired)
    reported = [name for names in hooks.omissions.values() for name in names]
    assert reported == hooks.unfired + [each for each in subject.case.reported if "experts" in each]
    arguments = ct.QuantizationArgs(num_bits=8, strategy="tensor", **grid)
    outputs = {stem: torch.cat(parts) for stem, parts in seen.items()}
    assert_has_the_consumers_scales(state, outputs, arguments)
    scheme = ct.QuantizationScheme(targets=["Linear"], output_activations=arguments)
    lacking, _ = load(subject.build(), ct.QuantizationConfig(config_groups={"all": scheme}), state)
    assert not lacking


@pytest.mark.parametrize("name", DECODERS)
def test_kv_cache_scales_in_compressed_tensors(net, name, dtype):
    subject = Subject(name, dtype)
    subject.calibrate(net, (), capture="kv_cache")
    cached = subject.cached()

    for recipe, grid in GRIDS:
        state = safetensors.torch.load(net.export("compressed-tensors", recipe))
        arguments = ct.QuantizationArgs(num_bits=8, strategy="tensor", **grid)
        assert_has_the_consumers_scales(state, cached, arguments)
        config = ct.QuantizationConfig(config_groups={}, kv_cache_scheme=arguments)
        lacking, unused = load(subject.build(), config, state)
        # The consumer does not know T5's attention, and takes Whisper's encoder to have a cache.
        assert unused == (state.keys() if name == "t5" else set())
        assert all(key.startswith("model.encoder.") for key in lacking)


@pytest.mark.parametrize("name", CASES)
def test_output_ranges_in_the_other_formats(net, name, dtype, tmp_path):
    subject = Subject(name, dtype)
    # Only the pytorch format has one entry for all of a module's calls.
    for scope, pool_calls in (("apart", False), ("pooled", True)):
        subject.calibrate(
            net.scope(scope),
            subject.case.reported,
            include=list(subject.layers),
            pool_calls=pool_calls,
        )
    outputs, recipe = subject.by_plain_hooks("output"), cb.Recipe("minmax")

    state = safetensors.torch.load(net.scope("apart").export("pytorch", recipe))
    assert {key.removesuffix(".scale") for key in state if key.endswith(".scale")} == set(outputs)
    for path, x in outputs.items():
        observed, loaded = (ao.FakeQuantize(ao.MinMaxObserver) for _ in range(2))
        loaded.load_state_dict({key: state[f"{path}.{key}"] for key in loaded.state_dict()})
        assert loaded(x).equal(observed(x)), path
        assert (loaded.scale, loaded.zero_point) == (observed.scale, observed.zero_point), path

    pooled = net.scope("pooled")
    tensors = json.loads(pooled.export("json", recipe))["tensors"]
    assert {
        path: (each["count"], np.float32(each["min"]), np.float32(each["max"]))
        for path, each in tensors.items()
    } == {path: (len(x), x.min().item(), x.max().item()) for path, x in outputs.items()}

    (tmp_path / "cache").write_bytes(pooled.export("tensorrt", recipe))
    assert import_scales_from_calib_cache(tmp_path / "cache") == {
        f"{path}_scale": np.float32(x.abs().max().item() / 127) for path, x in outputs.items()
    }

    (tmp_path / "ranges.json").write_bytes(pooled.export("onnxruntime", recipe))
    ranges = load_tensors_data(tmp_path / "ranges.json")
    assert {path: [end.item() for end in ranges[path].range_value] for path in ranges} == {
        path: [x.min().item(), x.max().item()] for path, x in outputs.items()
    }
