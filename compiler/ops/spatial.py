"""Ops over the 1, 2 or 3 spatial axes of a tensor, whose channels are last or first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from kcc.compiler.ir.op import Op
from kcc.compiler.ir.types import (
    Array,
    Axes,
    Dim,
    Shape,
    TensorType,
    expect,
    expect_float,
    expect_shape,
    product,
    static,
)
from kcc.compiler.ops.elementwise import LINEAR, Unary

Pads: TypeAlias = tuple[tuple[int, int], ...]
"""(before, after) for each spatial axis."""


@dataclass(frozen=True)
class SpatialOp(Op):
    """An op that `assign-layout` gives the target's layout. Kernels are the same in both."""

    channels_first: bool = field(default=False, kw_only=True)

    def mixed_axes(self, *operands: TensorType) -> Axes:
        return tuple(range(1, operands[0].rank))

    def channel_axis(self, rank: int) -> int:
        return 1 if self.channels_first else rank - 1

    def spatial_axes(self, rank: int) -> range:
        return range(2, rank) if self.channels_first else range(1, rank - 1)

    def space(self, x: TensorType) -> Shape:
        return x.shape[2:] if self.channels_first else x.shape[1:-1]

    def channels(self, x: TensorType) -> Dim:
        return x.shape[self.channel_axis(x.rank)]

    def on_all_axes(self, pads: Sequence[tuple[int, int]]) -> Pads:
        """Spatial pads, with none for the batch and the channels."""
        return ((0, 0), (0, 0), *pads) if self.channels_first else ((0, 0), *pads, (0, 0))

    def _check(self, x: TensorType, *per_axis: Sequence[int]) -> None:
        expect_float(x)
        for sizes in per_axis:
            expect(len(sizes) + 2 == x.rank, f"a {len(sizes)}-D op cannot take shape {x.shape}")
            expect(min(sizes, default=0) > 0, f"sizes {tuple(sizes)} must be positive")

    def _result(self, x: TensorType, space: Sequence[Dim], channels: Dim) -> TensorType:
        fits = all(not isinstance(size, int) or size > 0 for size in space)
        expect(fits, f"an input of shape {x.shape} is too small for it")
        inner = (channels, *space) if self.channels_first else (*space, channels)
        return x.with_shape((x.shape[0], *inner))

    def _last(self, x: Array) -> Array:
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def _restore(self, y: Array) -> Array:
        return np.moveaxis(y, -1, 1) if self.channels_first else y


