"""Each name holds one tensor of one module, and says which."""

import collections
import dataclasses
import gc

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from transformers.modeling_outputs import BaseModelOutputWithPooling, CausalLMOutput

import calibrant as cb

ONE, TWO, THREE, FOUR = (torch.full((2,), float(value)) for value in range(1, 5))


def values(net):
    """Each name's only value."""
    found = {stats.name.removeprefix(f"{net.path}/"): stats for stats in net.list()}
    assert all(stats.min == stats.max for stats in found.values())
    return {name: stats.max for name, stats in found.items()}


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    extra: dict | None = None


Pair = collections.namedtuple("Pair", "first second")

# What a module returns in successive passes, and the names that result.
OUTPUTS = {
    "dict": ([{"logits": ONE}, {"loss": TWO, "logits": ONE}], {"0:logits": 1, "0:loss": 2}),
    "dict by number": ([{"0": ONE, "1": TWO}, {"1": TWO, "0": ONE}], {"0": 1, "0:1": 2}),
    "dataclass": ([Result(ONE), Result(ONE, {"a": TWO})], {"0:logits": 1, "0:extra.a": 2}),
    "namedtuple": ([Pair(ONE, TWO), Pair(None, TWO)], {"0": 1, "0:1": 2}),
    "dict in a tuple": (
        [(ONE, {"a": [TWO], "b": THREE}, FOUR), (ONE, {"b": THREE}, FOUR)],
        {"0": 1, "0:1.a.0": 2, "0:1.b": 3, "0:2": 4},
    ),
    "ModelOutput": (
        [BaseModelOutputWithPooling(last_hidden_state=ONE, pooler_output=TWO)],
        {"0": 1, "0:pooler_output": 2},
    ),
    "ModelOutput with a loss": (
        [CausalLMOutput(loss=TWO, logits=ONE), CausalLMOutput(logits=ONE, hidden_states=(THREE,))],
        {"0": 1, "0:loss": 2, "0:hidden_states.0": 3},
    ),
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_outputs_are_told_apart_by_key_and_leave_no_empty_name(net, kind):
    outputs, expected = OUTPUTS[kind]
    model = nn.Sequential(nn.Identity())
    with cb.torch.attach(model, net):
        for output in outputs:
            model(output)
    assert values(net) == expected


def test_a_tensor_that_moves_in_a_tuple_is_not_mixed_with_another(net):
    model = nn.Sequential(nn.Identity())
    hooks = cb.torch.attach(model, net)
    model((ONE, (TWO, THREE), FOUR))
    model((ONE, None, FOUR))
    with pytest.warns(cb.CalibrantWarning, match=r"another tensor's position.*: 0:\[2\]$"):
        hooks.detach()
    assert values(net) == {"0": 1, "0:1": 2, "0:2": 3, "0:3": 4, "0:[2]": 4}


def test_a_tuple_that_sometimes_starts_with_a_loss_is_not_mixed(net):
    model = nn.Sequential(nn.Identity())
    hooks = cb.torch.attach(model, net)
    model((ONE, TWO))
    model((THREE[0], ONE, TWO))
    with pytest.warns(cb.CalibrantWarning, match="another tensor's position"):
        hooks.detach()
    assert values(net) == {"0": 1, "0:1": 2, "0:[with_loss][0]": 3, "0:[with_loss][1]": 1, "0:2": 2}


class Adder(nn.Module):
    def forward(self, x=None, y=None, **others):
        return ONE


def test_keyword_inputs_are_told_apart_by_key(net):
    model = nn.ModuleDict({"add": Adder()})
    with cb.torch.attach(model, net, capture="input"):
        model.add(x=ONE, y=TWO, z=THREE)
        model.add(z=THREE, y=TWO, x=ONE)
        model.add(y=TWO)
        model.add(ONE, FOUR, z=THREE)
    assert values(net) == {"add": 1, "add:1": 4, "add:y": 2, "add:z": 3}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.cell = nn.Tanh(), nn.LSTMCell(2, 2)

    def forward(self, x):
        return self.last(self.cell(x, self.cell(x))[0])


def test_each_tensor_says_what_it_is(net):
    model = Recurrent().bfloat16()
    with cb.torch.attach(model, net):
        model(ONE.bfloat16())
    expected = [
        ("cell", "cell", None),
        ("cell:1", "cell", "1"),
        ("cell#1", "cell", None),
        ("cell#1:1", "cell", "1"),
        ("last", "last", None),
    ]
    for order, (name, module, port) in enumerate(expected):
        assert net.get(name).description == cb.Description(
            role="output", dtype="bfloat16", module=module, port=port, order=order
        )


def test_the_order_runs_on_through_passes_that_begin_elsewhere(net):
    model = nn.ModuleDict({"decoder": nn.Tanh(), "encoder": nn.Tanh()})
    with cb.torch.attach(model, net):
        model.decoder(model.decoder(model.encoder(ONE)))
    assert [net.get(name).description.order for name in ("encoder", "decoder")] == [0, 1]


def scales(net):
    recipe = cb.Recipe("minmax", symmetric=True, convention="pytorch")
    state = safetensors.torch.load(net.export("compressed-tensors", recipe))
    return {key: scale.item() * 127.5 for key, scale in state.items()}


def test_an_export_follows_the_role_and_not_the_name(net):
    model = nn.Sequential(collections.OrderedDict((n, nn.Linear(2, 2, False)) for n in "qkv"))
    for layer in model:
        layer.weight.data = 10 * torch.eye(2)
    with (
        cb.torch.attach(nn.ModuleDict({"attn": model}), net.scope("default")),
        cb.torch.attach(nn.ModuleDict({"attn": model}), net.scope("inputs"), capture="input"),
    ):
        model(TWO)
    net.declare("inputs/up.weight", role="weight")
    net.observe("inputs/up.weight", THREE)

    assert scales(net.scope("default")) == pytest.approx(
        {"attn.q.output_scale": 20, "attn.k.output_scale": 200, "attn.v.output_scale": 2000}
    )
    assert scales(net.scope("inputs")) == pytest.approx(
        {"attn.q.input_scale": 2, "attn.k.input_scale": 20, "attn.v.input_scale": 200}
        | {"up.weight_scale": 3}
    )


def test_a_module_called_twice_gives_one_scale(net):
    layer = nn.Linear(2, 2, False)
    layer.weight.data = 10 * torch.eye(2)
    model = nn.Sequential(layer, layer)
    with cb.torch.attach(model, net, capture="input"):
        model(TWO)
    assert values(net) == {"0": 2, "0#1": 20}
    assert scales(net) == pytest.approx({"0.input_scale": 20})


def test_hooks_that_are_never_detached_warn_when_their_model_goes(net):
    model = nn.ModuleDict({"idle": nn.Tanh()})
    cb.torch.attach(model, net, eager=False)
    with pytest.warns(cb.CalibrantWarning, match="never had a .* tensor: idle$"):  # noqa: PT031
        del model
        gc.collect()


@pytest.mark.parametrize(
    ("include", "unfired"), [(None, "idle"), (["embed", "act", "idle"], "embed, idle")]
)
def test_a_module_that_takes_only_ids_gets_no_name_and_an_idle_one_does(net, include, unfired):
    model = nn.ModuleDict({"embed": nn.Embedding(3, 2), "act": nn.Tanh(), "idle": Adder()})
    hooks = cb.torch.attach(model, net, capture="input", include=include)
    model.act(model.embed(torch.arange(3)))
    with pytest.warns(cb.CalibrantWarning, match=f"never had a .* tensor: {unfired}$"):
        hooks.detach()
    assert [(s.description.module, s.count) for s in net.list()] == [("act", 6), ("idle", 0)]


@pytest.fixture(scope="module")
def mixtral():
    config = transformers.MixtralConfig(
        num_hidden_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        num_key_value_heads=2,
        intermediate_size=24,
        num_local_experts=4,
        vocab_size=50,
    )
    return transformers.MixtralModel(config).eval()


FUSED = "fused experts.*: layers.0.mlp.experts.gate_up_proj, layers.0.mlp.experts.down_proj"


def test_fused_experts_give_their_input_and_what_is_inside_is_named(net, mixtral):
    seen = []
    hooks = cb.torch.attach(mixtral, net, capture="input")
    with mixtral.layers[0].mlp.register_forward_pre_hook(lambda _, args: seen.extend(args)):
        mixtral(torch.arange(12).view(2, 6))
    with pytest.warns(cb.CalibrantWarning, match=FUSED):
        hooks.detach()
    stats = net.get("layers.0.mlp.experts")
    assert (stats.count, stats.min, stats.max) == (12 * 16, seen[0].min(), seen[0].max())


@pytest.mark.parametrize("include", [nn.Linear, "*_proj", lambda _, m: isinstance(m, nn.Linear)])
def test_fused_experts_are_named_when_linear_layers_were_asked_for(net, mixtral, include):
    hooks = cb.torch.attach(mixtral, net, include=include)
    mixtral(torch.arange(12).view(2, 6))
    with pytest.warns(cb.CalibrantWarning, match=f"^these .*{FUSED}$"):
        hooks.detach()


def test_fused_experts_that_nobody_asked_for_are_not_named(net, mixtral):
    with cb.torch.attach(mixtral, net, include=iter(["*.q_proj"])) as hooks:
        mixtral(torch.arange(12).view(2, 6))
    assert hooks.omissions == {}
