"""Tensor parallelism on two ranks, beside the same model in one process."""

import json
import os
import subprocess
import sys
import warnings

import pytest
import torch
from conftest import assert_describes
from torch import nn

import calibrant as cb

# Whole numbers, whose sums do not depend on how the ranks share them out.
X = torch.randint(-9, 9, (3, 6, 4), generator=torch.Generator().manual_seed(0)).float()
KEEP = X[..., 0] > -3


def mlp():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4), nn.ReLU())
    for parameter in model.parameters():
        parameter.data = torch.randint_like(parameter, -9, 9)
    return model.requires_grad_(False)


def by_transformers(mesh):
    """Its own tensor parallelism distributes the weights, and keeps the activations plain."""
    from transformers.distributed.tensor_parallel import ColwiseParallel, RowwiseParallel

    model = mlp()[:3]
    for layer, style in ((model[0], ColwiseParallel()), (model[2], RowwiseParallel())):
        for name in ("weight", "bias"):
            style.shard_param(layer, name, mesh)
        style.install_forward(layer, mesh)
    return model


def run_rank(rank, address, directory):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor, parallel

    torch.distributed.init_process_group(
        "gloo", f"file://{directory}/group", rank=rank, world_size=2
    )
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    client, omissions = cb.Client(address), {}

    def observe(case, model, x, **arguments):
        with cb.torch.attach(model, client.scope(f"ranks/{case}"), **arguments) as hooks:
            hooks.mask(KEEP)
            model(x)
        omissions[case] = hooks.omissions

    def parallel_mlp(is_local, **rowwise):
        plan = {
            "0": parallel.ColwiseParallel(use_local_output=is_local),
            "2": parallel.RowwiseParallel(use_local_output=is_local, **rowwise),
        }
        return parallel.parallelize_module(mlp(), mesh, plan)

    observe("distributed", parallel_mlp(False), X, axis=-1)
    observe("local", parallel_mlp(True), X, axis=-1)
    observe("inner", parallel_mlp(True), X, axis=-1, include="1")
    observe("inputs", parallel_mlp(True), X, axis=2, include=nn.Linear, capture="input", local=True)
    observe("pooled", parallel_mlp(True), X, include=["0", "1", "2"])
    observe("sequence", parallel_mlp(True, output_layouts=Shard(1)), X, axis=-1, include="2")
    client.declare("ranks/declared/0", axis=-1)
    observe("declared", parallel_mlp(True), X, include="0")

    for capture in ("input", "output"):
        observe(f"transformers-{capture}", by_transformers(mesh), X, axis=-1, capture=capture)

    sharded = mlp()
    for module in (sharded[0], sharded[2], sharded):
        fully_shard(module, mesh=mesh)
    observe("fsdp", sharded, X * (rank + 1), axis=-1)

    identity = nn.Sequential(nn.Identity())
    observe("uneven", identity, distribute_tensor(X, mesh, [Shard(0)]), axis=0)
    observe("partial", identity, DTensor.from_local(X, mesh, [Partial()]))
    client.close()
    torch.distributed.destroy_process_group()
    print(json.dumps(omissions))


@pytest.fixture(scope="module")
def omissions(shared_server, tmp_path_factory):
    """Runs both ranks, and gives what they could not observe."""
    command = [sys.executable, __file__, shared_server.grpc, tmp_path_factory.mktemp("ranks")]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=env) for rank in "01"]
    try:
        first, second = (json.loads(rank.communicate(timeout=120)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert first == second
    return first


@pytest.fixture
def ranks(omissions, client):
    return client.scope("ranks")


def after(layer):
    return mlp()[: layer + 1](X)[KEEP]


def test_shards_give_all_channels_and_replicas_count_once(ranks, omissions):
    assert omissions["distributed"] == {}
    for layer in range(4):
        assert_describes(ranks.get(f"distributed/{layer}"), after(layer), axis=1)
    assert_describes(ranks.get("inputs/0"), X[KEEP], axis=1)
    assert_describes(ranks.get("inputs/2"), after(1), axis=1)


def test_a_parallel_layers_local_output_is_put_in_its_place(ranks):
    for name in ("local/0", "local/2", "declared/0", "sequence/2"):
        assert_describes(ranks.get(name), after(int(name[-1])), axis=1)


@pytest.mark.parametrize("case", ["local", "inner"])
def test_a_plain_shard_is_refused_by_channel(ranks, omissions, case):
    ((reason, names),) = omissions[case].items()
    assert "use_local_output=False" in reason
    assert names == ["1"]
    assert ranks.get(f"{case}/1").count == 0


def test_transformers_own_parallel_layers_are_recognized_by_their_width(ranks, omissions):
    assert_describes(ranks.get("transformers-output/0"), after(0), axis=1)
    assert list(omissions["transformers-output"].values()) == [["1"]]
    assert list(omissions["transformers-input"].values()) == [["1", "2"]]
    # Nothing says that a plain tensor is a replica.
    assert_describes(ranks.get("transformers-output/2"), after(2).repeat(2, 1), axis=1)


def test_sharded_weights_alone_split_no_channels(ranks, omissions):
    assert omissions["fsdp"] == {}
    for layer in range(4):
        both = torch.cat([mlp()[: layer + 1](x)[KEEP] for x in (X, X * 2)])
        assert_describes(ranks.get(f"fsdp/{layer}"), both, axis=1)


def test_without_channels_plain_shards_add_up(ranks, omissions):
    assert omissions["pooled"] == {}
    for layer in range(3):
        assert_describes(ranks.get(f"pooled/{layer}"), after(layer))


def test_uneven_shards_along_an_axis_of_the_mask(ranks):
    channels = ranks.get("uneven/0").channels
    assert list(channels.count) == (KEEP.sum(1) * 4).tolist()
    assert list(channels.max) == [row[keep].max() for row, keep in zip(X, KEEP, strict=True)]


def test_a_partial_sum_is_reported(ranks, omissions):
    ((reason, names),) = omissions["partial"].items()
    assert "partial sum" in reason
    assert names == ["0"]
    assert ranks.scope("partial").list() == []


if __name__ == "__main__":
    warnings.simplefilter("ignore", cb.CalibrantWarning)
    run_rank(int(sys.argv[3]), sys.argv[1], sys.argv[2])
