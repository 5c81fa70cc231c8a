"""What Caffe2DML computes. It parses much more and silently ignores it, so this is strict."""

from __future__ import annotations

import math

from kcc.backends.systemml.arithmetic import BINARY, UNARY
from kcc.backends.systemml.emulation.cells import fits_a_circuit
from kcc.backends.systemml.net import has_batch, row_shape, writes
from kcc.backends.systemml.recurrent import is_native
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import BATCH, Sym, known
from kcc.passes.decompose.integers import may_wrap

MAX_UNROLLED_STEPS = 32

_WITH_BIAS = ops.Linear | ops.Conv | ops.ConvTranspose | ops.BatchNorm
_ELEMENTWISE = ops.Unary | ops.Binary | ops.Cast | ops.Dropout
_MOVING = ops.Reshape | ops.Transpose | ops.Slice | ops.Gather | ops.Tile | ops.Broadcast
_LACKS = {
    ops.Noise: "Caffe2DML has no layer that draws normal noise",
    ops.ActivityPenalty: "Caffe2DML has one loss layer, and so no activity regularizer",
}


def why_illegal(node: Node, training: bool) -> str | None:
    op = node.op
    if isinstance(op, ops.Load):
        return None
    if not (training and _is_on_weights_alone(node)) and (reason := _why_not_by_rows(node)):
        return reason
    if isinstance(op, ops.Input):
        return None
    if isinstance(op, ops.TrainingEffect):
        return f"kcc does not write {op.what} for training"
    if may_wrap(node):
        return "it has no arithmetic that wraps round at 256"
    if not writes.covers(op):
        return _LACKS.get(type(op), f"Caffe2DML has no {type(op).__name__} layer")
    if isinstance(op, _WITH_BIAS | ops.ChannelAffine):
        if not all(x.is_constant for x in node.operands[1:]):
            return "its weights must be constants"
        if training and trains_apart(node):
            return "Caffe2DML regularizes no bias, and trains a Scale only after a live BatchNorm"
    if getattr(op, "activation", ops.LINEAR) != ops.LINEAR:
        return "an activation must be a layer of its own"
    if isinstance(op, ops.SpatialOp):
        return _why_not_spatial(node, training)
    return _why_not_these_settings(node, training)


def trains_apart(node: Node) -> bool:
    """Whether a layer's scale or bias trains as in Keras only as a constant of its own."""
    op, bias = node.op, node.operands[2]
    if isinstance(op, ops.ChannelAffine) or (isinstance(op, ops.BatchNorm) and op.frozen):
        return _has_trainable(node)
    parameter = bias.weight.parameter if bias.is_constant else None
    return bool(parameter and parameter.trainable and (parameter.l1 or parameter.l2))


def may_unroll(node: Node, training: bool) -> bool:
    steps = node.operands[0].shape[1]
    short = isinstance(steps, int) and steps <= MAX_UNROLLED_STEPS
    return short and not (training and _has_trainable(node))


def _has_trainable(node: Node) -> bool:
    return any(x.is_constant and x.weight.trainable for x in node.operands)