def same_pads(
    space: Sequence[Dim], extents: Sequence[int], strides: Sequence[int]
) -> Pads | Literal["same"]:
    """TensorFlow's "same" padding for windows of these dilated sizes, if the sizes decide it."""
    pads = []
    for size, extent, stride in zip(space, extents, strides, strict=True):
        if isinstance(size, int):
            total = max((-(-size // stride) - 1) * stride + extent - size, 0)
        elif stride == 1 or extent == 1:
            total = extent - 1
        else:
            return "same"
        pads.append((total // 2, total - total // 2))
    return tuple(pads)


def dilated(window: Sequence[int], dilations: Sequence[int]) -> tuple[int, ...]:
    return tuple((size - 1) * rate + 1 for size, rate in zip(window, dilations, strict=True))


def _slid(space: Shape, extents: Sequence[int], strides: Sequence[int], pads: Pads | str) -> Shape:
    if isinstance(pads, str):
        return tuple((n + (s - 1)) // s for n, s in zip(space, strides, strict=True))
    expect(len(pads) == len(space) and min(map(min, pads)) >= 0, f"bad padding {pads}")
    axes = zip(space, extents, strides, pads, strict=True)
    return tuple((n + (sum(pad) - k)) // s + 1 for n, k, s, pad in axes)


def _taps(
    window: Sequence[int], strides: Sequence[int], dilations: Sequence[int], counts: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Each position in a window, and the cells of a channels-last array that it visits."""
    for tap in itertools.product(*map(range, window)):
        axes = zip(tap, strides, dilations, counts, strict=True)
        yield tap, (np.s_[:], *(np.s_[t * d : t * d + (n - 1) * s + 1 : s] for t, s, d, n in axes))


def _padded(
    x: Array, extents: Sequence[int], strides: Sequence[int], pads: Pads | str, fill: float
) -> tuple[Array, tuple[int, ...]]:
    """A channels-last array with its padding, and how many windows fit along each axis."""
    amounts: Any = same_pads(x.shape[1:-1], extents, strides) if pads == "same" else pads
    counts = static(_slid(x.shape[1:-1], extents, strides, amounts))
    return np.pad(x, ((0, 0), *amounts, (0, 0)), constant_values=fill), counts


@dataclass(frozen=True)
class Conv(SpatialOp):
    """Correlation with a constant kernel (space..., in / groups, out), plus a constant bias.

    `pads` is "same", TensorFlow's rule, only where an unknown size keeps it from being explicit.
    """

    strides: tuple[int, ...]
    pads: Pads | Literal["same"]
    dilations: tuple[int, ...]
    groups: int = 1
    activation: Unary = LINEAR

    def infer(self, x: TensorType, kernel: TensorType, bias: TensorType) -> TensorType:
        *window, fan_in, filters = static(kernel.shape)
        self._check(x, window, self.strides, self.dilations)
        expect(self.groups > 0 and filters % self.groups == 0, f"{self.groups} groups of {filters}")
        expect_shape(x, x.with_size(self.channel_axis(x.rank), fan_in * self.groups).shape)
        expect_shape(bias, (filters,))
        space = _slid(self.space(x), dilated(window, self.dilations), self.strides, self.pads)
        return self._result(x, space, filters)

    def evaluate(self, x: Array, kernel: Array, bias: Array) -> Array:
        *window, fan_in, filters = kernel.shape
        extents = dilated(window, self.dilations)
        padded, counts = _padded(self._last(x), extents, self.strides, self.pads, 0)
        total = np.zeros(
            (len(x) * int(np.prod(counts)), self.groups, filters // self.groups), x.dtype
        )
        for tap, cells in _taps(window, self.strides, self.dilations, counts):
            rows = padded[cells].reshape(-1, self.groups, fan_in)
            weights = kernel[tap].reshape(fan_in, self.groups, -1)
            if fan_in == 1:
                total += rows * weights
            else:
                total += (rows.swapaxes(0, 1) @ weights.swapaxes(0, 1)).swapaxes(0, 1)
        y = total.reshape(len(x), *counts, filters) + bias
        return self._restore(self.activation.evaluate(y))

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        return product(result.shape) * product(operands[1].shape[:-1])


@dataclass(frozen=True)
class ConvTranspose(SpatialOp):
    """Each cell adds itself times a constant kernel (space..., in, out), at `strides` apart.

    That gives `(n - 1) * stride + dilated kernel size` cells. `crops` takes cells off each end, or
    adds zeros where it is negative; then comes the bias.
    """

    strides: tuple[int, ...]
    crops: Pads
    dilations: tuple[int, ...]
    activation: Unary = LINEAR

    def infer(self, x: TensorType, kernel: TensorType, bias: TensorType) -> TensorType:
        *window, fan_in, filters = static(kernel.shape)
        self._check(x, window, self.strides, self.dilations)
        expect_shape(x, x.with_size(self.channel_axis(x.rank), fan_in).shape)
        expect_shape(bias, (filters,))
        extents = dilated(window, self.dilations)
        axes = zip(self.space(x), extents, self.strides, self.crops, strict=True)
        return self._result(x, [(n - 1) * s + (k - sum(crop)) for n, k, s, crop in axes], filters)

    def evaluate(self, x: Array, kernel: Array, bias: Array) -> Array:
        x = self._last(x)
        window, space = kernel.shape[:-2], x.shape[1:-1]
        axes = zip(space, dilated(window, self.dilations), self.strides, strict=True)
        total = np.zeros((len(x), *((n - 1) * s + k for n, k, s in axes), len(bias)), x.dtype)
        for tap, cells in _taps(window, self.strides, self.dilations, space):
            total[cells] += x @ kernel[tap]
        total = np.pad(total, ((0, 0), *((max(-a, 0), max(-b, 0)) for a, b in self.crops), (0, 0)))
        kept = (np.s_[:], *(np.s_[max(a, 0) : -b if b > 0 else None] for a, b in self.crops))
        return self._restore(self.activation.evaluate(total[kept] + bias))

    def multiply_adds(self, result: TensorType, *operands: TensorType) -> Dim:
        x, kernel = operands[:2]
        return x.shape[0] * product(self.space(x)) * product(kernel.shape)


@dataclass(frozen=True)
class Pool(SpatialOp):
    """The "max" or "mean" of each window. Padding never wins a max, and is left out of a mean
    unless `count_pads`. `pads` is as for Conv.
    """

    fn: str
    window: tuple[int, ...]
    strides: tuple[int, ...]
    pads: Pads | Literal["same"]
    count_pads: bool = False

    def infer(self, x: TensorType) -> TensorType:
        expect(self.fn in ("max", "mean"), f"no pool {self.fn!r}")
        self._check(x, self.window, self.strides)
        space = _slid(self.space(x), self.window, self.strides, self.pads)
        return self._result(x, space, self.channels(x))

    def evaluate(self, x: Array) -> Array:
        x = self._last(x)
        if self.fn == "max":
            return self._restore(self._combine(x, np.maximum, -np.inf))
        cells = np.ones((1, *x.shape[1:-1], 1), x.dtype)
        counts = self._combine(cells, np.add, float(self.count_pads))
        return self._restore(self._combine(x, np.add, 0) / counts)

    def _combine(self, x: Array, function: np.ufunc, fill: float) -> Array:
        padded, counts = _padded(x, self.window, self.strides, self.pads, fill)
        taps = _taps(self.window, self.strides, (1,) * len(counts), counts)
        total = padded[next(taps)[1]].copy()
        for _, cells in taps:
            function(total, padded[cells], out=total)
        return total


@dataclass(frozen=True)
class Resize(SpatialOp):
    """Resamples to `sizes`, or by whole `factors`, by "nearest" or "linear" interpolation.

    Output cell `i` lies at `(i + 0.5) * in / out - 0.5` for `grid` "half_pixel", at `i * in / out`
    for "asymmetric", and at `i * (in - 1) / (out - 1)` for "corners". Nearest rounds halves up, but
    rounds down on the asymmetric grid; with `factors` it repeats cells on either of the first two.
    """

    method: str
    factors: tuple[int, ...] | None = None
    sizes: tuple[int, ...] | None = None
    grid: str = "half_pixel"

    def infer(self, x: TensorType) -> TensorType:
        expect(self.method in ("nearest", "linear"), f"no interpolation {self.method!r}")
        expect(self.grid in ("half_pixel", "asymmetric", "corners"), f"no grid {self.grid!r}")
        expect((self.factors is None) != (self.sizes is None), "give either factors or sizes")
        self._check(x, self.factors or self.sizes or ())
        return self._result(x, self._resized(self.space(x)), self.channels(x))

    def evaluate(self, x: Array) -> Array:
        axes = self.spatial_axes(x.ndim)
        for axis, size in zip(axes, static(self._resized([x.shape[a] for a in axes])), strict=True):
            low, high, share = self.samples(x.shape[axis], size)
            near = x.take(low, axis)
            share = share.reshape(-1, *(1,) * (x.ndim - axis - 1))
            x = near if self.method == "nearest" else near + (x.take(high, axis) - near) * share
        return x

    def samples(self, before: int, after: int) -> tuple[Array, Array, Array]:
        """For each output cell of one axis: its two input cells, and the second one's share."""
        cells = np.arange(after, dtype=np.float32)  # TensorFlow's float32 decides the ties
        if self.grid == "corners":
            at = cells * (np.float32(before - 1) / np.float32(max(after - 1, 1)))
        else:
            half = np.float32(0.5 if self.grid == "half_pixel" else 0)
            at = (cells + half) * (np.float32(before) / np.float32(after))
            at = at if self.method == "nearest" else at - half
        if self.method == "nearest":
            at = np.floor(at + 0.5 if self.grid == "corners" else at)
            if self.factors and self.grid != "corners":
                at = cells // (after // before)
        at = np.clip(at, 0, before - 1)
        low = np.floor(at).astype(np.int64)
        return low, np.minimum(low + 1, before - 1), (at - low).astype(np.float32)

    def _resized(self, space: Sequence[Dim]) -> Shape:
        return self.sizes or tuple(n * f for n, f in zip(space, self.factors or (), strict=True))
