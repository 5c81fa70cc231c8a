"""Recurrent layers that Caffe2DML lacks, as a circuit in one LSTM layer.

Each step of the sequence is held at the circuit's inputs until the cell's result has settled, and
then latched. So the network's size does not grow with the number of steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kcc.backends.systemml.emitter import Layer, SystemMLEmitter
from kcc.backends.systemml.emulation.circuit import STEEP, Circuit, Signal
from kcc.backends.systemml.rows import row_shape
from kcc.backends.systemml.sparse import Entries, Sparse
from kcc.compiler import ops
from kcc.compiler.ir.graph import Graph, Node, Value
from kcc.compiler.ir.types import Array
from kcc.passes.decompose.recurrent import step_graph

_SMALL_FACTOR = 2.0**-15
"""Times a number from 0 to 1, it keeps both errors of `Circuit.times_small` below 1e-10."""


def _relu(circuit: Circuit, x: Signal) -> Signal:
    return circuit.gated(x, x * STEEP)


def _clipped_to_one(circuit: Circuit, x: Signal) -> Signal:
    above = (x - 1.0) * STEEP
    return circuit.gated(x, x * STEEP, above * -1.0) + circuit.gated(Signal(x.size) + 1.0, above)


_ACTIVATIONS: dict[str, Callable[[Circuit, ops.Unary, Signal], Signal]] = {
    "linear": lambda c, f, x: x,
    "tanh": lambda c, f, x: c.tanh(x),
    "sigmoid": lambda c, f, x: c.gated(Signal(x.size) + 1.0, x),
    "hard_sigmoid": lambda c, f, x: _clipped_to_one(c, x * f.alpha + f.beta),
    "relu": lambda c, f, x: _relu(c, x),
    "leaky_relu": lambda c, f, x: _relu(c, x) - _relu(c, x * -1.0) * f.alpha,
}
_GATES = ("sigmoid", "hard_sigmoid")


def fits_a_circuit(cell: ops.Cell) -> bool:
    if isinstance(cell, ops.GruCell | ops.LstmCell):
        return cell.activation.fn in _ACTIVATIONS and cell.gate.fn in _GATES
    return isinstance(cell, ops.SimpleCell) and cell.activation.fn in _ACTIVATIONS


class _Wiring:
    """Builds a step's graph into a circuit, each value when it is first needed."""

    def __init__(self, circuit: Circuit, step: Graph, inputs: dict[str, Signal]) -> None:
        self.circuit = circuit
        self.signals = {port.value: inputs[port.name] for port in step.inputs}

    def __call__(self, value: Value) -> Signal:
        if value not in self.signals:
            self.signals[value] = self._build(value)
        return self.signals[value]

    def _build(self, value: Value) -> Signal:
        operands, size = value.node.operands, row_shape(value)[-1]
        match value.op:
            case ops.Load():
                return Signal(size, offset=value.weight.read().ravel().astype(np.float64))
            case ops.MatMul():
                return self(operands[0]) @ operands[1].weight
            case ops.Slice(start=start, stop=stop):
                return self(operands[0])[start:stop]
            case ops.Unary() as function:
                return _ACTIVATIONS[function.fn](self.circuit, function, self(operands[0]))
            case ops.Binary(fn="add"):
                return self(operands[0]) + self(operands[1])
            case ops.Binary(fn="sub"):
                return self(operands[0]) - self(operands[1])
            case ops.Binary(fn="mul"):
                return self._product(operands[0], operands[1], size)
        raise AssertionError(f"a step has no {value.op}")

    def _product(self, left: Value, right: Value, size: int) -> Signal:
        """The left factor is a gate, unless the right one is the mask or its complement."""
        gate, x = (left, right) if _is_gate(left) else (right, left)
        value = self(x).widened(size)
        if logit := self._logit(gate):
            return self.circuit.gated(value, logit)
        small = self(gate).widened(size) * _SMALL_FACTOR
        return self.circuit.times_small(value, small) * (1 / _SMALL_FACTOR)

    def _logit(self, gate: Value) -> Signal | None:
        if isinstance(gate.op, ops.Slice) and (whole := self._logit(gate.node.operands[0])):
            return whole[gate.op.start : gate.op.stop]
        return self(gate.node.operands[0]) if gate.op == ops.Unary("sigmoid") else None


