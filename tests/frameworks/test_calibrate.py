"""What cb.torch.calibrate leaves in a scope."""

import copy
import itertools

import numpy as np
import pytest
import torch
import transformers
from language_models import inputs_of, text, tiny
from torch import nn

import calibrant as cb
from calibrant._calls import tiles

BATCHES = text(4)
DOWN = "model.layers.1.mlp.down_proj"


def assert_moments(found, rows, tolerance=1e-5):
    products = (rows.T @ rows).numpy()
    sizes = np.sqrt(products.diagonal())
    assert found.count == len(rows)
    assert (abs(found.products - products) <= tolerance * np.outer(sizes, sizes)).all()
    np.testing.assert_allclose(found.magnitudes, rows.abs().sum(0), rtol=tolerance)


@pytest.mark.parametrize("exact", [False, True])
def test_second_moments_are_those_of_the_tokens_that_count(net, exact):
    model = tiny().train()
    before = copy.deepcopy(model.state_dict())
    assert cb.torch.calibrate(model, BATCHES, net, exact=exact) == cb.torch.Calibrated(
        4, 1 + exact, True
    )
    assert model.training
    assert all(x.equal(before[key]) for key, x in model.state_dict().items())
    assert all(p.grad is None for p in model.parameters())

    for path in DOWN, "model.layers.0.self_attn.q_proj":
        rows = inputs_of(model, path, BATCHES)
        assert_moments(found := net.second_moments(path), rows)
        assert found.is_exact == exact
        np.testing.assert_array_equal(net.get(path).channels.max, rows.amax(0))
    assert net.get("model.layers.0.self_attn.k").count == len(rows) * 64
    with pytest.raises(cb.NoData, match="k_proj: it has no second moments"):
        net.second_moments("model.layers.0.self_attn.k_proj")


def wiring(net, block):
    found = {s.name.partition(block)[2]: s.description for s in net.list() if block in s.name}
    links = {name: each.same_as or each.scaled_by for name, each in found.items()}
    return {name: link.partition(block)[2] for name, link in links.items() if link}


ATTENTION = {"self_attn.k_proj": "self_attn.q_proj", "self_attn.v_proj": "self_attn.q_proj"}
ATTENTION |= {"self_attn.o_proj": "self_attn.v_proj"}
MLP = {"mlp.up_proj": "mlp.gate_proj", "mlp.down_proj": "mlp.up_proj"}
NORMS = {"self_attn.q_proj": "input_layernorm", "mlp.gate_proj": "post_attention_layernorm"}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("Llama", ATTENTION | MLP | NORMS),
        ("Gemma", ATTENTION | MLP),  # Its normalization multiplies by 1 + weight.
        (
            "Phi3",
            {
                "self_attn.qkv_proj": "input_layernorm",
                "self_attn.o_proj": "self_attn.qkv_proj",
                "mlp.gate_up_proj": "post_attention_layernorm",
                "mlp.down_proj": "mlp.gate_up_proj",
            },
        ),
        # Its heads interleave queries, keys and values, and GELU lets no scale through.
        (
            "GPTNeoX",
            {
                "attention.query_key_value": "input_layernorm",
                "mlp.dense_h_to_4h": "post_attention_layernorm",
            },
        ),
    ],
)
def test_it_finds_shared_inputs_and_what_can_scale_them(net, kind, expected):
    cb.torch.calibrate(tiny(kind, torch.bfloat16), BATCHES[:1], net)
    assert wiring(net, "layers.1.") == expected


def test_a_normalization_that_also_feeds_the_residual_scales_nothing(net):
    config = transformers.BertConfig(
        num_hidden_layers=2, hidden_size=16, num_attention_heads=2, intermediate_size=32
    )
    cb.torch.calibrate(transformers.BertModel(config), BATCHES[:1], net)
    assert set(wiring(net, "layer.1.").values()) == {"attention.self.query"}


