"""The block formats beside torchao, compressed-tensors and Model Optimizer, bit for bit."""

import sys

import pytest
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationScheme
from conftest import ROOT
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from torchao.prototype.mx_formats.mx_tensor import to_dtype

import calibrant as cb

sys.path.append(str(ROOT / "bench"))
import block_peers as peers

CT = "compressed-tensors"
MX = [
    cb.Recipe(format=format, scale_rule=rule)
    for format in peers.MX_ELEMENTS
    for rule in ("floor", "even", "rceil")
]
NVFP4 = [cb.Recipe(format="nvfp4", convention=each) for each in (CT, "torchao", "modelopt")]
CT_MX = [cb.Recipe(format=each, convention=CT) for each in ("mxfp4", "mxfp6_e2m3", "mxfp8_e4m3")]
GROUPS = [
    cb.Recipe(bits=bits, group_size=(32, 64, 128)[bits % 3], symmetric=symmetric)
    for bits in range(2, 9)
    for symmetric in (False, True)
]
OTHERS = [
    cb.Recipe(format="fp8_e4m3", group_size=128),
    cb.Recipe(format="fp8_e4m3", block=(128, 128)),
    cb.Recipe(format="fp8_e4m3", block=(3, 48)),
    cb.Recipe(format="fp8_e4m3", per_token=True),
    cb.Recipe(per_token=True, symmetric=True),
    cb.Recipe(per_token=True),
]
GRIDS = [
    cb.Recipe(convention=CT, per_channel=per_channel, **levels)
    for levels in ({"format": "fp8_e4m3"}, {"symmetric": True}, {}, {"bits": 4})
    for per_channel in (False, True)
]
RECIPES = MX + NVFP4 + CT_MX + GROUPS + OTHERS + GRIDS

pytestmark = [
    pytest.mark.downloads,
    pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str),
]


def assert_same_bits(got, want, where=...):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    bits = getattr(torch, f"int{8 * got.itemsize}")
    differs = (got.view(bits) != want.view(bits)) & ~(got.isnan() & want.isnan())
    assert not differs[where].any(), (got[where][differs[where]], want[where][differs[where]])


def assert_like_library(x, recipe, where=...):
    got = cb.fake_quantize(x, recipe, axis=0).values
    assert_same_bits(got, peers.library_of(recipe)(x, recipe), where)


