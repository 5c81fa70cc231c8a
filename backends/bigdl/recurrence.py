"""A Loop as BigDL's `Recurrent`.

That module takes one sequence, starts from zeros, and returns its one state at every step. So the
mask and the first states travel as extra columns of the input, and all states lie side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from kcc.backends.bigdl.modules import Module, Special
from kcc.backends.bigdl.net import NEEDS_SIZES, Net, writes
from kcc.backends.bigdl.topology import arrange
from kcc.backends.common.dispatch import computing_nodes
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import Dim, product
from kcc.compiler.ops import Loop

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

    def take(self, net: Net, x: Module, axis: int, name: str) -> Module:
        start, width = self._ranges[name]
        return x if width == self.total else net.narrow(x, axis, start, width)


@writes(Loop)
def loop(op: Loop, net: Net, *operands: Value) -> list[Module]:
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

    parts = [net.reshape(net[x], x.shape, (batch, steps, given[n])) for n, x in sequences.items()]
    for value in first.values():
        zeros = net.filled(net.narrow(parts[0], 2, 0, states.width(op.states[0])), 0.0)
        parts.append(net.add("CAddTable", zeros, net.reshape(net[value], state, (batch, 1, width))))
    x = net.join(parts, 2)
    x = net.add("Reverse", x, dim=2) if op.reverse else x

    inner = Net(Module("Input"), net.training, steps if isinstance(steps, int) else None)
    step = partial(_step, op, inner, inputs, states)
    if states.total <= MAX_RNN_CELL_WIDTH:
        every = _with_rnn_cell(net, inner, x, states, step)
    else:
        every = _with_wide_cell(net, inner, x, inputs, states, step)

    last = net.add("Select", every, dimension=2, index=-1)
    output = "output" if "output" in states else op.states[0]
    results = [
        net.reshape(states.take(net, last, 1, name), (batch, width), state)
        for name in (output, *op.states)
    ]
    if op.sequences:
        y = states.take(net, every, 2, output)
        y = net.add("Reverse", y, dim=2) if op.reverse else y
        results[0] = net.reshape(y, (batch, steps, width), (batch, steps, *state[1:]))
    return results


def _step(op: Loop, net: Net, given: _Columns, held: _Columns, x: Module, h: Module) -> Module:
    """The packed state after one step."""
    if "started" in held:
        started = held.take(net, h, 1, "started")
        is_first = net.add("AddConstant", net.add("Negative", started), constant_scalar=1.0)
    for port in op.body.inputs:
        name, shape = port.name, port.value.shape
        flat = (shape[0], product(shape[1:]))
        if name in ("x", "real"):
            part = given.take(net, x, 1, name)
        else:
            part = held.take(net, h, 1, "output" if name == "previous" else name)
        if name in held and name in given:
            start = net.add("CMulTable", given.take(net, x, 1, name), net.expand(is_first, flat))
            part = net.add("CAddTable", part, start)
        net.modules[port.value] = net.reshape(part, flat, shape)
    for node in computing_nodes(op.body):
        net.translate(node)
    output, *states = (port.value for port in op.body.outputs)
    parts = [
        net.reshape(net[value], value.shape, (value.shape[0], product(value.shape[1:])))
        for value in [*states, *[output] * ("output" in held)]
    ]
    return net.join([*parts, net.filled(started, 1.0)] if "started" in held else parts, 1)


Step = Callable[[Module, Module], Module]


def _with_rnn_cell(net: Net, inner: Net, x: Module, held: _Columns, step: Step) -> Module:
    ports = [inner.source, Module("Input")]
    new = step(*ports)
    body = arrange(ports, [_copy(inner, new), _copy(inner, new)])
    sizes = {"inputSize": 1, "hiddenSize": held.total, "activation": Module("Tanh")}
    return _recurrent(net, x, Module("RnnCell", sizes), body)


def _with_wide_cell(
    net: Net, inner: Net, x: Module, given: _Columns, held: _Columns, step: Step
) -> Module:
    """The convolutional cell, whose state is an image: here one channel, one column wide."""
    channels = -(-given.total // held.total)
    x = net.pad(x, [(0, 0), (0, 0), (0, channels * held.total - given.total)])
    x = net.add("InferReshape", x, size=[0, -1, channels, held.total, 1], batchMode=False)
    ports = [inner.source, Module("Input"), Module("Input")]
    step_x, h = (
        inner.add("InferReshape", port, size=[0, -1], batchMode=False) for port in ports[:2]
    )
    new = step(inner.narrow(step_x, 1, 0, given.total), h)
    image = inner.add("InferReshape", new, size=[0, 1, -1, 1], batchMode=False)
    graph = arrange(ports, [_copy(inner, image), _copy(inner, image), _copy(inner, ports[2])])
    output = Module("SelectTable", {"index": 1})
    regroup = Module(
        "ConcatTable", children=[output, Module("NarrowTable", {"offset": 2, "length": 2})]
    )
    body = Module("Sequential", children=[Module("FlattenTable"), graph, regroup])
    cell = Module("ConvLSTMPeephole", {"inputSize": 1, "outputSize": 1, "kernelI": 1, "kernelC": 1})
    return net.add("InferReshape", _recurrent(net, x, cell, body), size=[0, 0, -1], batchMode=False)


def _copy(net: Net, x: Module) -> Module:
    """An output of the step. Gradients add up in place, and the first is the zero state itself."""
    return net.add("MulConstant", x, constant=1.0) if net.training else net.add("Identity", x)


def _recurrent(net: Net, x: Module, cell: Module, body: Module) -> Module:
    cell.attributes |= {"is_cell_module": True, "includePreTopology": False}
    cell.attributes |= {"preTopology": Special.NO_MODULE, "cell": body}
    return net.add("Recurrent", x, bnorm=False, topology=cell, preTopology=Special.NO_MODULE)
