"""Ops that move, repeat or select elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kcc.compiler.errors import DynamicSizeError, InputError
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.traits import AlongAxis, DataMovement, Rearrangement, Reshaping
from kcc.compiler.ir.types import (
    Array,
    Axes,
    Dim,
    DType,
    TensorType,
    broadcast_shapes,
    derived_size,
    expect,
    expect_axis,
    expect_shape,
    product,
    quotient,
)

_INDEX_TYPES = (DType.INT32, DType.INT64)


@dataclass(frozen=True)
class SizeOf:
    """`times` the size of one axis of one of the node's operands."""

    operand: int
    axis: int
    times: int = 1

    def __str__(self) -> str:
        return f"${self.operand}[{self.axis}]" + (f"*{self.times}" if self.times != 1 else "")


Size: TypeAlias = int | SizeOf


def _resolve(sizes: Sequence[Size], operands: Sequence[TensorType | Array]) -> list[Any]:
    return [
        size if isinstance(size, int) else operands[size.operand].shape[size.axis] * size.times
        for size in sizes
    ]


@dataclass(frozen=True)
class Reshape(Reshaping):
    """The same elements in another shape, one size of which may be -1.

    Further operands are read only for their shapes, and only if several sizes are dynamic.
    """

    shape: tuple[Size, ...]

    def infer(self, x: TensorType, *like: TensorType) -> TensorType:
        shape = _resolve(self.shape, (x, *like))
        problem = f"cannot reshape {x.shape} to {tuple(shape)}"
        if shape.count(-1) > 1:
            raise DynamicSizeError(f"{problem}: several sizes are unknown")
        expect(all(dim == -1 or not isinstance(dim, int) or dim > 0 for dim in shape), problem)
        total = product(x.shape)
        if -1 in shape:
            shape[shape.index(-1)] = quotient(total, product(dim for dim in shape if dim != -1))
        after = product(shape)
        expect(after == total or not isinstance(total, int) or not isinstance(after, int), problem)
        return x.with_shape(shape)

    def evaluate(self, x: Array, *like: Array) -> Array:
        return x.reshape(_resolve(self.shape, (x, *like)))


@dataclass(frozen=True)
class Flatten(Reshaping):
    """Joins all axes after the first, in memory order."""

    def infer(self, x: TensorType) -> TensorType:
        expect_axis(x, 0)
        return x.with_shape((x.shape[0], product(x.shape[1:])))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(range(1, operands[0].rank))

    def evaluate(self, x: Array) -> Array:
        return x.reshape(len(x), -1)


@dataclass(frozen=True)
class Broadcast(DataMovement):
    """Repeats axes of size 1 up to `shape`. Further operands are read for their shapes."""

    shape: tuple[Size, ...]

    def infer(self, x: TensorType, *like: TensorType) -> TensorType:
        if -1 in self.shape:
            raise DynamicSizeError("a size to broadcast to is unknown")
        result = x.with_shape(_resolve(self.shape, (x, *like)))
        expect_shape(result, broadcast_shapes(x.shape, result.shape))
        return result

    def mixed_axes(self, *operands: TensorType) -> Axes:
        sizes = zip(operands[0].shape, _resolve(self.shape, operands), strict=True)
        return tuple(axis for axis, (before, after) in enumerate(sizes) if before != after)

    def evaluate(self, x: Array, *like: Array) -> Array:
        return np.broadcast_to(x, _resolve(self.shape, (x, *like)))


@dataclass(frozen=True)
class Transpose(Rearrangement):
    """Axis `i` of the result is axis `perm[i]` of the operand."""

    perm: Axes

    def infer(self, x: TensorType) -> TensorType:
        expect(sorted(self.perm) == list(range(x.rank)), f"{self.perm} does not permute {x.shape}")
        return x.with_shape(x.shape[axis] for axis in self.perm)

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(axis for axis, source in enumerate(self.perm) if axis != source)

    def permutation(self) -> Axes:
        return self.perm

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)


@dataclass(frozen=True)
class Concat(AlongAxis, DataMovement):
    """Joins its operands along `axis`."""

    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        total: Dim = 0
        for part in parts:
            expect_axis(part, self.axis)
            expect(part.dtype is parts[0].dtype, f"cannot join {parts[0].dtype} and {part.dtype}")
            expect_shape(part, parts[0].with_size(self.axis, part.shape[self.axis]).shape)
            total = total + part.shape[self.axis]
        shapes = {part.with_size(self.axis, 1).shape: 0 for part in parts}
        # The sizes must be equal, so any will do. A fixed one says more.
        pairs = zip(broadcast_shapes(*shapes), parts[0].shape, strict=True)
        others = (joint if isinstance(joint, int) else first for joint, first in pairs)
        return parts[0].with_shape(others).with_size(self.axis, total)

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def permuted(self, perm: Axes) -> Concat:
        return Concat(perm.index(self.axis))


