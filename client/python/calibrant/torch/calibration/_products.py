"""XᵀX of a layer's input, summed on the device where that input lies."""

import itertools
from collections.abc import Iterator

import torch

from calibrant._calls.tiles import FRACTION_BITS, MAX_EXACT_COUNT, SIDE, span
from calibrant.errors import InvalidArgument, ResourceExhausted
from calibrant.v1.moments_pb2 import Tile

# float64 has 53 bits, so it sums the products of so many rows of 20-bit integers exactly.
_EXACT_ROWS = 2 ** (53 - 2 * FRACTION_BITS)

# A second pass over the same batches may differ from the first by rounding, but not by more.
_SLACK = 1 + 2**-5


def _band_shapes(width: int, is_diagonal: bool) -> list[tuple[int, int]]:
    """A band is a row of tiles, from the diagonal on."""
    rests = range(width, 0, -SIDE)
    return [(min(rest, SIDE), min(rest, SIDE) if is_diagonal else rest) for rest in rests]


def bytes_of_products(width: int, is_diagonal: bool, is_exact: bool) -> int:
    return sum(r * c for r, c in _band_shapes(width, is_diagonal)) * (8 if is_exact else 4)


class Products:
    """With `peaks`, each channel's largest magnitude on any worker, the sums are exact."""

    def __init__(self, width: int, is_diagonal: bool, peaks: torch.Tensor | None) -> None:
        self._shapes = _band_shapes(width, is_diagonal)
        self._exponents = None if peaks is None else peaks.frexp().exponent.clamp(-126, 128)
        self._count = 0
        self._bands: list[torch.Tensor] = []
        self._magnitudes = self._largest = torch.zeros(())

    def add(self, rows: torch.Tensor) -> None:
        """A value that is not finite counts as zero."""
        self._count += len(rows)
        x = rows.float().nan_to_num(0, 0, 0)
        if not self._bands:
            dtype = torch.float32 if self._exponents is None else torch.int64
            self._bands = [x.new_zeros(shape, dtype=dtype) for shape in self._shapes]
            self._magnitudes = x.new_zeros(x.shape[1], dtype=dtype)
        with torch.autocast(x.device.type, enabled=False):
            if self._exponents is None:
                self._magnitudes += x.abs().sum(0)
                for band, left, right in self._factors(x):
                    band.addmm_(left, right)
                return
            for part in x.split(_EXACT_ROWS) if len(x) else ():
                integers = self._as_integers(part, self._exponents)
                self._magnitudes += integers.abs().sum(0).long()
                for band, left, right in self._factors(integers):
                    band += (left @ right).long()

    def check(self) -> None:
        if self._exponents is not None and self._count > MAX_EXACT_COUNT:
            raise ResourceExhausted(
                f"it has had {self._count:,} tokens, and the exact form holds {MAX_EXACT_COUNT:,}"
            )
        if self._largest > _SLACK * 2**FRACTION_BITS:
            raise InvalidArgument(
                "the second pass went beyond the extremes of the first; the exact form needs the "
                "same batches both times"
            )

    def tiles(self, on_diagonal: bool) -> Iterator[Tile]:
        """Those on the diagonal, or those above it."""
        for row, band in enumerate(self._bands if self._count else ()):
            squares = enumerate(band.split(SIDE, dim=1), start=row)
            for column, square in itertools.islice(squares, *((1,) if on_diagonal else (1, None))):
                tile = Tile(row=row, column=column, count=self._count, products=_bytes_of(square))
                if on_diagonal:
                    tile.magnitudes = _bytes_of(self._magnitudes[span(row)])
                if self._exponents is not None:
                    for index in row, column:
                        tile.exponents.extend(self._exponents[span(index)].tolist())
                yield tile

    def _factors(self, x: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
        for row, band in enumerate(self._bands):
            yield band, x[:, span(row)].T, x.narrow(1, row * SIDE, band.shape[1])

    def _as_integers(self, x: torch.Tensor, exponents: torch.Tensor) -> torch.Tensor:
        self._exponents = exponents = exponents.to(x.device)
        integers = (x.double() * torch.exp2(FRACTION_BITS - exponents.double())).round_()
        self._largest = torch.maximum(self._largest, integers.abs().max())
        return integers.clamp_(-(2**FRACTION_BITS), 2**FRACTION_BITS)


def _bytes_of(x: torch.Tensor) -> bytes:
    return x.cpu().numpy().tobytes()
