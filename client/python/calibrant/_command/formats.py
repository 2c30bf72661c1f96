"""Telling a file's format from its contents."""

import enum
import zipfile
from pathlib import Path


class Format(enum.Enum):
    PARQUET = b"PAR1"
    ARROW_FILE = b"ARROW1"
    ARROW_STREAM = b"\xff\xff\xff\xff"
    TORCH = b"PK\x03\x04"
    LEGACY_TORCH = b"\x80"  # A pickle, as before PyTorch 1.6.

    @property
    def is_table(self) -> bool:
        return self not in (Format.TORCH, Format.LEGACY_TORCH)


def format_of(path: Path) -> Format | None:
    with path.open("rb") as file:
        start = file.read(9)
    if start.endswith(b"\0\0\0{"):  # A .safetensors file, whose first byte may be any.
        return None
    found = next((each for each in Format if start.startswith(each.value)), None)
    if found is not Format.TORCH:
        return found
    with zipfile.ZipFile(path) as archive:
        return found if any(name.endswith("/data.pkl") for name in archive.namelist()) else None
