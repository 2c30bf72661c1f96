"""One worker's share of a calibration."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from calibrant._base.names import ErrorLabel, checked_tag, full_name
from calibrant._base.progress import Progress
from calibrant._calls import tiles
from calibrant.errors import InvalidArgument, NoData, NotFound, warn
from calibrant.scope import Scope
from calibrant.torch.basics import _kv_cache
from calibrant.torch.basics._dense import DTYPE_NAMES
from calibrant.torch.basics._modules import places
from calibrant.torch.calibration._inputs import Inputs, first_argument
from calibrant.torch.calibration._passes import plan_passes, size_text
from calibrant.torch.calibration._products import Products, bytes_of_products
from calibrant.torch.calibration._sensitivity import find_sensitivities
from calibrant.torch.calibration._summaries import Summaries, is_due
from calibrant.torch.calibration._wiring import Wiring, find_wiring
from calibrant.torch.linear._batches import Batch, Call, evaluating
from calibrant.torch.linear._layers import Layer, linear_layers, weight_name
from calibrant.torch.linear._ranks import Ranks
from calibrant.torch.linear._schemes import Needs, needs_of

# How much of the first batch's text the experiments on the model use.
_WIRING_TOKENS = 8
_SENSITIVITY_TOKENS = 64  # A backward pass holds all their activations.
_SENSITIVITY_PASSES = 4

_CONVOLUTIONS = nn.Conv1d | nn.Conv2d | nn.Conv3d


@dataclass(frozen=True)
class Calibrated:
    """What one call of `calibrate` did."""

    batch_count: int
    pass_count: int
    """How many times the batches went through the model."""
    merged: bool
    """False if the scope already had everything under this key, so that nothing was added."""


def calibrate(
    model: nn.Module,
    batches: Iterable[Batch],
    scope: Scope,
    *,
    schemes: str | Iterable[str] | None = None,
    key: str | None = None,
    exact: bool = False,
    diagonal: bool = False,
    memory: int | None = None,
    sensitivity: bool = True,
    progress: bool = True,
) -> Calibrated:
    """Runs the model on `batches`, and stores in the scope the statistics that `compress` needs.

    Any number of workers may calibrate into one scope, at any time, each with its own batches. The
    statistics are durable when the call returns, and the model is left as it was. A layer's input
    is named by the layer's path, and its weight is named `path:weight`.

    The statistics include each linear layer's *second moments*, the matrix XᵀX of its inputs X.

    Args:
        batches: Each batch is a dict of the model's inputs, a tuple of its arguments, or a tensor.
            Tokens that an `attention_mask` hides do not count.
        schemes: Collect only what these schemes need: schemes of `compress`, "kv_cache" or
            "imatrix". The default is all of them.
        key: Identifies this worker's batches, which then count once however often the worker runs.
            Each worker needs its own key, and a retry must give identical batches in the same
            order.
        exact: Sum the second moments as integers, so that the result does not depend on how the
            batches are split among workers. This takes an extra pass to find the extremes, and then
            waits for all ranks if torch.distributed is initialized.
        diagonal: Keep only the blocks of 256 channels on the diagonal of the second moments.
        memory: The bytes that second moments may take on each device. If they need more, the layers
            take turns in several passes. The default is half of a GPU's free memory, or a quarter
            of the host's.
        sensitivity: Run a backward pass on the start of the first batch. From it, `compress` and
            the command `calibrant report` estimate how much quantizing each layer would hurt.
        progress: Print the memory needed and the progress on standard error.

    Raises:
        InvalidArgument: An argument is wrong, the model has no linear layer or convolution, or
            several passes are needed and `batches` can be read only once.
        NoData: `batches` is empty.
        Unavailable: The server has been lost for the client's timeout.
    """
    needs = needs_of(schemes)
    checked_tag(key, "key")
    if isinstance(batches, torch.Tensor) or hasattr(batches, "keys"):
        raise InvalidArgument("batches is a single batch; put it in a list")
    worker = _Worker(model, scope, key, needs, Progress(scope.path, progress))
    with evaluating(model):
        return worker.run(batches, exact and needs.products, diagonal, memory, sensitivity)


class _Worker:
    def __init__(
        self, model: nn.Module, scope: Scope, key: str | None, needs: Needs, progress: Progress
    ) -> None:
        self._model, self._scope, self._key = model, scope, key
        self._needs, self._progress = needs, progress
        self._layers = linear_layers(model)
        modules = [(path, module) for path, module, _ in places(model) if path]
        self._convolutions = {p: m for p, m in modules if isinstance(m, _CONVOLUTIONS)}
        self._attentions = {  # T5 has a layer with the name that its keys would take.
            path: module
            for path, module in modules
            if needs.kv_cache and _kv_cache.is_attention(module) and not hasattr(module, "k")
        }
        if not self._layers and not self._convolutions:
            raise InvalidArgument("the model has no linear layer or convolution to calibrate")
        self._summaries = Summaries(scope, key)
        self._merged = False

    def run(
        self,
        batches: Iterable[Batch],
        exact: bool,
        diagonal: bool,
        memory: int | None,
        sensitivity: bool,
    ) -> Calibrated:
        if self._needs.products:  # A server from before second moments would drop them unread.
            with contextlib.suppress(NotFound):
                tiles.exist(self._scope._connection, full_name(self._scope.path, "any"), 1)
        stream = iter(batches)
        if (batch := next(stream, None)) is None:
            raise NoData(f"scope {self._scope.path}: there were no batches to calibrate with")
        first = Call.of(self._model, batch)
        wiring = find_wiring(
            self._model, self._layers, first.excerpts(_WIRING_TOKENS)[0], self._needs.products
        )

        sizes = {
            layer: bytes_of_products(layer.weight.shape[1], diagonal, exact)
            for layer in self._layers
            if self._needs.products and layer.path not in wiring.same_as
        }
        passes = plan_passes(sizes, memory)
        if exact or not passes:
            passes.insert(0, [])  # A pass for the summaries alone.
        need = f"second moments take {size_text(sum(sizes.values()))}"
        if len(passes) > 1 and stream is batches:
            raise InvalidArgument(
                f"{need} in {len(passes)} passes, and batches is an iterator that can be read only "
                "once; give a list or a DataLoader"
            )
        self._progress.say(
            f"{len(self._layers):,} linear layers, whose {need}, in {len(passes)} "
            f"{'pass' if len(passes) == 1 else 'passes'} over the batches"
        )

        self._declare(wiring, self._sensitivities(first) if sensitivity else {})
        counts = []
        for index, layers in enumerate(passes):
            if exact and index == 1:
                Ranks().barrier()
            products = {
                layer.path: Products(
                    layer.weight.shape[1], diagonal, self._peaks(layer) if exact else None
                )
                for layer in layers
            }
            source = batches if index else itertools.chain([batch], stream)
            source = self._progress.over(source, f"pass {index + 1}, batches", like=batches)
            counts.append(self._take_pass(source, products, summarizes=index == 0))
            if counts[-1] != counts[0]:
                raise InvalidArgument(
                    f"one pass had {counts[0]:,} batches, and the next {counts[-1]:,}; "
                    "give batches that are the same each time they are read, such as a list"
                )
            self._send(products)

        merged = self._merged or self._summaries.merged
        self._progress.say(
            f"batches counted: {counts[0]:,}"
            if merged
            else f"key {self._key} had been counted, so nothing was added"
        )
        return Calibrated(counts[0], len(passes), merged)

    def _sensitivities(self, first: Call) -> dict[str, float]:
        modules = {layer.path: layer.module for layer in self._layers if layer.expert is None}
        calls = first.excerpts(_SENSITIVITY_TOKENS)[:_SENSITIVITY_PASSES]
        try:
            return find_sensitivities(self._model, modules | self._convolutions, calls)
        except (RuntimeError, InvalidArgument) as error:
            warn(
                f"scope {self._scope.path}: there will be no estimates of damage, since a backward "
                f"pass failed, which sensitivity=False would not try: {error}"
            )
            return {}

    def _declare(self, wiring: Wiring, sensitivities: dict[str, float]) -> None:
        """Weights are summarized too, so that `compress` can tell whose statistics these are."""
        summaries = self._summaries
        for layer in self._layers:
            path, weight, name = layer.path, layer.weight, weight_name(layer.path)
            both: Any = {
                "module": path,
                "order": wiring.order[path],
                "dtype": DTYPE_NAMES.get(weight.dtype),
            }
            summaries.declare(
                path,
                weight.shape[1],
                axis=-1,
                role="input",
                same_as=wiring.same_as.get(path),
                scaled_by=wiring.scaled_by.get(path),
                sensitivity=sensitivities.get(path),
                **both,
            )
            summaries.declare(name, role="weight", sensitivity=sensitivities.get(name), **both)
        for path in self._convolutions:
            summaries.declare(path, role="input", module=path, sensitivity=sensitivities.get(path))
        summaries.start_part()
        for path in self._attentions:
            summaries.declare(f"{path}.k", role="key", module=path)
            summaries.declare(f"{path}.v", role="value", module=path)
        summaries.send_declarations()
        for layer in self._layers:
            summaries.observe(weight_name(layer.path), layer.weight)

    def _peaks(self, layer: Layer) -> torch.Tensor:
        if (channels := self._scope.get(layer.path).channels) is None:
            return torch.zeros(layer.weight.shape[1])
        low, high = torch.from_numpy(channels.min), torch.from_numpy(channels.max)
        return torch.maximum(-low, high).nan_to_num(0)

    def _take_pass(
        self, batches: Iterable[Batch], products: dict[str, Products], summarizes: bool
    ) -> int:
        def take(path: str, rows: torch.Tensor) -> None:
            if summarizes:
                self._summaries.observe(path, rows)
            if path in products:
                products[path].add(rows)

        layers = [layer for layer in self._layers if summarizes or layer.path in products]
        inputs = Inputs(self._model, layers, take)
        count = 0
        with inputs.hooked(), self._other_hooks(inputs) if summarizes else contextlib.nullcontext():
            for count, batch in enumerate(batches, start=1):
                call = Call.of(self._model, batch)
                inputs.run(call, use_cache=summarizes and bool(self._attentions), logits_to_keep=1)
                if summarizes and is_due(count):
                    self._summaries.send()
        if summarizes and not is_due(count):
            self._summaries.send()
        return count

    @contextlib.contextmanager
    def _other_hooks(self, inputs: Inputs) -> Iterator[None]:
        def take_input(path: str, _: nn.Module, *arguments: Any) -> None:
            self._summaries.observe(path, first_argument(*arguments))

        def take_cache(path: str, keys: torch.Tensor, values: torch.Tensor) -> None:
            mask = inputs.mask_for(path)
            fits = mask is not None and mask.shape == (keys.shape[0], keys.shape[2])
            where: Any = {"mask": mask, "mask_axes": _kv_cache.MASK_AXES} if fits else {}
            self._summaries.observe(f"{path}.k", keys, **where)
            self._summaries.observe(f"{path}.v", values, **where)

        with contextlib.ExitStack() as hooks:
            for path, convolution in self._convolutions.items():
                hook = functools.partial(take_input, path)
                hooks.enter_context(convolution.register_forward_pre_hook(hook, with_kwargs=True))
            for path, module in self._attentions.items():
                take = functools.partial(take_cache, path)
                hooks.enter_context(_kv_cache.watching_module(module, take))
            yield

    def _send(self, products: dict[str, Products]) -> None:
        """The diagonal goes last, so that a part of a matrix cannot pass for its diagonal form."""
        scope = self._scope
        for name, each in products.items():
            with ErrorLabel(full_name(scope.path, name)):
                each.check()
        for name in self._progress.over(list(products), "sending second moments"):
            each = products.pop(name)
            for on_diagonal in False, True:
                made = each.tiles(on_diagonal)
                self._merged |= tiles.send(scope._connection, scope.path, name, made, self._key)
