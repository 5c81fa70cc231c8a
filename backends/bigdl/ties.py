"""Makes a weight that several nodes use train as one, though BigDL's modules own their weights."""

from __future__ import annotations

from dataclasses import dataclass

from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, TensorType, static
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Context, Pass

_OWN_THEIR_WEIGHTS = ops.Conv | ops.ConvTranspose | ops.BatchNorm | ops.Recurrent


@dataclass(frozen=True)
class Tied(Op):
    """A weight that several nodes train. It is no constant, so no rewrite gives each a copy."""

    def infer(self, weight: TensorType) -> TensorType:
        return weight

    def evaluate(self, weight: Array) -> Array:
        return weight


@Pass.of("tie-weights", preserves_training=True, needs_target=True)
def tie_shared_weights(graph: Graph, context: Context) -> None:
    """With --train, makes each weight that is used several times train as one, or refuses it."""
    if not context.training:
        return
    refused = _merge_copies(graph)
    for value in _constants(graph):
        uses = list(graph.uses(value))
        updated = value.weight.trainable or any(_is_statistic(*use) for use in uses)
        if len(uses) < 2 or not updated:
            continue
        if owners := [user for user, _ in uses if isinstance(user.op, _OWN_THEIR_WEIGHTS)]:
            refused.append(owners[0].origin)
            continue
        shared = Builder(graph, value.node.layers).add(Tied(), value)
        for user, position in uses:
            graph.set_operand(user, position, shared)
    if refused:
        reason = "it is used more than once, and BigDL would train a copy for each use"
        raise graph.info.unsupported(
            "the bigdl target cannot train this model",
            [graph.info.refusal(layer, reason) for layer in refused],
        )
    graph.remove_dead(graph.nodes())


def _constants(graph: Graph) -> list[Value]:
    return [x for node in graph.nodes() for x in node.results if x.is_constant]


def _merge_copies(graph: Graph) -> list[str]:
    """Merges the Loads of a weight that is used in several shapes, each of which has its own.

    Returns the layers that still have copies.
    """
    by_layer: dict[str, list[Value]] = {}
    for value in _constants(graph):
        if value.weight.trainable and value.node.layers:
            by_layer.setdefault(value.node.layers[0], []).append(value)
    left = []
    for layer, values in by_layer.items():
        info = graph.info.layers.get(layer)
        if not info or sum(value.weight.size for value in values) <= info.parameters:
            continue
        distinct: dict[tuple[str, bytes], Value] = {}
        for value in values:
            first = distinct.setdefault((value.weight.name, value.weight.read().tobytes()), value)
            if first is not value:
                graph.replace(value, _same_weight_shaped(graph, first, value))
        if sum(value.weight.size for value in distinct.values()) > info.parameters:
            left.append(layer)
    return left


def _same_weight_shaped(graph: Graph, weight: Value, like: Value) -> Value:
    if weight.shape == like.shape:
        return weight
    return Builder(graph, weight.node.layers).add(ops.Reshape(static(like.shape)), weight)


@rule(root=ops.Linear)
def tied_linear_as_matmul(
    op: ops.Linear, b: Rewriter, x: Value, kernel: Value, bias: Value
) -> Value | None:
    if kernel.is_constant and bias.is_constant:
        return None
    rows = b.plus(b.matmul(b.reshape(x, (-1, kernel.shape[0])), kernel), bias)
    return b.reshape(rows, b.result.shape, [x])


def _is_statistic(user: Node, position: int) -> bool:
    return isinstance(user.op, ops.BatchNorm) and not user.op.frozen and position >= 3
