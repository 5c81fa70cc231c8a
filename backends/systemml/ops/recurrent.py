"""Caffe2DML's LSTM and RNN, which take a row as (steps, features, 1)."""

from __future__ import annotations

import numpy as np

from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.gates import reorder_gates
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.systemml import emulation
from kcc.backends.systemml.builders.images import shift
from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.ops.checks import has_trainable
from kcc.backends.systemml.rewrites.reversal import reverse_by_flipping
from kcc.backends.systemml.rows import row_shape
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.recurrent import recurrent_as_loop
from kcc.passes.decompose.recurrent import unroll as unroll_any
from kcc.passes.driver import Replacement, Rewriter, rule

table = OpTable()

MAX_UNROLLED_STEPS = 32
_SHUT = -1e20
"""A logit that shuts a gate."""


def _is_native(node: Node) -> bool:
    """Whether Caffe2DML has this recurrent layer as it is, or would once it ran forwards."""
    op = node.op
    assert isinstance(op, ops.Recurrent)
    return (
        op.cell in (ops.LstmCell(), ops.SimpleCell())
        and not (op.has_mask or op.has_states)
        and row_shape(node.operands[0])[0] == 1
        and not any(map(node.graph.is_used, node.results[2 - op.sequences :]))
    )


def _why_not_recurrent(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    node, training = query.node, query.settings.train
    if reason := why_not_constants(op, query, *operands):
        return reason
    if _is_native(node):
        return "Caffe2DML's recurrent layers run forwards" if op.reverse else None
    if training and has_trainable(node):
        return (
            "Caffe2DML cannot tie weights across steps, so it trains only its own LSTM and "
            "SimpleRNN: sigmoid and tanh, on one sequence, without mask or states"
        )
    if training or not emulation.fits_a_circuit(op.cell):
        return (
            "Caffe2DML has no such recurrent layer, and kcc unrolls at most "
            f"{MAX_UNROLLED_STEPS} steps for it"
        )
    return None


@rule(root=ops.Recurrent)
def unroll(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Replacement:
    """Narrows the default to short sequences whose weights do not train."""
    steps = operands[0].shape[1]
    short = isinstance(steps, int) and steps <= MAX_UNROLLED_STEPS
    if not short or (b.training and has_trainable(b.node)):
        return None
    return unroll_any.function(op, b, *operands)


@table.op(
    ops.Recurrent,
    why_illegal=_why_not_recurrent,
    prefer=[reverse_by_flipping.when(_is_native), unroll],
    avoid=[recurrent_as_loop],
)
def emit_recurrent(op: ops.Recurrent, e: SystemMLEmitter, x: Value, *others: Value) -> list[Layer]:
    if not _is_native(e.node):
        return emulation.emit_as_circuit(op, e, x, *others)
    return _emit_native(op, e, x, *(value.weight for value in others))


def _emit_native(
    op: ops.Recurrent,
    e: SystemMLEmitter,
    source: Value,
    kernel: Weight,
    recurrent: Weight,
    bias: Weight,
) -> list[Layer]:
    """Returns the output, and the last hidden state where that is the same thing.

    In training, Caffe2DML adds the gradient of an LSTM's first cell state to that of the next
    batch's last. So there an extra first step, with every gate shut, makes that gradient zero.
    """
    x, (_, steps, features) = e[source], row_shape(source)
    units, is_lstm = recurrent.shape[0], isinstance(op.cell, ops.LstmCell)
    extra = int(is_lstm and e.training)
    if extra:
        x = shift(e, e.viewed(x, (1, steps, features)), [(1, 0), (0, 1)])
        x = e.sum([x, e.constant_row(Weight.of(np.arange(x.size) == features, np.float32))])
    shutter = Weight.of(np.repeat([_SHUT, _SHUT, 0, _SHUT], units)[None])
    weight = Weight.concatenate([kernel, *[shutter] * extra, recurrent], 0)
    weight.parameter, weight.folded = kernel.parameter, kernel.folded or recurrent.folded
    matrices = [reorder_gates(w, "ifoc") if is_lstm else w for w in (weight, bias.reshape(1, -1))]
    sequence = e.viewed(x, (steps + extra, features + extra, 1))
    y = e.recurrent("LSTM" if is_lstm else "RNN", sequence, matrices, op.sequences)
    y.sources = [kernel, recurrent, bias]
    if not op.sequences:
        return [y, y]
    return [shift(e, e.viewed(y, (1, steps + 1, units)), [(-1, 0), (0, 0)]) if extra else y]
