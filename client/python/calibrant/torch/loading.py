"""Putting ranges into a model's quantizers."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import nn

from calibrant._base.names import ErrorLabel, key_of, some_of
from calibrant._calls import export
from calibrant.errors import Conflict, InvalidArgument, NoData, NotFound, warn
from calibrant.recipe import Recipe
from calibrant.scope import Scope
from calibrant.torch.basics._modules import places
from calibrant.torch.fake_quantize import FakeQuantize

_Change = Callable[[], object]


def load(
    model: nn.Module,
    scope: Scope | bytes | str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    snapshot: str | None = None,
    rename: Mapping[str, str] | None = None,
) -> list[str]:
    """Sets the range of every quantizer in the model, and returns the quantizers' paths.

    A `cb.torch.FakeQuantize` takes the range of the tensor that its `name` gives. PyTorch's own
    FakeQuantize takes the range of the tensor named by its path, and stops observing. One at a path
    such as `conv.activation_post_process` can also take the output of all the calls of `conv`. If
    the call raises, the model is unchanged.

    Args:
        scope: The scope that has the statistics. For PyTorch's quantizers it may instead be a
            "pytorch" export, as bytes or as the path of a file.
        recipe: The default is the quantizer's recipe for a `cb.torch.FakeQuantize`, and otherwise
            the tensor's. For PyTorch's quantizers a recipe is taken in the "pytorch" convention.
        snapshot: Use the statistics in this snapshot instead of the current ones.
        rename: For PyTorch's quantizers: maps names in the scope to paths in the model.

    Raises:
        InvalidArgument: The model has no quantizer, or `scope` is an export that cannot be used.
        NotFound: A quantizer has no tensor, or one of PyTorch's has a tensor without data.
        NoData: The tensor of a `cb.torch.FakeQuantize` has no data.
        Conflict: A quantizer's levels or channel count differ from the range's, or the range is not
            of the output that the quantizer sees.
    """
    found = [(path, module) for path, module, _ in places(model) if _is_quantizer(module)]
    if not found:
        raise InvalidArgument("the model has no FakeQuantize to load ranges into")
    ours = [module for _, module in found if isinstance(module, FakeQuantize)]
    changes = [_for_ours(quantizer, scope, recipe, snapshot) for quantizer in ours]
    if isinstance(scope, Scope):
        names = dict.fromkeys(quantizer.name for quantizer in ours)
        _warn_of_first_calls(
            [n for n in names if f"{n}#1" not in names and _has_data(scope, f"{n}#1", snapshot)]
        )
    if theirs := {path: m for path, m in found if not isinstance(m, FakeQuantize)}:
        changes += _for_pytorchs(theirs, _Export.of(scope, recipe, snapshot, rename))
    for change in changes:
        change()
    return [path for path, _ in found]


def _is_quantizer(module: nn.Module) -> bool:
    """By its buffers, since torch.ao and torchao each have a class of their own."""
    theirs = all(hasattr(module, name) for name in ("fake_quant_enabled", "scale", "zero_point"))
    return theirs or isinstance(module, FakeQuantize)


def _has_data(scope: Scope, name: str, snapshot: str | None) -> bool:
    with contextlib.suppress(NotFound):
        return scope.get(name, snapshot=snapshot).count > 0
    return False


def _warn_of_first_calls(names: list[str]) -> None:
    if names:
        warn(
            f"the ranges of {some_of(names)} cover only their modules' first calls; collect them "
            "with pool_calls=True"
        )


def _describe(recipe: Recipe) -> str:
    """All that decides which levels a range has."""
    words: list[str] = (
        [recipe.format] if recipe.format != "int" else [f"{recipe.bits} bits", recipe.convention]
    )
    usual = (
        ("tensorflow", "compressed-tensors")
        if recipe.has_blocks
        else ("tensorflow", "pytorch", "onnx")
    )
    if recipe.format != "int" and recipe.convention not in usual:
        words.append(recipe.convention)
    words += [flag for flag in ("symmetric", "narrow_range") if getattr(recipe, flag)]
    return ", ".join([*words, *["per channel"] * recipe.is_per_channel])


def _for_ours(
    quantizer: FakeQuantize, scope: object, recipe: Recipe | None, snapshot: str | None
) -> _Change:
    with ErrorLabel(quantizer.name, "quantizer"):
        if not isinstance(scope, Scope):
            raise InvalidArgument("a cb.torch.FakeQuantize loads from a scope, or its state dict")
        if not quantizer.recipe.has_range:
            return lambda: None
        recipe = recipe or quantizer.recipe
        if _describe(recipe) != _describe(quantizer.recipe):
            raise Conflict(
                f"it has {_describe(quantizer.recipe)}, and the recipe {_describe(recipe)}; leave "
                "out recipe=, or give one with the quantizer's levels"
            )
        stats = scope.get(quantizer.name, recipe, snapshot=snapshot)
        if stats.range is None:
            raise NoData(f"tensor {stats.name} has no data")
        if quantizer.channels not in (None, count := np.size(stats.range.min)):
            raise Conflict(f"it has {quantizer.channels} channels, and the range {count}")
    return functools.partial(quantizer.set_range, stats.range.min, stats.range.max)


class _Export:
    """A "pytorch" export: each tensor's recipe and state dict."""

    def __init__(self, data: bytes, rename: Mapping[str, str]) -> None:
        try:
            self._tensors = safetensors.torch.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            metadata = header["__metadata__"]
            self._recipes = json.loads(metadata["calibrant.recipes"])
            # The first release wrote neither of these.
            roles = json.loads(metadata.get("calibrant.roles", "{}"))
            self._levels = metadata.get("calibrant.levels")
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InvalidArgument(f"it is not an export in format pytorch: {error}") from error
        targets = {key_of(name): path for name, path in rename.items()}
        # From paths to names. A renamed tensor takes the place of one that has its new name.
        keys = {key_of(name): name for name in self._recipes}
        self.names = {key: name for key, name in keys.items() if key not in targets}
        self.names |= {targets[key]: name for key, name in keys.items() if key in targets}
        # A tensor that was given a new name goes where it is told, whatever its role.
        self.roles = {name: role for name, role in roles.items() if key_of(name) not in targets}

    @classmethod
    def of(
        cls,
        source: Scope | bytes | str | os.PathLike[str],
        recipe: Recipe | None,
        snapshot: str | None,
        rename: Mapping[str, str] | None,
    ) -> "_Export":
        if isinstance(source, Scope):
            if (
                recipe is not None and not recipe.has_blocks
            ):  # The range must be chosen for the grid that will use it.
                is_compressed = recipe.convention == "compressed-tensors"
                method = recipe.method or ("minmax" if is_compressed else None)
                recipe = dataclasses.replace(recipe, method=method, convention="pytorch")
            # A further call of a module keeps a range of its own if it has a quantizer of its own.
            apart = {name: name.replace("#", "@") for name in rename or {} if "#" in name}
            # Tensors without a quantizer do not matter, and a quantizer without one is reported.
            data, _ = export.export(
                source._connection, source.path, "pytorch", recipe, snapshot, apart, "skip"
            )
            return cls(data, {apart.get(name, name): path for name, path in (rename or {}).items()})
        if recipe or snapshot:
            raise InvalidArgument(
                "recipe= and snapshot= cannot change the ranges in an export; leave them out, or "
                "load from a scope"
            )
        if isinstance(source, bytes):
            return cls(source, rename or {})
        with ErrorLabel(os.fspath(source), "file"):
            return cls(Path(source).read_bytes(), rename or {})

    def recipe(self, name: str) -> Recipe:
        return Recipe(**self._recipes[name])

    def levels_below_zero(self, name: str) -> torch.Tensor:
        recipe, zero_point = self.recipe(name), self.state(name, "zero_point")
        half = 1 << (recipe.bits - 1)
        if recipe.symmetric:
            return torch.full_like(zero_point, half - recipe.narrow_range)
        return zero_point + half if self._levels == "signed" else zero_point

    def state(self, name: str, key: str) -> torch.Tensor:
        return self._tensors[f"{name}.{key}"]