def _is_gate(value: Value) -> bool:
    if isinstance(value.op, ops.Slice):
        return _is_gate(value.node.operands[0])
    return isinstance(value.op, ops.Unary) and value.op.fn in _GATES


class _ClockedCell(NamedTuple):
    """A circuit whose inputs are a step of each source, then the `keep` and `load` clocks."""

    circuit: Circuit
    registers: list[Signal]
    """Those of the op's results."""
    period: int
    """The steps of the LSTM, called ticks, that one step of the cell takes."""


def _build_cell(op: ops.Recurrent, node: Node, widths: list[int]) -> _ClockedCell:
    w, step = op.unpack(node.operands), step_graph(op, node.operands)
    circuit, units = Circuit(sum(widths) + 2), w.recurrent.weight.shape[0]
    starts = [0, *itertools.accumulate(widths)]
    x, *others, keep, load = map(circuit.input, [*starts, starts[-1] + 1], [*widths, 1, 1])
    results = {port.name: port.value for port in step.outputs}
    registers = {value: circuit.register(units) for value in dict.fromkeys(results.values())}
    bias = Signal(w.bias.weight.size, offset=w.bias.weight.read().astype(np.float64))
    inputs = {"x": x @ w.kernel.weight + bias, "previous": registers[results["output"]]}
    if op.has_mask:
        inputs["real"] = others.pop()
    for index, name in enumerate(list(results)[1:]):
        # A first state is fed in during the first step only, while its register is still zero.
        held = registers[results[name]]
        inputs[name] = held + others[index] if op.has_states else held
    wiring = _Wiring(circuit, step, inputs)
    for value, register in registers.items():
        circuit.latch(register, wiring(value), keep, load)
    period = 1 + max(wiring(value).delay for value in registers)
    return _ClockedCell(circuit, [registers[value] for value in results.values()], period)


def emit_as_circuit(op: ops.Recurrent, e: SystemMLEmitter, *operands: Value) -> list[Layer]:
    """A row may hold several sequences. Each starts with a tick that clears the registers."""
    w = op.unpack(operands)
    sequences, steps, features = row_shape(w.x)
    units = w.recurrent.weight.shape[0]
    sources = [w.x, *w.states, *([w.mask] if w.mask else [])]
    widths = [features, *(units for _ in w.states), *([1] if w.mask else [])]
    circuit, registers, period = _build_cell(op, e.node, widths)
    length = 1 + steps * period
    ticks = sequences * length
    e.reserve(ticks * circuit.inputs)
    turns = np.arange(steps)[:: -1 if op.reverse else 1]
    # The tick at which each step of each sequence is latched: (sequence, step, 1).
    latched = (np.arange(sequences)[:, None] * length + (turns + 1) * period)[..., None]

    def feed() -> Iterator[Entries]:
        row = wire = 0
        for index, width in enumerate(widths):
            is_state = 0 < index <= len(w.states)
            ends = latched.min(1, keepdims=True) if is_state else latched
            rows = row + np.arange(ends.size * width).reshape(*ends.shape[:2], width)
            for back in range(period):
                yield rows, (ends - back) * circuit.inputs + wire + np.arange(width), 1.0
            row, wire = row + rows.size, wire + width

    def clocks() -> Iterator[Entries]:
        yield np.array(0), (latched + 1) * circuit.inputs - 1, 1.0
        yield np.array(0), (latched + 1 - np.arange(1, period)) * circuit.inputs - 2, 1.0

    given = e.concat([e[source] for source in sources])
    size = ticks * circuit.inputs
    held = e.inner_product(given, Sparse((given.size, size), feed), Sparse((1, size), clocks))
    every_tick = op.sequences or sequences > 1
    steps_view = e.viewed(held, (ticks, circuit.inputs, 1))
    shown = e.recurrent("LSTM", steps_view, circuit.matrices(), every_tick)

    def read(register: Signal, at: Array) -> Layer:
        ((wire, factor, _),) = register.terms
        rows = at * circuit.units + wire - circuit.inputs + np.arange(units)
        picks = rows.ravel(), np.arange(rows.size), factor
        return e.inner_product(shown, Sparse((shown.size, rows.size), lambda: [picks]))

    last = latched.max(1) * every_tick
    output, *states = registers
    return [read(output, latched if op.sequences else last), *(read(s, last) for s in states)]
