"""Putting ranges into a model's quantizers."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from calibrant import _export
from calibrant._names import Blame, key_of, some_of
from calibrant.errors import Conflict, InvalidArgument, NoData, NotFound
from calibrant.recipe import Recipe
from calibrant.scope import Scope
from calibrant.torch._modules import places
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
    """Sets the range of every quantizer in the model, and returns their paths.

    PyTorch's own FakeQuantize takes the tensor that is named by its path, or for
    `conv.activation_post_process` the tensor `conv`, and stops observing. Ours takes its `name`.
    Raises NotFound for a quantizer without a tensor, NoData if that has no data, and Conflict if
    its grid is not the recipe's. The model is then unchanged.

    Args:
        scope: A scope, or for PyTorch's quantizers the bytes or the file of a "pytorch" export.
        recipe: Default each name's own, or for our quantizer its own. For PyTorch's quantizers it
            is taken in the "pytorch" convention.
        rename: From names in the scope to paths in the model.
    """
    found = [(path, module) for path, module, _ in places(model) if _is_quantizer(module)]
    if not found:
        raise InvalidArgument("the model has no FakeQuantize to load ranges into")
    changes = [
        _for_ours(m, scope, recipe, snapshot) for _, m in found if isinstance(m, FakeQuantize)
    ]
    if theirs := {path: m for path, m in found if not isinstance(m, FakeQuantize)}:
        changes += _for_pytorchs(theirs, _Export.of(scope, recipe, snapshot, rename))
    for change in changes:
        change()
    return [path for path, _ in found]


def _is_quantizer(module: nn.Module) -> bool:
    """By its buffers, since torch.ao and torchao each have a class of their own."""
    theirs = all(hasattr(module, name) for name in ("fake_quant_enabled", "scale", "zero_point"))
    return theirs or isinstance(module, FakeQuantize)


def _describe(recipe: Recipe) -> str:
    """All that decides which levels a range has."""
    words = (
        [recipe.format] if recipe.format != "int" else [f"{recipe.bits} bits", recipe.convention]
    )
    words += [flag for flag in ("symmetric", "narrow_range") if getattr(recipe, flag)]
    return ", ".join([*words, *["per channel"] * recipe.is_per_channel])


def _for_ours(
    quantizer: FakeQuantize, scope: object, recipe: Recipe | None, snapshot: str | None
) -> _Change:
    with Blame(quantizer.name, "quantizer"):
        if not isinstance(scope, Scope):
            raise InvalidArgument("a cb.torch.FakeQuantize loads from a scope, or its state dict")
        recipe = recipe or quantizer.recipe
        if _describe(recipe) != _describe(quantizer.recipe):
            raise Conflict(
                f"it has {_describe(quantizer.recipe)}, and the recipe {_describe(recipe)}"
            )
        stats = scope.get(quantizer.name, recipe, snapshot=snapshot)
        if stats.range is None:
            raise NoData(f"tensor {stats.name} has no data")
    return functools.partial(quantizer.set_range, stats.range.min, stats.range.max)


class _Export:
    """A "pytorch" export: each name's recipe and state dict."""

    def __init__(self, data: bytes, rename: Mapping[str, str]) -> None:
        try:
            self._tensors = safetensors.torch.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            self._recipes = json.loads(header["__metadata__"]["calibrant.recipes"])
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InvalidArgument(f"it is not an export in format pytorch: {error}") from error
        targets = {key_of(name): path for name, path in rename.items()}
        self.names = {targets.get(key_of(name), key_of(name)): name for name in self._recipes}

    @classmethod
    def of(
        cls,
        source: Scope | bytes | str | os.PathLike[str],
        recipe: Recipe | None,
        snapshot: str | None,
        rename: Mapping[str, str] | None,
    ) -> "_Export":
        if isinstance(source, Scope):
            if recipe is not None:  # The range must be chosen for the grid that will use it.
                recipe = dataclasses.replace(recipe, convention="pytorch")
            # Tensors without a quantizer do not matter, and a quantizer without one is reported.
            data, _ = _export.export(
                source._connection, source.path, "pytorch", recipe, snapshot, {}, "skip"
            )
            return cls(data, rename or {})
        if recipe or snapshot:
            raise InvalidArgument("an export has its recipe and its snapshot already")
        if isinstance(source, bytes):
            return cls(source, rename or {})
        with Blame(os.fspath(source), "file"):
            return cls(Path(source).read_bytes(), rename or {})

    def recipe(self, name: str) -> Recipe:
        return Recipe(**self._recipes[name])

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
    changes: list[_Change] = []
    for path, quantizer in quantizers.items():
        name = name_for(path) or path
        with Blame(path, "quantizer"):
            zero_point = _zero_point(
                quantizer, export.recipe(name), export.state(name, "zero_point")
            )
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


def _zero_point(quantizer: Any, recipe: Recipe, exported: torch.Tensor) -> torch.Tensor:
    """Checks the quantizer's grid. Its levels may be numbered from elsewhere, as qint8's are."""
    observer = quantizer.activation_post_process
    scheme = str(quantizer.qscheme)
    has = (observer.quant_max - observer.quant_min + 1, "symmetric" in scheme, "channel" in scheme)
    wants = (2**recipe.bits - recipe.narrow_range, recipe.symmetric, recipe.is_per_channel)
    if has != wants:

        def describe(levels: int, symmetric: bool, per_channel: bool) -> str:
            kind = "symmetric" if symmetric else "affine"
            return f"{levels} {kind} levels per {'channel' if per_channel else 'tensor'}"

        raise Conflict(f"it has {describe(*has)}, and the recipe {describe(*wants)}")
    lowest: int = recipe.narrow_range - 2 ** (recipe.bits - 1) if recipe.symmetric else 0
    shift: int = observer.quant_min - lowest
    return exported + shift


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
