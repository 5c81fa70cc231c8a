"""Recurrence: one op that runs a cell along the time axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import (
    Array,
    Axes,
    Dim,
    DType,
    TensorType,
    expect,
    expect_float,
    expect_shape,
    product,
    static,
)
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops.elementwise import Unary
from kcc.compiler.ops.linear import Linear
from kcc.compiler.ops.spatial import Conv, same_pads

T = TypeVar("T")
TANH, SIGMOID = Unary("tanh"), Unary("sigmoid")


class RecurrentOperands(NamedTuple, Generic[T]):
    x: T
    kernel: T
    recurrent: T
    bias: T
    recurrent_bias: T | None
    states: tuple[T, ...]
    """Empty for a start from zeros."""
    mask: T | None


class StepBuilder(Protocol):
    """What a cell needs of a `Builder`, which is itself written in terms of the ops."""

    def add(self, op: Op, *operands: Value | Weight) -> Value: ...
    def activate(self, activation: Unary, x: Value) -> Value: ...
    def plus(self, left: Value, right: Value) -> Value: ...
    def minus(self, left: Value, right: Value) -> Value: ...
    def times(self, left: Value, right: Value) -> Value: ...
    def matmul(self, left: Value, right: Value) -> Value: ...
    def slice(self, x: Value, axis: int, start: int | None, stop: int | None) -> Value: ...
    def split(self, x: Value, axis: int, parts: int) -> list[Value]: ...


class Cell:
    """One step, given both as NumPy (`advance`) and as ops (`step`). Its output is state 0.

    Both take the step's input already multiplied by the kernel and with the bias added, since that
    can be done for all steps at once. Gates lie side by side on the last axis, in Keras's order.
    """

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1

    def projection(self) -> Op:
        """The op that applies the kernel and the bias to one step."""
        return Linear()

    def advance(
        self, x: Array, states: Sequence[Array], w: RecurrentOperands[Array]
    ) -> list[Array]:
        raise NotImplementedError

    def step(
        self, b: StepBuilder, x: Value, states: Sequence[Value], w: RecurrentOperands[Value]
    ) -> list[Value]:
        raise NotImplementedError


@dataclass(frozen=True)
class SimpleCell(Cell):
    """The step of a SimpleRNN. Its one state becomes `activation(x + state @ recurrent_kernel)`."""

    activation: Unary = TANH

    def advance(
        self, x: Array, states: Sequence[Array], w: RecurrentOperands[Array]
    ) -> list[Array]:
        return [self.activation.evaluate(x + states[0] @ w.recurrent)]

    def step(
        self, b: StepBuilder, x: Value, states: Sequence[Value], w: RecurrentOperands[Value]
    ) -> list[Value]:
        return [b.activate(self.activation, b.plus(x, b.matmul(states[0], w.recurrent)))]


@dataclass(frozen=True)
class GruCell(Cell):
    """The step of a GRU, whose gates are update, reset and candidate.

    With `reset_after` the reset follows the recurrent product, which has a bias of its own.
    """

    activation: Unary = TANH
    gate: Unary = SIGMOID
    reset_after: bool = False
    gates: ClassVar[int] = 3

    def advance(
        self, x: Array, states: Sequence[Array], w: RecurrentOperands[Array]
    ) -> list[Array]:
        (h,) = states
        xz, xr, xh = np.split(x, 3, -1)
        product_ = h @ w.recurrent
        hz, hr, hh = np.split(
            product_ + (0 if w.recurrent_bias is None else w.recurrent_bias), 3, -1
        )
        z, r = self.gate.evaluate(xz + hz), self.gate.evaluate(xr + hr)
        past = r * hh if self.reset_after else (r * h) @ w.recurrent[:, 2 * h.shape[1] :]
        return [z * h + (1 - z) * self.activation.evaluate(xh + past)]

    def step(
        self, b: StepBuilder, x: Value, states: Sequence[Value], w: RecurrentOperands[Value]
    ) -> list[Value]:
        (h,) = states
        edge = 2 * static(h.shape[1:])[0]
        if w.recurrent_bias is not None:
            both = b.plus(b.matmul(h, w.recurrent), w.recurrent_bias)
            for_gates = b.slice(both, 1, 0, edge)
        else:
            for_gates = b.matmul(h, b.slice(w.recurrent, 1, 0, edge))
        z, r = b.split(b.activate(self.gate, b.plus(b.slice(x, 1, 0, edge), for_gates)), 1, 2)
        if w.recurrent_bias is not None:
            past = b.times(r, b.slice(both, 1, edge, None))
        else:
            past = b.matmul(b.times(r, h), b.slice(w.recurrent, 1, edge, None))
        candidate = b.activate(self.activation, b.plus(b.slice(x, 1, edge, None), past))
        return [b.plus(candidate, b.times(z, b.minus(h, candidate)))]


@dataclass(frozen=True)
class LstmCell(Cell):
    """The step of an LSTM, with input, forget, candidate and output gates, and states h and c."""

    activation: Unary = TANH
    gate: Unary = SIGMOID
    gates: ClassVar[int] = 4
    states: ClassVar[int] = 2

    def advance(
        self, x: Array, states: Sequence[Array], w: RecurrentOperands[Array]
    ) -> list[Array]:
        return _advance_lstm(self, x + states[0] @ w.recurrent, states[1])

    def step(
        self, b: StepBuilder, x: Value, states: Sequence[Value], w: RecurrentOperands[Value]
    ) -> list[Value]:
        return _step_lstm(self, b, b.plus(x, b.matmul(states[0], w.recurrent)), states[1])


@dataclass(frozen=True)
class ConvLstmCell(Cell):
    """An LSTM whose products are channels-last convolutions.

    `conv` applies the kernel; `recurrent_conv`, which keeps the size, the recurrent kernel.
    """

    conv: Conv
    recurrent_conv: Conv
    activation: Unary = TANH
    gate: Unary = SIGMOID
    gates: ClassVar[int] = 4
    states: ClassVar[int] = 2

    @staticmethod
    def size_keeping(window: Sequence[int]) -> Conv:
        """The usual `recurrent_conv`: stride 1, with TensorFlow's "same" padding."""
        ones = (1,) * len(window)
        return Conv(ones, same_pads(ones, window, ones), ones)

    def projection(self) -> Op:
        return self.conv

    def advance(
        self, x: Array, states: Sequence[Array], w: RecurrentOperands[Array]
    ) -> list[Array]:
        past = self.recurrent_conv.evaluate(states[0], w.recurrent, np.zeros_like(w.bias))
        return _advance_lstm(self, x + past, states[1])

    def step(
        self, b: StepBuilder, x: Value, states: Sequence[Value], w: RecurrentOperands[Value]
    ) -> list[Value]:
        past = b.add(
            self.recurrent_conv, states[0], w.recurrent, Weight.zeros(static(w.bias.shape))
        )
        return _step_lstm(self, b, b.plus(x, past), states[1])