@pytest.fixture(scope="module")
def real_tensors():
    """Some of DistilGPT2's weights, and the inputs that those layers get."""
    model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2").eval()
    tensors = []
    for layer in (model.h[0].attn.c_proj, model.h[2].mlp.c_proj):
        tensors.append(layer.weight.detach().T[:160].contiguous())
        layer.register_forward_pre_hook(lambda _, inputs: tensors.append(inputs[0][0]))
    with torch.no_grad():
        model(torch.arange(40)[None] * 37 + 11)
    return tensors


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_real_model_s_weights_and_activations(real_tensors, recipe, dtype):
    for x in real_tensors:
        assert_like_library(x.to(dtype), recipe)


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_ties(recipe, dtype):
    """Each row's peak makes some format's scale a power of two, and the rest are dyadic."""
    peaks = torch.tensor([1.5, 3.5, 7.5, 15.5, 31.5, 63.5, 127.5, 6, 7, 4, 448 / 64, 2688 / 256])
    steps = torch.randint(-128, 129, (len(peaks), 16, 128), generator=torch.manual_seed(0))
    x = steps / 128 * 2 ** peaks.log2().floor()[:, None, None]
    x[..., ::16], x[..., 1::16], x[..., 2::16] = peaks[:, None, None], -peaks[:, None, None], -0.0
    for rows in x:
        assert_like_library(rows.to(dtype), recipe)


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_every_bfloat16_pattern(recipe, dtype):
    """In order, so that each is near its block's peak, and shuffled within a few binades."""
    patterns = torch.arange(1 << 16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)
    finite = patterns[patterns.isfinite()].to(dtype)
    jitter = torch.rand(len(finite), generator=torch.manual_seed(0)) * 1500
    mixed = finite[(torch.arange(len(finite)) % (len(finite) // 2) + jitter).argsort()]
    for x in finite.view(-1, 128), mixed.view(-1, 128):
        # NVFP4 and the grids have a range, and so take a few binades at a time.
        for part in x.split(30) if recipe.has_range else [x]:
            peaks = part.abs().view(len(part), -1, 32).amax(2).repeat_interleave(32, 1)
            if recipe in MX:  # torchao mis-scales a block whose scale is the least.
                least = (
                    cb.fake_quantize(part, recipe, codes=True).scales.repeat_interleave(32, 1) == 0
                )
                assert_like_library(part, recipe, ~least)
            elif recipe in GRIDS:  # The ends of a range are kept within these.
                if peaks.min() > 2**-100 and peaks.max() < 2.0**126:
                    assert_like_library(part, recipe)
            elif recipe in NVFP4[1:] and peaks.max() < 2**-110:  # Their global scale underflows.
                assert cb.fake_quantize(part, recipe).values.isfinite().all()
            elif recipe in CT_MX:  # It rounds a peak near the greatest value to infinity.
                assert_like_library(part, recipe, peaks < 1.75 * 2**127)
            else:
                assert_like_library(part, recipe)

    if recipe not in GRIDS:  # The other patterns are NaN and the infinities.
        x = torch.ones(256, 128, dtype=dtype)
        x[:, 0] = patterns[~patterns.isfinite()]
        assert cb.fake_quantize(x, recipe).values[:, :16].isnan().all()


def test_model_optimizer_s_mxfp8_is_the_rule_rceil(real_tensors, dtype):
    recipe = cb.Recipe(format="mxfp8_e4m3", scale_rule="rceil")
    for x in real_tensors:
        ragged = x[:, :100].to(dtype).contiguous()
        assert_same_bits(cb.fake_quantize(ragged, recipe).values, peers.by_modelopt(ragged, recipe))


def compressor_of(recipe):
    if recipe.format == "int":
        return "pack-quantized" if recipe.group_size or recipe.bits < 8 else "int-quantized"
    packed = {"nvfp4": "nvfp4", "mxfp4": "mxfp4", "mxfp6_e2m3": "mxfp6"}
    if recipe.format in packed:
        return f"{packed[recipe.format]}-pack-quantized"
    return "mxfp8-quantized" if recipe.format == "mxfp8_e4m3" else "float-quantized"


@pytest.mark.parametrize("recipe", NVFP4[:1] + CT_MX + GROUPS + OTHERS[:2] + GRIDS, ids=str)
def test_compressed_tensors_packs_the_same_codes_and_unpacks_ours(real_tensors, recipe, dtype):
    x = real_tensors[0].to(dtype)
    ours = cb.fake_quantize(x, recipe, axis=0, codes=True)
    arguments = peers.compressed_arguments(recipe)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    compressor = BaseCompressor.get_value_from_registry(compressor_of(recipe))
    names = "weight_scale", "weight_zero_point", "weight_global_scale"
    scales = zip(names, peers.compressed_scales(x, arguments), strict=True)
    theirs = compressor.compress({"weight": x} | {k: v for k, v in scales if v is not None}, scheme)

    state = {"weight_packed" if "weight_packed" in theirs else "weight": ours.codes}
    given = zip(names, (ours.scales, ours.zero_points, ours.global_scale), strict=True)
    state |= {name: tensor for name, tensor in given if tensor is not None}
    assert state.keys() == theirs.keys() - {"weight_shape"}
    for name, tensor in state.items():
        assert (tensor.dtype, tensor.shape) == (theirs[name].dtype, theirs[name].shape), name
        assert tensor.flatten().view(torch.uint8).equal(theirs[name].flatten().view(torch.uint8))

    if "weight_shape" in theirs:
        state["weight_shape"] = torch.tensor(x.shape)
    unpacked = compressor.decompress(state, scheme)["weight"]  # Some are always in bfloat16.
    assert unpacked.equal(ours.values.to(unpacked.dtype))


@pytest.mark.parametrize("recipe", MX + NVFP4[1:2], ids=str)
def test_torchao_has_the_same_codes_and_unpacks_ours(real_tensors, recipe, dtype):
    x = real_tensors[0].to(dtype)
    ours, theirs = cb.fake_quantize(x, recipe, codes=True), peers.torchao_codes(x, recipe)
    codes = ours.codes.view(torch.uint8)
    if "fp6" in recipe.format:  # It keeps each in a byte of its own.
        words = (codes.view(len(x), -1, 3).int() << torch.tensor([0, 8, 16])).sum(2, keepdim=True)
        codes = (words >> torch.tensor([0, 6, 12, 18]) & 63).flatten(1).to(torch.uint8)
    assert codes.equal(theirs.qdata.view(torch.uint8))
    assert ours.scales.view(torch.uint8).equal(theirs.scale.view(torch.uint8))
    codes, scales = codes.view(theirs.qdata.dtype), ours.scales.view(theirs.scale.dtype)
    if recipe.format == "nvfp4":
        unpacked = type(theirs)(codes, scales, 16, dtype, ours.global_scale[0]).dequantize(dtype)
    else:
        unpacked = to_dtype(codes, scales, peers.MX_ELEMENTS[recipe.format], 32, dtype)
    assert_same_bits(ours.values, unpacked)


def test_model_optimizer_has_the_same_codes_and_unpacks_ours(real_tensors, dtype):
    x = real_tensors[0].to(dtype)
    ours = cb.fake_quantize(x, NVFP4[2], codes=True)
    assert ours.codes.equal(NVFP4QTensor.quantize(x, 16)[0]._quantized_data)
    unpacked = NVFP4QTensor(x.shape, dtype, ours.codes).dequantize(
        scale=ours.scales, double_scale=ours.global_scale, block_sizes={-1: 16}
    )
    assert_same_bits(ours.values, unpacked)
