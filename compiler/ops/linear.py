"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import (
    Array,
    Axes,
    Dim,
    TensorType,
    broadcast_shapes,
    expect,
    expect_float,
    expect_shape,
    product,
    shapes_fit,
)
from kcc.compiler.ops.elementwise import LINEAR, Unary
from kcc.compiler.ops.normalization import Softmax


@dataclass(frozen=True)
class Linear(Op):
    """`activation(x @ kernel + bias)`, with the last `axes` axes of `x` read as one.

    The kernel (in, out) and the bias (out,) are constants.
    """

    axes: int = 1
    activation: Unary = LINEAR

    def channel_axis(self, rank: int) -> int:
        """Where the result, of this rank, has its units."""
        return rank - 1

    def infer(self, x: TensorType, kernel: TensorType, bias: TensorType) -> TensorType:
        expect_float(x, kernel, bias)
        expect(0 < self.axes <= x.rank and bias.rank == 1, f"cannot contract {x.shape}")
        expect_shape(kernel, (product(x.shape[-self.axes :]), bias.shape[0]))
        return x.with_shape((*x.shape[: -self.axes], bias.shape[0]))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(range(operands[0].rank - self.axes, operands[0].rank))

    def evaluate(self, x: Array, kernel: Array, bias: Array) -> Array:
        y = x.reshape(-1, len(kernel)) @ kernel + bias
        return self.activation.evaluate(y.reshape(*x.shape[: -self.axes], len(bias)))

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        return product(result.shape) * operands[1].shape[0]


@dataclass(frozen=True)
class MatMul(Op):
    """(..., m, k) times (..., k, n), both of one rank; the leading axes broadcast."""

    def infer(self, left: TensorType, right: TensorType) -> TensorType:
        expect_float(left, right)
        expect(
            left.rank >= 2 and shapes_fit(left.shape[-1:], right.shape[-2:-1]),
            f"cannot multiply matrices {left.shape} and {right.shape}",
        )
        leading = broadcast_shapes(left.shape[:-2], right.shape[:-2])
        return left.with_shape((*leading, left.shape[-2], right.shape[-1]))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return (operands[0].rank - 2, operands[0].rank - 1)

    def evaluate(self, left: Array, right: Array) -> Array:
        return np.asarray(left @ right)

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        return product(result.shape) * operands[0].shape[-1]


@dataclass(frozen=True)
class Attention(Op):
    """`softmax(scale * query @ key^T + bias) @ value`, on (batch, heads, steps, depth).

    The bias is optional, and broadcasts to (batch, heads, query steps, key steps).
    """

    scale: float

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, bias: TensorType | None = None
    ) -> TensorType:
        expect_float(query, key, value)
        expect(query.rank == key.rank == value.rank == 4, "attention needs operands of rank 4")
        expect_shape(key, (*query.shape[:2], value.shape[2], query.shape[3]))
        expect_shape(value, (*key.shape[:3], value.shape[3]))
        if bias is not None:
            expect_float(bias)
            broadcast_shapes(bias.shape, (*query.shape[:3], key.shape[2]))
        return query.with_size(3, value.shape[3])

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return (2, 3)

    def evaluate(self, query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
        scores = (query * self.scale) @ key.swapaxes(2, 3)
        return np.asarray(Softmax(3).evaluate(scores if bias is None else scores + bias) @ value)

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        query, key, value = operands[:3]
        return product(query.shape[:3]) * key.shape[2] * (query.shape[3] + value.shape[3])
