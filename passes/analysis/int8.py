"""What a writer asks of a quantised graph: the grid of a value, and the integers of a constant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.graph import Node, Port, Value
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

_DEQUANTIZE = ops.Dequantize().evaluate
_FIXED_GRIDS = {
    "sigmoid": ops.FakeQuantize(1 / 256, -128),
    "softmax": ops.FakeQuantize(1 / 256, -128),
    "tanh": ops.FakeQuantize(1 / 128, 0),
    "log_softmax": ops.FakeQuantize(1 / 16, 127),
}


class Int8Form(NamedTuple):
    """A constant as `integers * scale`. The scale has size 1 along each axis where it is even."""

    integers: Weight
    scale: Array

    def scales_along(self, axis: int) -> Array | None:
        """One scale for each index along `axis`, unless they vary along another."""
        if self.scale.size != self.scale.shape[axis]:
            return None
        return np.broadcast_to(self.scale.ravel(), self.integers.shape[axis])


def dequantized(integers: Weight, scale: Weight) -> Weight:
    """A real constant like any other, of which `int8_form` can still find the integers."""
    return Weight.compute(_DEQUANTIZE, integers.shape, integers, scale, dtype=np.float32)


def has_int8_form(weight: Weight) -> bool:
    """Whether it comes from `dequantized`, with no more done to it than moving elements."""
    if weight.sources:
        return weight.dtype == np.float32 and all(map(has_int8_form, weight.sources))
    return weight.recipe is not None and weight.recipe[0] is _DEQUANTIZE


def int8_form(weight: Weight) -> Int8Form:
    """For a weight that `has_int8_form`. The same moves are made on the integers and the scales."""
    assert weight.recipe is not None
    function, operands = weight.recipe
    if function is _DEQUANTIZE:
        integers, scale = operands[0], operands[1].read()
    else:
        forms = list(map(int8_form, operands))
        integers = Weight.compute(function, weight.shape, *(form.integers for form in forms))
        scale = function(*(np.broadcast_to(form.scale, form.integers.shape) for form in forms))
    for axis in range(scale.ndim):
        first = scale[(np.s_[:],) * axis + (np.s_[:1],)]
        scale = first if (scale == first).all() else scale
    return Int8Form(integers, scale.copy())


def int8_bias(bias: Array, input_scale: float, kernel_scales: Array) -> tuple[Array, Array]:
    """The int32 numbers that a kernel adds to its sums, and their scales."""
    scales = np.float32(input_scale) * kernel_scales
    limit = np.iinfo(np.int32).max
    return np.rint(bias.astype(np.float64) / scales).clip(-limit, limit).astype(np.int32), scales


def fixed_grid(node: Node) -> ops.FakeQuantize | None:
    """The grid that int8 kernels give this op's result, if they leave no choice."""
    if isinstance(node.op, ops.Softmax):
        return _FIXED_GRIDS["log_softmax" if node.op.log else "softmax"]
    return _FIXED_GRIDS.get(node.op.fn) if isinstance(node.op, ops.Unary) else None


def operand_grid(value: Value) -> ops.FakeQuantize | None:
    """The grid that a value lies on, if it has been quantised and at most rearranged since."""
    while isinstance(value.op, ops.Rearrangement):
        value = value.node.operands[0]
    return value.op if isinstance(value.op, ops.FakeQuantize) else None


def result_grid(value: Value) -> ops.FakeQuantize | None:
    """The grid that a value is rounded to before anything computes on it."""
    graph = value.node.graph
    while graph.has_one_use(value):
        ((user, position),) = graph.uses(value)
        if isinstance(user.op, ops.FakeQuantize):
            return user.op
        if position or not isinstance(user.op, ops.Rearrangement):
            break
        value = user.result
    return None


def port_grid(port: Port, is_output: bool = False) -> ops.FakeQuantize | None:
    """The grid that a port has under `--int8-ports`, if it is one that can be int8."""
    if port.state:
        return None
    return operand_grid(port.value) if is_output else result_grid(port.value)
