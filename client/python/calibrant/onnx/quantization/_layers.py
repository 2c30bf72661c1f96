"""A graph as layers. A layer is a node or an input, with the nodes that only pass its values on."""

from collections import defaultdict
from collections.abc import Iterable

import onnx

from calibrant._base.patterns import matches
from calibrant.errors import InvalidArgument

# These drop some values and change no others, so it is the same to quantize before or after them.
_SELECTING = {"Clip", "MaxPool", "Relu"}
_PASSING = _SELECTING | {
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


class Layers:
    """A layer has the name of its first tensor. A node without a name of its own gets one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._outputs = {each.name for each in graph.output}
        self._readers: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._nodes = [node for node in graph.node if node.output]
        self._heads = {each.name: each.name for each in graph.input}
        self._heads |= {each.name: "" for each in graph.initializer}
        taken = {""}
        for index, node in enumerate(self._nodes):
            while node.name in taken:
                node.name += f"_{index}"
            taken.add(node.name)
            for name in node.input:
                self._readers[name].append(node)
            passed = node.op_type in _PASSING and self._heads.get(node.input[0])
            self._heads |= dict.fromkeys(node.output, passed or node.output[0])

    def __contains__(self, tensor: str) -> bool:
        return tensor in self._heads

    def of(self, tensor: str) -> str:
        """A weight belongs to the first layer that reads it."""
        return self._heads[tensor] or self._heads[self._readers[tensor][0].output[0]]

    def is_last(self, tensor: str) -> bool:
        """Whether its layer ends in one of the graph's outputs."""
        return any(self._heads.get(output) == self._heads.get(tensor) for output in self._outputs)

    def has_attention(self) -> bool:
        """Whether it goes on computing with the result of a Softmax."""
        return not all(self.is_last(x.output[0]) for x in self._nodes if x.op_type == "Softmax")

    def survivors_of(self, tensor: str) -> str:
        """The tensor that has those of its values which anything depends on."""
        while tensor not in self._outputs and len(readers := self._readers[tensor]) == 1:
            (node,) = readers
            if node.op_type not in _SELECTING or node.input[0] != tensor or len(node.output) > 1:
                break
            tensor = node.output[0]
        return tensor

    def named(self, pattern: str) -> list[str]:
        """The layers of the nodes and tensors that fit it."""
        names = [(name, name) for name, head in self._heads.items() if head]
        names += [(node.name, node.output[0]) for node in self._nodes]
        if found := [self.of(tensor) for name, tensor in names if matches(name, [pattern])]:
            return list(dict.fromkeys(found))
        raise InvalidArgument(f"keep has {pattern!r}, which fits none of the nodes or tensors")

    def nodes_around(self, layers: Iterable[str]) -> list[str]:
        """A tensor stays in floating point only if all nodes that write or read it do."""
        wanted = set(layers)
        return [
            node.name
            for node in self._nodes
            if any(self._heads.get(name) in wanted for name in (*node.input, *node.output))
        ]
