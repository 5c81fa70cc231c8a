"""What a graph or an artifact costs, layer by layer, told from shapes alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.types import BATCH, Dim, product
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import Loop

_OPERAND_BYTES = 40


class Cost(NamedTuple):
    """A part of the total, and the Keras layer that it is spent on."""

    layer: str
    bytes: int = 0
    multiply_adds: Dim = 0
    """For one sample, or as a multiple of the batch size."""


def per_sample(count: Dim) -> int | None:
    """None if it depends on a size that is dynamic."""
    if isinstance(count, int):
        return count
    return count.scale + count.offset if set(count.names) == set(BATCH.names) else None


def owner(node: Node) -> str:
    """Of the layers that were fused into a node, the one that it is named after."""
    return node.name if node.name in node.layers else node.origin


def node_work(node: Node) -> Dim:
    """The multiply-adds of its products. To pair every element with every other counts as one."""
    shape = node.result.shape
    pairs = isinstance(node.op, ops.Binary) and all(x.shape != shape for x in node.operands)
    if pairs or isinstance(node.op, ops.OneHot):
        return product(shape)
    work: Dim = node.op.multiply_adds(node.result.type, *(x.type for x in node.operands))
    return work


def graph_work(graph: Graph) -> Iterator[Cost]:
    for node in graph.nodes():
        if node.operands and (work := node_work(node)) != 0:
            yield Cost(owner(node), multiply_adds=work)


def graph_constants(graph: Graph) -> Iterator[Cost]:
    """Each constant once, charged to the first layer that reads it."""
    readers = {x: node for node in reversed(graph.nodes()) for x in node.operands if x.is_constant}
    for x, node in readers.items():
        yield Cost(owner(node), _bytes(x.weight))
    for node in graph.nodes():
        if isinstance(node.op, Loop):
            yield Cost(owner(node), sum(part.bytes for part in graph_constants(node.op.body)))
    for port in graph.outputs:
        if port.value.is_constant and port.value not in readers:
            yield Cost(owner(port.value.node), _bytes(port.value.weight))


def _bytes(weight: Weight) -> int:
    return weight.size * weight.dtype.itemsize


def listed_layers(
    graph: Graph, layers: Iterable[Mapping[str, Any]], layer_bytes: int, number_bytes: int
) -> Iterator[Cost]:
    """The size of an artifact's own layers, with the tensors that each one lists."""
    owner_of = _owners(graph)
    for layer in layers:
        numbers = sum(math.prod(tensor.get("shape", ())) for tensor in layer.get("tensors", ()))
        size = layer_bytes + _OPERAND_BYTES * len(layer.get("inputs", ())) + number_bytes * numbers
        yield Cost(owner_of(str(layer.get("name", ""))), size)


def _owners(graph: Graph) -> Callable[[str], str]:
    """Writers name a layer after its node, its constant or its port, and may add "/part"."""
    known = {name: name for name in graph.info.layers}
    for node in reversed(graph.nodes()):
        known[node.name] = owner(node)
        known.update((x.weight.name, owner(node)) for x in node.operands if x.is_constant)

    def owner_of(name: str) -> str:
        while name and name not in known:
            name = name.rpartition("/")[0]
        return known[name] if name else ""

    return owner_of