def _advance_lstm(cell: LstmCell | ConvLstmCell, sums: Array, c: Array) -> list[Array]:
    i, f, candidate, o = np.split(sums, 4, -1)
    c = cell.gate.evaluate(f) * c + cell.gate.evaluate(i) * cell.activation.evaluate(candidate)
    return [cell.gate.evaluate(o) * cell.activation.evaluate(c), c]


def _step_lstm(cell: LstmCell | ConvLstmCell, b: StepBuilder, sums: Value, c: Value) -> list[Value]:
    i, f, candidate, o = b.split(sums, -1, 4)
    i, f, o = (b.activate(cell.gate, gate) for gate in (i, f, o))
    c = b.plus(b.times(f, c), b.times(i, b.activate(cell.activation, candidate)))
    return [b.times(o, b.activate(cell.activation, c)), c]


@dataclass(frozen=True)
class Recurrent(Op):
    """Runs `cell` over x (batch, steps, ...). The results are the output, then each last state.

    Operands: x; the constant kernel, recurrent kernel and bias; a recurrent bias for a GRU with
    `reset_after`; the first states if `has_states`; a bool mask (batch, steps) if `has_mask`.

    The output has every step if `sequences`, else it is that of the step run last. With `reverse`
    the steps run last to first, and each output stays at its input's position. A masked step keeps
    the states, and repeats the previous output (zeros at first), or gives zeros if `zero_masked`.
    """

    cell: Cell
    sequences: bool = False
    reverse: bool = False
    has_states: bool = False
    has_mask: bool = False
    zero_masked: bool = False

    def unpack(self, operands: Sequence[T]) -> RecurrentOperands[T]:
        x, kernel, recurrent, bias, *rest = operands
        two_biases = isinstance(self.cell, GruCell) and self.cell.reset_after
        states = self.cell.states * self.has_states
        expect(len(rest) == two_biases + states + self.has_mask, "wrong number of operands")
        recurrent_bias = rest.pop(0) if two_biases else None
        mask = rest.pop() if self.has_mask else None
        return RecurrentOperands(x, kernel, recurrent, bias, recurrent_bias, tuple(rest), mask)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        w = self.unpack(operands)
        expect(w.x.rank == w.kernel.rank + 1, f"it cannot take a sequence of shape {w.x.shape}")
        batch, steps, *features = w.x.shape
        sums = self.cell.projection().infer(w.x.with_shape((batch, *features)), w.kernel, w.bias)
        assert isinstance(sums, TensorType)
        units = sums.shape[-1] // self.cell.gates
        expect_shape(w.recurrent, (*w.kernel.shape[:-2], units, units * self.cell.gates))
        state = sums.with_size(sums.rank - 1, units)
        if isinstance(self.cell, ConvLstmCell):
            expect_shape(self.cell.recurrent_conv.infer(state, w.recurrent, w.bias), sums.shape)
        for first in w.states:
            expect_float(first)
            expect_shape(first, state.shape)
        if w.mask is not None:
            expect(w.mask.dtype is DType.BOOL, f"the mask is {w.mask.dtype}, not bool")
            expect_shape(w.mask, (batch, steps))
        output = state.with_shape((batch, steps, *state.shape[1:])) if self.sequences else state
        return (output, *(state,) * self.cell.states)

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(range(1, operands[0].rank))

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        w = self.unpack(operands)
        batch, steps, *features = w.x.shape
        flat = np.asarray(
            self.cell.projection().evaluate(w.x.reshape(-1, *features), w.kernel, w.bias)
        )
        sums = flat.reshape(batch, steps, *flat.shape[1:])
        output = np.zeros((batch, *flat.shape[1:-1], w.recurrent.shape[-2]), np.float32)
        states = list(w.states) or [output] * self.cell.states
        outputs = [output] * steps
        for step in reversed(range(steps)) if self.reverse else range(steps):
            advanced = self.cell.advance(sums[:, step], states, w)
            if w.mask is None:
                output, states = advanced[0], advanced
            else:
                real = w.mask[:, step].reshape(-1, *(1,) * (output.ndim - 1))
                output = np.where(real, advanced[0], 0 if self.zero_masked else output)
                states = [
                    np.where(real, new, old) for new, old in zip(advanced, states, strict=True)
                ]
            outputs[step] = output
        return (np.stack(outputs, 1) if self.sequences else output, *states)

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        w = self.unpack(operands)
        cells = product(result.shape[1 + self.sequences : -1])
        per_cell = product(w.kernel.shape) + product(w.recurrent.shape)
        return product(w.x.shape[:2]) * cells * per_cell
