"""Telling apart the tensors that go into a module, or come out of it.

A port says which of a module's tensors one is: None for the main one, a position such as "1" for
one in a tuple, and a key such as "logits" for one in a dict, a dataclass or the keyword arguments.
"""

import dataclasses
import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

# The indices and keys that lead to a value.
Address = tuple[int | str, ...]


class Leaf(NamedTuple):
    """A value that is not a container. It need not be a tensor."""

    port: str | None
    address: Address
    value: Any


def parameters(module: nn.Module) -> tuple[str, ...]:
    """The names of the arguments of the module's `forward`, in order."""
    kind: type = type(module)
    return _parameters(kind)


@functools.lru_cache(maxsize=1024)
def _parameters(kind: type[nn.Module]) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.forward).parameters)[1:]


def with_first_positional(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call, with the first argument given by position even if it came by keyword."""
    if not args and (names := parameters(module)) and names[0] in kwargs:
        others = dict(kwargs)
        return (others.pop(names[0]),), others
    return args, kwargs


def of_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Leaf]:
    yield from _by_position(args, ())
    for address, value in _walk(kwargs, ()):
        yield Leaf(_spell(address), address, value)


def of_output(output: Any) -> Iterable[Leaf]:
    if isinstance(output, torch.Tensor):
        return [Leaf(None, (0,), output)]
    values = output if isinstance(output, tuple | list) else (output,)
    # A model that is given labels puts its loss first, which moves all else along.
    has_loss = len(values) > 1 and isinstance(values[0], torch.Tensor) and values[0].ndim == 0
    return _by_position(values, ("with_loss",) if has_loss else ())


def _by_position(values: tuple[Any, ...] | list[Any], root: Address) -> Iterator[Leaf]:
    """Nested tuples are numbered as one flat tuple, in which a dict takes one position."""
    for position, (address, value) in enumerate(_flatten(values, root)):
        if _entries(value) is None:
            yield Leaf(str(position) if position else None, address, value)
            continue
        prefix: Address = (position,) if position else ()
        main = _main_key(value)
        for keys, inner in _walk(value, ()):
            port = _spell(prefix if keys == (main,) else prefix + keys)
            yield Leaf(port, address + keys, inner)


def _flatten(
    values: tuple[Any, ...] | list[Any], address: Address
) -> Iterator[tuple[Address, Any]]:
    for index, value in enumerate(values):
        if isinstance(value, tuple | list):
            yield from _flatten(value, (*address, index))
        else:
            yield (*address, index), value


def _walk(value: Any, address: Address) -> Iterator[tuple[Address, Any]]:
    entries = enumerate(value) if isinstance(value, tuple | list) else _entries(value)
    if entries is None:
        yield address, value
    else:
        for key, inner in entries:
            yield from _walk(inner, (*address, key))


def _entries(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(str(key), inner) for key, inner in value.items()]
    if dataclasses.is_dataclass(type(value)):
        return [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    return None


def _main_key(value: Any) -> str | None:
    """A ModelOutput of Transformers declares its result first, after any optional losses."""
    if isinstance(value, Mapping) and dataclasses.is_dataclass(type(value)):
        declared: Any = type(value)
        return next((f.name for f in dataclasses.fields(declared) if "loss" not in f.name), None)
    return None


def _spell(address: Address) -> str | None:
    # To the service, `path:0` and `path` are one name.
    return None if address in ((), ("0",)) else ".".join(map(str, address))
