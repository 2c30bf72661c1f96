"""cb.torch.watch, in training loops."""

import contextlib
import copy
import json
import math
import signal

import pytest
import torch
from conftest import reserved_address
from torch import nn

import calibrant as cb


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Linear(8, 32), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(32, 4)
    return nn.Sequential(*layers)


@pytest.fixture
def optimizer(model):
    return torch.optim.Adam(model.parameters(), 1e-2)


def loss_of(model):
    x = torch.randn(16, 8)
    return nn.functional.mse_loss(model(x).float(), x[:, :4])


def take_step(model, optimizer, passes=1):
    optimizer.zero_grad()
    for _ in range(passes):
        loss_of(model).backward()
    optimizer.step()


def take_steps(count, model, optimizer):
    for _ in range(count):
        take_step(model, optimizer)


def found(scope):
    return [
        (i.kind, i.name.removeprefix(f"{scope.path}/"), i.step, i.affected_count)
        for i in scope.incidents()
    ]


def steps_of(server, scope, name):
    scope.flush()
    points = json.loads(server.fetch(f"/api/v1/tensor?name={scope.path}/{name}"))["steps"]
    return [point["step"] for point in points]


def test_it_names_a_layer_whose_hook_was_added_later(model, optimizer, net):
    with cb.torch.watch(model, net) as watch:
        for step in range(100, 130):
            watch.step = step
            if step == 120:
                model[1].register_forward_hook(lambda _, x, y: y * math.nan)
            take_step(model, optimizer)
        assert found(net) == [("non_finite", "1", 120, 3)]  # The scope's calls see its batches.
    stats = net.get("0")
    assert (stats.settings.window, stats.description.training) == (cb.last(16), True)
    assert not any(each._forward_pre_hooks for each in model.modules())


def test_it_leaves_the_run_as_it_would_have_been(model, optimizer, net):
    plain = copy.deepcopy(model)
    torch.manual_seed(1)
    take_steps(5, plain, torch.optim.Adam(plain.parameters(), 1e-2))
    torch.manual_seed(1)
    with cb.torch.watch(model, net, optimizer, gradients=True, weights=True):
        take_steps(5, model, optimizer)
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    assert not optimizer._optimizer_step_post_hooks
    assert not model[0].weight._post_accumulate_grad_hooks


@pytest.mark.parametrize(
    ("given", "every", "steps", "passes_in_window"),
    [(True, 1, [0, 1, 2], 6), (False, 1, [0, 1, 2, 3, 4, 5], 6), (True, 2, [0, 2], 4)],
)
def test_it_counts_steps_and_leaves_evaluation_out(
    model, optimizer, shared_server, net, given, every, steps, passes_in_window
):
    def evaluate(mode, grad):
        with torch.set_grad_enabled(grad):
            model.train(mode)(torch.full((3, 8), 1e6))
        model.train()

    with cb.torch.watch(model, net, optimizer if given else None, every=every):
        evaluate(False, False)
        for _ in range(3):
            take_step(model, optimizer, passes=2)
            evaluate(False, True)
            evaluate(True, False)
    assert steps_of(shared_server, net, "3") == steps
    assert net.get("3").count == passes_in_window * 16 * 4


def test_a_model_may_learn_in_eval_mode(model, optimizer, shared_server, net):
    with cb.torch.watch(model.eval(), net, optimizer):
        take_steps(2, model, optimizer)
    assert steps_of(shared_server, net, "0") == [0, 1]


def test_a_run_may_go_on_learning_in_eval_mode(model, optimizer, shared_server, net):
    with cb.torch.watch(model, net, optimizer):
        take_steps(2, model, optimizer)
        take_steps(3, model.eval(), optimizer)
    assert steps_of(shared_server, net, "0") == [0, 1, 3, 4]


def test_gradients_follow_lazy_and_thawed_layers_and_not_evaluation(shared_server, net):
    model = nn.Sequential(nn.LazyLinear(8), nn.Linear(8, 4).requires_grad_(False))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with cb.torch.watch(model, net, optimizer, gradients=True, weights=True):
        take_steps(2, model, optimizer)
        take_step(model.requires_grad_(True), optimizer)
        loss_of(model.eval()).backward()
    assert steps_of(shared_server, net, "0.bias:grad") == [1, 2]
    assert steps_of(shared_server, net, "1.bias:grad") == [2]


def test_it_says_that_compiled_code_will_not_be(model, optimizer, net):
    with (
        pytest.warns(cb.CalibrantWarning, match="pass eager=False"),
        cb.torch.watch(compiled := torch.compile(model, backend="eager"), net),
    ):
        take_step(compiled, optimizer)


def test_an_idle_layer_is_no_fault_but_a_run_without_training_is(model, optimizer, net):
    model[0].idle = nn.Linear(1, 1)
    with cb.torch.watch(model, net) as watch:
        take_step(model, optimizer)
    assert (watch.unfired, len(net.list())) == (["0.idle"], 3)

    with (
        pytest.warns(cb.CalibrantWarning, match="no training pass was seen"),
        cb.torch.watch(model.eval(), net),
        torch.no_grad(),
    ):
        loss_of(model)


