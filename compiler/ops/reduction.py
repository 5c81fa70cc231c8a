"""Ops that combine or rank the elements along axes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.traits import AlongAxis
from kcc.compiler.ir.types import Array, Axes, DType, TensorType, expect, expect_axis, expect_float


def _reduced(x: TensorType, axes: Axes, keepdims: bool) -> TensorType:
    expect_axis(x, *axes)
    sizes = enumerate(x.shape)
    return x.with_shape(1 if i in axes else dim for i, dim in sizes if keepdims or i not in axes)


@dataclass(frozen=True)
class Reduce(Op):
    """The sum, mean, max, min or prod of floats over `axes`. A global pool is one of these."""

    fn: str
    axes: Axes
    keepdims: bool = False

    def infer(self, x: TensorType) -> TensorType:
        expect(self.fn in ("sum", "mean", "max", "min", "prod"), f"no reduction {self.fn!r}")
        expect_float(x)
        return _reduced(x, self.axes, self.keepdims)

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return self.axes

    def evaluate(self, x: Array) -> Array:
        wide = x.astype(np.float64)  # float32 sums along an outer axis drift
        return np.asarray(
            getattr(np, self.fn)(wide, axis=self.axes, keepdims=self.keepdims), x.dtype
        )

    def permuted(self, perm: Axes) -> Reduce:
        return replace(self, axes=tuple(sorted(map(perm.index, self.axes))))

    def result_perm(self, perm: Axes) -> Axes:
        kept = [axis for axis in perm if self.keepdims or axis not in self.axes]
        return tuple(sorted(kept).index(axis) for axis in kept)


@dataclass(frozen=True)
class ArgReduce(AlongAxis):
    """The int32 index of the first "max" or "min" along `axis`, which stays, with size 1."""

    fn: str
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        expect(self.fn in ("max", "min"), f"no reduction arg{self.fn}")
        expect_float(x)
        return TensorType(_reduced(x, (self.axis,), True).shape, DType.INT32)

    def evaluate(self, x: Array) -> Array:
        return np.asarray(getattr(np, f"arg{self.fn}")(x, self.axis, keepdims=True), np.int32)

    def permuted(self, perm: Axes) -> ArgReduce:
        return replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class CumSum(AlongAxis):
    """Running sums of floats along `axis`, each including its own element."""

    axis: int

    def infer(self, x: TensorType) -> TensorType:
        expect_float(x)
        expect_axis(x, self.axis)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.cumsum(x, self.axis)

    def permuted(self, perm: Axes) -> CumSum:
        return CumSum(perm.index(self.axis))


@dataclass(frozen=True)
class TopK(Op):
    """The `k` largest along the last axis, descending, with int32 indices; first ties first."""

    k: int

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        expect_float(x)
        expect_axis(x, 0)
        size = x.shape[-1]
        expect(
            self.k > 0 and (not isinstance(size, int) or self.k <= size), f"top {self.k} of {size}"
        )
        values = x.with_size(x.rank - 1, self.k)
        return values, TensorType(values.shape, DType.INT32)

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return (operands[0].rank - 1,)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        indices = np.argsort(-x, axis=-1, kind="stable")[..., : self.k]
        return np.take_along_axis(x, indices, -1), indices
