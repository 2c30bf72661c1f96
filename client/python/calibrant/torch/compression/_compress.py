"""The steps of `compress`, and how ranks share them."""

import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from calibrant._base.names import full_name, some_of
from calibrant._base.progress import Progress
from calibrant._calls import tiles
from calibrant._models.damage import Measurement, keep_as, store_damage
from calibrant.errors import InvalidArgument, NoData, warn
from calibrant.reports import LayerReport, Report
from calibrant.scope import Scope
from calibrant.torch.compression import _folder, _layout
from calibrant.torch.compression._check import measure
from calibrant.torch.compression._plan import Group, Plan, make_plan, scheme_of_experts
from calibrant.torch.compression._solve import Solution, solve
from calibrant.torch.compression._solved import Solved
from calibrant.torch.linear._batches import Batch, Call, unwrapped
from calibrant.torch.linear._ranks import Ranks
from calibrant.torch.linear._schemes import adjusted, scheme_named


def compress(
    model: nn.Module,
    scope: Scope,
    scheme: str,
    path: str | os.PathLike[str],
    *,
    group_size: int | None = None,
    kv_cache: bool = False,
    methods: str | Iterable[str] | None = None,
    experts: str | None = None,
    check: Iterable[Batch] | None = None,
    keep: int | str | Iterable[str] = (),
    snapshot: str | None = None,
    tokenizer: Any = None,
    shard_bytes: int = 2 << 30,
    distributed: bool = True,
    progress: bool = True,
) -> Report:
    """Quantizes a Transformers model, and writes it as a compressed-tensors checkpoint.

    It uses the statistics that `calibrate` stored in the scope, and verifies them before it does
    any work. The model is left as it is, and does not run unless `check` is given. The folder
    appears whole or not at all.

    Args:
        scheme: "w4a16", "w8a16", "w8a8_dynamic" (or "w8a8"), "w8a8_static", "fp8_static" (or
            "fp8"), "fp8_dynamic", "fp8_block", "nvfp4", "mxfp4" or "mxfp8".
        path: The folder to write, which must be new or empty.
        group_size: For "w4a16": how many weights share a scale. The default is 128.
        kv_cache: Also quantize attention's cached keys and values, to FP8.
        methods: "rtn", which only rounds to the nearest level, or any of "smoothquant", "awq",
            "search", "gptq" and "refine". The default is the best that was measured for the scheme.
        experts: The scheme for the fused experts of a mixture-of-experts model. The default is the
            nearest to `scheme` that Transformers can load.
        check: Batches that calibration has not seen. The report then gives the KL divergence of the
            checkpoint's predictions from the model's, and each layer's share of it. The scope
            stores each layer's part as the `damage` in its description.
        keep: The layers to leave unquantized: patterns of their paths, or how many of the most
            damaging. Layers that share an input are kept together, and count as one.
        snapshot: Use the statistics in this snapshot instead of the current ones.
        tokenizer: The tokenizer to save beside the model. By default it is loaded from the place
            that the model came from.
        shard_bytes: The size at which one file of tensors ends and the next begins.
        distributed: If torch.distributed is initialized, all ranks must make this call. They share
            the layers, and the first rank writes. With False, this process works alone.
        progress: Print the progress on standard error.

    Raises:
        InvalidArgument: An argument is wrong, the model does not suit the scheme, the folder is
            taken, or the scope was calibrated with another model.
        NoData: The scope lacks statistics that the scheme needs, or `check` has no batches.
        Unavailable: The server has been lost for the client's timeout.
    """
    chosen = adjusted(scheme_named(scheme), group_size, methods)
    for_experts = scheme_of_experts(chosen, experts)
    worst, patterns = keep_as(keep)
    if isinstance(check, torch.Tensor | Mapping):
        raise InvalidArgument("check is a single batch; put it in a list")
    model, target, ranks = unwrapped(model), Path(path).resolve(), Ranks(distributed)
    shown = Progress(scope.path, progress and ranks.own == 0)
    ranks.barrier()  # Every rank has then calibrated.
    plan = ranks.each(
        lambda: make_plan(model, scope, snapshot, chosen, for_experts, kv_cache, patterns)
    )

    with contextlib.ExitStack() as stack:
        writer = _Writer(plan, scope, shown)
        ranks.lead(lambda: writer.begin(stack, target, snapshot, tokenizer, check))
        chains = plan.chains()
        read = functools.partial(scope.second_moments, snapshot=snapshot)

        def solve_own(first: int) -> Solution:
            index = first + ranks.own
            with torch.no_grad():
                return solve(plan, chains[index] if index < len(chains) else [], read)

        for first in shown.over(range(0, len(chains), ranks.count), "solving layers, rounds"):
            solutions = ranks.gather(functools.partial(solve_own, first))
            ranks.lead(functools.partial(writer.take, solutions))
        return ranks.lead(lambda: writer.finish(target, worst, shard_bytes))