def test_each_expert_has_its_own_tokens_while_the_job_runs(net):
    model, seen, routes = tiny("Qwen3Moe"), [], []
    experts = model.model.layers[1].mlp.experts

    def batches():
        yield BATCHES[0]
        seen.append(net.get("model.layers.1.mlp.experts.11.down_proj").channels.count[0])
        yield from BATCHES[1:]

    cb.torch.calibrate(model, batches(), net)
    with experts.register_forward_pre_hook(lambda _, args: routes.append(args[1])):
        rows = inputs_of(model, "model.layers.1.mlp.experts", BATCHES)
    counted = torch.cat([batch["attention_mask"].flatten() for batch in BATCHES]).bool()
    is_own = (torch.cat(routes)[counted] == 11).any(1)
    assert seen == [is_own[: BATCHES[0]["attention_mask"].sum()].sum()]
    assert_moments(net.second_moments("model.layers.1.mlp.experts.11.gate_proj"), rows[is_own])
    gate, up = (rows[is_own] @ experts.gate_up_proj[11].detach().double().T).chunk(2, 1)
    hidden = nn.functional.silu(gate) * up
    assert_moments(net.second_moments("model.layers.1.mlp.experts.11.down_proj"), hidden, 1e-4)


def test_an_encoder_and_its_decoder_have_their_own_masks(net):
    config = transformers.T5Config(
        vocab_size=96, d_model=16, d_ff=32, d_kv=8, num_layers=1, num_heads=2
    )
    source, target = BATCHES[:2]
    batch = {**source, **{f"decoder_{name}": x for name, x in target.items()}}
    cb.torch.calibrate(transformers.T5ForConditionalGeneration(config), [batch], net)
    attention = "decoder.block.0.layer.1.EncDecAttention"
    assert net.get(f"{attention}.k").count == source["attention_mask"].sum() * 16
    assert net.get(f"{attention}.q").count == target["attention_mask"].sum() * 16


def test_tuples_and_tensors_are_batches_too(client):
    model = tiny()
    pairs = [(batch["input_ids"], batch["attention_mask"]) for batch in BATCHES]
    cb.torch.calibrate(model, pairs, net := client.scope("tuples"), schemes="imatrix")
    assert net.get(DOWN).count == 384 * sum(mask.sum() for _, mask in pairs)
    cb.torch.calibrate(model, [ids for ids, _ in pairs], net := client.scope("tensors"), schemes=[])
    assert net.get(DOWN).count == 384 * 4 * 3 * 40
    with pytest.raises(cb.NoData):
        net.second_moments(DOWN)


