"""Caffe's LSTM layer. Every other recurrence is unrolled before it gets here."""

from __future__ import annotations

from kcc.backends.caffe.emitter import Blob, CaffeEmitter
from kcc.backends.caffe.ops.checks import cuts_the_batch
from kcc.backends.caffe.ops.movement import batch_zeros, concat, take, tile, transpose
from kcc.backends.common.gates import reorder_gates
from kcc.backends.common.op_table import OpTable, Query
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import static

table = OpTable()


def _why_not_lstm(op: ops.Recurrent, query: Query, x: Value, *weights: Value) -> str | None:
    plain = op.cell == ops.LstmCell() and not (op.has_mask or op.has_states)
    constant = all(weight.is_constant for weight in weights)
    if not (plain and constant) or query.graph.is_used(query.node.results[2]):
        return "Caffe's one recurrence is a plain LSTM, without mask or states"
    return cuts_the_batch(op, query, x, *weights)


@table.op(ops.Recurrent, why_illegal=_why_not_lstm)
def emit_lstm(
    op: ops.Recurrent, e: CaffeEmitter, x: Value, kernel: Value, recurrent: Value, bias: Value
) -> list[Blob]:
    """Returns the output and the last hidden state; the layer does not give its cell state."""
    batch, (steps,), units = x.shape[0], static(x.shape[1:2]), recurrent.weight.shape[0]
    order = range(steps)[:: -1 if op.reverse else 1]
    by_step = take(e, transpose(e, e[x], (1, 0, 2)), 0, order)
    # Without a 0 at the first step, the state of one forward call leaks into the next.
    flags = [e.reshape(batch_zeros(e, batch), (1, batch))]
    flags += [tile(e, e.power(flags[0], shift=1), 0, steps - 1)] if steps > 1 else []
    w_x, b, w_h = (reorder_gates(each.weight, "ifoc") for each in (kernel, bias, recurrent))
    weights = [w_x.transpose(1, 0), b, w_h.transpose(1, 0)]
    bottoms = [by_step, concat(e, flags, 0)]
    hidden = e.add("LSTM", bottoms, (steps, batch, units), weights, num_output=units)
    last = e.reshape(take(e, hidden, 0, [steps - 1]), (batch, units))
    return [transpose(e, take(e, hidden, 0, order), (1, 0, 2)) if op.sequences else last, last]
