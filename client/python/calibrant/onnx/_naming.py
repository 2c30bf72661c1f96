"""The name and the description under which the service knows a graph's tensor."""

import hashlib
from collections.abc import Container, Mapping

from calibrant import _native
from calibrant._base.names import full_name, key_of
from calibrant.description import Description
from calibrant.errors import InvalidArgument
from calibrant.onnx._graph import Source


def identify(
    sources: Mapping[str, Source], dtypes: Mapping[str, str], scope: str
) -> dict[str, tuple[str, Description]]:
    """A name and a description for each tensor in `dtypes`.

    `sources` is the whole graph's, so that neither the name nor the description depends on which
    other tensors are observed.
    """
    identities = {}
    for order, (graph_name, (role, node, position)) in enumerate(sources.items()):
        if graph_name not in dtypes:
            continue
        fits = _is_valid(scope, graph_name) and not _has_twin(graph_name, sources)
        description = Description(
            role=role,
            dtype=dtypes[graph_name],
            module=node if node and _is_valid("", node) else None,
            port=str(position) if position else None,
            order=order,
            graph_name=graph_name,
        )
        identities[graph_name] = graph_name if fits else _substitute(graph_name), description
    return identities


def _is_valid(scope: str, name: str) -> bool:
    try:
        full_name(scope, name)
    except InvalidArgument:
        return False
    return True


def _has_twin(name: str, names: Container[str]) -> bool:
    """Whether it is `b:0` in a graph that also has `b`. To the service those are one name."""
    key = key_of(name)
    return key != name and key in names


def _substitute(name: str) -> str:
    digest = hashlib.sha256(name.encode()).hexdigest()
    return f"{_native.printable(name)[:64]}~{digest[:12]}"
