"""Ops that rescale by statistics."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.traits import AlongAxis
from kcc.compiler.ir.types import (
    Array,
    Axes,
    TensorType,
    broadcast_shapes,
    expect_axis,
    expect_float,
    expect_shape,
)


@dataclass(frozen=True)
class BatchNorm(AlongAxis):
    """`gamma * (x - mean) / sqrt(variance + epsilon) + beta`, with vectors along `axis`.

    In training it uses the batch's statistics and updates its own by `momentum`, unless `frozen`.
    """

    axis: int
    epsilon: float = 1e-3
    momentum: float = 0.99
    frozen: bool = False

    def infer(
        self, x: TensorType, gamma: TensorType, beta: TensorType, mean: TensorType, var: TensorType
    ) -> TensorType:
        expect_float(x)
        expect_axis(x, self.axis)
        for vector in (gamma, beta, mean, var):
            expect_shape(vector, (x.shape[self.axis],))
        return x

    def evaluate(self, x: Array, gamma: Array, beta: Array, mean: Array, var: Array) -> Array:
        # In TensorFlow's order of operations, whose rounding shows where a mean is large.
        scale = self.scale(gamma, var)
        y = np.moveaxis(x, self.axis, -1) * scale + (beta - mean * scale)
        return np.moveaxis(np.asarray(y), -1, self.axis)

    def scale(self, gamma: Array, var: Array) -> Array:
        return np.asarray(1 / np.sqrt(var + self.epsilon) * gamma)

    def permuted(self, perm: Axes) -> BatchNorm:
        return replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class Normalize(Op):
    """`scale * d / sqrt(mean(d * d) + epsilon) + shift`, with means over `axes`.

    `d` is `x - mean(x)` if `center`, else `x`. The scale and the shift broadcast to `x`.
    """

    axes: Axes
    epsilon: float
    center: bool = True

    def infer(self, x: TensorType, scale: TensorType, shift: TensorType) -> TensorType:
        expect_float(x, scale, shift)
        expect_axis(x, *self.axes)
        expect_shape(x, broadcast_shapes(x.shape, scale.shape, shift.shape))
        return x

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return self.axes

    def evaluate(self, x: Array, scale: Array, shift: Array) -> Array:
        d = x.astype(np.float64)
        if self.center:
            d = d - d.mean(self.axes, keepdims=True)
        spread = np.sqrt((d * d).mean(self.axes, keepdims=True) + self.epsilon)
        return np.asarray(d / spread * scale + shift, x.dtype)

    def permuted(self, perm: Axes) -> Normalize:
        return replace(self, axes=tuple(sorted(map(perm.index, self.axes))))


@dataclass(frozen=True)
class Softmax(AlongAxis):
    """Softmax along one axis, or its logarithm."""

    axis: int
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        expect_float(x)
        expect_axis(x, self.axis)
        return x

    def evaluate(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(self.axis, keepdims=True)
        return np.asarray(shifted - np.log(total) if self.log else powers / total)

    def permuted(self, perm: Axes) -> Softmax:
        return replace(self, axis=perm.index(self.axis))
