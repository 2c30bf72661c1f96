"""A quantizer's range as one tensor, in a form that outlasts what is done to a model's buffers.

Its shape is [3 digits, 3 rows, channels], and it is all zeros while there is no range.

The rows are `min * weight`, `max * weight` and `weight`, which is 1 for a range that was set. Any
average of such tensors therefore holds the average of their ranges, and those that have no range
do not pull it towards zero.

FSDP casts buffers without asking their module, so each float32 number is split into three digits
of 8 bits, and equals `first + second / 256 + third / 256**2`. bfloat16 holds the digits of any
number exactly, and float16 those of magnitudes from 2**-17 up to 2**16. Integers would escape the
cast too, but averaging would garble them.
"""

import torch
from numpy.typing import ArrayLike

from calibrant.errors import InvalidArgument

_BASE = 256


def unset(channels: int, device: torch.device | None = None) -> torch.Tensor:
    return torch.zeros(3, 3, channels, dtype=torch.float32, device=device)


def encode(
    min: ArrayLike | torch.Tensor, max: ArrayLike | torch.Tensor, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """On the CPU. Raises InvalidArgument unless a buffer of type `dtype` can hold the range."""
    low, high = (
        torch.as_tensor(end, dtype=torch.float32, device="cpu").detach().reshape(-1)
        for end in (min, max)
    )
    if low.shape != high.shape:
        raise InvalidArgument(f"min has {len(low)} entries, and max has {len(high)}")
    rows = torch.stack([low, high, torch.ones_like(low)])
    one, two = _without_last_bits(rows, 16), _without_last_bits(rows, 8)
    digits = torch.stack([one, (two - one) * _BASE, (rows - two) * _BASE**2])
    if not digits.to(dtype).isfinite().all():
        raise InvalidArgument(f"the ends of a range must be finite in the buffer's type, {dtype}")
    return digits


def decode(buffer: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each channel's min and max, and whether it has them."""
    first, second, third = buffer.float().unbind()
    low, high, weight = (first + (second + third / _BASE) / _BASE).unbind()
    return low / weight, high / weight, weight > 0


def _without_last_bits(x: torch.Tensor, count: int) -> torch.Tensor:
    return (x.view(torch.int32) & -(1 << count)).view(torch.float32)
