"""Recurrence that no op holds, written out step by step: a user's own cell or activation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from kcc.compiler import limits, ops
from kcc.compiler.errors import DynamicSizeError, UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import Shape, expect
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.activations import lower_activation
from kcc.compiler.keras.layers.cells import build_cell
from kcc.compiler.keras.layers.common import trailing_axes
from kcc.compiler.keras.lowering.layer import Layer

_ACTIVATIONS = ("activation", "recurrent_activation")
# Any two functions will do to tell a cell's activations apart.
_MARKS = dict(zip(_ACTIVATIONS, (ops.Unary("tanh"), ops.Unary("sigmoid")), strict=True))


class Stepper(NamedTuple):
    step: Callable[[Value, list[Value]], list[Value]]
    """From one step's input and the states, to the output and then the new states."""
    state_shapes: list[Shape]
    start: Callable[[], list[Value]] | None = None
    """Gives the first states, if they are not zeros."""


def stepper_of(cell: Layer, b: Builder, x: Value) -> Stepper | None:
    """None for a cell that `ops.Recurrent` holds."""
    if cell.spec.traced:
        return _own_cell(cell, b, x, cell.get("state_size", object, None))
    if (lowering := cell.spec.lowering) and lowering.state_size:
        return _own_cell(cell, b, x, lowering.state_size(cell))
    if lowering and not lowering.built_in and cell.class_name.endswith("Cell"):
        b.graph.warn(
            f"the lowering of {cell.spec} has no state_size, so it is not used in a recurrent layer"
        )
    own = [key for key in _ACTIVATIONS if cell.is_own_function(key)]
    return None if all(_is_one_op(cell, key, x) for key in own) else _with_activations(cell, b, x)


def _is_one_op(cell: Layer, key: str, like: Value) -> bool:
    trial = Builder(Graph())
    x = trial.input("x", like.shape)
    y = lower_activation(cell, trial, x, key)
    return y is x or (isinstance(y.op, ops.Unary) and y.node.operands[0] is x)


def unroll(
    op: ops.Recurrent,
    b: Builder,
    stepper: Stepper,
    x: Value,
    first: Sequence[Value],
    mask: Value | None,
) -> list[Value]:
    """The results that `op` would have with this cell."""
    steps = x.shape[1]
    if not isinstance(steps, int):
        raise DynamicSizeError("a cell or activation of your own needs a fixed number of steps")
    if steps > limits.MAX_UNROLLED_STEPS:
        raise UnsupportedError(
            f"{steps:,} steps are past the limit of {limits.MAX_UNROLLED_STEPS:,}"
        )
    states = list(first) or [b.broadcast(0.0, shape, [x]) for shape in stepper.state_shapes]
    if stepper.start and not first:
        stepper.step(b.index(x, 1, 0), states)  # builds the cell, whose weights they may need
        states = stepper.start()
    outputs: list[Value] = []
    for step in reversed(range(steps)) if op.reverse else range(steps):
        y, *new = stepper.step(b.index(x, 1, step), states)
        expect(len(new) == len(states), f"its cell gives {len(new)} states, not {len(states)}")
        if mask is not None:
            real = b.index(mask, 1, step)
            before = outputs[-1] if outputs and not op.zero_masked else 0.0
            y = b.where(trailing_axes(b, real, y.rank), y, before)
            pairs = zip(new, states, strict=True)
            new = [b.where(trailing_axes(b, real, old.rank), now, old) for now, old in pairs]
        outputs.append(y)
        states = new
    if not op.sequences:
        return [outputs[-1], *states]
    return [b.stack(outputs[::-1] if op.reverse else outputs, 1), *states]


def _own_cell(cell: Layer, b: Builder, x: Value, declared: Any) -> Stepper:
    is_several = isinstance(declared, list) or type(declared) is tuple  # and no TensorShape
    sizes = list(declared) if is_several else [declared]
    shapes = [[size] if isinstance(size, int) else size for size in sizes]
    if not all(isinstance(s, list | tuple) and all(isinstance(n, int) for n in s) for s in shapes):
        cell.refuse("its cell's state_size is not a list of sizes or of shapes")
    return Stepper(
        lambda step, states: [floats(b, y) for y in cell.call(b, step, list(states))],
        [(x.shape[0], *shape) for shape in shapes],
        partial(cell.sublayer("start").call, b, x) if cell.get("start", dict, None) else None,
    )


class _Activating(Builder):
    """Builds a cell's step with the layer's activations in place of the marks."""

    def __init__(self, b: Builder, cell: Layer) -> None:
        super().__init__(b.graph, b.layers, b.prefix)
        self.added = b.added
        self._plain, self._cell = b, cell

    def activate(self, activation: ops.Unary, x: Value) -> Value:
        key = next(key for key, mark in _MARKS.items() if mark == activation)
        return lower_activation(self._cell, self._plain, x, key)


def _with_activations(layer: Layer, b: Builder, x: Value) -> Stepper:
    cell, weights, shapes = build_cell(layer, b, x, _MARKS.__getitem__)
    w = ops.Recurrent(cell).unpack([x, *map(b.constant, weights)])
    activating = _Activating(b, layer)

    def step(inputs: Value, states: list[Value]) -> list[Value]:
        new = cell.step(activating, b.add(cell.projection(), inputs, w.kernel, w.bias), states, w)
        return [new[0], *new]

    return Stepper(step, shapes)