def test_gradients_and_weights_are_observed_on_request(model, optimizer, net):
    before = model[3].weight.detach().clone()
    with cb.torch.watch(model, net, optimizer, gradients=True, weights=True, include="3"):
        take_step(model, optimizer)
    stats = {each.name.rpartition("/")[2]: each for each in net.list()}
    assert set(stats) == {"3", "3.weight", "3.bias", "3.weight:grad", "3.bias:grad"}
    for name, role, x in (
        ("3.weight", "weight", before),
        ("3.weight:grad", "gradient", model[3].weight.grad),
    ):
        assert (stats[name].description.role, stats[name].description.module) == (role, "3")
        assert (stats[name].count, stats[name].max) == (x.numel(), x.max().item())


@pytest.mark.parametrize(("steps", "raises"), [(12, False), (10, False), (12, True)])
def test_a_fault_in_the_backward_pass_is_blamed_on_its_gradient(
    model, optimizer, net, steps, raises
):
    with (
        pytest.raises(RuntimeError, match="non-finite") if raises else contextlib.nullcontext(),
        cb.torch.watch(model, net, optimizer, gradients=True),
    ):
        for step in range(steps):
            if step == 9:
                model[0].weight.register_hook(lambda gradient: gradient * math.nan)
            optimizer.zero_grad()
            loss_of(model).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=raises)
            optimizer.step()
    assert [each[:3] for each in found(net)] == [("non_finite", "0.weight:grad", 9)]


@pytest.mark.parametrize("numbered", [False, True])
def test_a_loss_scalers_overflows_are_no_incident(model, optimizer, net, numbered):
    scaler, skipped = torch.amp.GradScaler("cpu", init_scale=2.0**24, growth_interval=4), 0
    with cb.torch.watch(model, net, optimizer, gradients=True) as watch:
        for step in range(60):
            if numbered:
                watch.step = step
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                scaler.scale(loss_of(model)).backward()
            scale = scaler.get_scale()
            scaler.step(optimizer)
            scaler.update()
            skipped += scaler.get_scale() < scale
    assert skipped > 10
    assert watch.step in (59, 60)  # The last may have been skipped.
    assert net.get("0.weight:grad", trace=True).trace.non_finite_origin
    assert found(net) == []


def test_an_unrelated_error_does_not_make_an_overflow_an_incident(model, optimizer, net):
    with contextlib.suppress(OSError), cb.torch.watch(model, net, optimizer, gradients=True):
        (loss_of(model) * math.inf).backward()
        raise OSError("no space left for the information")
    assert found(net) == []


def test_a_missing_server_costs_batches_and_not_the_run(model, optimizer):
    options = {"connect_timeout": 0.1, "resend_buffer_bytes": 32 << 10}
    with (
        pytest.warns(cb.CalibrantWarning, match="dropping batches"),
        cb.Client(reserved_address(model), **options) as client,
        cb.torch.watch(model, client.scope("run"), optimizer) as watch,
    ):
        take_steps(20, model, optimizer)
    assert watch.step == 20
    assert client.dropped_count >= 20 * 4


def test_a_server_that_stays_away_is_a_warning_before_the_queue_fills(
    model, optimizer, monkeypatch
):
    monkeypatch.setattr("calibrant._connection.connection._STALL_SECONDS", 0)
    with (
        pytest.warns(cb.CalibrantWarning) as caught,
        cb.Client(reserved_address(model), connect_timeout=0.1) as client,
        cb.torch.watch(model, client.scope("run"), optimizer),
    ):
        take_steps(2, model, optimizer)
    assert str(caught[0].message).startswith("the run goes on, but is not fully watched")


def test_a_frozen_server_does_not_hold_the_run_up(model, optimizer, server):
    with cb.Client(server.grpc, resend_buffer_bytes=32 << 10) as client:
        server.process.send_signal(signal.SIGSTOP)
        try:
            with (
                pytest.warns(cb.CalibrantWarning, match="dropping batches"),
                cb.torch.watch(model, client.scope("run"), optimizer),
            ):
                take_steps(20, model, optimizer)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert client.get("run/0").count > 0


def test_refused_batches_are_a_warning_while_the_run_goes_on(model, optimizer, net):
    net.declare("0", axis=1)
    watch = cb.torch.watch(model, net, optimizer)
    take_step(model, optimizer)
    net.flush()
    cause = f"(?s)not fully watched: .*tensor {net.path}/0: it exists with axis=1"
    with pytest.warns(cb.CalibrantWarning, match=cause):
        take_step(model, optimizer)
    with pytest.warns(cb.CalibrantWarning, match=cause):
        watch.detach()


def test_a_run_that_repeats_its_steps_is_told_once(model, optimizer, net):
    with cb.torch.watch(model, net, optimizer):
        take_steps(20, model, optimizer)
    with (
        pytest.warns(cb.CalibrantWarning, match="restore or delete its scope") as caught,
        cb.torch.watch(model, net, optimizer),
    ):
        take_steps(3, model, optimizer)
    assert len(caught) == 1


def test_wrong_arguments_raise_and_leave_no_hooks(model, net):
    for arguments in ({"optimizer": "adam"}, {"every": 0}, {"include": "nothing"}):
        with pytest.raises(cb.InvalidArgument, match=next(iter(arguments))):
            cb.torch.watch(model, net, **arguments)
    assert not any(each._forward_hooks for each in model.modules())
