"""Each export, loaded by its real consumer."""

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import torch
import transformers
from compressed_tensors import quantization as ct
from compressed_tensors.quantization.utils import calculate_qparams
from modelopt.onnx.quantization.calib_utils import import_scales_from_calib_cache
from onnxruntime.quantization import QuantType, quantize_static
from torch import nn
from torch.ao import quantization as ao

import calibrant as cb

X = torch.randn(64, 16, generator=torch.Generator().manual_seed(0)) * 3 + 1


class OneBatch:
    def __init__(self):
        self.batches = [{"x": X.numpy()}]

    def get_next(self):
        return self.batches.pop() if self.batches else None


def test_onnxruntime_makes_the_model_that_its_own_calibrator_makes(net, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        net (float[64, 16] x) => (float[64, 16] y) {
            "/fc/out" = MatMul(x, w)
            y = Add("/fc/out", x)
        }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[:16].numpy(), "w"))
    onnx.save(model, tmp_path / "float.onnx")
    cb.onnx.calibrate(model, [X], net)
    (tmp_path / "ranges.json").write_bytes(net.export("onnxruntime", cb.Recipe("minmax")))

    def outputs(**source):
        path = tmp_path / "int8.onnx"
        quantize_static(tmp_path / "float.onnx", path, activation_type=QuantType.QUInt8, **source)
        return onnxruntime.InferenceSession(path).run(None, {"x": X.numpy()})[0]

    ours = outputs(calibration_cache_path=tmp_path / "ranges.json")
    np.testing.assert_array_equal(ours, outputs(calibration_data_reader=OneBatch()))
    assert 100 < len(np.unique(ours)) <= 256


@pytest.mark.parametrize("per_channel", [False, True])
def test_pytorch_loads_the_state_that_its_own_observer_finds(net, per_channel):
    def make():
        observer = (
            ao.PerChannelMinMaxObserver.with_args(ch_axis=1) if per_channel else ao.MinMaxObserver
        )
        return nn.ModuleDict({"q": ao.FakeQuantize(observer)})

    observed, loaded = make(), make()
    expected = observed.q(X)
    net.observe("q", X, axis=1)
    data = net.export("pytorch", cb.Recipe("minmax", per_channel=per_channel))
    loaded.load_state_dict(safetensors.torch.load(data))
    loaded.q(X * 100)  # It must not observe this.
    assert loaded.q(X).equal(expected)


def test_modelopt_reads_the_tensorrt_cache(net, tmp_path):
    net.observe("/conv/out", X)
    net.observe("unit", [-1.0, 0.5])
    (tmp_path / "cache").write_bytes(net.export("tensorrt", cb.Recipe("minmax")))
    assert import_scales_from_calib_cache(tmp_path / "cache") == {
        "/conv/out_scale": np.float32(X.abs().max().item() / 127),
        "unit_scale": np.float32(1 / 127),
    }


@pytest.mark.parametrize(
    ("recipe", "grid"),
    [
        (cb.Recipe("minmax", symmetric=True, convention="pytorch"), {"type": "int"}),
        (cb.Recipe("minmax", convention="pytorch"), {"type": "int", "symmetric": False}),
        (cb.Recipe(format="fp8_e4m3"), {"type": "float"}),
    ],
    ids=["symmetric", "affine", "fp8"],
)
def test_compressed_tensors_takes_the_scales_that_it_would_compute(net, recipe, grid):
    config = transformers.LlamaConfig(
        num_hidden_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        intermediate_size=16,
        vocab_size=50,
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with (
        cb.torch.attach(model, net, include="*_proj", capture="input"),
        cb.torch.attach(model, net, capture="kv_cache"),
    ):
        model(torch.arange(12).view(2, 6))
    state = safetensors.torch.load(net.export("compressed-tensors", recipe))

    arguments = ct.QuantizationArgs(num_bits=8, strategy="tensor", **grid)
    scheme = ct.QuantizationScheme(targets=["re:.*_proj"], input_activations=arguments)
    ct.apply_quantization_config(
        model, ct.QuantizationConfig(config_groups={"all": scheme}, kv_cache_scheme=arguments)
    )
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert unexpected == []
    assert [key for key in missing if key.endswith("_scale")] == []

    assert len(net.list()) == 9
    for stats in net.list():
        name = stats.name.removeprefix(f"{net.path}/")
        prefix = f"{name}_" if name.endswith((".k", ".v")) else f"{name}.input_"
        scale, zero_point = calculate_qparams(
            torch.tensor([stats.min]), torch.tensor([stats.max]), arguments
        )
        assert model.get_parameter(f"{prefix}scale").equal(scale)
        if not arguments.symmetric:
            assert model.get_parameter(f"{prefix}zero_point").equal(zero_point)