@dataclass(frozen=True)
class Slice(AlongAxis, DataMovement):
    """`x[start:stop:step]` along one axis.

    On an axis of known size, `Builder.slice` gives bounds that are in range and not negative, and
    `stop` is None only for a backward slice that reaches index 0.
    """

    axis: int
    start: int
    stop: int | None
    step: int = 1

    def indices(self, size: int) -> range:
        return range(size)[self.start : self.stop : self.step]

    def infer(self, x: TensorType) -> TensorType:
        expect_axis(x, self.axis)
        expect(self.step != 0, "a slice's step is 0")
        size = x.shape[self.axis]
        # A symbolic size is taken to be large enough to hold the bounds.
        probe = 1 << 40
        length = len(self.indices(size if isinstance(size, int) else probe))
        expect(length > 0, f"the slice leaves nothing of axis {self.axis} of {x.shape}")
        if isinstance(size, int) or length == len(self.indices(2 * probe)):
            return x.with_size(self.axis, length)
        if abs(self.step) == 1:
            return x.with_size(self.axis, size - (probe - length))
        return x.with_size(self.axis, derived_size(f"{size}[{self.start}:{self.stop}:{self.step}]"))

    def assumed_size(self, x: TensorType) -> int | None:
        """How long a dynamic axis must be, if a shorter one would give a shorter result."""
        length = self.infer(x).shape[self.axis]
        if isinstance(x.shape[self.axis], int) or not isinstance(length, int) or length == 1:
            return None
        return max(abs(self.start) + (self.start >= 0), abs(self.stop or 0))

    def evaluate(self, x: Array) -> Array:
        return x[(np.s_[:],) * self.axis + (np.s_[self.start : self.stop : self.step],)]

    def permuted(self, perm: Axes) -> Slice:
        return replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class Pad(DataMovement):
    """Adds (before, after) cells on each axis: "constant", "reflect", "symmetric" or "edge"."""

    pads: tuple[tuple[int, int], ...]
    mode: str = "constant"
    value: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        expect(len(self.pads) == x.rank, f"{len(self.pads)} pads for shape {x.shape}")
        expect(all(min(pair) >= 0 for pair in self.pads), "a pad is negative")
        expect(self.mode in ("constant", "reflect", "symmetric", "edge"), f"no mode {self.mode!r}")
        return x.with_shape(dim + sum(pair) for dim, pair in zip(x.shape, self.pads, strict=True))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(axis for axis, pair in enumerate(self.pads) if any(pair))

    def evaluate(self, x: Array) -> Array:
        if self.mode == "constant":
            return np.pad(x, self.pads, constant_values=self.value)
        mode: Any = self.mode
        return np.asarray(np.pad(x, self.pads, mode))

    def permuted(self, perm: Axes) -> Pad:
        return replace(self, pads=tuple(self.pads[axis] for axis in perm))


@dataclass(frozen=True)
class Tile(DataMovement):
    """The whole tensor, `counts[i]` times along axis `i`."""

    counts: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        expect(len(self.counts) == x.rank and min(self.counts) > 0, f"cannot tile by {self.counts}")
        return x.with_shape(dim * count for dim, count in zip(x.shape, self.counts, strict=True))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(axis for axis, count in enumerate(self.counts) if count != 1)

    def evaluate(self, x: Array) -> Array:
        return np.tile(x, self.counts)

    def permuted(self, perm: Axes) -> Tile:
        return Tile(tuple(self.counts[axis] for axis in perm))


@dataclass(frozen=True)
class Gather(AlongAxis, DataMovement):
    """`np.take(x, indices, axis)`, for indices from 0 up. An embedding gathers from a constant."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        expect_axis(x, self.axis)
        expect(indices.dtype in _INDEX_TYPES, f"indices are {indices.dtype}")
        return x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]))

    def evaluate(self, x: Array, indices: Array) -> Array:
        size = x.shape[self.axis]
        if indices.size and not 0 <= indices.min() <= indices.max() < size:
            raise InputError(f"ids must lie in [0, {size}), not {indices.min()} to {indices.max()}")
        return np.asarray(np.take(x, indices, self.axis))


@dataclass(frozen=True)
class OneHot(Op):
    """A new last axis of `depth` floats: 1 at the index, else 0. Out of range gives all zeros."""

    depth: int

    def infer(self, indices: TensorType) -> TensorType:
        expect(indices.dtype in _INDEX_TYPES, f"indices are {indices.dtype}")
        expect(self.depth > 0, f"the depth is {self.depth}")
        return TensorType((*indices.shape, self.depth))

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return ()

    def evaluate(self, indices: Array) -> Array:
        return np.asarray(indices[..., None] == np.arange(self.depth), np.float32)
