"""The summary's table of layers, as data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kcc.compiler.ir.graph import Graph, Node
from kcc.compiler.ir.printer import graphs_in_order
from kcc.compiler.ir.types import BATCH, Dim, DType, TensorType, product, quotient
from kcc.compiler.ir.weights import Origin


class LayerSummary(NamedTuple):
    """One layer. Costs are for one sample, and None where they depend on a dynamic size."""

    name: str
    class_name: str
    output_shapes: tuple[tuple[int | None, ...] | None, ...]
    """With None for a dynamic size, and for the result of a layer that kcc does not know."""
    parameters: int
    multiply_adds: int | None
    activation_bytes: int | None
    """The memory that its results take."""


def layer_table(graph: Graph) -> list[LayerSummary]:
    """The layers as Keras had them; or, once the graph has been changed, as they are now."""
    nodes: dict[str, list[Node]] = {}
    for node in graph.nodes():
        if not node.result.is_constant:
            nodes.setdefault(node.layer, []).append(node)
    results = _result_types(graph)
    recorded = graph.info.layers
    is_reshaped = any(results[name] != recorded[name].outputs for name in recorded.keys() & results)
    if recorded and not graph.edited and not is_reshaped:
        types = {name: layer.outputs for name, layer in recorded.items()}
        parameters = {name: layer.parameters for name, layer in recorded.items()}
    else:
        types = {
            name: results.get(name) or tuple(x.type for x in own[-1].results)
            for name, own in nodes.items()
        }
        parameters = _parameters(graph)
    return [
        LayerSummary(
            name,
            graph.info.class_of(name),
            tuple(map(_shape, outputs)),
            parameters[name],
            _per_sample(map(_multiply_adds, nodes.get(name, ()))),
            _bytes(outputs),
        )
        for name, outputs in types.items()
    ]


def _result_types(graph: Graph) -> dict[str, tuple[TensorType, ...]]:
    """Of the layers whose results are still in the graph, in Keras's layout."""
    found: dict[str, dict[int, TensorType]] = {}
    for x in (x for node in graph.nodes() for x in node.results):
        for output in x.layer_outputs:
            shape = [x.shape[axis] for axis in output.axes or range(x.rank)]
            found.setdefault(output.layer, {})[output.position] = x.type.with_shape(shape)
    return {name: tuple(own[i] for i in sorted(own)) for name, own in found.items()}


def _parameters(graph: Graph) -> Counter[str]:
    """A shared weight counts for the first layer that reads it."""
    readers = {
        x.weight: node.layer
        for each in graphs_in_order(graph)
        for node in reversed(each.nodes())
        for x in node.operands
        if x.is_constant and x.weight.origin is Origin.MODEL
    }
    counts: Counter[str] = Counter()
    for weight, layer in readers.items():
        counts[layer] += weight.size
    return counts


def _multiply_adds(node: Node) -> Dim:
    cost: Dim = node.op.multiply_adds(node.result.type, *(x.type for x in node.operands))
    return cost


def _bytes(types: Sequence[TensorType]) -> int | None:
    if any(each.dtype is DType.UNKNOWN for each in types):
        return None
    return _per_sample(product(each.shape) * np.dtype(each.dtype).itemsize for each in types)


def _per_sample(amounts: Iterable[Dim]) -> int | None:
    each = [amount if isinstance(amount, int) else quotient(amount, BATCH) for amount in amounts]
    fixed = [amount for amount in each if isinstance(amount, int)]
    return sum(fixed) if len(fixed) == len(each) else None


def _shape(type_: TensorType) -> tuple[int | None, ...] | None:
    if type_.dtype is DType.UNKNOWN:
        return None
    return tuple(size if isinstance(size, int) else None for size in type_.shape)
