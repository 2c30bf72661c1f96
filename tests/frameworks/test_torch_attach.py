"""Hooks, and each way in which they go wrong."""

import copy
import math
import os
import signal

import pytest
import torch
import torch.distributed as dist
import transformers
from conftest import assert_describes, wait_until
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.utils.checkpoint import checkpoint

import calibrant as cb

X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def counts(net):
    return {stats.name.removeprefix(f"{net.path}/"): stats.count for stats in net.list()}


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 2))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.Tanh()

    def forward(self, x):
        return self.act(self.act(x) + 5)


@pytest.fixture(params=[False, True], ids=["remote", "local"])
def local(request):
    return request.param


@pytest.mark.parametrize("capture", ["input", "output"])
def test_in_place_layers_do_not_change_what_was_seen(net, local, capture):
    model = mlp()
    with cb.torch.attach(model, net, capture=capture, local=local, axis=-1):
        model(X)
    model(X)  # The hooks are gone.
    with torch.no_grad():
        between = [X, model[0](X), model[0](X).relu(), model(X)]
    for i in range(3):
        assert_describes(net.get(str(i)), between[i + (capture == "output")].numpy(), axis=1)


def test_a_module_called_twice_is_two_tensors(net, local):
    model = nn.Sequential(Twice())
    with cb.torch.attach(model, net, local=local):
        model(X)
        model[0](X)  # A pass may begin further in.
        with pytest.raises(TypeError):
            model(None)
        model(X)
    assert counts(net) == {"0.act": 60, "0.act#1": 60}
    assert net.get("0.act").min < 0 < net.get("0.act#1").min
    with cb.torch.attach(model, net.scope("pooled"), pool_calls=True):
        model(X)
    assert counts(net.scope("pooled")) == {"0.act": 40}


def test_tuples_give_a_name_for_each_tensor(net, local):
    model = nn.ModuleDict({"lstm": nn.LSTM(4, 3), "pool": nn.MaxPool1d(2, return_indices=True)})
    with cb.torch.attach(model, net, local=local):
        model.lstm(X)
        model.pool(X)
    assert counts(net) == {"lstm": 15, "lstm:1": 3, "lstm:2": 3, "pool": 10}


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_counts_once(net, reentrant):
    model, x = mlp(), X.clone().requires_grad_()
    with cb.torch.attach(model, net, every=2):
        for _ in range(3):
            checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    assert counts(net) == {"0": 40, "1": 40, "2": 20}


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("process_group")
def test_wrappers_add_nothing_to_names(net):
    model = nn.Sequential()
    model.module = checkpoint_wrapper(mlp())  # This `module` is the author's.
    wrapped = torch.compile(nn.parallel.DistributedDataParallel(model), backend="eager")
    with cb.torch.attach(wrapped, net, include=["module", "module.0"]):
        wrapped(X).sum().backward()
    assert counts(net) == {"module": 10, "module.0": 20}


@pytest.mark.usefixtures("process_group")
def test_fsdp_adds_nothing_to_names(net):
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = mlp()
    model[0] = FullyShardedDataParallel(model[0], device_id=torch.device("cpu"))
    model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    with cb.torch.attach(model, net, include=nn.Linear):
        model(X)
    assert counts(net) == {"0": 20, "2": 10}


def test_hooks_added_after_compiling_fire_or_are_reported(net):
    model = mlp()
    compiled = torch.compile(lambda x: model(x), backend="eager", fullgraph=True)
    compiled(X)
    with cb.torch.attach(model, net, include="2"):
        compiled(X)
    assert counts(net) == {"2": 10}
    with pytest.warns(cb.CalibrantWarning, match="never had a .* tensor: 0$"):  # noqa: SIM117
        with cb.torch.attach(model, net, include="0", eager=False):
            compiled(X)


def test_hooks_added_before_compiling_fire_in_compiled_code(net):
    model = mlp()
    with cb.torch.attach(model, net, eager=False):
        compiled = torch.compile(model, backend="eager")
        compiled(X)
        compiled(X)
    assert counts(net) == {"0": 40, "1": 40, "2": 20}


