"""Barracuda's own LSTM layer."""

from kcc.backends.barracuda import constants, shaping
from kcc.backends.barracuda.emitter import BarracudaEmitter, shape_of
from kcc.backends.barracuda.format import Kind, N, W, spread
from kcc.backends.barracuda.network import Layer, Tensor
from kcc.backends.barracuda.ops.movement import sliced
from kcc.backends.common.checks import why_not_constants
from kcc.backends.common.gates import split_gates
from kcc.backends.common.op_table import OpTable, Query
from kcc.backends.common.shapes import with_size
from kcc.compiler import ops
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.weights import Weight
from kcc.passes.decompose.recurrent import recurrent_as_loop

table = OpTable()

_BACKWARDS, _LAST = ops.Slice(0, -1, None, -1), ops.Slice(0, -1, None)


def is_plain_lstm(op: ops.Recurrent) -> bool:
    return op.cell == ops.LstmCell() and not op.has_mask


def _why_not_lstm(op: ops.Recurrent, query: Query, *operands: Value) -> str | None:
    if not is_plain_lstm(op):
        return "its only recurrent layer is an LSTM with tanh, sigmoid and no mask"
    if query.settings.compress_f16:
        return "its LSTM takes no float16 weights"
    if query.settings.stateful:
        return "its LSTM overwrites memories"
    if query.graph.is_used(query.node.results[2]):
        return "its LSTM does not give the last cell state"
    return why_not_constants(op, query, *operands)


@table.op(ops.Recurrent, why_illegal=_why_not_lstm, avoid=[recurrent_as_loop])
def lstm(op: ops.Recurrent, e: BarracudaEmitter, *operands: Value) -> tuple[Layer, Layer]:
    """Gives the output and the last h. The layer has no output for its last c."""
    w = op.unpack(operands)
    batch, steps, _ = w.x.shape
    units = w.recurrent.weight.shape[0]
    x = _reversed(e, e[w.x]) if op.reverse else e[w.x]
    states = [e[state] for state in w.states] or [constants.load(e, Weight.zeros((1, units)))] * 2
    every_h = e.add(
        Kind.LSTM,
        shaping.transpose(e, x, (2, 1, 3, 0)),
        *states,
        shape=spread((steps, batch, units, 1), 1),
        pool=(units,),
        tensors=_tensors(w.kernel.weight, w.recurrent.weight, w.bias.weight),
    )
    final = sliced(e, every_h, N, _LAST, with_size(every_h.shape, N, 1))
    last = shaping.reshape(e, final, shape_of(e.node.results[1]))
    if not op.sequences:
        return last, last
    sequence = shaping.transpose(e, every_h, (1, 3, 0, 2))
    return _reversed(e, sequence) if op.reverse else sequence, last


def _reversed(e: BarracudaEmitter, x: Layer) -> Layer:
    return sliced(e, x, W, _BACKWARDS, x.shape)


def _tensors(kernel: Weight, recurrent: Weight, bias: Weight) -> tuple[Tensor, ...]:
    weights = {"kernel": kernel, "recurrent_kernel": recurrent, "bias": bias}
    weights["recurrent_bias"] = Weight.zeros(bias.shape)
    return tuple(
        Tensor.of(f"{name}_{gate}", part)
        for name, weight in weights.items()
        for gate, part in split_gates(weight, "iofc").items()
    )
