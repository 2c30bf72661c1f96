"""Tensors that are not plain and dense: each is observed, or named in the one warning."""

import collections
import copy
import io
import pickle
import types

import pytest
import torch
from conftest import assert_describes, run_python
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import calibrant as cb

pytestmark = pytest.mark.filterwarnings(
    "ignore:The PyTorch API of nested tensors",
    "ignore:Sparse .* beta",
    "ignore:torch.quantize_per_tensor",
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
)

X = torch.randn(6, 5, 4, generator=torch.Generator().manual_seed(0))
ROWS = [X[0, :2], X[1], X[2, :3]]


def identity():
    return nn.Sequential(nn.Identity())


def jagged():
    return torch.nested.nested_tensor(ROWS, layout=torch.jagged)


def with_holes():
    lengths = torch.tensor([len(row) for row in ROWS])
    return torch.nested.narrow(X[:3], 1, torch.zeros(3).long(), lengths, layout=torch.jagged)


# The tensor, its channel axis, and its values as [positions, channels].
OBSERVABLE = {
    "coo": (lambda: X[0].relu().to_sparse(), 1, X[0].relu()),
    "csr": (lambda: X[0].relu().to_sparse_csr(), 1, X[0].relu()),
    "mkldnn": (lambda: X[0].to_mkldnn(), 1, X[0]),
    "fp8": (lambda: X[0].to(torch.float8_e4m3fn), 1, X[0].to(torch.float8_e4m3fn).float()),
    "quantized": (
        lambda: torch.quantize_per_tensor(X[0], 0.25, 3, torch.qint8),
        1,
        (X[0] * 4).round() / 4,
    ),
    "nested": (lambda: torch.nested.nested_tensor(ROWS), 2, torch.cat(ROWS)),
    "nested, transposed": (
        lambda: torch.nested.nested_tensor([row.T for row in ROWS]),
        1,
        torch.cat(ROWS),
    ),
    "nested, of one length": (lambda: torch.nested.nested_tensor(list(X)), 1, X.mT.flatten(0, 1)),
    "jagged": (jagged, 2, torch.cat(ROWS)),
    "jagged, transposed": (lambda: jagged().transpose(1, 2), 1, torch.cat(ROWS)),
    "jagged, with holes": (with_holes, -1, torch.cat(ROWS)),
}


@pytest.mark.parametrize("kind", OBSERVABLE)
def test_any_layout_and_element_type_gives_its_values(net, kind):
    make, axis, expected = OBSERVABLE[kind]
    model, x = identity(), make()
    with cb.torch.attach(model, net, axis=axis):
        assert model(x) is x
    assert_describes(net.get("0"), expected, axis=1)


def test_images_of_several_sizes_in_one_nested_tensor(net):
    model, images = identity(), [X[:2, :3], X[2:]]
    with cb.torch.attach(model, net):
        model(torch.nested.nested_tensor(images))
    assert_describes(net.get("0"), torch.cat([image.flatten() for image in images]))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_rows_and_ragged_positions_are_no_channels(net, layout, axis):
    model = identity()
    hooks = cb.torch.attach(model, net, axis=axis)
    model(torch.nested.nested_tensor(ROWS, layout=layout))
    with pytest.warns(cb.CalibrantWarning, match="do not share the channel axis: 0$"):
        hooks.detach()
    assert net.list() == []


class Unreadable(torch.Tensor):
    def detach(self):
        raise NotImplementedError("no values here")


def test_what_has_no_meaning_is_named_in_one_warning_and_the_rest_counts(net):
    with FakeTensorMode():
        fake = torch.ones(2)
    nothing = torch.empty(2, 0).long(), torch.empty(0)
    inputs = {
        "complex": torch.view_as_complex(X[..., :2].contiguous()),
        "meta": X.to("meta"),
        "fake": fake,
        "deep": X.view(1, 1, 1, 1, 1, 1, *X.shape),
        "vast": torch.sparse_coo_tensor(*nothing, (1 << 20, 1 << 20), check_invariants=True),
        "odd": X.as_subclass(Unreadable),
        "opaque": types.SimpleNamespace(x=X),
        "queued": collections.deque([X]),
        "plain": X,
    }
    model = identity()
    hooks = cb.torch.attach(model, net)
    assert model(inputs) is inputs
    with pytest.warns(cb.CalibrantWarning) as caught:
        hooks.detach()

    (warning,) = caught
    causes = {
        "complex": "0:complex",
        "meta or fake": "0:meta, 0:fake",
        "9 axes": "0:deep",
        "sparse": "0:vast",
        "no values here": "0:odd",
        "SimpleNamespace": "0:opaque",
        "deque": "0:queued",
    }
    for line, (cause, names) in zip(str(warning.message).split("\n"), causes.items(), strict=True):
        assert cause in line
        assert line.endswith(f": {names}")
    assert [stats.count for stats in net.list()] == [X.numel()]


