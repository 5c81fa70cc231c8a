"""Conditions that several of Caffe2DML's layers share."""

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.op_table import Query
from kcc.backends.systemml.rows import has_batch
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import BATCH, Sym, known
from kcc.passes.transforms.fold_constants import is_large_grid

_ON_WEIGHTS = (ops.Unary, ops.Binary, ops.Cast, ops.Dropout, ops.Reduce, ops.Linear)
_MOVING_WEIGHTS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Gather, ops.Tile, ops.Broadcast)


def no_large_grid(op: Op, query: Query, *operands: Value) -> str | None:
    return "it needs a constant that is too large to store" if is_large_grid(query.node) else None


def row_by_row(op: Op, query: Query, *operands: Value) -> str | None:
    """Every tensor needs a row for each sample, unless it is computed from trainable weights."""
    node = query.node
    if isinstance(op, ops.Load) or (query.settings.train and _is_on_weights_alone(node)):
        return None
    if _mixes_rows(op, *operands):
        return "Caffe2DML works on each sample by itself"
    for value in (*node.operands, *node.results):
        sizes = [size for size in value.shape if isinstance(size, Sym)]
        if any(size.names != BATCH.names or size.offset for size in sizes):
            return "Caffe2DML needs every size but the batch; give them with --input-shape"
        if known(value.shape[1:]) is None or (not sizes and value.node is node):
            return "every Caffe2DML tensor has one row for each sample"
    return None


def _is_on_weights_alone(node: Node) -> bool:
    batched = any(map(has_batch, (*node.operands, *node.results)))
    return isinstance(node.op, _ON_WEIGHTS + _MOVING_WEIGHTS) and not batched


def _mixes_rows(op: Op, *operands: Value) -> bool:
    """The other ops that involve the first axis are judged by the shapes that they give."""
    if isinstance(op, ops.Gather) and operands[0].is_constant:
        return False
    judged_here = isinstance(op, ops.AlongAxis | ops.Reduce | ops.Pad | ops.Tile)
    return judged_here and 0 in op.mixed_axes(*(x.type for x in operands))


def why_not_weights(op: Op, query: Query, *operands: Value) -> str | None:
    """For a layer that holds a kernel or a scale, and a bias."""
    if reason := why_not_constants(op, query, *operands):
        return reason
    if query.settings.train and trains_apart(query.node):
        return "Caffe2DML regularizes no bias, and trains a Scale only after a live BatchNorm"
    return None


def trains_apart(node: Node) -> bool:
    """Whether its scale or bias must become a constant of its own, to train as in Keras."""
    op, bias = node.op, node.operands[2]
    if isinstance(op, ops.ChannelAffine) or (isinstance(op, ops.BatchNorm) and op.frozen):
        return has_trainable(node)
    parameter = bias.weight.parameter if bias.is_constant else None
    return bool(parameter and parameter.trainable and (parameter.l1 or parameter.l2))


def has_trainable(node: Node) -> bool:
    return any(x.is_constant and x.weight.trainable for x in node.operands)
