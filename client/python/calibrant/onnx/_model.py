"""Loading a model, without the weights that it keeps in other files."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx

from calibrant.errors import InvalidArgument
from calibrant.onnx._graph import find_all

Model: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]


def load(model: Model) -> tuple[onnx.ModelProto, Path | None]:
    """A copy to change, and the folder that its external data is relative to, if it has any."""
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy, None
    if isinstance(model, bytes):
        return onnx.load_from_string(model), None
    # Weights in files of their own stay there, so a model may be over 2 GiB.
    proto = onnx.load(model, load_external_data=False)
    return proto, _resolve_links(proto, Path(model))


def _resolve_links(model: onnx.ModelProto, path: Path) -> Path | None:
    """Points the model at the real files of its external data, and returns their folder.

    The Hugging Face cache links a model and its data to files in another folder. ONNX Runtime
    follows such links for a model that it reads from a file, but not for one in memory.
    """
    locations = [
        entry
        for tensor in find_all(model, onnx.TensorProto)
        for entry in tensor.external_data
        if entry.key == "location"
    ]
    if not locations:
        return None
    # Anywhere else, a downloaded model could pass off the user's own files as its weights.
    allowed = path.parent.resolve(), path.resolve().parent
    folder = Path(os.path.commonpath(allowed))
    for entry in locations:
        file = (path.parent / entry.value).resolve()
        if not any(map(file.is_relative_to, allowed)):
            raise InvalidArgument(f"model {path}: its data in {file} is outside its folder")
        entry.value = str(file.relative_to(folder))
    return folder
