"""A loop over the steps of a sequence, whose body is a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, Axes, Dim, TensorType, expect

T = TypeVar("T")


class LoopOperands(NamedTuple, Generic[T]):
    sequences: dict[str, T]
    """By the name of the body's input that takes one step of each."""
    first: dict[str, T]
    """Likewise the first states; empty for a start from zeros."""


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` on each step along axis 1. Its results are those of `Recurrent`.

    The body takes "x", one step; "state_0" and so on; perhaps "real", one step of the mask; and
    perhaps "previous", its last output. It gives "output", and then the new states.

    Operands: the projected steps; the mask as floats (batch, steps, 1) if the body takes one; and
    the first states, if any.
    """

    body: Graph = field(repr=False)
    sequences: bool
    reverse: bool

    @property
    def states(self) -> list[str]:
        return [port.name for port in self.body.outputs[1:]]

    def unpack(self, operands: Sequence[T]) -> LoopOperands[T]:
        scanned = [port.name for port in self.body.inputs if port.name in ("x", "real")]
        return LoopOperands(
            dict(zip(scanned, operands, strict=False)),
            dict(zip(self.states, operands[len(scanned) :], strict=False)),
        )

    def infer(self, x: TensorType, *others: TensorType) -> tuple[TensorType, ...]:
        state = self.body.outputs[0].value.type
        sequences, first = self.unpack((x, *others))
        expect(len(sequences) + len(first) == 1 + len(others), "it has too many operands")
        expect(len(first) in (0, len(self.states)), "it needs all its first states, or none")
        taken = {name: y.with_shape((y.shape[0], *y.shape[2:])) for name, y in sequences.items()}
        taken |= dict.fromkeys([*self.states, "previous"], state)
        names = {port.name for port in self.body.inputs}
        expect(names >= {"x", *self.states}, "its body must take x and each state that it gives")
        for port in self.body.inputs:
            fits = port.name in taken and port.value.type.fits(taken[port.name])
            expect(fits, f"nothing fits the body's input {port.name!r}, {port.value.type}")
        for other in (*first.values(), *(port.value.type for port in self.body.outputs)):
            expect(other.fits(state), f"a state is {other}, but the output is {state}")
        output = state.with_shape((*x.shape[:2], *state.shape[1:])) if self.sequences else state
        return (output, *(state,) * len(self.states))

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        total: Dim = 0
        for node in self.body.nodes():
            total += node.op.multiply_adds(node.result.type, *(x.type for x in node.operands))
        return total * operands[0].shape[1] if total else 0

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(range(1, operands[0].rank))

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        sequences, first = self.unpack(operands)
        x, units = operands[0], self.body.outputs[0].value.shape[-1]
        assert isinstance(units, int)
        zeros = np.zeros((len(x), *x.shape[2:-1], units), np.float32)
        held = dict.fromkeys([*self.states, "previous"], zeros) | first
        outputs = [zeros] * x.shape[1]
        for step in reversed(range(x.shape[1])) if self.reverse else range(x.shape[1]):
            held |= {name: sequence[:, step] for name, sequence in sequences.items()}
            results = evaluate(self.body, [held[port.name] for port in self.body.inputs])
            held |= dict(zip(["previous", *self.states], results, strict=True))
            outputs[step] = held["previous"]
        output = np.stack(outputs, 1) if self.sequences else held["previous"]
        return (output, *(held[name] for name in self.states))