def test_another_channel_count_is_refused_at_the_end_and_not_in_the_pass(net):
    model = identity()
    hooks = cb.torch.attach(model, net, axis=-1)
    for x in (X, X[..., :3], X):
        model(x)
    with pytest.raises(cb.InvalidArgument, match="channels"):
        hooks.detach()
    assert_describes(net.get("0"), torch.cat([X, X]), axis=2)


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("axis", [0, -1])
def test_vmap_keeps_the_channels_that_the_module_sees(net, axis, is_declared):
    model = identity()
    if is_declared:
        net.declare("0", axis=axis)
    with cb.torch.attach(model, net, **({} if is_declared else {"axis": axis})):
        torch.vmap(torch.vmap(model, in_dims=1), in_dims=2)(X)
    assert_describes(net.get("0"), X, axis=0)


def test_per_sample_gradients_are_unchanged_and_masked(net):
    model = nn.Sequential(nn.Tanh())
    gradients = torch.vmap(torch.func.grad(lambda x: model(x).sum()))
    keep = torch.tensor([1, 0, 1, 1, 0]).bool()
    with cb.torch.attach(model, net, axis=1) as hooks, hooks.mask(keep):
        got = gradients(X)
    assert got.equal(gradients(X))
    assert_describes(net.get("0"), X.tanh()[:, keep], axis=2)


@pytest.mark.parametrize("transform", [torch.func.jacfwd, torch.func.functionalize])
def test_other_transforms_count_the_input_once(net, transform):
    model = nn.Sequential(nn.Tanh())
    with cb.torch.attach(model, net):
        transform(model)(X[0])
    assert_describes(net.get("0"), X[0].tanh())


def test_checkpointing_finds_nothing_that_a_hook_saved(net):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    with cb.torch.attach(model, net, capture="input"):
        checkpoint(model, jagged().requires_grad_(), use_reentrant=False).values().sum().backward()
    assert_describes(net.get("0"), torch.cat(ROWS))


def test_a_dispatch_mode_sees_only_the_models_own_operations(net):
    model, seen = nn.Sequential(nn.Tanh(), nn.Flatten(0, 1)), []
    x, keep = X.bfloat16(), X[..., 0] > 0

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, classes, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    with cb.torch.attach(model, net) as hooks, hooks.mask(keep), Watching():
        model(x)
    assert seen == [torch.ops.aten.tanh.default, torch.ops.aten.view.default]
    assert_describes(net.get("1"), x.tanh()[keep].float())


TRACERS = {
    "jit": lambda model: torch.jit.trace(model, X, check_trace=False),
    "export": lambda model: torch.export.export(model, (X,), strict=False).module(),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_model_is_traced_as_if_it_had_no_hooks(net, tracer):
    model = nn.Sequential(nn.Tanh())
    hooks = cb.torch.attach(model, net, every=2)
    assert TRACERS[tracer](model)(X * 2).equal((X * 2).tanh())
    model(X)
    with pytest.warns(cb.CalibrantWarning, match="^these .* being traced or exported: 0$"):
        hooks.detach()
    assert_describes(net.get("0"), X.tanh())


@pytest.mark.parametrize("eager", [False, True])
def test_a_strict_export_finds_no_break_in_its_graph(net, eager):
    model = nn.Sequential(nn.Tanh())
    with cb.torch.attach(model, net, eager=eager):
        exported = torch.export.export(model, (X,), strict=True).module()
        assert exported(X * 2).equal(model(X * 2))
    assert_describes(net.get("0"), (X * 2).tanh())


def test_a_scripted_part_is_named_and_the_rest_is_observed(net):
    model = nn.Sequential(torch.jit.script(nn.Tanh()), nn.ReLU())
    hooks = cb.torch.attach(model, net)
    model(X)
    with pytest.warns(cb.CalibrantWarning, match="TorchScript modules.*: 0$"):
        hooks.detach()
    assert_describes(net.get("1"), X.tanh().relu())


def doubled(module, args, output):
    return output * 2


COPIERS = {"deepcopy": copy.deepcopy, "pickle": lambda model: pickle.loads(pickle.dumps(model))}


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_has_the_users_hooks_and_none_of_ours(net, copier):
    model = nn.Sequential(nn.Tanh())
    handle = model[0].register_forward_hook(doubled)
    before = pickle.dumps(model)
    with cb.torch.attach(model, net.scope("a")):
        with cb.torch.attach(model, net.scope("b"), capture="input"):
            assert pickle.dumps(model) == before
            model(X)
        twin = COPIERS[copier](model)
        handle.remove()
        assert twin(X).equal(model(X) * 2)
    assert list(twin[0]._forward_hooks.values()) == [doubled]
    assert not twin[0]._forward_pre_hooks
    assert not vars(model[0]._forward_hooks)
    assert_describes(net.get("a/0"), torch.cat([X.tanh() * 2, X.tanh()]))


def test_a_parametrized_layer_is_copied_without_hooks(net):
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))
    with cb.torch.attach(model, net):
        twin = copy.deepcopy(model)
        model(X)
    assert not twin[0]._forward_hooks


def test_a_saved_model_loads_where_calibrant_is_not_imported(net, tmp_path):
    model, file = nn.Sequential(nn.Linear(4, 2)), io.BytesIO()
    with cb.torch.attach(model, net):
        torch.save((model, X, model(X)), file)
    (tmp_path / "model.pt").write_bytes(file.getvalue())
    program = """
        import sys, torch
        model, x, y = torch.load(sys.argv[1], weights_only=False)
        assert model(x).equal(y) and "calibrant" not in sys.modules
    """
    result = run_python(program, tmp_path / "model.pt")
    assert result.returncode == 0, result.stderr
