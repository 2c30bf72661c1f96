"""Which layers' second moments a worker takes in each pass, so that they fit its memory."""

import os
from collections import Counter
from collections.abc import Mapping

import torch

from calibrant.errors import ResourceExhausted
from calibrant.torch.linear._layers import Layer


def size_text(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"


def plan_passes(needs: Mapping[Layer, int], memory: int | None) -> list[list[Layer]]:
    """`needs` and `memory` are bytes. Each device has that much, or else what it can spare."""
    devices = {layer.weight.device for layer in needs}
    rooms = {device: _spare_bytes(device) if memory is None else memory for device in devices}
    passes: list[list[Layer]] = []
    indices: Counter[torch.device] = Counter()  # The pass that each device is filling,
    used: Counter[torch.device] = Counter()  # and how far.
    for layer, need in needs.items():
        device = layer.weight.device
        if need > rooms[device]:
            raise ResourceExhausted(
                f"layer {layer.path}: its second moments take {size_text(need)}, and {device} has "
                f"{size_text(rooms[device])} for them; raise memory=, or pass diagonal=True"
            )
        if used[device] + need > rooms[device]:
            indices[device] += 1
            used[device] = 0
        used[device] += need
        if indices[device] == len(passes):
            passes.append([])
        passes[indices[device]].append(layer)
    return passes


def _spare_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 2
    workers = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (4 * workers)