def test_an_expert_without_tokens_has_its_name_and_is_reported(net, local):
    experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    with pytest.warns(cb.CalibrantWarning, match="never had a .* tensor: 2$"):  # noqa: PT031, SIM117
        with cb.torch.attach(experts, net, local=local, axis=1) as handle:
            experts[0](X)
            experts[1](X[:0])
    assert handle.unfired == ["2"]
    assert counts(net) == {"0": 20, "1": 0, "2": 0}
    assert net.get("2").settings.axis == 1


def test_steps_and_windows(net, local):
    model = nn.Sequential(nn.Identity())
    with cb.torch.attach(model, net, local=local, window=cb.last(2)) as handle:
        for value in (1.0, 2.0, 3.0):
            model(torch.tensor([value]))
        handle.flush()
        assert (net.get("0").min, net.get("0").last_step) == (2, 2)
        handle.step = 10
        for value in (4.0, 5.0):
            model(torch.tensor([value]))
    assert (net.get("0").count, net.get("0").min, net.get("0").last_step) == (3, 3, 10)


def test_a_mask_covers_the_tensors_that_it_fits(net, local):
    model = nn.Sequential(nn.Identity(), nn.Flatten(0))
    keep = X[:, 0] > 0
    with pytest.warns(cb.CalibrantWarning, match="mask did not fit these.*: 1$"):  # noqa: PT031, SIM117
        with cb.torch.attach(model, net, local=local) as handle:
            with handle.mask(keep):
                model(X)
            model(X[:1])
    assert_describes(net.get("0"), torch.cat([X[keep], X[:1]]).numpy())
    assert net.get("1").count == 24


def test_names_that_were_declared_keep_their_settings(net, local):
    net.declare("0", axis=0, window=cb.last(1))
    model = nn.Sequential(nn.Identity())
    with cb.torch.attach(model, net, local=local):
        model(X * 100)
        model(X)
    assert_describes(net.get("0"), X.numpy(), axis=0)


def test_calling_forward_directly_is_reported(net):
    model = Twice()
    with pytest.warns(cb.CalibrantWarning, match=r"not model.forward\(x\): act"):  # noqa: SIM117
        with cb.torch.attach(model, net):
            model.forward(X)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_attention_parametrized_layers_and_nested_tensors_are_seen(net):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder, padding = nn.TransformerEncoder(layer, 1).eval(), torch.arange(5)[None] >= 3
    with cb.torch.attach(encoder, net.scope("encoder")), torch.no_grad():
        encoder(X[None], src_key_padding_mask=padding)
    assert net.get("encoder/layers.0.self_attn").count == 12

    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 2)))
    with cb.torch.attach(model, net.scope("normed")):
        model(X)
    assert counts(net.scope("normed")) == {"0": 10}


def test_compiling_resumes_whichever_attachment_ends_last(net):
    model = mlp()
    handles = [cb.torch.attach(model, net.scope(name)) for name in "ab"]
    model(X)
    is_compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    for handle in handles:
        assert not is_compiled(torch.zeros(()))
        handle.detach()
    assert is_compiled(torch.zeros(()))


def test_a_replica_of_an_attached_model_observes_and_a_copy_does_not(net):
    model = mlp()
    with cb.torch.attach(model, net, include="2"):
        copy.deepcopy(model)(X)
        model(X)
        model._replicate_for_data_parallel()(X)
    assert counts(net) == {"2": 20}


def test_a_choice_that_fits_nothing_is_an_error(net):
    with pytest.raises(cb.InvalidArgument, match="'conv\\*', which fits none"):
        cb.torch.attach(mlp(), net, include=["0", "conv*"])
    with pytest.raises(cb.InvalidArgument, match="no attention module"):
        cb.torch.attach(mlp(), net, capture="kv_cache")
    assert net.list() == []


