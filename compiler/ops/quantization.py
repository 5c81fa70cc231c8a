"""Real numbers held as int8: `real = scale * (integer - zero_point)`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.traits import Elementwise
from kcc.compiler.ir.types import (
    Array,
    DType,
    TensorType,
    broadcast_shapes,
    expect,
    expect_float,
    expect_shape,
)

LOWEST, HIGHEST = -128, 127


@dataclass(frozen=True)
class FakeQuantize(Elementwise):
    """The nearest of the 256 reals that int8 holds with this scale and zero point: its *grid*.

    A writer stores the result as int8, and gives an op between two of these an integer kernel.
    """

    scale: float
    zero_point: int

    def infer(self, x: TensorType) -> TensorType:
        expect_float(x)
        expect(0 < self.scale < np.inf, f"the scale is {self.scale}")
        expect(LOWEST <= self.zero_point <= HIGHEST, f"the zero point is {self.zero_point}")
        return x

    def evaluate(self, x: Array) -> Array:
        scale = np.float32(self.scale)
        steps = np.asarray(x / scale)
        np.rint(steps, out=steps)
        np.clip(steps, LOWEST - self.zero_point, HIGHEST - self.zero_point, out=steps)
        steps *= scale
        return steps

    def integers(self, x: Array | float) -> Array:
        """The int8 numbers that stand for these reals."""
        steps = np.rint(np.clip(x, self.low, self.high, dtype=np.float32) / np.float32(self.scale))
        return np.asarray(steps + self.zero_point, np.int8)

    @property
    def low(self) -> float:
        return self.scale * (LOWEST - self.zero_point)

    @property
    def high(self) -> float:
        return self.scale * (HIGHEST - self.zero_point)


@dataclass(frozen=True)
class Dequantize(Op):
    """An int8 constant times its scales, which broadcast to it. The zero point is 0."""

    def infer(self, integers: TensorType, scale: TensorType) -> TensorType:
        expect(integers.dtype is DType.INT8, f"expected int8, found {integers.dtype}")
        expect_float(scale)
        expect_shape(integers, broadcast_shapes(integers.shape, scale.shape))
        return TensorType(integers.shape)

    def evaluate(self, integers: Array, scale: Array) -> Array:
        return np.asarray(integers * scale, np.float32)
