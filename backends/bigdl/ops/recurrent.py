"""A Loop as BigDL's `Recurrent`.

That module takes one sequence, starts from zeros, and returns its one state at every step. So the
mask and the first states travel as extra columns of the input, and all states lie side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from kcc.backends.bigdl.emitter import NEEDS_SIZES, BigDLEmitter
from kcc.backends.bigdl.modules import Module, Special
from kcc.backends.bigdl.topology import arrange
from kcc.backends.common.op_table import OpTable
from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, product
from kcc.passes.decompose.recurrent import unroll

table = OpTable()
# Unrolling would only hide why a step cannot be written as a loop.
table.lacks(ops.Recurrent, avoid=[unroll])

# RnnCell's constructor allocates a square matrix as wide as the state, though the step replaces it.
MAX_RNN_CELL_WIDTH = 2048


class _Columns:
    """Named ranges along the last axis."""

    def __init__(self, widths: Mapping[str, Dim]) -> None:
        self.total = 0
        self._ranges: dict[str, tuple[int, int]] = {}
        for name, width in widths.items():
            if not isinstance(width, int):
                raise UnsupportedError(NEEDS_SIZES)
            self._ranges[name] = self.total, width
            self.total += width

    def __contains__(self, name: str) -> bool:
        return name in self._ranges

    def width(self, name: str) -> int:
        return self._ranges[name][1]

    def take(self, e: BigDLEmitter, x: Module, axis: int, name: str) -> Module:
        start, width = self._ranges[name]
        return x if width == self.total else e.narrow(x, axis, start, width)


@table.op(ops.Loop)
def loop(op: ops.Loop, e: BigDLEmitter, *operands: Value) -> list[Module]:
    sequences, first = op.unpack(operands)
    batch, steps = operands[0].shape[:2]
    state = op.body.outputs[0].value.shape
    width = product(state[1:])
    given = {name: product(x.shape[2:]) for name, x in sequences.items()}
    held = dict.fromkeys(op.states, width)
    if op.body.outputs[0].value is not op.body.outputs[1].value:
        held["output"] = width
    if first:
        given |= dict.fromkeys(first, width)
        held["started"] = 1
    inputs, states = _Columns(given), _Columns(held)

    parts = [e.reshape(e[x], x.shape, (batch, steps, given[n])) for n, x in sequences.items()]
    for value in first.values():
        zeros = e.filled(e.narrow(parts[0], 2, 0, states.width(op.states[0])), 0.0)
        parts.append(e.add("CAddTable", zeros, e.reshape(e[value], state, (batch, 1, width))))
    x = e.join(parts, 2)
    x = e.add("Reverse", x, dim=2) if op.reverse else x

    inner = e.for_body(op.body, steps)
    step = partial(_step, op, inner, inputs, states)
    if states.total <= MAX_RNN_CELL_WIDTH:
        every = _with_rnn_cell(e, inner, x, states, step)
    else:
        every = _with_wide_cell(e, inner, x, inputs, states, step)

    last = e.add("Select", every, dimension=2, index=-1)
    output = "output" if "output" in states else op.states[0]
    results = [
        e.reshape(states.take(e, last, 1, name), (batch, width), state)
        for name in (output, *op.states)
    ]
    if op.sequences:
        y = states.take(e, every, 2, output)
        y = e.add("Reverse", y, dim=2) if op.reverse else y
        results[0] = e.reshape(y, (batch, steps, width), (batch, steps, *state[1:]))
    return results


def _step(
    op: ops.Loop, e: BigDLEmitter, given: _Columns, held: _Columns, x: Module, h: Module
) -> Module:
    """The packed state after one step."""
    if "started" in held:
        started = held.take(e, h, 1, "started")
        is_first = e.add("AddConstant", e.add("Negative", started), constant_scalar=1.0)
    for port in op.body.inputs:
        name, shape = port.name, port.value.shape
        flat = (shape[0], product(shape[1:]))
        if name in ("x", "real"):
            part = given.take(e, x, 1, name)
        else:
            part = held.take(e, h, 1, "output" if name == "previous" else name)
        if name in held and name in given:
            start = e.add("CMulTable", given.take(e, x, 1, name), e.expand(is_first, flat))
            part = e.add("CAddTable", part, start)
        e.tensors[port.value] = e.reshape(part, flat, shape)
    e.emit_body(op.body)
    output, *states = (port.value for port in op.body.outputs)
    parts = [
        e.reshape(e[value], value.shape, (value.shape[0], product(value.shape[1:])))
        for value in [*states, *[output] * ("output" in held)]
    ]
    return e.join([*parts, e.filled(started, 1.0)] if "started" in held else parts, 1)


Step = Callable[[Module, Module], Module]


def _with_rnn_cell(
    e: BigDLEmitter, inner: BigDLEmitter, x: Module, held: _Columns, step: Step
) -> Module:
    ports = [inner.sources[0], Module("Input")]
    new = step(*ports)
    body = arrange(ports, [_copy(inner, new), _copy(inner, new)])
    sizes = {"inputSize": 1, "hiddenSize": held.total, "activation": Module("Tanh")}
    return _recurrent(e, x, Module("RnnCell", sizes), body)


def _with_wide_cell(
    e: BigDLEmitter, inner: BigDLEmitter, x: Module, given: _Columns, held: _Columns, step: Step
) -> Module:
    """The convolutional cell, whose state is an image: here one channel, one column wide."""
    channels = -(-given.total // held.total)
    x = e.pad(x, [(0, 0), (0, 0), (0, channels * held.total - given.total)])
    x = e.infer_reshape(x, 0, -1, channels, held.total, 1)
    ports = [inner.sources[0], Module("Input"), Module("Input")]
    step_x, h = (inner.infer_reshape(port, 0, -1) for port in ports[:2])
    new = step(inner.narrow(step_x, 1, 0, given.total), h)
    image = inner.infer_reshape(new, 0, 1, -1, 1)
    graph = arrange(ports, [_copy(inner, image), _copy(inner, image), _copy(inner, ports[2])])
    output = Module("SelectTable", {"index": 1})
    regroup = Module(
        "ConcatTable", children=[output, Module("NarrowTable", {"offset": 2, "length": 2})]
    )
    body = Module("Sequential", children=[Module("FlattenTable"), graph, regroup])
    cell = Module("ConvLSTMPeephole", {"inputSize": 1, "outputSize": 1, "kernelI": 1, "kernelC": 1})
    return e.infer_reshape(_recurrent(e, x, cell, body), 0, 0, -1)


def _copy(e: BigDLEmitter, x: Module) -> Module:
    """An output of the step, which in training needs a buffer of its own.

    BigDL adds gradients up in place, and the first gradient that it passes is the zero state.
    """
    return e.add("MulConstant", x, constant=1.0) if e.training else e.add("Identity", x)


def _recurrent(e: BigDLEmitter, x: Module, cell: Module, body: Module) -> Module:
    cell.attributes |= {"is_cell_module": True, "includePreTopology": False}
    cell.attributes |= {"preTopology": Special.NO_MODULE, "cell": body}
    return e.add("Recurrent", x, bnorm=False, topology=cell, preTopology=Special.NO_MODULE)
