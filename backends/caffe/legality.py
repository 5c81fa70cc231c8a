"""What Caffe's stock layers can compute."""

from __future__ import annotations

from kcc.backends.caffe import (  # noqa: F401 (they register their writers)
    effects,
    logic,
    movement,
    recurrent,
    reduction,
)
from kcc.backends.caffe.arithmetic import UNARY
from kcc.backends.caffe.net import writes
from kcc.backends.caffe.spatial import plan_pool
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node
from kcc.compiler.ir.types import BATCH, Sym, static
from kcc.passes.decompose.integers import may_wrap

_OWN_THEIR_CONSTANTS = (ops.Linear, ops.Conv, ops.ConvTranspose, ops.ChannelAffine, ops.BatchNorm)


def why_illegal(node: Node, training: bool) -> str | None:
    op = node.op
    open_sizes = [[d for d in value.shape if isinstance(d, Sym)] for value in node.results]
    if any(size.names != BATCH.names or size.offset for sizes in open_sizes for size in sizes):
        return "Caffe needs every size but the batch; give them with --input-shape"
    if isinstance(op, ops.Input | ops.Load):
        return None
    if isinstance(op, ops.TrainingEffect):
        return f"kcc does not write {op.what} for training"
    if may_wrap(node):
        return "it has no arithmetic that wraps round at 256"
    if not writes.covers(op):
        return f"Caffe has no {type(op).__name__} layer"
    if any(len(sizes) > 1 for sizes in open_sizes):
        return "a Caffe Reshape can leave only one axis to the batch size"
    if isinstance(op, _OWN_THEIR_CONSTANTS) and not all(x.is_constant for x in node.operands[1:]):
        return "its weights must be constants"
    if getattr(op, "activation", ops.LINEAR) != ops.LINEAR:
        return "an activation must be a layer of its own"
    if any(not isinstance(node.operands[0].shape[axis], int) for axis in _cut_axes(node)):
        return "Caffe cannot cut or pad along the batch"
    if isinstance(op, ops.ConvTranspose) and max(op.dilations) > 1 and not training:
        return "OpenCV would ignore the dilation of a Deconvolution"
    if isinstance(op, ops.ConvTranspose) and len(op.strides) == 1:
        return "OpenCV has no 1-D Deconvolution"
    if isinstance(op, ops.TopK) and training and node.graph.is_used(node.result):
        return "Caffe's ArgMax has no gradient"
    return _why_not_these_settings(node)


def _cut_axes(node: Node) -> list[int]:
    op, rank = node.op, node.operands[0].rank
    if isinstance(op, ops.Slice | ops.Gather | ops.ArgReduce):
        return [op.axis]
    if isinstance(op, ops.Pad):
        return [axis for axis, amounts in enumerate(op.pads) if any(amounts)]
    if isinstance(op, ops.Reduce) and op.fn == "prod":
        return list(op.axes)
    if isinstance(op, ops.Dropout):
        return list(op.shared_axes)
    return list(range(1, rank)) if isinstance(op, ops.SpatialOp | ops.Recurrent | ops.TopK) else []


def _why_not_these_settings(node: Node) -> str | None:
    op, x = node.op, node.operands[0]
    match op:
        case ops.Unary(fn=fn) if fn not in UNARY:
            return f"no Caffe layers compute {fn}"
        case ops.Binary(fn="pow"):
            return "Caffe's Power takes one constant exponent"
        case ops.Conv(pads=pads) if isinstance(pads, str) or any(a != b for a, b in pads):
            return "Caffe pads both ends of an axis alike"
        case ops.Pool() if not plan_pool(op, static(op.space(x.type))):
            return "Caffe's Pooling cannot pad like that"
        case ops.Resize(method="linear"):
            return "Caffe has no linear interpolation"
        case ops.Gather() if not any(operand.is_constant for operand in node.operands):
            return "Caffe's Embed looks up only in a constant table"
        case ops.Recurrent():
            plain = op.cell == ops.LstmCell() and not (op.has_mask or op.has_states)
            constant = all(weight.is_constant for weight in node.operands[1:])
            if not (plain and constant) or node.graph.is_used(node.results[2]):
                return "Caffe's one recurrence is a plain LSTM, without mask or states"
    return None
