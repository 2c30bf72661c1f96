"""A model's graph, read and changed without running it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

import onnx
from google.protobuf.message import Message

from calibrant.description import Role

M = TypeVar("M", bound=Message)

PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul"


class Source(NamedTuple):
    """Where a tensor comes from. It is the graph's input, or a node's output at `position`."""

    role: Role
    node: str = ""
    position: int = 0


def find_all(message: Message, kind: type[M]) -> Iterator[M]:
    """Every part of `message` that is a `kind`, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is None:
            continue
        for part in [value] if isinstance(value, Message) else value:
            if isinstance(part, kind):
                yield part
            # Neither holds a tensor or a graph. Listing a tensor's fields would copy its values.
            if not isinstance(part, onnx.TensorProto | onnx.ValueInfoProto):
                yield from find_all(part, kind)


def outer_tensors(graph: onnx.GraphProto) -> dict[str, Source]:
    """The graph's tensors in the order of execution, but not its weights or its subgraphs'."""
    # Old models list their weights among their inputs.
    weights = {each.name for each in graph.initializer}
    sources = {x.name: Source("input") for x in graph.input if x.name not in weights}
    for node in graph.node:
        sources |= {name: Source("output", node.name, i) for i, name in enumerate(node.output)}
    sources.pop("", None)  # It stands for an optional output that is left out.
    return sources | {x.name: Source("output") for x in graph.output if x.name not in sources}


def softmax_inputs(graph: onnx.GraphProto) -> set[str]:
    return {node.input[0] for node in graph.node if node.op_type == "Softmax"}


def product_inputs(graph: onnx.GraphProto) -> set[str]:
    return {node.input[0] for node in graph.node if node.op_type in PRODUCTS}


def interpose(graph: onnx.GraphProto, nodes: Mapping[str, onnx.NodeProto]) -> None:
    """Adds a node for each of some tensors, whose readers then read that node's output."""
    names = {tensor: node.output[0] for tensor, node in nodes.items()}
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for output in graph.output:
        output.name = names.get(output.name, output.name)
    graph.node.extend(nodes.values())


def inner_floats(model: onnx.ModelProto) -> list[str]:
    """The tensors in subgraphs and in the model's functions that may be floating-point."""
    names = [
        name
        for function in model.functions
        for node in function.node
        for name in node.output
        if name not in function.output
    ]
    if any(graph is not model.graph for graph in find_all(model, onnx.GraphProto)):
        # Many subgraphs only compute a shape, and are not worth a warning.
        typed = onnx.shape_inference.infer_shapes(model)
        for body in (typed.graph, *typed.functions):
            for graph in find_all(body, onnx.GraphProto):
                others = {x.name for x in (*graph.value_info, *graph.output) if _is_not_float(x)}
                names += [name for node in graph.node for name in node.output if name not in others]
    return [name for name in dict.fromkeys(names) if name]


def _is_not_float(value: onnx.ValueInfoProto) -> bool:
    name: str = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
    return name.startswith(("INT", "UINT", "BOOL", "STRING"))