def test_a_worker_that_fails_anywhere_and_runs_again_counts_once(net, monkeypatch):
    model, batches, call = tiny(), text(10), cb._calls.merge._call
    for allowed in 1, 2, 3, 4, 9:
        left = iter(range(allowed))

        def failing(*arguments, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return call(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(cb._calls.merge, "_call", failing)
            with pytest.raises(KeyboardInterrupt):
                cb.torch.calibrate(model, batches, net, key="shard 3")
    assert cb.torch.calibrate(model, batches, net, key="shard 3", memory=500_000).merged
    assert not cb.torch.calibrate(model, batches, net, key="shard 3").merged
    for path in DOWN, "model.layers.0.mlp.down_proj":
        assert_moments(net.second_moments(path), rows := inputs_of(model, path, batches))
        assert net.get(path).count == rows.numel()


def test_a_key_takes_what_a_run_for_more_schemes_adds(net):
    cb.torch.calibrate(model := tiny(), BATCHES, net, schemes="w4a16", key="0")
    assert cb.torch.calibrate(model, BATCHES, net, key="0").merged
    token_count = sum(batch["attention_mask"].sum() for batch in BATCHES)
    assert net.get("model.layers.0.self_attn.k").count == token_count * 64
    assert net.get(DOWN).count == token_count * 384


def test_labels_are_never_taken_for_inputs(client):
    ids, mask = BATCHES[0].values()
    labels = ids.where(mask == 1, -100)
    with pytest.raises(cb.InvalidArgument, match="other values than 0 and 1"):
        cb.torch.calibrate(tiny(), [(ids, labels)], client.scope("tuple"))

    pairs = torch.utils.data.TensorDataset(torch.randn(10, 4), torch.arange(10))
    cb.torch.calibrate(nn.Sequential(nn.Linear(4, 3)), torch.utils.data.DataLoader(pairs), client)
    assert client.get("0").count == 40

    config = transformers.T5Config(d_model=32, d_ff=64, num_layers=1, decoder_start_token_id=0)
    model, t5 = transformers.T5ForConditionalGeneration(config), client.scope("t5")
    cb.torch.calibrate(model, [{"input_ids": ids, "labels": labels}], t5)
    assert t5.get("decoder.block.0.layer.0.SelfAttention.q").count == mask.sum() * 32


def test_little_memory_takes_several_passes_or_the_diagonal(client, capsys):
    model, rows = tiny(), inputs_of(tiny(), DOWN, BATCHES)
    net = client.scope("passes")
    assert cb.torch.calibrate(model, BATCHES, net, memory=700_000).pass_count == 2
    assert "second moments take 1.2 MiB, in 2 passes" in capsys.readouterr().err
    assert_moments(net.second_moments(DOWN), rows)

    net = client.scope("diagonal")
    with pytest.raises(cb.InvalidArgument, match="can be read only once"):
        cb.torch.calibrate(model, iter(BATCHES), net, memory=700_000)
    with pytest.raises(cb.ResourceExhausted, match="0.mlp.down_proj: .* diagonal=True"):
        cb.torch.calibrate(model, BATCHES, net, memory=400_000)
    assert net.list() == []
    cb.torch.calibrate(model, BATCHES, net, memory=400_000, diagonal=True)
    found = net.second_moments(DOWN)
    assert (found.count, found.full_count) == (len(rows), 0)
    blocks = torch.block_diag(*(x.T @ x for x in rows.split(256, 1)))
    np.testing.assert_allclose(found.products, blocks, atol=1e-5 * blocks.max().item())


def test_a_worker_that_dies_within_a_matrix_leaves_none(net, monkeypatch):
    def send_a_half(connection, scope, name, tiles, key):
        if name == DOWN and next(calls):
            raise KeyboardInterrupt
        return send(connection, scope, name, tiles, key)

    send, calls = tiles.send, itertools.count()
    with monkeypatch.context() as patch:
        patch.setattr(tiles, "send", send_a_half)
        with pytest.raises(KeyboardInterrupt):
            cb.torch.calibrate(tiny(), BATCHES, net, key="0")
    with pytest.raises(cb.NoData, match="only a part"):
        net.second_moments(DOWN)
    cb.torch.calibrate(tiny(), BATCHES, net, key="0")
    assert_moments(net.second_moments(DOWN), inputs_of(tiny(), DOWN, BATCHES))


def test_the_exact_form_refuses_batches_that_change_between_passes(net):
    class Growing:
        scale = 1

        def __iter__(self):
            self.scale *= 8
            yield self.scale * torch.ones(5, 4)

    with pytest.raises(cb.InvalidArgument, match="the same batches both times"):
        cb.torch.calibrate(nn.Sequential(nn.Linear(4, 3)), Growing(), net, exact=True)


@pytest.mark.parametrize(
    ("batches", "error", "message"),
    [
        ([], cb.NoData, "no batches"),
        (BATCHES[0], cb.InvalidArgument, "put it in a list"),
        (["Some text."], cb.InvalidArgument, "tokenizer first"),
        ([{"input_ids": [[1, 2]]}], cb.InvalidArgument, "return_tensors"),
        ([BATCHES[0] | {"attention_mask": torch.ones(3, 1, 40, 40)}], cb.InvalidArgument, "time"),
    ],
)
def test_wrong_batches_are_named(net, batches, error, message):
    with pytest.raises(error, match=message):
        cb.torch.calibrate(tiny(), batches, net)
    assert net.list() == []


def test_a_sensitivity_predicts_what_noise_does(net):
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 10)), torch.randn(4000, 8)
    cb.torch.calibrate(model, [x], net)
    with torch.no_grad():
        p, q = (model(each).double().log_softmax(1) for each in (x, x + 0.1 * torch.randn_like(x)))
    measured = (p.exp() * (p - q)).sum(1).mean().item()
    assert net.get("0").description.sensitivity * 0.1**2 == pytest.approx(measured, rel=0.1)

    stats = net.get("0", recipe := cb.Recipe("minmax", bits=5))
    with torch.no_grad():
        q = model(cb.fake_quantize(x, recipe).values).double().log_softmax(1)
    assert stats.estimated_damage == pytest.approx(
        (p.exp() * (p - q)).sum(1).mean().item(), rel=0.1
    )