def _for_pytorchs(quantizers: dict[str, Any], export: _Export) -> list[_Change]:
    def name_for(path: str) -> str | None:
        return export.names.get(path) or export.names.get(
            path.removesuffix(".activation_post_process")
        )

    if unmatched := [path for path in quantizers if name_for(path) is None]:
        raise NotFound(
            f"there is no range for the quantizers {some_of(unmatched)}: each needs a tensor of "
            "its name that has data, and a recipe that PyTorch can express"
        )
    # The first release exported each call of a module apart.
    taken = [name_for(path) or path for path in quantizers]
    _warn_of_first_calls([name for name in taken if f"{name}#1" in export.names])
    changes: list[_Change] = []
    for path, quantizer in quantizers.items():
        name = name_for(path) or path
        with ErrorLabel(path, "quantizer"):
            _check_grid(quantizer, export.recipe(name))
            if path not in export.names and (role := export.roles.get(name, "output")) != "output":
                raise Conflict(f"it quantizes the output of {name}, and the range is of its {role}")
        # Its levels may be numbered from elsewhere, as qint8's are.
        zero_point = quantizer.activation_post_process.quant_min + export.levels_below_zero(name)
        state = {key: export.state(name, key) for key in _KEYS} | {"zero_point": zero_point}
        if getattr(quantizer, "is_symmetric_quant", False):
            state |= _extremes_for_fused(quantizer, state["scale"])
        changes.append(functools.partial(_set_buffers, quantizer, state))
    return changes


_KEYS = (
    "scale",
    "fake_quant_enabled",
    "observer_enabled",
    "activation_post_process.min_val",
    "activation_post_process.max_val",
)


def _check_grid(quantizer: Any, recipe: Recipe) -> None:
    observer = quantizer.activation_post_process
    scheme = str(quantizer.qscheme)
    has = (observer.quant_max - observer.quant_min + 1, "symmetric" in scheme, "channel" in scheme)
    wants = (2**recipe.bits - recipe.narrow_range, recipe.symmetric, recipe.is_per_channel)
    if has != wants:

        def describe(levels: int, symmetric: bool, per_channel: bool) -> str:
            kind = "symmetric" if symmetric else "affine"
            return f"{levels} {kind} levels per {'channel' if per_channel else 'tensor'}"

        raise Conflict(
            f"it has {describe(*has)}, and the recipe {describe(*wants)}; use a recipe with the "
            "quantizer's levels"
        )


def _extremes_for_fused(quantizer: Any, scale: torch.Tensor) -> dict[str, torch.Tensor]:
    """The fused quantizer finds its scale anew in each pass, by a symmetric rule of its own."""
    observer = quantizer.activation_post_process
    steps = observer.quant_max - observer.quant_min
    above = steps // 2
    unit = scale.double() * steps / (2 * above + 1)
    unit = unit if quantizer.is_per_channel else unit[0]
    return {
        "activation_post_process.min_val": -(above + 1) * unit,
        "activation_post_process.max_val": above * unit,
    }


def _set_buffers(quantizer: nn.Module, state: dict[str, torch.Tensor]) -> None:
    for key, value in state.items():
        owner, _, name = key.rpartition(".")
        module = quantizer.get_submodule(owner)
        if isinstance(old := getattr(module, name, None), torch.Tensor):
            old.data = value.to(old.device, old.dtype)
