"""The tensors of a file that `torch.save` wrote. No code in the file is ever run."""

import ctypes
import mmap
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from calibrant._base.arrays import MAX_RANK
from calibrant._base.names import full_name, join, key_of
from calibrant._command.formats import Format
from calibrant.errors import Error, InvalidArgument

_REAL_TYPE = re.compile(r"torch\.(b?float(?!4)\w+|u?int(8|\d\d)|bool)")

# What training scripts save beside their weights. None of these is made or called.
_PASSED_OVER_TYPES = [
    "argparse.Namespace",
    "datetime.datetime",
    "numpy.dtype",
    "numpy.ndarray",
    "pathlib.PosixPath",
    *(
        f"numpy.{core}.multiarray.{f}"
        for core in ("core", "_core")
        for f in ("scalar", "_reconstruct")
    ),
]


class _Unloaded:
    """Takes the place of an object that is passed over, and drops whatever the pickle gives it."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class Checkpoint:
    """Its tensors lie in `scope`, under the keys of nested dicts and lists joined with dots.

    A file of one bare tensor has `scope` as that tensor's name.
    """

    def __init__(self, path: Path, format: Format, scope: str) -> None:
        self._is_mapped, self._scope = format is Format.TORCH, scope
        self._torch = _import_torch()
        self._tensors: dict[str, tuple[str, Any]] = {}
        self.passed_over: list[str] = []
        self._gather("", self._load(path), set())

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._tensors.values()]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """Each name and tensor, in a type that the service takes. One is in memory at a time."""
        last_users = {x.untyped_storage().data_ptr(): name for name, x in self._tensors.values()}
        for name, tensor in self._tensors.values():
            if tensor.is_quantized:
                yield name, tensor.dequantize()
            elif "float8" in str(tensor.dtype):
                yield name, tensor.bfloat16()  # Exactly.
            else:
                yield name, tensor
            storage = tensor.untyped_storage()
            if self._is_mapped and last_users[storage.data_ptr()] == name:
                _release_pages(storage)

    def _load(self, path: Path) -> object:
        try:
            with self._torch.serialization.safe_globals(
                [(_Unloaded, name) for name in _PASSED_OVER_TYPES]
            ):
                return self._torch.load(path, "cpu", weights_only=True, mmap=self._is_mapped)
        except pickle.UnpicklingError as error:
            if needed := re.search(r"GLOBAL (\S+)", str(error)):
                cause = f"it holds a {needed[1]}, which only running its code could load"
            else:
                cause = "it is a pickle that PyTorch does not load as weights"
            advice = "save a state_dict(), with the defaults of torch.save"
            raise InvalidArgument(f"{cause}; {advice}") from error
        except Exception as error:  # A damaged pickle can raise anything.
            cause = str(error).partition(". ")[0]  # The rest advises to run its code.
            raise InvalidArgument(f"PyTorch cannot load it as weights: {cause}") from error

    def _gather(self, key: str, value: Any, seen: set[int]) -> None:
        if isinstance(value, Mapping | list | tuple) and self._holds_more_than_scalars(value):
            if id(value) in seen:
                self.passed_over.append(f"entry {key}: it repeats an earlier one")
                return
            seen.add(id(value))
            for part, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                self._gather(f"{key}.{part}" if key else str(part), each, seen)
        elif cause := self._why_not(value):
            self.passed_over.append(f"entry {key}: {cause}" if key else cause)
        else:
            self._add(join(self._scope, key) if key else self._scope, value)

    def _add(self, name: str, tensor: Any) -> None:
        try:
            full_name("", name)
        except InvalidArgument as cause:
            self.passed_over.append(str(cause))
            return
        if key_of(name) in self._tensors:
            raise InvalidArgument(f"two of its tensors are both named {key_of(name)}")
        self._tensors[key_of(name)] = name, tensor

    def _holds_more_than_scalars(self, container: Any) -> bool:
        values = container.values() if isinstance(container, Mapping) else container
        return any(isinstance(each, Mapping | list | tuple | self._torch.Tensor) for each in values)

    def _why_not(self, x: Any) -> str | None:
        if not isinstance(x, self._torch.Tensor):
            return "it is no tensor"
        if x.layout != self._torch.strided or x.is_nested or x.is_meta or hasattr(x, "to_local"):
            return "it is sparse, nested, sharded or without data"
        if not (x.is_quantized or _REAL_TYPE.fullmatch(str(x.dtype))):
            return f"its type {x.dtype} is not a real number of 1 to 8 bytes"
        if x.ndim > MAX_RANK:
            return f"it has {x.ndim} axes; at most {MAX_RANK} are allowed"
        return None


def _import_torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise Error("it needs PyTorch, which the extra calibrant[torch] installs") from error
    if torch.__version__ < "2.6":  # CVE-2025-32434
        raise Error("it needs PyTorch 2.6 or later, since older ones can be made to run its code")
    return torch


def _release_pages(storage: Any) -> None:
    """Lets go of the file's pages, which would otherwise stay in the process."""
    skipped = -storage.data_ptr() % mmap.PAGESIZE
    size = (storage.nbytes() - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
    if size > 0:
        start = ctypes.c_void_p(storage.data_ptr() + skipped)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)
