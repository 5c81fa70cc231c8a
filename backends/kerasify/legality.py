"""Which nodes the planner can place."""

from __future__ import annotations

from kcc.backends.kerasify.format import GRAPH, SEQUENTIAL, Dialect
from kcc.backends.kerasify.lstm import native_gate
from kcc.backends.kerasify.network import NEEDS_SHAPE
from kcc.backends.kerasify.views import only_moves
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.types import BATCH, Sym, known

_ONLY_SEQUENTIAL = "only --target kerasify has"
_FITS_ONCE_SIZED = ops.SpatialOp | ops.Reduce | ops.Pad | ops.PRelu | ops.CumSum
_MAPS_OVER_STEPS = ops.Input | ops.Cast | ops.Unary | ops.Recurrent | ops.Linear | ops.Binary


def why_illegal(node: Node, dialect: Dialect) -> str | None:
    if isinstance(node.op, ops.Load):
        return None
    if isinstance(node.op, _FITS_ONCE_SIZED):
        return _why_not_shapes(node) or _why_not_op(node, dialect)
    return _why_not_op(node, dialect) or _why_not_shapes(node)


def _why_not_op(node: Node, dialect: Dialect) -> str | None:
    op = node.op
    if isinstance(op, ops.Unary):
        return None if op.fn == "elu" else _why_not_function(op, dialect)
    if isinstance(op, ops.Conv | ops.Linear):
        if isinstance(op, ops.Conv) and op.groups > 1:
            return "it has no grouped convolution"
        return _why_not_function(op.activation, dialect)
    if isinstance(op, ops.Recurrent):
        return _why_not_recurrent(op, node, dialect)
    if isinstance(op, ops.Softmax):
        return "it has no softmax"
    if isinstance(op, ops.Gather) and not only_moves(node):
        if op.axis or not node.operands[0].is_constant:
            return "it cannot index by a computed tensor"
        return None if dialect is SEQUENTIAL else f"{_ONLY_SEQUENTIAL} an Embedding"
    if isinstance(op, ops.Concat) and any(part.is_constant for part in node.operands):
        return "it cannot join a constant"
    if isinstance(op, ops.Pool | ops.Reduce):
        return None if op.fn == "max" else f"it has no {op.fn} of this kind"
    if only_moves(node) or isinstance(op, ops.Input | ops.Concat):
        return None
    computed = [x for x in node.operands if not x.is_constant]
    if op == ops.Binary("mul") and len(computed) == 2 and dialect is SEQUENTIAL:
        return None
    if isinstance(op, ops.Attention):
        return "it has no softmax"
    if isinstance(op, ops.Normalize) or (op == ops.Binary("div") and node.operands[1] in computed):
        return "it cannot divide by a computed tensor"
    if (isinstance(op, ops.MatMul) or op == ops.Binary("mul")) and len(computed) == 2:
        return f"{_ONLY_SEQUENTIAL} a layer that multiplies" if dialect is GRAPH else NEEDS_SHAPE
    if isinstance(op, ops.Binary):
        return f"it has no {op.fn} of {node.operands[0].type} and {node.operands[1].type}"
    return f"it has no {type(op).__name__} operation"


def _why_not_function(function: ops.Unary, dialect: Dialect) -> str | None:
    if function in dialect.activations:
        return None
    return (
        f"{_ONLY_SEQUENTIAL if function in SEQUENTIAL.activations else 'it has no'} {function.fn}"
    )


def _why_not_recurrent(op: ops.Recurrent, node: Node, dialect: Dialect) -> str | None:
    cell = op.cell
    if dialect is GRAPH:
        return f"{_ONLY_SEQUENTIAL} recurrent layers"
    if not isinstance(cell, ops.LstmCell | ops.SimpleCell):
        return "of recurrent layers it has only LSTM and SimpleRNN"
    if op.reverse or op.has_states or op.has_mask:
        return "its LSTM starts from zeros, runs forwards, and takes no mask"
    if any(map(node.graph.is_used, node.results[2:])):
        return "its LSTM does not return the cell state"
    gate = native_gate(cell.gate) if isinstance(cell, ops.LstmCell) else ops.LINEAR
    lack = _why_not_function(cell.activation, dialect) or _why_not_function(gate, dialect)
    return f"{lack} inside a recurrent layer" if lack else None


def _why_not_shapes(node: Node) -> str | None:
    op = node.op
    data = [x for x in node.operands if not x.is_constant]
    embeds = isinstance(op, ops.Gather) and not only_moves(node)
    if not isinstance(op, ops.Input) and not embeds and node.operands[0].is_constant:
        return "it cannot compute on a constant"
    if not all(_has_batch_first(x) for x in (*data, node.result)) or _acts_on_batch(node):
        return "it takes one sample at a time, and this is not done sample by sample"
    if all(_is_static(x) for x in (*data, node.result)):
        return None
    by_step = isinstance(op, _MAPS_OVER_STEPS) or embeds
    if isinstance(op, ops.Conv):
        by_step = (node.operands[1].shape[:-2], op.strides, op.pads) == ((1,), (1,), ((0, 0),))
    if isinstance(op, ops.Concat):
        by_step = op.axis == node.result.rank - 1
    if isinstance(op, ops.Reshape):
        by_step = node.result.shape[-1] == data[0].shape[-1]
    return None if by_step else NEEDS_SHAPE


def _has_batch_first(x: Value) -> bool:
    holds = [isinstance(dim, Sym) and BATCH.names[0] in dim.names for dim in x.shape]
    return holds[:1] == [True] and not any(holds[1:])


def _acts_on_batch(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Reshape) or not node.operands or node.operands[0].is_constant:
        return False
    return node.result.shape[0] != node.operands[0].shape[0] or getattr(op, "axis", None) == 0


def _is_static(x: Value) -> bool:
    first = x.shape[0]
    return isinstance(first, Sym) and first.names == BATCH.names and known(x.shape[1:]) is not None
