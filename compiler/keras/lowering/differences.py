"""Finds the first layers at which two lowerings of one model differ, without reading weights."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable

from kcc.compiler import ops
from kcc.compiler.errors import KccError
from kcc.compiler.ir.graph import Graph, LayerOutput, Node, Value, operands_first
from kcc.compiler.ir.weights import Weight

_MAX_COMPARED_SIZE = 1 << 16


def first_differences(graph: Graph, other: Graph) -> list[str]:
    """The layers that `graph`'s outputs need, and that compute something else in `other` at
    inference although all before them agree. Neither graph may have its weights bound yet."""
    numbers: dict[Hashable, int] = {}
    ours, theirs = (_numbered(each, numbers, _operation_key) for each in (graph, other))
    expected: dict[LayerOutput, int] = {
        output: n for value, n in theirs.items() for output in value.layer_outputs
    }
    affected: set[Node] = set()
    layers = []
    for node in operands_first(port.value.node for port in graph.outputs):
        if any(operand.node in affected for operand in node.operands):
            affected.add(node)
            continue
        differing = [
            output
            for y in node.results
            for output in y.layer_outputs
            if expected.get(output) != ours[y]
        ]
        if differing:
            affected.add(node)
            layers.append(differing[0].layer)
    return list(dict.fromkeys(layers))


def is_alike(graph: Graph, other: Graph) -> bool:
    """Whether both compute the same from weights of the same shapes, whatever their names."""
    numbers: dict[Hashable, int] = {}
    ours, theirs = (_numbered(each, numbers, _nameless_key) for each in (graph, other))
    return [ours[port.value] for port in graph.outputs] == [
        theirs[port.value] for port in other.outputs
    ]


def _numbered(
    graph: Graph, numbers: dict[Hashable, int], key_of: Callable[[Node], Hashable]
) -> dict[Value, int]:
    """Value numbering: equal computations get one number, in all graphs that share `numbers`."""
    found: dict[Value, int] = {}
    for node in operands_first(graph.nodes()):
        operands = tuple(found[operand] for operand in node.operands)
        if isinstance(node.op, ops.TrainingOnly):
            found[node.result] = operands[0]
            continue
        key = key_of(node)
        for position, value in enumerate(node.results):
            found[value] = numbers.setdefault((key, operands, position), len(numbers))
    return found


def _operation_key(node: Node) -> Hashable:
    op = node.op
    if isinstance(op, ops.Load):
        return tuple(map(_content, op.weights))
    if isinstance(op, ops.BatchNorm):  # its other fields are for training
        return ops.BatchNorm, op.axis, op.epsilon
    return node.layers if isinstance(op, ops.Input) else repr(op)


def _nameless_key(node: Node) -> Hashable:
    if isinstance(node.op, ops.Input):
        return [port.value for port in node.graph.inputs].index(node.result), node.result.type
    if isinstance(node.op, ops.Load) and node.result.weight.size > _MAX_COMPARED_SIZE:
        return node.result.type
    return _operation_key(node)


def _content(weight: Weight) -> Hashable:
    if weight.size <= _MAX_COMPARED_SIZE:
        with contextlib.suppress(KccError):  # a layer's variable has no values yet
            return weight.shape, weight.read().tobytes()
    return weight.shape, weight.name
