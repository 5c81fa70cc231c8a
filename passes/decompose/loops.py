"""Recurrence as a loop whose body is a graph, for targets that can repeat a subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import Array, Dim, DType, TensorType
from kcc.passes.decompose.recurrent import project_steps, step_graph
from kcc.passes.driver import Rewriter, Rule
from kcc.passes.manager import Context
from kcc.passes.target_info import TargetInfo
from kcc.passes.transforms.legalize import legalize

T = TypeVar("T")


class LoopOperands(NamedTuple, Generic[T]):
    sequences: dict[str, T]
    """By the name of the body's input that takes one step of each."""
    first: dict[str, T]
    """Likewise the first states; empty for a start from zeros."""


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body`, a `step_graph`, along axis 1. Its results are those of `Recurrent`.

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
        output = state.with_shape((*x.shape[:2], *state.shape[1:])) if self.sequences else state
        return (output, *(state,) * len(self.states))

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        total: Dim = 0
        for node in self.body.nodes():
            total += node.op.multiply_adds(node.result.type, *(x.type for x in node.operands))
        return total * operands[0].shape[1] if total else 0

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


def recurrent_as_loop(target: TargetInfo) -> Rule:
    """The rule that turns a recurrent layer into a Loop whose body `target` takes."""

    def as_loop(op: ops.Recurrent, b: Rewriter, *operands: Value) -> Sequence[Value]:
        body = step_graph(op, operands)
        try:
            legalize(body, Context(target, b.training))
        except UnsupportedError as error:
            reasons = dict.fromkeys(refusal.reason for refusal in error.refusals)
            raise UnsupportedError(f"in its step, {'; '.join(reasons)}") from error
        w = op.unpack(operands)
        masks = [] if w.mask is None else [b.expand_dims(b.cast(w.mask, DType.FLOAT32), -1)]
        loop = Loop(body, op.sequences, op.reverse)
        return b.add_node(loop, project_steps(op, b, w), *masks, *w.states).results

    return Rule("recurrent-as-loop", ops.Recurrent, as_loop)
