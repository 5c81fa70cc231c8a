"""Rules that spare the runtime an operator, or give it one that XNNPACK takes."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.activations import Activated
from kcc.passes.decompose.convolution import no_pads
from kcc.passes.driver import Rewriter, rule
from kcc.passes.transforms.fuse_pad import never_negative


@rule(root=ops.Unary)
def activate_before_reshape(activation: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """f(reshape(conv(v))) -> reshape(conv(v) with the activation f), as for a 1-D convolution."""
    if not isinstance(x.op, ops.Reshape) or not b.graph.has_one_use(x):
        return None
    y, *like = x.node.operands
    if not isinstance(y.op, Activated) or y.op.activation != ops.LINEAR:
        return None
    if not b.graph.has_one_use(y):
        return None
    return b.add(x.op, b.add(replace(y.op, activation=activation), *y.node.operands), *like)


@rule(root=ops.Pool)
def zeros_before_max_pool(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """After a ReLU zeros never win, and XNNPACK pads with nothing else."""
    if op.fn != "max" or op.pads == "same" or not never_negative(x):
        return None
    return b.add(replace(op, pads=no_pads(len(op.pads))), b.pad(x, op.on_all_axes(op.pads)))
