"""Caffe2DML's LSTM and RNN, which take a row as (steps, features, 1)."""

from __future__ import annotations

import numpy as np

from kcc.backends.common.gates import to_ifoc
from kcc.backends.systemml.emulation.cells import write_as_circuit
from kcc.backends.systemml.net import Layer, Net, Operand, row_shape, writes
from kcc.backends.systemml.spatial import shift
from kcc.compiler import ops
from kcc.compiler.ir.graph import Node
from kcc.compiler.ir.weights import Weight

_SHUT = -1e20


def is_native(node: Node) -> bool:
    """Whether Caffe2DML has this recurrent layer as it is, or would once it ran forwards."""
    op = node.op
    assert isinstance(op, ops.Recurrent)
    return (
        op.cell in (ops.LstmCell(), ops.SimpleCell())
        and not (op.has_mask or op.has_states)
        and row_shape(node.operands[0])[0] == 1
        and not any(map(node.graph.is_used, node.results[2 - op.sequences :]))
    )


@writes(ops.Recurrent)
def write_recurrent(net: Net, op: ops.Recurrent, x: Layer, *others: Operand) -> list[Layer]:
    if not is_native(net.node):
        return write_as_circuit(net, op)
    return _write_native(net, op, x, *(value.weight for value in net.node.operands[1:]))


def _write_native(
    net: Net, op: ops.Recurrent, x: Layer, kernel: Weight, recurrent: Weight, bias: Weight
) -> list[Layer]:
    """Returns the output, and the last hidden state where that is the same thing.

    In training, Caffe2DML adds the gradient of an LSTM's first cell state to that of the next
    batch's last. So there an extra first step, with every gate shut, makes that gradient zero.
    """
    _, steps, features = row_shape(net.node.operands[0])
    units, is_lstm = recurrent.shape[0], isinstance(op.cell, ops.LstmCell)
    extra = int(is_lstm and net.training)
    if extra:
        x = shift(net, net.viewed(x, (1, steps, features)), [(1, 0), (0, 1)])
        x = net.sum([x, net.constant(Weight.of(np.arange(x.size) == features, np.float32))])
    shutter = Weight.of(np.repeat([_SHUT, _SHUT, 0, _SHUT], units)[None])
    weight = Weight.concatenate([kernel, *[shutter] * extra, recurrent], 0)
    weight.parameter, weight.folded = kernel.parameter, kernel.folded or recurrent.folded
    matrices = [to_ifoc(w) if is_lstm else w for w in (weight, bias.reshape(1, -1))]
    sequence = net.viewed(x, (steps + extra, features + extra, 1))
    y = net.recurrent("LSTM" if is_lstm else "RNN", sequence, matrices, op.sequences)
    y.sources = [kernel, recurrent, bias]
    if not op.sequences:
        return [y, y]
    return [shift(net, net.viewed(y, (1, steps + 1, units)), [(-1, 0), (0, 0)]) if extra else y]
