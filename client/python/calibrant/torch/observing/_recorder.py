"""Naming, describing and sending the tensors that the hooks find."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from calibrant._base.names import key_of
from calibrant._models.sink import CaptureSink
from calibrant._tensors.selection import SelectionArguments
from calibrant.description import Description, Role
from calibrant.errors import CalibrantWarning, Unavailable
from calibrant.torch.basics import _dense, _omissions, _shards
from calibrant.torch.basics._modules import outside_dispatch_modes
from calibrant.torch.basics._omissions import Omissions, Unobservable
from calibrant.torch.observing._masks import Masks
from calibrant.torch.observing._passes import Pass
from calibrant.torch.observing._ports import Address, Leaf
from calibrant.torch.observing._schedule import Schedule


class Recorder:
    """Sends each tensor, or notes why it cannot. Thread-safe.

    Only what the user has asked for reaches the model's caller: Unavailable from a client that
    blocks, and a warning that a filter makes an error.
    """

    def __init__(
        self,
        sink: CaptureSink,
        paths: dict[nn.Module, str],
        schedule: Schedule,
        masks: Masks,
        omissions: Omissions,
    ) -> None:
        self._schedule = schedule
        self._sink, self._paths, self._masks, self._omissions = sink, paths, masks, omissions
        self._addresses: dict[str, Address] = {}  # Where each name's first tensor lay.
        self._lock = threading.Lock()  # For adding to `_orders` and `_descriptions`.
        self._orders: dict[str, int] = {}
        self._descriptions: dict[tuple[str, torch.dtype], Description] = {}

    def declare(self, name: str, module: nn.Module, role: Role) -> None:
        self._sink.declare(name, Description(role=role, module=self._paths[module]))

    def record_leaves(self, now: Pass, leaves: Iterable[Leaf], role: Role) -> None:
        """Records the inputs or the outputs of the newest call."""
        call = now.stack[-1]
        for port, address, value in leaves:
            name = f"{call.name}:{port}" if port is not None else f"{call.name}"
            if not isinstance(value, torch.Tensor):
                if _hides_tensors(value):
                    cause = Unobservable(f"they lie inside a {type(value).__name__}")
                    self._omissions.note(_omissions.because(cause), name)
            elif _dense.is_activation(value):
                if self._addresses.setdefault(key_of(name), address) != address:
                    port = "".join(f"[{each}]" for each in address)
                    name = f"{call.name}:{port}"
                    self._omissions.note(_omissions.MOVED, name)
                is_on_memory = call.is_on_memory or value is now.memory
                self.record(now, name, value, role, port, is_on_memory)

    def record(
        self,
        now: Pass,
        name: str,
        x: torch.Tensor,
        role: Role,
        port: str | None,
        is_on_memory: bool,
    ) -> None:
        try:
            description = self._descriptions.get((name, x.dtype)) or self._describe(
                name, x.dtype, self._paths[now.stack[-1].module], role, port
            )
            if now.split_axis is not None and not _shards.is_distributed(x):
                self._check_channels_are_whole(name, x, now.split_axis)
            with torch._C._DisableFuncTorch(), outside_dispatch_modes():
                # A nested tensor has no padding.
                is_masked = self._masks and not x.is_nested
                where = self._masks.select(now, name, x.shape, is_on_memory) if is_masked else {}
                self._send(name, x, description, where)
        except Exception as error:
            self._note(error, name)

    def record_whole(self, name: str, x: torch.Tensor, path: str, role: Role) -> None:
        """Records a tensor that belongs to no call, such as a weight of the module at `path`."""
        try:
            description = self._descriptions.get((name, x.dtype)) or self._describe(
                name, x.dtype, path, role, None
            )
            with torch._C._DisableFuncTorch(), outside_dispatch_modes():
                self._send(name, x.detach(), description, {})
        except Exception as error:
            self._note(error, name)

    def _send(
        self, name: str, x: torch.Tensor, description: Description, where: SelectionArguments
    ) -> None:
        if batch := _dense.dense(x, where, lambda: self._channel_axis(name)):
            self._sink.observe(name, batch[0], self._schedule.step, description, **batch[1])

    def _note(self, error: Exception, name: str) -> None:
        """A subclass of Tensor may raise anything."""
        if isinstance(error, Unavailable | CalibrantWarning):
            raise error
        self._omissions.note(_omissions.because(error), name)

    def _describe(
        self, name: str, dtype: torch.dtype, path: str, role: Role, port: str | None
    ) -> Description:
        """Orders count across passes, since `generate` runs an encoder in a pass of its own."""
        if role not in ("weight", "gradient"):
            self._omissions.withdraw(_omissions.UNFIRED, path)
        with self._lock:
            description = self._descriptions[name, dtype] = Description(
                role=role,
                dtype=_dense.DTYPE_NAMES.get(dtype),
                module=path or None,
                port=port,
                order=self._orders.setdefault(name, len(self._orders)),
                training=self._schedule.is_training or None,
            )
        return description

    def _check_channels_are_whole(self, name: str, x: torch.Tensor, split_axis: int) -> None:
        axis = self._channel_axis(name)
        # Features that were split may have become heads since, on any axis.
        if axis is not None and split_axis in (-1, axis, axis - x.ndim):
            raise Unobservable(
                "they follow a tensor-parallel layer as plain tensors, so each rank may hold other "
                "channels; give that layer use_local_output=False, or observe without an axis"
            )

    def _channel_axis(self, name: str) -> int | None:
        try:
            return self._sink.channel_axis(name)
        except Unavailable:
            raise Unobservable("the server did not say which axis has their channels") from None


def _hides_tensors(value: Any) -> bool:
    parts = value if isinstance(value, deque | set) else getattr(value, "__dict__", {}).values()
    return not isinstance(value, nn.Module) and any(
        isinstance(each, torch.Tensor) and _dense.is_activation(each) for each in parts
    )
