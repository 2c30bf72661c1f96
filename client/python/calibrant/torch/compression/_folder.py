"""A checkpoint's folder, which appears whole or not at all."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from calibrant.errors import InvalidArgument, warn


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A folder on the same disk, which goes with the block. Raises if `path` is taken."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InvalidArgument(f"folder {path}: it is taken; name a new or an empty folder")
    if path.is_mount() or path == Path.cwd():
        raise InvalidArgument(f"folder {path}: it cannot be replaced; name a folder inside it")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent) as scratch:
        yield Path(scratch)


def write_companions(folder: Path, model: Any, tokenizer: Any) -> None:
    """The tokenizer, by default from where the model came, and the settings for generating."""
    from transformers import AutoTokenizer

    folder.mkdir()
    if tokenizer is None and model.name_or_path and model.main_input_name == "input_ids":
        try:
            tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
            if len(tokenizer) <= len(tokenizer.all_special_ids):  # It has made one up.
                raise ValueError(f"{model.name_or_path} has no vocabulary")
        except (OSError, ValueError, ImportError) as error:
            tokenizer = None
            warn(f"the checkpoint will lack a tokenizer, unless tokenizer= gives one: {error}")
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.to_json_file(folder / "generation_config.json")


def write_shards(folder: Path, tensors: Iterable[dict[str, Tensor]], shard_bytes: int) -> int:
    """Returns the tensors' bytes. It holds one shard at a time."""
    keys: list[list[str]] = []
    total = 0
    for shard in _shards_of(tensors, shard_bytes):
        safetensors.torch.save_file(shard, folder / f"{len(keys)}", {"format": "pt"})
        keys.append(list(shard))
        total += sum(x.nbytes for x in shard.values())
        shard.clear()

    files: dict[str, str] = {}
    for index, own_keys in enumerate(keys):
        number = f"-{index + 1:05}-of-{len(keys):05}" if len(keys) > 1 else ""
        file = (folder / f"{index}").rename(folder / f"model{number}.safetensors")
        file.chmod(folder.stat().st_mode & 0o666)  # safetensors would let only its owner read it.
        files |= dict.fromkeys(own_keys, file.name)
    if len(keys) > 1:
        listing = {"metadata": {"total_size": total}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(listing, indent=2) + "\n")
    return total


def _shards_of(tensors: Iterable[dict[str, Tensor]], limit: int) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for together in tensors:
        added = sum(x.nbytes for x in together.values())
        if shard and size + added > limit:
            yield shard
            shard, size = {}, 0
        shard |= {key: x.contiguous().cpu() for key, x in together.items()}
        size += added
    yield shard


def publish(folder: Path, path: Path) -> None:
    for each in [*folder.rglob("*"), folder]:
        _sync(each)
    folder.rename(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
