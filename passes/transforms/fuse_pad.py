"""Moves a Pad into the op that reads it."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.passes.decompose.convolution import is_padded, pad_into_conv
from kcc.passes.driver import Rewriter, rule
from kcc.passes.manager import Pass


@rule(root=ops.Pool)
def pad_into_max_pool(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """A pool ignores its padding, which is the same as padding with 0 if nothing is below 0."""
    pad = x.op
    if not isinstance(pad, ops.Pad):
        return None
    if op.fn != "max" or (pad.mode, pad.value) != ("constant", 0):
        return b.decline("only zeros can go into a pool, and only into a max pool", x.node)
    (v,) = x.node.operands
    pads = tuple(pad.pads[axis] for axis in op.spatial_axes(x.rank))
    if is_padded(op) or op.on_all_axes(pads) != pad.pads:
        return b.decline("the pool has padding of its own, or this is not spatial", x.node)
    if not all(max(p) < size for p, size in zip(pads, op.window, strict=True)):
        return b.decline("a window of the pool would hold only padding", x.node)
    if not never_negative(v):
        return b.decline("its input may be negative, so a zero may be the maximum", x.node)
    return b.add(replace(op, pads=pads), v)


def never_negative(x: Value) -> bool:
    op = x.op
    return isinstance(op, ops.Unary) and (op.fn == "relu" or (op.fn == "clip" and op.alpha >= 0))


PAD_RULES = (pad_into_conv, pad_into_max_pool)


fuse_pad = Pass.of_rules(
    "fuse-pad",
    preserves_training=True,
    enters_bodies=True,
    summary="Moves zero padding into the convolution after it, or a max pool that follows a ReLU.",
    rules=PAD_RULES,
)
