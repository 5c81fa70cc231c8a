"""Recurrent layers, of which the original has an LSTM and the fork has none."""

from __future__ import annotations

from dataclasses import replace

from kcc.backends.common.gates import split_gates
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.kerasify import emulation
from kcc.backends.kerasify.emitter import KerasifyEmitter, MisplacedError
from kcc.backends.kerasify.format import HARD_SIGMOID, SEQUENTIAL, Layer
from kcc.backends.kerasify.kernels import kernel_by_step
from kcc.backends.kerasify.ops.checks import ONLY_ORIGINAL, why_not_function, why_not_shapes
from kcc.backends.kerasify.views import View
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Value
from kcc.compiler.ir.weights import Weight

table, fork = OpTable(), OpTable()


def _native_gate(gate: ops.Unary) -> ops.Unary:
    """The runtime's hard sigmoid serves for one of any slope, if the weights are rescaled."""
    return HARD_SIGMOID if replace(gate, alpha=HARD_SIGMOID.alpha) == HARD_SIGMOID else gate


def _why_not_recurrent(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    cell = op.cell
    if not isinstance(cell, ops.LstmCell | ops.SimpleCell):
        return "of recurrent layers it has only LSTM and SimpleRNN"
    if op.reverse or op.has_states or op.has_mask:
        return "its LSTM starts from zeros, runs forwards, and takes no mask"
    if any(map(query.graph.is_used, query.node.results[2:])):
        return "its LSTM does not return the cell state"
    gate = _native_gate(cell.gate) if isinstance(cell, ops.LstmCell) else ops.LINEAR
    if lack := why_not_function(cell.activation, SEQUENTIAL) or why_not_function(gate, SEQUENTIAL):
        return f"{lack} inside a recurrent layer"
    return why_not_shapes(query.node, by_step=True)


@table.op(ops.Recurrent, why_illegal=_why_not_recurrent, prefer=[emulation.unroll_in_chain])
def recurrent(op: ops.Recurrent, e: KerasifyEmitter, x: Value, *weights: Value) -> list[View]:
    steps = e[x]
    kernel, state_kernel, bias = (each.weight for each in weights)
    rows = View(steps.tensor, steps.cells[0])
    by_step = kernel_by_step(rows, kernel) if len(steps.cells) == 1 else None
    if by_step is None or not e.keeps_shapes:
        raise MisplacedError(
            [e.node],
            "its LSTM reads only the steps of the input, of an Embedding or of another LSTM, "
            "with no branch beside it",
        )
    if isinstance(op.cell, ops.LstmCell):
        layer = _lstm(op.cell, (by_step, state_kernel, bias), op.sequences)
    else:
        assert isinstance(op.cell, ops.SimpleCell)
        activation = op.cell.activation
        layer = emulation.simple_cell_as_lstm(by_step, state_kernel, bias, activation, op.sequences)
    shape = (steps.tensor.shape[0] if op.sequences else 1, state_kernel.shape[0])
    y = e.add_whole(layer, steps.tensor, shape)
    return [y.reshaped(e.result.shape), View(y.tensor, y.cells[-1:])]


def _lstm(cell: ops.LstmCell, weights: tuple[Weight, ...], sequences: bool) -> Layer:
    gate, by_gate = _native_gate(cell.gate), list(map(split_gates, weights))
    stored = tuple(
        part[name] * (cell.gate.alpha / gate.alpha)
        if name != "c" and gate != cell.gate
        else part[name]
        for name in "ifco"
        for part in by_gate
    )
    return Layer("LSTM", weights=stored, activation=cell.activation, gate=gate, sequences=sequences)


def _unrolls_in_fork(node: Node) -> bool:
    """It saves building every step only to find a sigmoid, a tanh or a product there."""
    op = node.op
    if not isinstance(op, ops.Recurrent) or not isinstance(op.cell, ops.SimpleCell):
        return False
    return op.cell.activation.fn not in ("sigmoid", "tanh") and not op.has_mask


fork.lacks(
    ops.Recurrent,
    reason=f"{ONLY_ORIGINAL} recurrent layers",
    prefer=[emulation.unroll_in_chain.when(_unrolls_in_fork)],
)