class _Writer:
    """What the first rank does alone."""

    def __init__(self, plan: Plan, scope: Scope, progress: Progress) -> None:
        self._plan, self._scope, self._progress = plan, scope, progress

    def begin(
        self,
        stack: contextlib.ExitStack,
        target: Path,
        snapshot: str | None,
        tokenizer: Any,
        check: Iterable[Batch] | None,
    ) -> None:
        plan, scope = self._plan, self._scope
        for group in plan.groups:
            name, width = full_name(scope.path, group.path), group.layers[0].weight.shape[1]
            is_needed = group.needs_products and group not in plan.kept
            if is_needed and not tiles.exist(scope._connection, name, width, snapshot):
                raise NoData(
                    f"layer {group.path}: scope {scope.path} has no second moments of it; "
                    f'calibrate for the scheme {plan.scheme.name}, or pass methods="rtn"'
                )
        self._check = None if check is None else list(check)
        if self._check is not None and not [Call.of(plan.model, each) for each in self._check]:
            raise NoData("check has no batches")
        scratch = stack.enter_context(_folder.scratch_beside(target))
        self._folder, self._solved = scratch / "checkpoint", Solved(plan, scratch)
        _folder.write_companions(self._folder, plan.model, tokenizer)

    def take(self, solutions: list[Solution]) -> None:
        for solution in solutions:
            self._solved.add(solution)

    def finish(self, target: Path, worst: int, shard_bytes: int) -> Report:
        plan, solved = self._plan, self._solved
        measured = before_keeping = self._measure()
        if worst:
            plan.kept |= set(self._by_damage(measured)[:worst])
            measured = self._measure()
        size = _folder.write_shards(self._folder, _layout.tensors_of(solved), shard_bytes)
        _layout.config_of(solved).to_json_file(self._folder / "config.json")
        _folder.publish(self._folder, target)

        if before_keeping is not None:
            store_damage(self._scope, *before_keeping)
        if mixed := [path for path, each in solved.outcomes.items() if each.lost_exactness]:
            warn(
                f"scope {self._scope.path}: workers summed {some_of(mixed, 3)} under different "
                "bounds, so the checkpoint is sound but depends on how they split the batches"
            )
        is_exact = all(each.is_exact for each in solved.outcomes.values())
        is_exact &= not worst or self._check is not None  # Estimates are from one worker's batch.
        divergence, layers = measured and measured.divergence, self._layer_reports(measured)
        return Report(
            target, plan.scheme.name, plan.scheme.methods, size, is_exact, divergence, layers
        )

    def _measure(self) -> Measurement | None:
        if self._check is None or not self._solved.quantized_groups():
            return None
        return measure(self._solved, self._progress.over(self._check, "checking, batches"))

    def _by_damage(self, measured: Measurement | None) -> list[Group]:
        estimates = {path: each.estimated_damage for path, each in self._solved.outcomes.items()}
        figures = measured.shares if measured else estimates
        if not any(figures.values()):
            raise NoData(
                f"scope {self._scope.path} cannot tell the worst layers for keep=, since no layer "
                "has an estimated or measured damage; give check= too"
            )
        groups = [group for group in self._solved.quantized_groups() if not group.are_experts]
        return sorted(groups, key=lambda g: -sum(figures.get(x.path) or 0 for x in g.layers))

    def _layer_reports(self, measured: Measurement | None) -> tuple[LayerReport, ...]:
        def share_of(name: str) -> float | None:
            return measured.shares.get(name, 0.0) if measured else None

        plan, reports = self._plan, []
        for group in plan.groups:
            for path in (layer.path for layer in group.layers):
                if group in plan.kept:
                    reports.append(LayerReport(path, None, share_of(path)))
                    continue
                outcome = self._solved.outcomes[path]
                estimate, fallback = outcome.estimated_damage, outcome.fallback
                reports.append(
                    LayerReport(path, group.scheme.name, share_of(path), estimate, fallback)
                )
        names = [f"{path}.{side}" for path in plan.cache_peaks for side in "kv"]
        reports += [LayerReport(name, "fp8_cache", share_of(name)) for name in names]
        return tuple(sorted(reports, key=lambda x: (-(x.share or 0), -(x.estimated_damage or 0))))
