"""The checkpoints of cb.torch.compress, as Transformers loads them."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from language_models import divergence, text, tiny

import calibrant as cb
from calibrant.torch.compression import _compress, _folder
from calibrant.torch.compression._check import Simulation

CALIBRATION, UNSEEN = text(8), text(2, seed=1)
SCHEMES = "w4a16 w8a16 w8a8_static w8a8_dynamic fp8_static fp8_dynamic fp8_block nvfp4 mxfp4 mxfp8"
DOWN = "model.layers.1.mlp.down_proj"


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def calibrated(shared_server):
    """The scope of a kind of model, which was calibrated in float32."""
    with cb.Client(shared_server.grpc) as client:

        def calibrated(kind="Llama", **changes):
            scope = client.scope(f"{kind}{len(changes)}")
            if not scope.list():
                cb.torch.calibrate(tiny(kind, **changes), CALIBRATION, scope)
            return scope

        yield calibrated


def load(path="out"):
    model, notes = transformers.AutoModelForCausalLM.from_pretrained(path, output_loading_info=True)
    assert not any(notes.values()), notes
    return model


def files_of(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir()}


@pytest.fixture
def assert_loads_as_simulated(monkeypatch):
    simulated, measure = [], _compress.measure

    def recording(solved, batches):
        with torch.no_grad(), Simulation(solved) as simulation:
            simulated.append(simulation.model(**UNSEEN[0]).logits)
        return measure(solved, batches)

    def check(model, scope, scheme, **options):
        before = copy.deepcopy(model.state_dict())
        report = cb.torch.compress(model, scope, scheme, "out", check=UNSEEN, **options)
        assert all(x.equal(before[key]) for key, x in model.state_dict().items())
        with torch.no_grad():
            assert (loaded := load())(**UNSEEN[0]).logits.equal(simulated[-1])
        assert report.divergence == pytest.approx(divergence(model, loaded, UNSEEN), rel=1e-3)
        assert 0 < report.divergence < (0.25 if "4" in scheme else 0.03)
        return report

    monkeypatch.setattr(_compress, "measure", recording)
    return check


@pytest.mark.parametrize("scheme", SCHEMES.split())
@pytest.mark.parametrize(
    ("kind", "dtype", "kv_cache"),
    [
        ("Llama", torch.float32, False),
        ("Llama", torch.bfloat16, True),
        ("Qwen3Moe", torch.bfloat16, False),
    ],
    ids=str,
)
def test_every_scheme(calibrated, assert_loads_as_simulated, scheme, kind, dtype, kv_cache):
    assert_loads_as_simulated(tiny(kind, dtype), calibrated(kind), scheme, kv_cache=kv_cache)


@pytest.mark.parametrize(
    ("kind", "changes", "scheme"),
    [
        ("Llama", {"tie_word_embeddings": True, "attention_bias": True}, "w8a8_static"),
        ("Phi3", {}, "w4a16"),
        ("GPTNeoX", {}, "w8a8"),
        ("Gemma", {}, "w4a16"),
        ("Mixtral", {}, "w4a16"),
    ],
)
def test_other_models(calibrated, assert_loads_as_simulated, kind, changes, scheme):
    model = tiny(kind, torch.float16, **changes)
    assert_loads_as_simulated(model, calibrated(kind, **changes), scheme, shard_bytes=100_000)
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 2
    model.save_pretrained("float")
    saved = {
        key.rpartition(".")[0] for key in safetensors.torch.load_file("float/model.safetensors")
    }
    assert {key.rpartition(".")[0] for key in index["weight_map"]} == saved


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_input_after_a_gelu_spends_its_levels_above_zero(
    calibrated, assert_loads_as_simulated, dtype
):
    scope, path = calibrated("GPTNeoX"), "gpt_neox.layers.0.mlp.dense_4h_to_h"
    assert_loads_as_simulated(tiny("GPTNeoX", dtype), scope, "w8a8_static")
    layer, seen = load().get_submodule(path), scope.get(path)
    low, high = ((end - layer.input_zero_point.item()) * layer.input_scale for end in (-128, 127))
    assert -seen.max / 2 < low <= seen.min
    assert high.item() == pytest.approx(seen.max, rel=0.01)


def test_each_method_helps_and_none_runs_the_model(calibrated):
    model, found = tiny(), []
    for methods in "rtn", ["search"], ["search", "gptq"], None:
        with model.register_forward_pre_hook(lambda *_: pytest.fail("a forward pass")):
            cb.torch.compress(model, calibrated(), "w4a16", f"{len(found)}", methods=methods)
        found.append(divergence(model, load(f"{len(found)}"), text(8, seed=2)))
    assert found == sorted(found, reverse=True)
    assert found[-1] < 0.6 * found[0]


@pytest.mark.parametrize(
    ("scheme", "recipe"),
    [
        ("w4a16", cb.Recipe(bits=4, group_size=128, symmetric=True)),
        ("fp8_block", cb.Recipe(format="fp8_e4m3", block=(128, 128))),
        ("mxfp4", cb.Recipe(format="mxfp4", convention="compressed-tensors")),
    ],
)
def test_rounding_alone_gives_the_scales_of_compressed_tensors(calibrated, scheme, recipe):
    model = tiny()
    cb.torch.compress(model, calibrated(), scheme, "out", methods="rtn")
    written = safetensors.torch.load_file("out/model.safetensors")[f"{DOWN}.weight_scale"]
    assert written.equal(
        cb.fake_quantize(model.get_submodule(DOWN).weight.detach(), recipe, codes=True).scales
    )


def test_shares_rank_as_each_layers_own_damage_does(calibrated, shared_server):
    model, scope, unseen = tiny(), calibrated(), text(16, seed=3)
    report = cb.torch.compress(model, scope, "w4a16", "out", methods="rtn", check=unseen)
    (loaded := load())(**unseen[0])  # Which unpacks its weights.
    alone = []
    for layer in report.layers:
        one = copy.deepcopy(model)
        one.get_submodule(layer.name).weight.data = loaded.get_submodule(layer.name).weight.data
        alone.append(divergence(model, one, unseen))
    shares = [layer.share for layer in report.layers]
    assert sum(shares) == pytest.approx(1)
    assert torch.corrcoef(torch.tensor([shares, alone]))[0, 1] > 0.9

    names = [f"{scope.path}/{layer.name}" for layer in report.layers if layer.share]
    rows = shared_server.json("report", scope.path)
    assert [row["name"] for row in rows if row["description"].get("damage")] == names
    assert rows[0]["description"]["damage"] == pytest.approx(shares[0] * report.divergence)


def test_keeping_layers(calibrated, assert_loads_as_simulated):
    model, scope = tiny(), calibrated()
    whole = cb.torch.compress(model, scope, "w4a16", "whole", check=UNSEEN)
    report = assert_loads_as_simulated(model, scope, "w4a16", keep=2)
    assert report.divergence < whole.divergence
    assert 2 <= len(report.kept) <= 6
    worst = whole.layers[0]
    assert scope.get(worst.name).description.damage == pytest.approx(worst.share * whole.divergence)
    assert cb.torch.compress(model, scope, "w4a16", "estimated", keep=2).kept
    cb.torch.compress(model, scope, "w4a16", "by name", keep=worst.name, check=UNSEEN)
    assert scope.get(worst.name).description.damage is None

    report = cb.torch.compress(
        model, scope, "w4a16", "named", keep=["*.0.*.k_proj", "model.layers.1.mlp"]
    )
    assert {name.rpartition(".")[2][:-5] for name in report.kept} == {*"qkv", "gate", "up", "down"}
    assert load("named").get_submodule(DOWN).weight.equal(model.get_submodule(DOWN).weight)


def test_an_idle_expert_and_a_dead_input_are_rounded_and_named(net, assert_loads_as_simulated):
    model = tiny("Qwen3Moe")
    model.model.layers[0].self_attn.v_proj.weight.data.zero_()
    cb.torch.calibrate(model, text(1, shape=(1, 2)), net)
    report = assert_loads_as_simulated(model, net, "fp8_dynamic")
    assert (
        report.fallbacks.pop("model.layers.0.self_attn.o_proj")
        == "its second moments do not factor"
    )
    idle = [name for name, cause in report.fallbacks.items() if cause == "it has had no tokens"]
    assert len(idle) >= 2 * 8 * 3
    assert all(net.get(name).count == 0 for name in idle)
    assert "Only rounded, since it has had no tokens: model.layers." in str(report)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (tiny(seed=1), {}, cb.InvalidArgument, "layer model.layers.0.* another model's"),
        (tiny(intermediate_size=256), {}, cb.InvalidArgument, "another model's"),
        (tiny(num_hidden_layers=3), {}, (cb.NoData, cb.InvalidArgument), "layer model.layers"),
        (tiny("Phi3"), {}, (cb.NoData, cb.InvalidArgument), "calibrate"),
        (tiny(), {"group_size": 256}, cb.InvalidArgument, "q_proj: .* pass group_size=128"),
        (tiny(), {"keep": "mpl"}, cb.InvalidArgument, "keep has 'mpl'"),
        (tiny(), {"methods": "gtpq"}, cb.InvalidArgument, "'gtpq' is none of"),
        (tiny(), {"check": []}, cb.NoData, "no batches"),
        (tiny("GPT2"), {}, cb.InvalidArgument, "Conv1D"),
        (torch.nn.Linear(8, 8), {}, cb.InvalidArgument, "cb.onnx.quantize"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_mistake_is_named_before_any_work(
    calibrated, monkeypatch, model, options, error, message
):
    monkeypatch.setattr(_compress, "solve", lambda *_: pytest.fail("it has begun"))
    with pytest.raises(error, match=message):
        cb.torch.compress(model, calibrated(), "w4a16", "out", **options)
    assert os.listdir() == []


def test_statistics_that_were_not_collected_are_named(net):
    cb.torch.calibrate(model := tiny(), CALIBRATION[:1], net, schemes="imatrix")
    with pytest.raises(cb.NoData, match='q_proj: .* no second moments .* methods="rtn"'):
        cb.torch.compress(model, net, "w4a16", "out")
    with pytest.raises(cb.NoData, match='self_attn.k: .* "kv_cache" among the schemes'):
        cb.torch.compress(model, net, "fp8", "out", methods="rtn", kv_cache=True)
    cb.torch.compress(model, net, "fp8", "out", methods="rtn")


def test_what_transformers_would_not_load_as_it_is_written_is_named(calibrated):
    with pytest.raises(cb.InvalidArgument, match="compressed-tensors quantizes no other"):
        cb.torch.compress(tiny("GPTNeoX"), calibrated("GPTNeoX"), "fp8", "out", kv_cache=True)
    model, scope = tiny("Mixtral"), calibrated("Mixtral")
    with pytest.warns(cb.CalibrantWarning, match='it can with experts="mxfp4"'):
        cb.torch.compress(model, scope, "nvfp4", "out", methods="rtn", experts="nvfp4")


def test_a_tokenizer_is_not_made_up(calibrated):
    tiny("Gemma").save_pretrained("float")
    with pytest.warns(cb.CalibrantWarning, match="will lack a tokenizer"):
        cb.torch.compress(load("float"), calibrated("Gemma"), "fp8", "out", methods="rtn")
    assert not list(Path("out").glob("tokenizer*"))


def test_the_folder_is_whole_or_absent_and_replaces_nothing(calibrated, monkeypatch):
    def full_disk(folder, *_):
        (folder / "0").write_bytes(b"half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(_folder, "write_shards", full_disk)
        with pytest.raises(OSError, match="No space"):
            cb.torch.compress(tiny(), calibrated(), "fp8", "out")
    assert os.listdir() == []
    os.mkdir("out")
    cb.torch.compress(tiny(), calibrated(), "fp8", "out")
    first = files_of("out")
    with pytest.raises(cb.InvalidArgument, match="it is taken"):
        cb.torch.compress(tiny(), calibrated(), "w4a16", "out")
    assert files_of("out") == first


def test_one_worker_and_four_write_the_same_bytes(client):
    model, one, four = tiny(), client.scope("one"), client.scope("four")
    cb.torch.calibrate(model, CALIBRATION, one, exact=True)
    for options in {"schemes": "kv_cache"}, {"exact": True}:
        for worker, (start, end) in enumerate([(5, 8), (0, 1), (3, 5), (1, 3)]):
            cb.torch.calibrate(model, CALIBRATION[start:end], four, key=f"{worker}", **options)
    for scheme in "w4a16", "w8a8_static", "nvfp4":
        for scope in one, four:
            assert cb.torch.compress(
                model, scope, scheme, f"{scope.path}/{scheme}", kv_cache=True
            ).is_exact
        assert files_of(f"one/{scheme}") == files_of(f"four/{scheme}")


def test_workers_that_did_not_agree_on_bounds_are_told(net):
    for batches in text(1, shape=(1, 2)), CALIBRATION:
        cb.torch.calibrate(tiny(), batches, net, exact=True)
    with pytest.warns(cb.CalibrantWarning, match="under different bounds"):
        assert not cb.torch.compress(tiny(), net, "w4a16", "out").is_exact


RANK = """
import sys, torch.distributed as dist, calibrant as cb
from language_models import text, tiny
dist.init_process_group("gloo")
model, scope = tiny(), cb.Client(sys.argv[1]).scope(sys.argv[2])
cb.torch.calibrate(model, text(8)[dist.get_rank() :: 3], scope, exact=True)
assert cb.torch.compress(model, scope, "w4a16", "ranks", check=text(1)).divergence > 0
try:
    cb.torch.compress(model, scope, "w4a16", "ranks")
except cb.InvalidArgument:
    open(f"refused {dist.get_rank()}", "w").close()
dist.destroy_process_group()
"""


def test_ranks_share_the_work_and_each_others_errors(shared_server, net):
    Path("rank.py").write_text(RANK)
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command += ["--nproc-per-node=3", "rank.py", shared_server.grpc, net.path]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(command, env=os.environ | variables, check=True, timeout=600)
    assert len(list(Path().glob("refused *"))) == 3

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As torchrun's have.
    try:
        cb.torch.calibrate(tiny(), CALIBRATION, alone := net.scope("alone"), exact=True)
        cb.torch.compress(tiny(), alone, "w4a16", "alone")
    finally:
        torch.set_num_threads(threads)
    assert files_of("ranks") == files_of("alone")