def test_a_job_that_drops_outlives_its_server(server, local):
    client = cb.Client(server.grpc, on_full="drop", reconnect_timeout=0, resend_buffer_bytes=8000)
    model = mlp()
    server.stop()
    with pytest.warns(cb.CalibrantWarning, match="dropping batches"):  # noqa: PT031
        with cb.torch.attach(model, client, include="2", local=local) as handle:
            for handle.step in range(20):  # noqa: B020
                model(X)
        client.close()
    assert client.dropped_count == 21  # With the batch that declares the name.
    server.start()


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_job_that_drops_recovers_from_an_outage_at_its_first_batch(server, is_declared):
    client = cb.Client(
        server.grpc, on_full="drop", reconnect_timeout=0, resend_buffer_bytes=1 << 16
    )
    model = nn.Sequential(nn.Tanh(), nn.ReLU())
    if is_declared:
        for name in "01":
            client.declare(name, axis=1)
    server.stop()
    hooks = cb.torch.attach(model, client, local=True, **({} if is_declared else {"axis": 1}))
    with pytest.warns(cb.CalibrantWarning, match="dropping batches"):  # noqa: PT031
        for _ in range(100):
            model(X)
    dropped_count = client.dropped_count

    server.start("--listen", server.grpc)
    wait_until(lambda: is_reachable(client))
    model(X * 2)
    hooks.detach()

    assert client.dropped_count == dropped_count > 0
    assert sum(counts(client).values()) == (202 - dropped_count) * X.numel()
    for name, y in (("0", (X * 2).tanh()), ("1", (X * 2).tanh().relu())):
        assert list(client.get(name).channels.max) == y.amax(0).tolist()
    client.close()


def test_a_job_that_drops_trains_on_while_its_server_is_frozen(server, local, caplog):
    client = cb.Client(
        server.grpc,
        on_full="drop",
        connect_timeout=math.inf,
        reconnect_timeout=math.inf,
        resend_buffer_bytes=8000,
    )
    quantizer = cb.torch.FakeQuantize(client, "quantized")
    model = nn.Sequential(nn.Tanh(), quantizer)
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    dropping = pytest.warns(cb.CalibrantWarning, match="dropping batches")
    try:
        with dropping, cb.torch.attach(model, client, include="0", local=local):
            for _ in range(20):
                model(X)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert "still queued" in caplog.text

    cb.torch.sync(model)
    assert counts(client) == {
        "0": (20 - client.dropped_count) * X.numel(),
        "quantized": 20 * X.numel(),
    }
    client.close()


def is_reachable(client):
    try:
        client.list()
    except cb.Unavailable:
        return False
    return True


CONFIGS = {
    "transformer.h.{}.attn": transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50),
    "model.layers.{}.self_attn": transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=16,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=16,
        vocab_size=50,
    ),
}


def test_an_interrupted_pass_leaves_nothing_on_the_cache(net):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS["model.layers.{}.self_attn"])
    cache = transformers.DynamicCache()

    def interrupt(*_):
        raise KeyboardInterrupt

    model.model.layers[0].self_attn.o_proj.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt), cb.torch.attach(model, net, capture="kv_cache"):
        model(torch.arange(6)[None], past_key_values=cache)
    assert "update" not in vars(cache)


@pytest.mark.parametrize("path", CONFIGS)
def test_the_kv_cache_is_seen_as_it_is_written_and_without_padding(net, local, path):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[path]).eval()
    tokens = torch.arange(12).view(2, 6)
    mask = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    with cb.torch.attach(model, net, capture="kv_cache", local=local) as handle, torch.no_grad():
        with handle.mask(mask):
            cache = model(tokens, attention_mask=mask).past_key_values
        mask = nn.functional.pad(mask, (0, 1), value=1)
        model(tokens[:, :1], attention_mask=mask, past_key_values=cache)

    assert "update" not in vars(cache)
    assert len(net.list()) == 4
    for i, layer in enumerate(cache.layers):
        for role, held in (("k", layer.keys), ("v", layer.values)):
            assert_describes(
                net.get(f"{path.format(i)}.{role}"), held.transpose(1, 2)[mask == 1].numpy()
            )
