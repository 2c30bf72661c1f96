"""Training with block recipes."""

import copy
import pickle

import pytest
import torch
from conftest import run_python
from torch import nn

import calibrant as cb

X = torch.randn(8, 5, 96, generator=torch.manual_seed(0)) ** 3

RECIPES = [
    cb.Recipe(format="mxfp4"),
    cb.Recipe("mse", format="nvfp4"),
    cb.Recipe("mse", bits=3, group_size=32),
    cb.Recipe(format="fp8_e4m3", block=(4, 64)),
]


def values_and_gradient(quantize, x):
    x = x.clone().requires_grad_()
    y = quantize(x)
    y.backward(torch.full_like(y, 3))
    return y.detach(), x.grad


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_values_and_gradients_are_the_services(net, recipe, dtype):
    x = X.to(dtype)
    quantizer = cb.torch.FakeQuantize(net, "x", recipe).to(dtype)
    y, gradient = values_and_gradient(quantizer, x / 2)
    assert y.equal(x / 2) == recipe.has_range
    assert not recipe.has_range or (gradient == 3).all()
    cb.torch.sync(quantizer.eval())

    want = net.quantize("x", x, update=False).values
    passed = net.gradient("x", x, torch.full_like(x, 3)).inputs
    assert passed.all() == (recipe.block is not None)
    for each in (
        quantizer,
        copy.deepcopy(quantizer),
        pickle.loads(pickle.dumps(quantizer)),
        torch.compile(quantizer, fullgraph=True, backend="aot_eager"),
        torch.export.export(quantizer, (x,)).module(),
    ):
        y, gradient = values_and_gradient(each, x)
        assert y.equal(want)
        assert gradient.equal(passed)
    torch.compiler.reset()


@pytest.mark.parametrize(
    "recipe",
    [
        *RECIPES,
        cb.Recipe(k=1),
        cb.Recipe("sigma", convention="compressed-tensors", per_channel=True),
    ],
    ids=str,
)
def test_fake_quantize_has_the_same_gradient(net, recipe):
    y, gradient = values_and_gradient(lambda x: cb.fake_quantize(x, recipe, axis=1).values, X)
    assert y.equal(net.quantize("x", X, recipe, axis=1).values)
    assert gradient.equal(net.gradient("x", X, torch.full_like(X, 3), recipe).inputs)


def test_a_range_that_is_wider_than_float16_holds(net):
    x = torch.linspace(-40000, 50000, 999).half()
    quantizer = cb.torch.FakeQuantize(net, "x", cb.Recipe(convention="compressed-tensors"))
    quantizer(x)
    cb.torch.sync(quantizer)
    assert quantizer(x).equal(net.quantize("x", x).values)
    assert (quantizer(x) - x).abs().max() < 90000 / 255


def test_a_model_learns_through_its_quantizers(net):
    torch.manual_seed(0)
    model = nn.Sequential(
        cb.torch.FakeQuantize(net, "in", cb.Recipe(format="mxfp8_e4m3")),
        nn.Linear(32, 64),
        cb.torch.FakeQuantize(net, "hidden", cb.Recipe(format="nvfp4"), window=cb.last(4)),
        nn.Linear(64, 1),
    )
    model[3].requires_grad_(False)  # So all learning passes a quantizer.
    optimizer, losses = torch.optim.Adam(model[1].parameters(), 0.02), []
    for step in range(60):
        x = torch.randn(128, 32)
        loss = (model(x) - x[:, :4].sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        cb.torch.sync(model, step)
    assert losses[-1] < losses[0] / 20
    assert cb.torch.load(model, net) == ["0", "2"]
    with pytest.raises(Exception, match="ONNX has no operator"):
        torch.onnx.export(model.eval(), (x,), dynamo=False)


def test_blocks_that_lie_on_two_ranks(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (script := tmp_path / "ranks.py").write_text(f"""
import torch, calibrant as cb
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

mesh = init_device_mesh("cpu", (2,))
x = torch.randn(6, 96, generator=torch.manual_seed(0))
with cb.Client({server.grpc!r}) as client:
    for recipe in cb.Recipe(format="mxfp4"), cb.Recipe(format="fp8_e4m3", block=(4, 64)):
        quantizer = cb.torch.FakeQuantize(client, "x", recipe).eval()
        for axis in (0, 1):
            y = quantizer(distribute_tensor(x, mesh, [Shard(axis)]))
            assert y.placements == (Shard(axis),)
            assert y.full_tensor().equal(cb.fake_quantize(x, recipe).values)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
""")
    launch = "from torch.distributed.run import main; main()"
    flags = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    result = run_python(launch, *flags, "--local-addr=127.0.0.1", script)
    assert result.returncode == 0, result.stderr
