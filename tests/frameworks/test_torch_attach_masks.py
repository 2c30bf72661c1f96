"""A mask leaves out the padding of the tensors that it is for, and of no others."""

import pytest
import torch
import transformers
from conftest import assert_describes
from torch import nn

import calibrant as cb

X = torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
SOURCE = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]).bool()
TARGET = torch.tensor([[1, 0, 0, 0, 0], [1, 1, 1, 1, 0]]).bool()


def counted_positions(net, width):
    return {stats.name.removeprefix(f"{net.path}/"): stats.count / width for stats in net.list()}


def test_flattened_tokens_are_masked(net):
    model = nn.Sequential(nn.Flatten(0, 1))
    with cb.torch.attach(model, net, axis=-1) as hooks, hooks.mask(SOURCE):
        model(X)
    assert_describes(net.get("0"), X[SOURCE], axis=1)


def test_an_expert_that_gets_as_many_tokens_as_there_are_is_not_masked_by_position(net):
    model = nn.ModuleDict({"experts": nn.ModuleList([nn.Identity()])})
    hooks = cb.torch.attach(model, net)
    hooks.mask(SOURCE)
    model.experts[0](X.flatten(0, 1).flip(0))
    with pytest.warns(cb.CalibrantWarning, match="mask did not fit these.*: experts.0$"):
        hooks.detach()
    assert_describes(net.get("experts.0"), X)


@pytest.mark.parametrize("shape", [(2, 5), (2, 5, 5, 3), (2, 5, 5)], ids=str)
def test_a_fit_that_may_be_a_coincidence_is_reported_unless_the_axes_are_given(net, shape):
    model = nn.Sequential(nn.Identity())
    hooks = cb.torch.attach(model, net)
    hooks.mask(SOURCE)
    model(torch.ones(shape))
    with pytest.warns(cb.CalibrantWarning, match="by coincidence.*: 0$"):
        hooks.detach()
    with cb.torch.attach(model, net) as hooks, hooks.mask(SOURCE, axes=(0, 1)):
        model(torch.ones(shape))


def test_a_batch_of_another_length_removes_the_doubt(net):
    model = nn.Sequential(nn.Identity())
    with cb.torch.attach(model, net) as hooks:
        for length in (4, 5, 2):
            hooks.mask(SOURCE[:, :length])
            model(X[:, :length])
    assert net.get("0").count == (6 + 7 + 4) * 4


@pytest.fixture(scope="module")
def t5():
    config = transformers.T5Config(
        num_layers=1, d_model=8, d_kv=4, num_heads=2, d_ff=8, vocab_size=8
    )
    return transformers.T5ForConditionalGeneration(config).eval()


def translate(t5):
    ids = torch.arange(10).view(2, 5) % 8
    t5(ids, SOURCE, decoder_input_ids=ids, decoder_attention_mask=TARGET, use_cache=True)


def is_on_source(name):
    return name.startswith("encoder") or name.endswith(("EncDecAttention.k", "EncDecAttention.v"))


# Ways to say it: the modules of the source's mask, and those of the target's.
SCOPES = [
    ("encoder", ["decoder", "lm_head"]),
    ("encoder.*", ["decoder.*", "lm_head"]),
    ("encoder", None),
    (None, ["decoder", "lm_head"]),
]


@pytest.mark.parametrize(("source", "target"), SCOPES, ids=str)
def test_an_encoder_and_a_decoder_of_one_length_have_their_own_masks(net, t5, source, target):
    with cb.torch.attach(t5, net, include=nn.Linear) as hooks:
        hooks.mask(SOURCE, include=source)
        hooks.mask(TARGET, include=target)
        translate(t5)
    counted = counted_positions(net, 8)
    assert len(counted) == 17
    assert counted == {name: 7 if is_on_source(name) else 5 for name in counted}


def test_one_mask_is_the_encoders_and_the_decoder_is_reported(net, t5):
    hooks = cb.torch.attach(t5, net, include=nn.Linear)
    hooks.mask(SOURCE)
    translate(t5)
    with pytest.warns(cb.CalibrantWarning, match="^one mask fits both the encoder and the decoder"):
        hooks.detach()
    counted = counted_positions(net, 8)
    assert counted == {name: 7 if is_on_source(name) else 10 for name in counted}
    (reported,) = hooks.omissions.values()
    assert set(reported) == {name for name in counted if not is_on_source(name)}


def test_the_cache_of_cross_attention_has_the_encoders_positions(net, t5):
    with cb.torch.attach(t5, net, capture="kv_cache", include="decoder.*") as hooks:
        hooks.mask(SOURCE, include="encoder")
        hooks.mask(TARGET, include="decoder")
        translate(t5)
    assert list(counted_positions(net, 8).values()) == [5, 5, 7, 7]


def test_pytorchs_own_transformer_passes_its_memory_by_position(net):
    model = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)
    with cb.torch.attach(model, net, capture="input", include="*.multihead_attn") as hooks:
        hooks.mask(SOURCE, include="encoder")
        hooks.mask(TARGET, include="decoder")
        model(X, X + 1)
    assert list(counted_positions(net, 4).values()) == [5, 7, 7]


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Identity(), nn.Identity()

    def forward(self, source, target):
        return self.encoder(source) + self.decoder(target)


def test_one_mask_on_an_unknown_kind_of_decoder_is_reported(net):
    model = TwoTowers()
    hooks = cb.torch.attach(model, net)
    hooks.mask(SOURCE)
    model(X, X)
    with pytest.warns(cb.CalibrantWarning, match="by coincidence.*: decoder$"):
        hooks.detach()


def test_masks_end_with_their_blocks(net):
    model = TwoTowers()
    with cb.torch.attach(model, net) as hooks:
        with hooks.mask(SOURCE), hooks.mask(None, include="decoder"):
            model(X, X)
        with hooks.mask(TARGET, include="decoder"):
            model(X, X)
        with pytest.raises(cb.InvalidArgument, match="'coder', which fits none"):
            hooks.mask(SOURCE, include="coder")
    assert_describes(net.get("encoder"), torch.cat([X[SOURCE], X.flatten(0, 1)]))
    assert_describes(net.get("decoder"), torch.cat([X[TARGET], X.flatten(0, 1)]))
