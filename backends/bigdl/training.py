"""What `--train` needs of a graph, so that BigDL computes the gradients that Keras does."""

from __future__ import annotations

from dataclasses import dataclass

from kcc.backends.bigdl.layers import train_apart
from kcc.backends.bigdl.modules import Module
from kcc.backends.bigdl.net import Net, writes
from kcc.compiler import ops
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, TensorType, static
from kcc.compiler.ir.weights import Weight
from kcc.passes.driver import Rewriter, rule

_OWN_THEIR_WEIGHTS = ops.Conv | ops.ConvTranspose | ops.BatchNorm | ops.Recurrent


@dataclass(frozen=True)
class Tied(Op):
    """A weight that several nodes train. It is no constant, so no rewrite gives each a copy."""

    def infer(self, weight: TensorType) -> TensorType:
        return weight

    def evaluate(self, weight: Array) -> Array:
        return weight


@writes(Tied)
def tied(op: Tied, net: Net, weight: Value) -> Module:
    return net[weight]


def tie_shared_weights(graph: Graph) -> None:
    """Makes each weight that is used several times train as one, or refuses it."""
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


def _constants(graph: Graph) -> list[Value]:
    return [x for node in graph.nodes() for x in node.results if x.is_constant]


def _merge_copies(graph: Graph) -> list[str]:
    """A weight has a Load for each shape that it is used in. Returns layers left with copies."""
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


def why_untrainable(node: Node) -> str | None:
    match node.op:
        case ops.Load(weights=weights):
            return next(filter(None, map(_why_not_this_weight, weights)), None)
        case ops.TrainingEffect(what=what):
            return f"BigDL cannot train with {what}"
        case ops.Dropout(shared_axes=shared) if shared:
            return "BigDL's spatial dropout also scales at inference"
        case ops.Noise(kind=kind) if kind != "add":
            return "BigDL's GaussianDropout draws new noise in its backward pass"
        case ops.ActivityPenalty(per_sample=True):
            return "BigDL does not divide an activity penalty by the batch size"
        case ops.BatchNorm() if node.op.frozen or not _plain_pair(node):
            return "BigDL's batch normalization trains all its weights alike"
        case ops.Conv(dilations=rates) if max(rates) > 1 and train_apart(*node.operands[1:]):
            return (
                "BigDL's dilated convolution always has a bias, which would train with the kernel"
            )
        case ops.Unary(fn="erf" | "ceil" | "round" | "floor" as fn):
            return f"BigDL's {fn} has no backward pass"
        case ops.Reduce(fn="prod"):
            return "BigDL's product along an axis has no backward pass"
    return None


def _is_statistic(user: Node, position: int) -> bool:
    return isinstance(user.op, ops.BatchNorm) and not user.op.frozen and position >= 3


def _why_not_this_weight(weight: Weight) -> str | None:
    if weight.folded:
        return "its weights are transformed when it is loaded, and would train differently"
    if weight.parameter and weight.trainable and weight.parameter.unsupported:
        return f"BigDL cannot train with {weight.parameter.unsupported}"
    return None


def _plain_pair(node: Node) -> bool:
    """Whether gamma and beta train together, with no regularizer."""
    trained = [x.weight.parameter for x in node.operands[1:3] if x.weight.trainable]
    return not train_apart(*node.operands[1:3]) and not any(p and (p.l1 or p.l2) for p in trained)
