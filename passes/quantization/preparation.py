"""Rewrites that leave the results alone, but suit int8 better."""

from __future__ import annotations

from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.passes.analysis.affine import Affine, Scaling, affine_of, run_before
from kcc.passes.decompose.activations import unfuse_activation
from kcc.passes.decompose.convolution import is_padded
from kcc.passes.decompose.linear import matmul_as_linear, pointwise_conv
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Context
from kcc.passes.quantization.selection import Selection
from kcc.passes.quantization.session import Session


@rule(root=ops.Pool)
def global_pool_as_mean(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """A pool's result must share its operand's grid, which is far too coarse for a wide mean."""
    if op.fn != "mean" or op.window != op.space(x.type) or is_padded(op):
        return None
    return b.reduce("mean", x, op.spatial_axes(x.rank), keepdims=True)


@rule(root=ops.Binary)
def divide_as_multiply(op: ops.Binary, b: Rewriter, left: Value, right: Value) -> Value | None:
    """Runtimes have no int8 division."""
    return b.times(left, 1 / right.weight) if op.fn == "div" and right.is_constant else None


@rule(root=Scaling)
def affine_as_depthwise(op: Scaling, b: Rewriter, *operands: Value) -> Value | None:
    """A kernel has a scale for each channel, where a constant factor has one for all."""
    rank, found = b.result.rank, _per_channel(b.node)
    if not found:
        return None
    if (earlier := run_before(b.graph, found.x, found.axis)) and earlier.axis == found.axis:
        found = earlier.then(found)
    x = b.expand_dims(found.x, 1) if rank == 2 else found.x
    conv = pointwise_conv(x.rank, found.axis < rank - 1, groups=found.scale.size)
    y = b.add(conv, x, found.scale.reshape(*conv.strides, 1, -1), found.shift)
    return b.squeeze(y, 1) if rank == 2 else y


def _per_channel(node: Node) -> Affine | None:
    rank = node.result.rank
    varies = any(x.is_constant and x.weight.size > 1 for x in node.operands)
    found = affine_of(node, rank - 1) if 2 <= rank <= 4 else None
    is_wanted = varies or isinstance(node.op, ops.ChannelAffine)
    return found if found and is_wanted and found.axis in (1, rank - 1) else None


def prepare(graph: Graph, context: Context, session: Session) -> None:
    def ends_run(node: Node) -> bool:
        users = graph.users(node.result)
        return not (len(users) == 1 and users[0] in chosen and _per_channel(users[0]))

    recurrent = (n for n in graph.nodes() if isinstance(n.op, ops.Recurrent | ops.Loop))
    session.recurrent_layers = {layer for node in recurrent for layer in node.layers}
    rules = [unfuse_activation, global_pool_as_mean, matmul_as_linear]
    context.driver(graph).apply(rules, lambda node: not session.options.spares(node))
    chosen = Selection(graph, session, lambda node: None).roles
    context.driver(graph).apply([affine_as_depthwise.when(ends_run)], chosen.__contains__)
    context.driver(graph).apply([divide_as_multiply], chosen.__contains__)
