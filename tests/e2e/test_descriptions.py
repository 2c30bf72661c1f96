"""What a tensor records of itself, and how the exports follow that."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

import calibrant as cb

INT8 = cb.Recipe("minmax", symmetric=True, convention="pytorch")


def add(net, name, amax, **description):
    net.declare(name, **description)
    net.observe(name, [-amax / 2, amax])


def exported(net, format="compressed-tensors", recipe=INT8, **options):
    """The amax behind each scale in the file."""
    state = load(net.export(format, recipe, **options))
    assert not any(key.endswith("_zero_point") for key in state)
    return {key: round(x.item() * 127.5, 4) for key, x in state.items() if key.endswith("scale")}


def test_a_description_grows_and_is_durable(server):
    whole = cb.Description(role="input", dtype="bfloat16", module="fc", port="gate", order=0)
    with cb.Client(server.grpc) as client:
        client.declare("net/x", role="input", dtype="float32")
        client.declare("net/x", dtype="bfloat16", module="fc", port="gate", order=0)
        client.declare("net/x")
        client.observe("net/x", [1.0], settings=cb.Settings())
        client.scope("net").snapshot("v1")
        server.crash_and_restart()
        for snapshot in (None, "v1"):
            assert client.get("net/x", snapshot=snapshot).description == whole
    assert "input gate of fc, bfloat16, order 0" in server.text("get", "net/x")


def test_the_command_describes_a_tensor(server):
    np.save("x.npy", np.float32([1]))
    server.text("observe", "x", "x.npy", "--role", "weight", "--module", "fc")
    server.text("observe", "x", "x.npy", "--dtype", "float16", "--order", 3)
    assert server.json("get", "x")["description"] == {
        "role": "weight",
        "dtype": "float16",
        "module": "fc",
        "port": None,
        "order": 3,
        "graph_name": None,
    }
    assert "its role is weight, not input" in server.refusal("declare", "x", "--role", "input")


def test_a_description_alone_leaves_a_names_settings_as_they_are(net):
    collector = cb.Collector()
    for target in (net, collector):
        target.declare("x", axis=1, window=cb.last(4), histogram="none", recipe=INT8)
        target.declare("x", role="output")
    net.scope("merged").merge(collector)
    for name in ("x", "merged/x"):
        stats = net.get(name)
        assert stats.settings == cb.Settings(
            axis=1, window=cb.last(4), histogram="none", recipe=INT8
        )
        assert stats.description.role == "output"


def test_one_name_never_pools_two_roles(net):
    add(net, "fc", 2, role="input")
    with pytest.raises(cb.Conflict, match="fc: its role is input, not output"):
        net.declare("fc", role="output")
    collector = cb.Collector()
    add(collector, "fc", 200, role="output")
    with pytest.raises(cb.Conflict, match="fc: its role is output, not input"):
        collector.declare("fc", role="input")
    with pytest.raises(cb.Conflict, match="fc: its role is input, not output"):
        net.merge(pickle.loads(pickle.dumps(collector)))
    assert net.get("fc").max == 2


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"role": "bias"}, "role"),
        ({"dtype": "complex64"}, "dtype"),
        ({"module": "a\nb"}, "module"),
        ({"order": -1}, "order"),
    ],
)
def test_a_bad_description_names_the_tensor_and_the_field(net, field, message):
    with pytest.raises(cb.InvalidArgument, match=f"/x: .*{message}"):
        net.declare("x", **field)
    assert net.list() == []


def test_the_key_follows_the_role_and_not_the_name(net):
    add(net, "mlp.fc", 200, role="output", module="mlp.fc")
    add(net, "attn.k", 2, role="input", module="attn.k")
    add(net, "attn.v", 3, role="input")
    add(net, "cached keys", 4, role="key", module="attn")
    add(net, "up.weight", 5, role="weight")
    add(net, "down", 6, role="weight")
    assert exported(net) == {
        "mlp.fc.output_scale": 200,
        "attn.k.input_scale": 2,
        "attn.v.input_scale": 3,
        "attn.k_scale": 4,
        "up.weight_scale": 5,
        "down.weight_scale": 6,
    }


@pytest.mark.parametrize(
    ("role", "module", "new_name", "key"),
    [
        ("output", "act", "fc2.input", "fc2.input_scale"),
        ("output", "fc1", "up.output", "up.output_scale"),
        ("output", "fc", "model.fc", "model.fc.output_scale"),
        ("input", "fc1", "up", "up.input_scale"),
        ("input", "output", "model.output", "model.output.input_scale"),
        ("output", "output", "model.output", "model.output.output_scale"),
        ("input", "attn.k", "model.attn.k", "model.attn.k.input_scale"),
        ("key", "attn", "model.attn.k", "model.attn.k_scale"),
    ],
)
def test_a_new_name_changes_the_role_only_where_it_says_so(net, role, module, new_name, key):
    add(net, "x", 2, role=role, module=module)
    assert exported(net, rename={"x": new_name}) == {key: 2}


def test_an_output_renamed_to_another_module_is_its_input_with_a_warning(net):
    add(net, "act", 2, role="output", module="act")
    with pytest.warns(cb.CalibrantWarning, match="output of act for the input of fc2"):
        assert exported(net, rename={"act": "fc2"}) == {"fc2.input_scale": 2}


def test_a_file_with_nothing_for_its_consumer_is_refused(net):
    add(net, "head:logits", 2, role="output", module="head", port="logits")
    with pytest.raises(cb.InvalidArgument, match="head:logits: .*rename it"):
        exported(net)


def test_an_order_does_not_excuse_a_tensor_without_data(net):
    net.declare("x", order=1, dtype="float32")
    with pytest.raises(cb.NoData, match="/x: it has no data"):
        net.export("onnxruntime", INT8)


def test_tensors_without_a_description_go_by_their_names(net):
    for amax, name in enumerate(["fc", "attn.k", "attn.v", "head.output", "up.weight"], 1):
        add(net, name, amax)
    assert exported(net) == {
        "fc.input_scale": 1,
        "attn.k_scale": 2,
        "attn.v_scale": 3,
        "head.output_scale": 4,
        "up.weight_scale": 5,
    }


@pytest.mark.parametrize(
    ("name", "description", "advice"),
    [
        ("fc", {"role": "gradient"}, 'capture="input"'),
        ("fc.bias", {}, "declare its role"),
        ("attn.in_proj_weight", {}, "declare its role"),
        ("lstm.weight_ih_l0", {}, "declare its role"),
        ("up/weight", {}, "declare its role"),
        ("fc#1", {}, "name it as the first call"),
        ("attn.k", {}, "cb.torch.attach"),
    ],
)
def test_what_the_consumer_cannot_mean_is_refused_with_advice(net, name, description, advice):
    add(net, "attn.q", 1)
    add(net, name, 2, **description)
    with pytest.raises(cb.InvalidArgument, match=f"/{name}: .*{advice}"):
        exported(net)
    with pytest.warns(cb.CalibrantWarning, match=f"left out .*/{name}"):
        assert exported(net, missing="skip") == {"attn.q.input_scale": 1}


@pytest.mark.parametrize("description", [{}, {"role": "input", "module": "ffn"}])
def test_all_calls_of_a_module_give_one_scale(net, description):
    for name, amax in {"ffn": 1, "ffn#1": 7, "ffn#10": 3}.items():
        add(net, name, amax, **description)
    assert exported(net) == {"ffn.input_scale": 7}
    if not description:
        with pytest.warns(cb.CalibrantWarning, match="keeps calls such as ffn#1 apart"):
            assert exported(net, "pytorch") == {"ffn.scale": 1, "ffn#1.scale": 7, "ffn#10.scale": 3}
        net.declare("ffn", role="input")
    assert exported(net, "pytorch") == {"ffn.scale": 7}
    assert list(json.loads(net.export("json", INT8))["tensors"]) == ["ffn", "ffn#1", "ffn#10"]


def test_calls_stay_together_whatever_follows_their_number_and_under_new_names(net):
    for amax, name in enumerate(["attn.k", "attn#1.k", "cell:1", "cell#1:1", "cell#10:1"], 1):
        add(net, name, amax)
    add(net, "fc", 6, role="input", module="fc")
    add(net, "fc#1", 7)
    rename = {"cell:1": "next", "fc": "model.fc", "fc#1": "model.fc#1"}
    assert exported(net, rename=rename) == {
        "attn.k_scale": 2,
        "next.input_scale": 5,
        "model.fc.input_scale": 7,
    }
    net.declare("attn.k", role="key")
    net.declare("cell:1", role="output")
    assert exported(net, "pytorch") == {"attn.k.scale": 2, "cell:1.scale": 5, "fc.scale": 7}
    assert exported(net, "pytorch", rename={"fc#1": "second"})["fc.scale"] == 6


def test_two_weights_of_a_module_are_not_two_calls(net):
    add(net, "w1", 1, role="weight", module="lstm")
    add(net, "w2", 100, role="weight", module="lstm")
    assert exported(net, "pytorch") == {"w1.scale": 1, "w2.scale": 100}
    with pytest.raises(cb.InvalidArgument, match="also exported as lstm.weight"):
        exported(net)


def test_a_search_over_several_calls_is_that_of_all_their_values(net):
    calls = np.random.default_rng(0).laplace(size=(3, 5000)) * [[1], [4], [2]]
    for name, x in zip(["ffn", "ffn#1", "ffn#2"], calls, strict=True):
        net.observe(f"apart/{name}", x)
    net.observe("together/ffn", calls)
    recipe = cb.Recipe("mse", bits=4, convention="pytorch")
    apart, together = (
        net.scope(s).export("compressed-tensors", recipe) for s in ("apart", "together")
    )
    assert apart == together


@pytest.mark.parametrize("flags", [["--convention", "onnx"], ["--bits", 8]])
def test_an_export_that_falls_back_on_three_sigma_warns_of_its_cost(server, flags):
    x = np.float32(np.append(np.linspace(-1, 1, 980), np.full(20, 50)))
    np.save("x.npy", x)
    server.text("observe", "net/x", "x.npy")
    result = server.run("export", "net", "--to", "onnxruntime", "-o", "out", *flags)
    assert result.returncode == 0
    assert "method sigma" in result.stderr
    assert "clips 2% of tensor net/x" in result.stderr
    (highest,) = json.loads(Path("out").read_text())["data"]["x"]["highest"]["data"]
    assert highest == pytest.approx(x.mean() + 3 * x.std())

    chosen = server.run("export", "net", "--to", "json", "-o", "out", "--method", "sigma", *flags)
    assert (chosen.returncode, chosen.stderr) == (0, "")


def test_onnxruntime_warns_of_bits_that_its_file_cannot_hold(net):
    add(net, "x", 1)
    with pytest.warns(cb.CalibrantWarning, match="has 4 bits; ONNX Runtime uses 8"):
        net.export("onnxruntime", cb.Recipe("minmax", bits=4))


@pytest.mark.parametrize(
    ("symmetric", "levels", "zero_point"),
    [
        (False, None, 85),
        (False, "unsigned", 85),
        (False, "signed", -43),
        (True, None, 0),
        (True, "signed", 0),
        (True, "unsigned", 128),
    ],
)
def test_the_levels_of_a_pytorch_export_can_be_chosen(net, symmetric, levels, zero_point):
    add(net, "x", 2)
    data = net.export("pytorch", cb.Recipe("minmax", symmetric=symmetric), levels=levels)
    assert load(data)["x.zero_point"].tolist() == [zero_point]


def test_the_tensorrt_version_can_be_chosen(net):
    add(net, "x", 1)
    for version, number in {"8.4.3.1": 8403, "10.3.0": 100300, "10.13.2.post1": 101302}.items():
        data = net.export("tensorrt", INT8, tensorrt_version=version)
        assert data.startswith(f"TRT-{number}-EntropyCalibration2\n".encode())
    with pytest.raises(cb.InvalidArgument, match="must be like 10.3.0"):
        net.export("tensorrt", INT8, tensorrt_version="ten")
    with pytest.raises(cb.InvalidArgument, match="levels is for format pytorch"):
        net.export("tensorrt", INT8, levels="signed")
