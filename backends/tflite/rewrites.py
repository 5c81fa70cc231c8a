"""Rules that keep a graph within what XNNPACK, LiteRT's fast backend, and Micro both take."""

from dataclasses import replace

from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, known, product
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.activations import Activated
from kcc.passes.decompose.convolution import no_pads
from kcc.passes.decompose.reductions import normalized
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


@rule(root=ops.Unary)
def scale_unit_elu(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """An ELU of any alpha -> one of alpha 1, on the negative part."""
    if op.fn != "elu":
        return None
    below = b.unary("elu", b.binary("min", x, 0.0), 1.0)
    return b.plus(b.unary("relu", x), b.times(below, op.alpha))


@rule(root=ops.Unary)
def power_as_arithmetic(op: ops.Unary, b: Rewriter, x: Value) -> Value | None:
    """The usual exponents -> products, a quotient or a root, which are faster than POW."""
    if op.fn != "power":
        return None
    if op.alpha in (3, 4):
        square = b.times(x, x)
        return b.times(square, x if op.alpha == 3 else square)
    if op.alpha in (-1, -2):
        return b.divide(1.0, x if op.alpha == -1 else b.times(x, x))
    return b.unary("sqrt", x) if op.alpha == 0.5 else None


@rule(root=ops.Normalize)
def normalize_by_rsqrt(
    op: ops.Normalize, b: Rewriter, x: Value, scale: Value, shift: Value
) -> Value:
    return normalized(op, b, x, scale, shift, lambda x, v: b.times(x, b.unary("power", v, -0.5)))


@rule(root=ops.Pool)
def zeros_before_max_pool(op: ops.Pool, b: Rewriter, x: Value) -> Value | None:
    """After a ReLU zeros never win, and XNNPACK pads with nothing else."""
    if op.fn != "max" or op.pads == "same" or not never_negative(x):
        return None
    return b.add(replace(op, pads=no_pads(len(op.pads))), b.pad(x, op.on_all_axes(op.pads)))


def ones_to_broadcast(x: Value, result: Value) -> tuple[int, ...] | None:
    """The shape of the ones by which `x` could be multiplied to become `result`."""
    grown = known(new if new != old else 1 for old, new in zip(x.shape, result.shape, strict=True))
    return grown if x.type.dtype is DType.FLOAT32 and x.rank <= 4 else None


@rule(root=ops.Broadcast)
def broadcast_as_product(op: ops.Broadcast, b: Rewriter, x: Value, *like: Value) -> Value | None:
    shape = ones_to_broadcast(x, b.result)
    return b.times(x, Weight.ones(shape)) if shape else None


@rule(root=ops.Tile)
def tile_as_broadcast(op: ops.Tile, b: Rewriter, x: Value) -> Value:
    for axis, count in enumerate(op.counts):
        if count > 1:
            tiled = x.type.with_size(axis, x.shape[axis] * count).shape
            is_fixed = known(x.shape[1:]) is not None
            before, after = (
                (product(part),) if is_fixed else part for part in (x.shape[:axis], x.shape[axis:])
            )
            copies = b.broadcast(b.reshape(x, (*before, 1, *after)), (*before, count, *after))
            x = b.reshape(copies, tiled, [x])
    return x