def split_in_two(size: int) -> tuple[int, int] | None:
    """A height and a width, both above 1."""
    factors = (n for n in range(math.isqrt(size), 1, -1) if size % n == 0)
    return next(((n, size // n) for n in factors), None)


def spans_the_row(value: Value, axis: int) -> bool:
    return math.prod(row_shape(value)) == value.shape[axis]


def _is_on_weights_alone(node: Node) -> bool:
    simple = isinstance(node.op, _ELEMENTWISE | _MOVING | ops.Reduce | ops.Linear)
    return simple and not any(map(has_batch, (*node.operands, *node.results)))


def _why_not_by_rows(node: Node) -> str | None:
    if _works_across_rows(node):
        return "Caffe2DML works on each sample by itself"
    for value in (*node.operands, *node.results):
        sizes = [size for size in value.shape if isinstance(size, Sym)]
        if any(size.names != BATCH.names or size.offset for size in sizes):
            return "Caffe2DML needs every size but the batch; give them with --input-shape"
        if known(value.shape[1:]) is None or (not sizes and value.node is node):
            return "every Caffe2DML tensor has one row for each sample"
    return None


def _works_across_rows(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Gather) and node.operands[0].is_constant:
        return False
    return (
        getattr(op, "axis", 1) == 0
        or (isinstance(op, ops.Reduce) and 0 in op.axes)
        or (isinstance(op, ops.Pad) and any(op.pads[0]))
        or (isinstance(op, ops.Tile) and op.counts[0] > 1)
    )


def _why_not_spatial(node: Node, training: bool) -> str | None:
    op, x = node.op, node.operands[0]
    if x.rank > 4:
        return "Caffe2DML has no 3-D layers"
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        if row_shape(x)[0] > 1:
            return "Caffe2DML convolves one image for each sample"
        if max(op.dilations) > 1:
            return "Caffe2DML ignores dilation"
    match op:
        case ops.Conv(groups=groups) if groups > 1 and training and _has_trainable(node):
            return (
                "Caffe2DML's grouped convolution does not run, and a full one trains across groups"
            )
        case ops.Pool(fn="mean", count_pads=False) if any(map(any, op.pads)):
            return "Caffe2DML counts padding in a mean"
        case ops.Pool(pads=tuple() as pads, window=window) if _too_wide(pads, window):
            return "Caffe2DML cannot pool a window that holds only padding"
        case ops.Conv() | ops.Pool() if any(pair[0] != pair[1] for pair in op.pads):
            return "Caffe2DML pads both ends of an axis alike"
        case ops.ConvTranspose() if min(map(min, op.crops)) < 0:
            return "Caffe2DML's Deconvolution has no output padding"
        case ops.Resize() if op.method != "nearest" or not op.factors or op.grid == "corners":
            return "Caffe2DML's Upsample only repeats cells"
    return None


def _too_wide(pads: ops.Pads, window: tuple[int, ...]) -> bool:
    return any(before >= size for (before, _), size in zip(pads, window, strict=True))


def _why_not_these_settings(node: Node, training: bool) -> str | None:
    op = node.op
    match op:
        case ops.Unary(fn=fn) if fn not in UNARY:
            return f"no Caffe2DML layer computes {fn}"
        case ops.Binary(fn=fn) if fn not in BINARY:
            return f"no Caffe2DML layer computes {fn}"
        case ops.Softmax() if not _is_native_softmax(op, node, training):
            return "Caffe2DML's softmax is over a whole sample, or over an output's channels"
        case ops.Reduce(fn=fn, axes=axes) if fn not in ("max", "mean") or _has_gaps(axes):
            return "Caffe2DML reduces only by pooling"
        case ops.Gather() if not any(x.is_constant for x in node.operands):
            return "Caffe2DML looks up only in a constant table"
        case ops.Dropout() if op.shared_axes and op.rate:
            return "Caffe2DML's Dropout draws for each element"
        case ops.Recurrent():
            return _why_not_recurrent(op, node, training)
    return None


def _has_gaps(axes: tuple[int, ...]) -> bool:
    return axes[-1] - axes[0] >= len(axes)


def _is_native_softmax(op: ops.Softmax, node: Node, training: bool) -> bool:
    """The loss layer also takes the channels of an image, but has no gradient for that."""
    y = node.result
    if op.log or spans_the_row(y, op.axis):
        return not op.log
    last = node.graph.is_output(y) and not node.graph.users(y)
    cells = math.prod(row_shape(y)) // row_shape(y)[op.axis]
    return last and not training and split_in_two(cells) is not None


def _why_not_recurrent(op: ops.Recurrent, node: Node, training: bool) -> str | None:
    w = op.unpack(node.operands)
    if not all(weight.is_constant for weight in (w.kernel, w.recurrent, w.bias)):
        return "its weights must be constants"
    if is_native(node):
        return "Caffe2DML's recurrent layers run forwards" if op.reverse else None
    if training and _has_trainable(node):
        return (
            "Caffe2DML cannot tie weights across steps, so it trains only its own LSTM and "
            "SimpleRNN: sigmoid and tanh, on one sequence, without mask or states"
        )
    if training or not fits_a_circuit(op.cell):
        return (
            "Caffe2DML has no such recurrent layer, and kcc unrolls at most "
            f"{MAX_UNROLLED_STEPS} steps for it"
        )
    return None
